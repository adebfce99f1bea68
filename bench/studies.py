"""The studies that the benchmarks of scale share."""

import time

import numpy as np

import jaxsep as js


def steady_sky(nside):
    """The settings of a harmonic study that needs no maps: ℓ ≤ 1000 in bins of 10, at one σ."""
    return {
        "nside": nside,
        "sigma": 0.002,
        "methods": "harmonic-ilc",
        "mask": np.ones(12 * nside**2, bool),
        "sky": js.Sky().without_changing_sources(),
        "scales": js.calibration.Scales(lmax=min(1000, 2 * nside), bins=10),
    }


def sky_rate(skies, **options):
    """Planck skies a second, once the set-up, the compilation and the first third are over."""
    marks = []
    options["progress"] = lambda done, total: marks.append((done, time.perf_counter()))
    js.monte_carlo("planck", skies=skies, **options)
    first = next(mark for mark in marks if mark[0] >= skies / 3)
    return (marks[-1][0] - first[0]) / (marks[-1][1] - first[1])
