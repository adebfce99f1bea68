"""The rows of `breadth.py`. A job gives two functions: jaxsep's, and the one that stands beside it.

A "floor" does only a part of the work, which no program could skip. Anything else is a peer.
"""

import io
import pkgutil
import shutil
from functools import partial

import numpy as np
import peers

import jaxsep as js

JOBS = {}


def job(names, beside, *, sizes=("small", "wide", "large")):
    """Register a row for the public `names`."""
    return lambda make: JOBS.setdefault(names, (make, beside, sizes))


def lazy(name):
    """A peer's function, imported when it is first called: after jaxsep's cold call."""
    return lambda *values, **options: pkgutil.resolve_name(name)(*values, **options)


NOT_LARGE = {"sizes": ("small", "wide")}


@job("covariance", "`np.cov`")
def _(c):
    return partial(js.covariance, c.maps, mask=c.mask), partial(peers.covariance, c.maps, c.mask)


@job("summarise", "`np.cov`")
def _(c):
    return partial(js.summarise, c.maps, mask=c.mask), partial(peers.covariance, c.maps, c.mask)


@job("ilc", "NumPy")
def _(c):
    return partial(js.ilc, c.maps, mask=c.mask), partial(peers.ilc, c.maps, c.mask)


@job("robust_ilc", "NumPy's plain ILC")
def _(c):
    ours = partial(js.robust_ilc, c.maps, mask=c.mask, sigma=0.01)
    return ours, partial(peers.ilc, c.maps, c.mask)


@job("ilc(regions=)", "NumPy")
def _(c):
    labels = 1 * js.latitude_mask(c.nside, 10) + js.latitude_mask(c.nside, 30)

    def by_hand():
        cleaned = np.empty(labels.size)
        for inside in labels == np.arange(3)[:, None]:
            part = np.compress(inside, c.maps, axis=1)
            cleaned[inside] = peers.ilc_weights(np.cov(part)) @ part

    return partial(js.ilc, c.maps, regions=js.regions(labels, edge=0)), by_hand


@job("regions, read_regions", "`hp.smoothing`, 1 iteration")
def _(c):
    smooth = partial(
        lazy("healpy.smoothing"), fwhm=np.radians(1.5), iter=1, lmax=min(3 * c.nside - 1, 510)
    )
    ours = partial(js.io.read_regions, c.folder / "mask.fits", c.nside)
    return ours, lambda: [smooth(1.0 * part) for part in (c.mask, ~c.mask)]


@job("ilc_weights", "`np.linalg.solve`")
def _(c):
    return partial(js.ilc_weights, c.cov), partial(peers.ilc_weights, c.cov)


for contrast in "cube", "tanh":

    @job(f"fastica({contrast})", "scikit-learn")
    def _(c, contrast=contrast):
        options = {"noise_cov": c.noise_cov, "contrast": contrast}
        ours = partial(js.fastica, c.maps, mask=c.mask, **options)
        return ours, partial(peers.fastica, c.maps, c.mask, **options)


@job("harmonic_ilc, harmonic_ilc_alm", "healpy, no iterations")
def _(c):
    edges, beams = np.r_[2 : c.lmax - 30 : 30, c.lmax + 1], [0.0] * c.channels
    ours = partial(js.harmonic_ilc, c.maps, mask=c.mask, lmax=c.lmax, bins=edges)
    return ours, lambda: peers.harmonic_ilc(c.maps * c.mask, beams, 0.0, edges, iter=0)


@job("needlet_ilc, needlet_ilc_alm", "floor: 2 transforms a map")
def _(c):
    ours = partial(js.needlet_ilc, c.maps, mask=c.mask, lmax=c.lmax)
    return ours, peers.transforms(2 * c.channels + 2, c.nside, c.lmax)


@job("polarised_ilc", "floor: 2 transforms a pair", **NOT_LARGE)
def _(c):
    ours = partial(js.polarised_ilc, c.stokes, mask=c.mask, lmax=c.lmax)
    return ours, peers.transforms(2 * c.channels + 2, c.nside, c.lmax, spin=2)


@job("gain_errors", "NumPy's normals")
def _(c):
    ours = partial(js.gain_errors, 0.01, channels=c.channels, draws=c.draws)
    return ours, lambda: np.random.default_rng(0).normal(0, 0.01, (c.draws, c.channels))


@job("alpha", "NumPy, factored")
def _(c):
    delta = np.random.default_rng(0).uniform(-0.01, 0.01, (c.draws, c.channels))
    return partial(js.alpha, delta, c.cov), lambda: peers.alpha(c.cov)(delta)


