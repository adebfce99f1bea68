"""The main job beside its floor and its peers, in one run. Needs the `bench` extra.

Every time is warm. A ratio is the peer's time over jaxsep's.
"""

import argparse
import resource
import time
import warnings

import healpy as hp
import jax
import numpy as np
import peers
from picard import picard
from timing import fastest, report, seconds, with_the_best_blas

import jaxsep as js
from jaxsep.sky.fields import cmb_spectrum

LEVELS = [0.0, 0.001, 0.002, 0.005, 0.01]


def study(nside):
    ticks, bare = [], peers.transforms(10, nside, 2 * nside)

    def floor():
        return fastest(bare, 2)

    before = floor()
    js.monte_carlo(
        "planck", nside=nside, skies=12, draws=1000, sigma=LEVELS,
        progress=lambda done, total: ticks.append(time.perf_counter()),
    )  # fmt: skip
    # The first skies compile, and the last has no successor to simulate.
    ours = (ticks[-2] - ticks[2]) / (len(ticks) - 4)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    report("one sky, 5 × 1000 draws", ours, "ten ducc0 syntheses", min(before, floor()), 0.5)
    print(f"{'':36} peak memory {peak:.2f} GB")
    return ours


def script(simulator, ours):
    """One sky and one draw per level, as a careful user would write it without jaxsep."""
    nside, planck, mask = simulator.nside, simulator.instrument, simulator.mask
    lmax, rng = 2 * nside, np.random.default_rng(0)
    bands = np.digitize(js.sphere.healpix.latitudes(nside)[mask], np.arange(-72, 90, 18))
    area = hp.nside2pixarea(nside, degrees=True) * 3600

    def beam(fwhm):
        return hp.gauss_beam(np.radians(fwhm / 60), lmax)

    def one_sky():
        cmb = hp.synfast(cmb_spectrum()[: lmax + 1] * beam(33) ** 2, nside, lmax=lmax)
        maps = simulator.foregrounds + cmb
        for row, fwhm, depth in zip(maps, planck.fwhm, planck.depth, strict=True):
            if fwhm == 33:
                row += rng.normal(0, depth / np.sqrt(area), row.size)
            else:
                power = (np.radians(depth / 60) * beam(33) / beam(fwhm)) ** 2
                row += hp.synfast(power, nside, lmax=lmax)
        maps, cmb, normals = np.compress(mask, maps, axis=1), cmb[mask], rng.standard_normal(9)
        for sigma in LEVELS:
            gains = 1 + sigma * normals
            observed = maps * gains[:, None]
            cov = np.cov(observed)
            basis = peers.whitening(cov, simulator.noise_cov * np.outer(gains, gains))
            ica = peers.scikit("cube", 1e-4).fit(
                ((basis @ observed) - (basis @ observed.mean(1))[:, None]).T
            )
            unmixing = ica.components_ @ basis
            mixing = cov @ unmixing.T / np.sqrt(np.diag(cov))[:, None]
            source = np.argmax(np.abs(mixing[3:5]).sum(axis=0))
            for weights in np.linalg.solve(cov, np.ones(9)), unmixing[source]:
                error = weights / weights.sum() @ observed - cmb
                np.bincount(bands, error**2)

    report(
        "one sky, 5 × 1000 draws", ours, "healpy + sklearn, 5 × 1 draws", seconds(one_sky)[0], 10
    )


def draws(cov):
    count, factored = 10**6, peers.alpha(cov)
    delta = 0.01 * np.random.default_rng(0).standard_normal((count, len(cov)))
    batched, on_device = jax.jit(jax.vmap(js.alpha, (0, None))), jax.device_put(delta)
    np.testing.assert_allclose(batched(on_device, cov), factored(delta), atol=1e-8)
    ours = fastest(lambda: batched(on_device, cov), 20)
    report(
        "jit(vmap(alpha)), 10⁶ draws", ours, "NumPy, factored", fastest(lambda: factored(delta)), 5
    )


def levels(maps, mask):
    cov = peers.covariance(maps, mask)
    draws(cov)
    sky = js.summarise(maps, mask=mask)
    ours = fastest(lambda: js.audit(sky, sigma=LEVELS, draws=10**6))
    theirs = fastest(lambda: peers.audit(cov, LEVELS, 10**6), 3)
    report("10⁶ draws × 5 levels, with normals", ours, "NumPy, factored", theirs, 2)


def ilc(maps, mask):
    ours = fastest(lambda: js.ilc(maps, mask=mask), 10)
    report(
        "ilc", ours, "np.cov, solve, weighted sum", fastest(lambda: peers.ilc(maps, mask), 10), 2
    )


def fastica(simulator, maps, mask, contrasts, tol):
    """Peers get the same noise-weighted subspace, and return the sources on every pixel too."""
    basis, _ = peers.whitened(maps, mask, simulator.noise_cov)

    def with_scikit(contrast):
        return peers.fastica(maps, mask, simulator.noise_cov, contrast, tol)

    def with_picard(contrast):
        # Picard stops on the gradient, which goes as the angle; 1 − cos goes as half its square.
        fun = {"cube": "cube", "tanh": "tanh", "gauss": "exp"}[contrast]
        _, unmixing, _, count = picard(
            peers.whitened(maps, mask, simulator.noise_cov)[1],
            fun=fun, whiten=False, centering=False, tol=np.sqrt(2 * tol),
            random_state=0, return_n_iter=True,
        )  # fmt: skip
        return unmixing @ basis @ maps, count

    for contrast in contrasts:
        options = {"noise_cov": simulator.noise_cov, "rank": len(basis), "tol": tol}

        def fit(contrast=contrast, options=options):
            return js.fastica(maps, mask=mask, contrast=contrast, **options)

        found = fit()
        ours = min(seconds(fit)[0] for _ in range(3 if contrast == "cube" else 1))
        job = f"fastica {contrast}, {found.iterations} steps, {js.Status(int(found.status)).name}"
        for name, peer in ("scikit-learn", with_scikit), ("Picard", with_picard):
            theirs, (_, count) = seconds(lambda peer=peer, contrast=contrast: peer(contrast))
            report(job, ours, f"{name}, {count} steps", theirs, 10 if contrast == "cube" else 3)


def main():
    jobs = ["study", "script", "draws", "ilc", "cube", "tanh", "gauss"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nside", type=int, default=512)
    parser.add_argument("--only", nargs="+", choices=jobs, default=jobs)
    parser.add_argument("--tol", type=float, default=1e-7, help="of every FastICA")
    args = parser.parse_args()
    with_the_best_blas()
    warnings.simplefilter("ignore")

    ours = study(args.nside) if {"study", "script"} & set(args.only) else None
    simulator = js.Simulator("planck", nside=args.nside)
    if "script" in args.only:
        script(simulator, ours)
    maps, mask = simulator.observe(0).maps.copy(), simulator.mask
    if "draws" in args.only:
        levels(maps, mask)
    if "ilc" in args.only:
        ilc(maps, mask)
    fastica(simulator, maps, mask, [name for name in jobs[-3:] if name in args.only], args.tol)


if __name__ == "__main__":
    main()
