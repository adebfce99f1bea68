"""The harmonic and needlet ILCs on nine Planck channels: time, memory and residual.

    python bench/needlets.py harmonic --nside 256     beside healpy + NumPy
    python bench/needlets.py needlet --nside 256 --broom PYTHON     beside BROOM
    python bench/needlets.py draws --nside 256        1000 gain draws beside one separation
    python bench/needlets.py exact                    a draw's scores beside a new separation's
    python bench/needlets.py wmap --data FOLDER       real maps against SMICA (see docs/sky.md)

ℓmax is 2 nside. With `--beams own`, each channel has Planck's beam times 1024/nside and the output
that of 143 GHz; with `--beams common`, all have that one. PYTHON is the interpreter of an
environment that holds `cmbroom`. Times are of a second call, unless they say otherwise.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial
from operator import itemgetter
from pathlib import Path

import healpy as hp
import numpy as np
import peers
from timing import fastest, seconds, with_the_best_blas

import jaxsep as js
from jaxsep.sky.fields import cmb_spectrum, gaussian_alm
from jaxsep.sky.foregrounds import fixed_foregrounds
from jaxsep.sky.window import convolve
from jaxsep.sphere.beams import ARCMIN, beam_sigma, gaussian_beam
from jaxsep.sphere.harmonics import analysis, degrees, synthesis

PLANCK = js.instrument("planck")
TOLERANCE = 0.002

# Each peer runs in a process of its own, so that its peak memory is its own.
PROGRAM = """
import json, resource, sys, time
import numpy as np
maps, job = np.load("maps.npy"), json.loads(sys.argv[1])
{}
times = []
for _ in range(job["calls"]):
    start = time.perf_counter()
    cleaned = separate()
    times.append(time.perf_counter() - start)
np.save("cleaned.npy", np.squeeze(cleaned))
peak = [line for line in open("/proc/self/status") if line.startswith("VmHWM")][0].split()[1]
print(json.dumps([times, int(peak) / 1e6]))
"""
JAXSEP = """
import jaxsep as js
options = {name: job[name] for name in ("fwhm", "smooth_to", "lmax", "peaks", "tolerance")}
separate = lambda: js.needlet_ilc(maps, **options).map
"""
BROOM = """
from types import SimpleNamespace
from broom import Configs, component_separation
windows = [{"needlet_windows": "cosine"}, {"ell_peaks": job["peaks"]}]
run = {"method": "ilc", "domain": "needlet", "needlet_config": windows, "adapt_nside": True,
       "ilc_bias": job["tolerance"], "save_needlets": False}