@job("audit", "NumPy, factored")
def _(c):
    ours = partial(js.audit, c.summary, sigma=[0.001, 0.01], draws=c.draws)
    return ours, partial(peers.audit, c.cov, [0.001, 0.01], c.draws)


def refits(c, draws, loadings=(0,)):
    """A solve for each draw and loading, in LAPACK's batches."""
    gains = 1 + 0.01 * np.random.default_rng(0).standard_normal((draws, c.channels, 1))
    covs, ones = c.cov * gains * gains.mT, np.ones(c.channels)
    return [np.linalg.solve(covs + x * np.diag(ones) if x else covs, ones) for x in loadings]


@job("audit(robust-ilc)", "NumPy's batched solves", **NOT_LARGE)
def _(c):
    ours = partial(js.audit, c.summary, sigma=0.01, draws=c.draws, methods="robust-ilc")
    return ours, partial(refits, c, c.draws, (1, 2, 3, 1j))


@job("audit(own method), in_domain", "NumPy's batched solve", **NOT_LARGE)
def _(c):
    def own(cov):
        weights = lazy("jax.numpy.linalg.solve")(cov, np.ones(len(cov)))
        return weights / weights.sum()

    ours = partial(js.audit, c.summary, sigma=0.01, draws=c.draws, methods=own)
    return ours, partial(refits, c, c.draws)


@job("sensitivity", "floor: α of as many draws")
def _(c):
    ours = partial(js.sensitivity, c.summary, sigma=0.002)
    return ours, partial(peers.audit, c.cov, [0.002] * 2 * c.channels, 4096)


@job("budget", "floor: α of as many draws")
def _(c):
    return partial(js.budget, c.summary, max_loss=0.001), partial(
        peers.audit, c.cov, [0.01], 780_000
    )


@job("channel_subsets", "floor: α of each, in NumPy", sizes=("small",))
def _(c):
    subsets = np.arange(1, 2**c.channels)[:, None] >> np.arange(c.channels) & 1 > 0
    ours = partial(js.calibration.channel_subsets, c.summary, sigma=0.01)
    return ours, lambda: [peers.audit(c.cov[s][:, s], [0.01], 1000) for s in subsets]


@job("baseline_bias", "floor: a transform a map")
def _(c):
    ours = partial(js.calibration.baseline_bias, c.maps, mask=c.mask)
    return ours, peers.transforms(c.channels, c.nside, min(3 * c.nside - 1, 512))


@job("calibrate", "floor: 5 transforms a map", **NOT_LARGE)
def _(c):
    return partial(js.calibrate, c.maps), peers.transforms(5 * c.channels, c.nside, c.lmax)


@job("theory", "floor: `np.linalg.solve`")
def _(c):
    ours = partial(js.calibration.theory.moments, np.full(c.channels, 0.01), c.cov, 5e3)
    return ours, partial(peers.ilc_weights, c.cov)


@job("simulate, Simulator", "floor: 3 transforms a map")
def _(c):
    return lambda: c.simulator().observe(0), peers.transforms(3 * c.channels + 1, c.nside, c.lmax)


@job("Simulator.observe", "`hp.synfast`")
def _(c):
    simulator = c.simulator()
    spectra = [simulator.cmb_power, *(noise.spectrum for noise in simulator.noise)]
    draw = partial(lazy("healpy.synfast"), nside=c.nside)
    return partial(simulator.observe, 1), lambda: [draw(one, lmax=one.size - 1) for one in spectra]


@job("monte_carlo", "floor: the transforms of 4 skies", **NOT_LARGE)
def _(c):
    ours = partial(js.monte_carlo, c.instrument, nside=c.nside, fwhm=c.fwhm, skies=4)
    return ours, peers.transforms(6 * c.channels + 4, c.nside, c.lmax)


