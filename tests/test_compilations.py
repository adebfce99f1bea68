"""A new mask, σ or seed of the same size compiles nothing."""

import numpy as np
import pytest

import jaxsep as js

LABELS = js.latitude_mask(32, 35) * 1

JOBS = {
    "ilc": lambda sky, mask, sigma, seed: js.ilc(sky.maps, mask=mask),
    "robust_ilc": lambda sky, mask, sigma, seed: js.robust_ilc(sky.maps, mask=mask, sigma=sigma),
    "regions": lambda sky, mask, sigma, seed: js.ilc(
        sky.maps, mask=mask, regions=js.regions(LABELS, edge=0)
    ),
    "fastica": lambda sky, mask, sigma, seed: js.fastica(
        sky.maps, mask=mask, noise_cov=sky.noise_cov, seed=seed
    ),
    "audit": lambda sky, mask, sigma, seed: js.audit(
        sky.maps, mask=mask, sigma=sigma, seed=seed, draws=100
    ),
    "monte_carlo": lambda sky, mask, sigma, seed: js.monte_carlo(
        "planck", nside=32, skies=1, draws=100, mask=mask, sigma=sigma, seed=seed
    ),
}


@pytest.mark.parametrize("job", JOBS)
def test_a_new_mask_sigma_or_seed_compiles_nothing(job, planck, compilations):
    first = JOBS[job](planck, np.ones(planck.mask.size, bool), 0.01, 0)
    compilations.clear()
    second = JOBS[job](planck, js.latitude_mask(32, 30), 0.002, 1)
    assert compilations == []
    if job == "fastica":
        assert second.rank < first.rank and len(second.sources) == second.rank