config = {
    "nside": job["lmax"] // 2, "lmax": job["lmax"], "data_type": "maps", "compsep": [run],
    "fwhm_out": job["smooth_to"], "field_in": "T", "field_out": "T",
    "instrument": {"frequency": job["freqs"], "fwhm": job["fwhm"], "beams": "gaussian"},
    "save_compsep_products": False, "return_compsep_products": True,
}
separate = lambda: component_separation(Configs(config=config), SimpleNamespace(total=maps)).total
"""


def observe(nside, beams):
    """The maps, the CMB in each channel, the channels' beams, and the output's."""
    widths = np.array(PLANCK.fwhm) * 1024 / nside
    widths = widths if beams == "own" else np.full(9, widths[4])
    lmax, rng = 2 * nside, np.random.default_rng(0)
    alm = gaussian_alm(cmb_spectrum()[: lmax + 1], rng)
    cmb = np.array([synthesis(alm * gaussian_beam(w, lmax)[degrees(lmax)], nside) for w in widths])
    maps = rng.standard_normal(cmb.shape)
    maps *= np.array(PLANCK.depth)[:, None] * ARCMIN * nside * np.sqrt(3 / np.pi)
    maps += cmb
    foregrounds = fixed_foregrounds(js.Sky(), PLANCK.freqs, nside, widths.min())
    for row, sky, width in zip(maps, foregrounds, widths, strict=True):
        wider = beam_sigma(width) ** 2 - beam_sigma(widths.min()) ** 2
        row += convolve(sky, wider, nside) if wider else sky
    return maps, cmb, widths.tolist(), float(widths[4])


def harmonic(args):
    maps, cmb, widths, common = observe(args.nside, args.beams)
    options = {"fwhm": widths, "smooth_to": common, "lmax": 2 * args.nside}
    fit, quick = js.harmonic_ilc(maps, **options), args.nside <= 256
    ours = min(seconds(lambda: js.harmonic_ilc(maps, **options))[0] for _ in range(1 + 2 * quick))

    def distortion(apply):
        return f", CMB off by {np.std(apply(cmb) - cmb[4]) / cmb[4].std():.1e}" if quick else ""

    print(f"jaxsep: {ours:.2f} s{distortion(fit.apply)}")
    for quadrature in {"iter": 0, "use_weights": True}, *[{"iter": 1}] * quick, {"iter": 2}:
        peer = partial(peers.harmonic_ilc, maps, widths, common, fit.scales.edges, **quadrature)
        theirs, (_, apply) = min((seconds(peer) for _ in range(1 + 2 * quick)), key=itemgetter(0))
        print(f"healpy {quadrature}: {theirs:.2f} s ({theirs / ours:.1f}×){distortion(apply)}")


def needlet(args):
    maps, cmb, widths, common = observe(args.nside, args.beams)
    lmax, high = 2 * args.nside, js.latitude_mask(args.nside, 20)
    job = {"fwhm": widths, "smooth_to": common, "lmax": lmax, "freqs": PLANCK.freqs}
    job |= {"peaks": [lmax // 8, lmax // 4, lmax // 2, lmax], "tolerance": TOLERANCE}
    programs = [("jaxsep", sys.executable, JAXSEP, 2), ("BROOM", args.broom, BROOM, 1)]
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder) / "maps.npy", maps)
        for name, python, code, calls in programs[: 1 + (args.broom is not None)]:
            command = [python, "-c", PROGRAM.format(code), json.dumps(job | {"calls": calls})]
            printed = subprocess.check_output(command, cwd=folder).splitlines()[-1]
            times, peak = json.loads(printed)
            error = analysis(np.load(Path(folder) / "cleaned.npy") - cmb[4], lmax, iterations=1)
            error = synthesis(error * (degrees(lmax) >= 2), args.nside)
            print(
                f"{name}: {times[-1]:.2f} s (first call {times[0]:.2f} s), peak {peak:.2f} GB, "
                f"residual {error.std():.2f} µK, and {error[high].std():.2f} µK beyond ±20°"
            )


def draws(args):
    maps, lmax = observe(args.nside, "common")[0], 2 * args.nside
    one = fastest(lambda: js.needlet_ilc(maps, lmax=lmax), 1)
    options = {"sigma": 0.002, "draws": 1000, "scales": js.calibration.Scales(lmax=lmax)}
    many = fastest(lambda: js.audit(maps, methods="needlet-ilc", **options), 1)
    print(f"one separation {one:.2f} s; 1000 draws from the maps {many:.2f} s ({many / one:.1f}×)")


def exact(args):
    options = {"nside": 128, "skies": 1, "draws": 3, "sigma": 0.002}
    simulator, methods = js.Simulator("planck", nside=128), ["harmonic-ilc", "needlet-ilc"]
    maps, cmb = simulator.observe(0)
    for mask in np.ones(cmb.size, bool), simulator.mask:
        study = js.monte_carlo("planck", mask=mask, methods=methods, **options)
        for method, separate in zip(methods, (js.harmonic_ilc, js.needlet_ilc), strict=True):
            drawn, errors = study.samples(0, sigma=0.002, method=method), []
            for k, gains in enumerate(1 + drawn["delta"].T[..., None]):
                fit = separate(gains * maps, mask=mask, fwhm=simulator.fwhm)
                kept = np.cov(fit.apply(gains * cmb)[mask], cmb[mask])
                loss, rms = 1 - kept[0, 1] / kept[1, 1], np.std((fit.map - cmb)[mask])
                errors.append([(1 - drawn["alpha"][k]) / loss, drawn["rms_error"][k] / rms])
            loss, rms = np.round(100 * (np.transpose(errors) - 1), 2)
            print(f"{method}, f_sky {mask.mean():.2f}: 1 − α off by {loss}%, rms error by {rms}%")


def wmap(args):
    names = [f"wmap_band_smth_imap_r7_9yr_{band}_v5.fits" for band in js.instrument("wmap").labels]
    maps = js.read_maps([args.data / "wmap9" / name for name in names]).maps
    smica = 1e6 * hp.read_map(args.data / "planck" / "CMB_I_SMICA_128_R2.00.fits", dtype=float)
    smica, high = hp.smoothing(smica, fwhm=np.radians(1)), js.latitude_mask(128, 30)
    for cut in None, 10, 20:
        for method in js.ilc, js.harmonic_ilc, js.needlet_ilc:
            cleaned = method(maps, mask=cut and js.latitude_mask(128, cut)).map
            print(f"cut {cut}, {method.__name__}: {np.std((cleaned - smica)[high]):.2f} µK")


if __name__ == "__main__":
    with_the_best_blas()
    jobs = {job.__name__: job for job in (harmonic, needlet, draws, exact, wmap)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--nside", type=int, default=256)
    parser.add_argument("--beams", choices=("own", "common"), default="own")
    parser.add_argument("--broom", metavar="PYTHON")
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    jobs[arguments.job](arguments)
