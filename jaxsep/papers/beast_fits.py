"""FastICA as the BEAST paper runs it, on a survey and on its Monte Carlo skies (§3–4)."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxsep.papers.beast_paper import CHOSEN, CONTRASTS
from jaxsep.papers.beast_survey import Maps, Survey
from jaxsep.separation.diagnostics import spearman
from jaxsep.separation.fastica import fastica
from jaxsep.separation.normalisation import normalisation_factor
from jaxsep.separation.status import Status
from jaxsep.sky.difference import NoiseLike
from jaxsep.sky.fields import stream
from jaxsep.sky.scalings import frequency_scalings
from jaxsep.spectra.master import Master
from jaxsep.sphere.threads import workers
from jaxsep.trees import stack

Mask = Bool[np.ndarray, "kept"]
T = TypeVar("T")


class Component(NamedTuple):
    """The more CMB-like of a fit's two sources. Leading axes run over fits."""

    weights: Float[np.ndarray, "*fit channel"]
    """They give the source as it appears in the first channel."""
    scaling: Float[np.ndarray, "*fit"]
    """In antenna temperature, the first channel over the second. NaN without convergence."""
    other_scaling: Float[np.ndarray, "*fit"]
    """That of the other source."""


class Simulations(NamedTuple):
    """The Monte Carlo."""

    fits: Component
    """With the axes (sky, resolution, contrast)."""
    correlation: Float[np.ndarray, "sky resolution contrast channel"]
    """Spearman's, with the CMB as each channel sees it."""
    factor: Float[np.ndarray, "sky resolution contrast"]
    """The normalisation factor. NaN for an unphysical fit."""
    rms: Float[np.ndarray, "sky 2 resolution channel"]
    """Of the CMB and of the noise."""
    spectra: Float[np.ndarray, "sky bin 2*channel 2*channel"]
    """The cross-spectra of the channels' CMB and noise, at the chosen resolution."""


def separate(maps: Maps, mask: Mask, freqs: Sequence[float], contrast: str) -> Component:
    """Two sources, row by row from one start, with no noise subtracted before whitening.

    Each source has unit variance, so the one with the larger response to the CMB is the one that
    correlates better with it. That needs no true map, and serves data and simulations alike.
    """
    placed = jax.device_put(maps)  # NumPy's arrays would be compiled for anew at each alignment
    fit = fastica(placed, mask=mask, contrast=contrast, scheme="deflation", rank=2, starts=1)
    mixing, unmixing = np.asarray(fit.mixing), np.asarray(fit.unmixing)
    cmb = np.abs(unmixing.sum(axis=1)).argmax()
    ratio = frequency_scalings(mixing, freqs).ratio[0]
    if int(fit.status) == Status.NOT_CONVERGED:
        ratio = np.full(2, np.nan)
    return Component(mixing[0, cmb] * unmixing[cmb], ratio[cmb], ratio[1 - cmb])


def separate_all(
    smoothed: Float[np.ndarray, "resolution channel kept"], mask: Mask, freqs: Sequence[float]
) -> Component:
    """The fits of every resolution and contrast."""
    return stack([stack([separate(x, mask, freqs, c) for c in CONTRASTS]) for x in smoothed])


def monte_carlo(
    survey: Survey, mask: Mask, master: Master, skies: int, seed: int, done: Callable[[], None]
) -> Simulations:
    """New CMB skies, observed as the survey was, with noise like that of its difference maps."""
    telescope = survey.telescope
    patterns = telescope.observed / np.sqrt(np.where(telescope.observed, telescope.hits, 1))
    noises = [
        NoiseLike(difference, rms=pattern, rings=telescope.rings)
        for difference, pattern in zip(survey.difference, patterns, strict=True)
    ]

    def one_sky(index: int) -> Simulations:
        rng = stream("beast monte carlo", index, seed=seed)
        cmb = telescope.smooth(telescope.cmb(rng))
        noise = telescope.smooth(np.array([like.draw(rng) for like in noises]))
        fits = separate_all(cmb + noise, mask, telescope.freqs)
        parts = np.compress(mask, [cmb, noise], axis=-1)
        scores = [_scores(*row) for row in zip(fits.weights, *parts, strict=True)]
        correlation, factor = stack(scores)
        chosen = np.concatenate([cmb[CHOSEN[0]], noise[CHOSEN[0]]])
        spectra = master.cross_spectra(telescope.rings.embed(chosen))
        factor = np.where(fits.scaling > 0, factor, np.nan)
        return Simulations(fits, correlation, factor, parts.std(axis=-1), spectra)

    return over_skies(one_sky, skies, done)


def over_skies(task: Callable[[int], T], skies: int, done: Callable[[], None]) -> T:
    """`task` of each sky, several at a time, with the results stacked."""
    results = []
    with ThreadPoolExecutor(workers()) as pool:
        try:
            for result in pool.map(task, range(skies)):
                results.append(result)
                done()
        finally:  # so that an interrupt does not wait for every sky
            pool.shutdown(cancel_futures=True)
    return stack(results)


def _scores(
    weights: Float[np.ndarray, "contrast channel"], cmb: Maps, noise: Maps
) -> tuple[Float[np.ndarray, "contrast channel"], Float[np.ndarray, "contrast"]]:
    maps = cmb + noise
    # An unphysical source comes with either sign.
    correlation = np.abs(spearman(weights @ maps, cmb))
    return correlation, normalisation_factor(weights, np.cov(maps), np.cov(noise), cmb[0].std())