@job("Study.rescore", "floor: α alone, in NumPy")
def _(c):
    ours = partial(js.load_study(c.study).rescore, sigma=0.003, draws=c.draws // 2)
    return ours, partial(peers.audit, c.cov, [0.003], c.draws)


@job("load_study, save_study", "floor: xarray alone", sizes=("wide",))
def _(c):
    def ours():
        shutil.rmtree(c.folder / "copy", ignore_errors=True)
        js.save_study(c.folder / "copy", js.load_study(c.study))

    load = partial(lazy("xarray.load_dataset"), c.study / "study.nc", engine="h5netcdf")
    return ours, lambda: load().to_netcdf(c.new(".nc"), engine="h5netcdf")


def anafast(c, maps):
    return lambda: lazy("healpy.anafast")(maps * c.mask, lmax=c.lmax * 9 // 8, iter=0)


@job("power_spectrum, Master", "floor: 2 × `hp.anafast`")
def _(c):
    ours = partial(js.power_spectrum, c.cmb, mask=c.mask, lmax=c.lmax)
    return ours, lambda: [anafast(c, values)() for values in (c.cmb, 1.0)]


@job("Master.bandpowers, Debiasing", "`hp.anafast`, still coupled")
def _(c):
    master = js.Master(c.mask, lmax=c.lmax)
    return partial(master.bandpowers, c.maps), lambda: [anafast(c, row)() for row in c.maps]


@job("cross_spectra", "floor: `hp.anafast` of each")
def _(c):
    ours = partial(js.spectra.cross_spectra, c.maps, mask=c.mask, lmax=c.lmax)
    return ours, lambda: [anafast(c, row)() for row in (1.0, *c.maps)]


@job("polarised_spectra, PolarisedMaster", "floor: transforms of 50 skies", **NOT_LARGE)
def _(c):
    ours = partial(js.spectra.polarised_spectra, c.stokes[0], mask=c.mask, lmax=c.lmax)
    return ours, peers.transforms(102, c.nside, 3 * c.nside - 1, spin=2)


@job("synthesis", "`hp.alm2map`")
def _(c):
    alm = np.ones((c.lmax + 1) * (c.lmax + 2) // 2, complex)
    return partial(js.sphere.synthesis, alm, c.nside), partial(lazy("healpy.alm2map"), alm, c.nside)


@job("analysis, adjoint_synthesis", "`hp.map2alm`")
def _(c):
    theirs = partial(lazy("healpy.map2alm"), c.cmb, c.lmax, iter=1)
    return partial(js.sphere.analysis, c.cmb, c.lmax, iterations=1), theirs


@job("eb_maps", "floor: its 34 transforms", **NOT_LARGE)
def _(c):
    ours = partial(js.sphere.eb_maps, c.stokes[0], mask=c.mask, lmax=c.lmax)
    return ours, peers.transforms(34, c.nside, c.lmax, spin=2)


@job("latitude_mask", "`hp.query_strip`")
def _(c):
    def by_hand():
        mask = np.ones(12 * c.nside**2, bool)
        mask[lazy("healpy.query_strip")(c.nside, *np.radians([70, 110]))] = False

    return partial(js.latitude_mask, c.nside, 20), by_hand


@job("apodise", "`hp.dist2holes`")
def _(c):
    def by_hand():
        distance = lazy("healpy.dist2holes")(1.0 * c.mask, maxdist=np.radians(2))
        return (1 - np.cos(np.pi * distance / np.radians(2))) / 2

    return partial(js.sphere.apodise, c.mask, 2), by_hand


@job("source_mask", "`hp.query_disc`")
def _(c):
    lon, lat = np.random.default_rng(0).uniform([0, -80], [360, 80], (1000, 2)).T

    def by_hand():
        mask, disc = np.ones(12 * c.nside**2, bool), pkgutil.resolve_name("healpy.query_disc")
        for centre in lazy("healpy.ang2vec")(lon, lat, lonlat=True):
            mask[disc(c.nside, centre, np.radians(1))] = False

    return partial(js.sphere.source_mask, c.nside, lon, lat, 60), by_hand


@job("brightest_sources", "`np.argmax`, 30 times")
def _(c):
    ours = partial(js.sphere.brightest_sources, c.maps[0], 30, 60, mask=c.mask)
    return ours, lambda: [c.maps[0].argmax() for _ in range(30)]


@job("bright_pixel_mask", "NumPy")
def _(c):
    ours = partial(js.sky.bright_pixel_mask, c.maps, c.instrument.freqs, c.fwhm)
    return ours, lambda: (np.abs(c.maps[:2]) < 300).all(axis=0)


@job("spearman", "SciPy", **NOT_LARGE)
def _(c):
    ours = partial(js.separation.spearman, c.maps[0], c.cmb, mask=c.mask)
    return ours, lambda: lazy("scipy.stats.spearmanr")(c.maps[0][c.mask], c.cmb[c.mask])


@job("source_noise", "NumPy's product")
def _(c):
    unmixing = np.ones((2, c.channels))
    return partial(js.separation.source_noise, unmixing, c.maps), lambda: unmixing @ c.maps


@job("half_difference", "floor: NumPy, blind to UNSEEN")
def _(c):
    return partial(js.sky.half_difference, *c.maps[:2]), lambda: (c.maps[0] - c.maps[1]) / 2


@job("NoiseLike", "floor: 3 transforms", **NOT_LARGE)
def _(c):
    rng = np.random.default_rng(0)
    noise = rng.standard_normal(c.mask.size)
    return lambda: js.sky.NoiseLike(noise).draw(rng), peers.transforms(3, c.nside, 3 * c.nside - 1)


@job("drift_scan, Scan", "floor: its random numbers")
def _(c):
    def ours():
        return js.sky.drift_scan(c.nside).noise(np.random.default_rng(0), 1.0, 1.0)

    return ours, lambda: np.random.default_rng(0).standard_normal(4 * c.nside**2)


@job("read_maps, read_map", "`hp.read_map`")
def _(c):
    read = partial(lazy("healpy.read_map"), dtype=np.float32)
    return partial(js.read_maps, c.paths), lambda: np.array([read(path) for path in c.paths])


@job("read_maps(smooth_to=)", "`hp.smoothing`, 1 iteration")
def _(c):
    def by_hand(path):
        options = {
            "fwhm": np.radians(8**0.5 * c.fwhm / 60),
            "iter": 1,
            "lmax": int(15_000 / c.fwhm),
        }
        return lazy("healpy.smoothing")(lazy("healpy.read_map")(path, dtype=float), **options)

    return partial(js.read_maps, c.paths, smooth_to=3 * c.fwhm), lambda: list(map(by_hand, c.paths))


@job("read_mask", "`hp.read_map`")
def _(c):
    path = c.folder / "mask.fits"
    return partial(js.read_mask, path, c.nside), lambda: lazy("healpy.read_map")(path) > 0


@job("write_map", "`hp.write_map`")
def _(c):
    values, write = c.cmb, partial(lazy("healpy.write_map"), dtype=float)
    return lambda: js.write_map(c.new(".fits"), values), lambda: write(c.new(".fits"), values)


@job("plot_map", "`hp.mollview`")
def _(c):
    values = c.cmb

    def by_hand():
        lazy("healpy.mollview")(values)
        lazy("matplotlib.pyplot.savefig")(io.BytesIO())
        lazy("matplotlib.pyplot.close")()

    return lambda: lazy("jaxsep.plots.plot_map")(values).savefig(io.BytesIO()), by_hand


@job("plot_study, the other plots", "floor: two empty axes", sizes=("small",))
def _(c):
    study = js.load_study(c.study)

    def empty():
        figure = lazy("matplotlib.figure.Figure")(figsize=(10, 4.2), layout="constrained")
        figure.subplots(1, 2)
        figure.savefig(io.BytesIO())

    return lambda: lazy("jaxsep.plots.plot_study")(study).savefig(io.BytesIO()), empty


@job("the thirteen that read no map, in all", "nothing", sizes=("wide",))
def _(c):
    fits, freqs = np.random.default_rng(0).random((2, 300)), c.instrument.freqs
    np.savetxt(table := c.new(".txt"), js.sky.cmb_spectrum())

    def ours():
        (
            js.instrument("pico"),
            js.read_instrument(c.toml),
            js.io.read_sky(c.toml),
            js.io.read_spectrum(table),
        )
        js.Sky(), js.emission_law("dust", freqs, moment="index"), js.sky.cmb_spectrum("EE")
        js.sky.cmb_scaling(freqs), js.sky.frequency_scalings(c.cov, freqs)
        js.separation.good_scalings(*fits, 0.5), js.separation.Normalisation(*fits)(0.5)
        js.separation.normalisation_factor(c.cov, c.cov, c.noise_cov, 70)
        js.separation.source_noise_cov(c.cov, c.noise_cov)

    return ours, None


def commands(c):
    """Each command's words, and what stands beside it. `OUT` is a path that does not exist."""
    maps = [*c.paths, "--instrument", c.toml, "--cut=20"]
    found = {
        "separate": ["separate", *maps, "--out=OUT.fits"],
        "separate --method fastica": ["separate", *maps, "--method=fastica", "--contrast=tanh"],
        "separate --method needlet-ilc": ["separate", *maps, "--method=needlet-ilc"],
        "audit": ["audit", *maps, f"--draws={c.draws}"],
        "budget": ["budget", *maps, "--max-loss=0.1%"],
        "calibrate": ["calibrate", *c.paths],
        "spectrum": ["spectrum", c.paths[0], "--cut=20"],
        "study": [
            "study",
            c.toml,
            f"--nside={c.nside}",
            f"--fwhm={c.fwhm}",
            "--skies=4",
            "--out=OUT",
        ],
        "rescore": ["rescore", c.study, "--sigma=0.3%", f"--draws={c.draws // 2}"],
    }
    for name in ("calibrate", "study") if c.nside > 512 else ():
        del found[name]
    return found
