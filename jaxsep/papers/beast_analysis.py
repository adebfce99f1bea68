"""The BEAST paper's chain: from a survey to its FastICA maps, their calibration and spectrum."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxsep.errors import InputError
from jaxsep.papers.beast_fits import (
    Component,
    Mask,
    Simulations,
    monte_carlo,
    over_skies,
    separate,
    separate_all,
)
from jaxsep.papers.beast_paper import CHOSEN, CONTRASTS, CUTS, EDGES, RESOLUTIONS, SOURCES
from jaxsep.papers.beast_survey import SimulatedBeast, Survey
from jaxsep.separation.normalisation import Normalisation
from jaxsep.sky.fields import cmb_spectrum
from jaxsep.spectra.debiasing import Debiasing
from jaxsep.spectra.master import Master
from jaxsep.sphere.sources import brightest_sources, source_mask
from jaxsep.trees import stack

HOLE = 45.0
"""The radius of a source's hole, in arcmin."""

Weights = Float[np.ndarray, "channel"]
Crossed = Float[np.ndarray, "*sky bin 2*channel 2*channel"]


class Analysis(NamedTuple):
    """All that the chain finds."""

    survey: Survey
    smoothed: Float[np.ndarray, "resolution channel kept"]
    masks: Bool[np.ndarray, "cut kept"]
    fits: Component
    """With the axes (cut, resolution, contrast)."""
    uncut: Component
    """The chosen fit, on all the observed sky."""
    master: Master
    spectra: Crossed
    """The cross-spectra of the survey's maps and half-differences, at the chosen resolution."""
    simulations: Simulations

    def normalisation(self, resolution: int) -> Normalisation:
        """The factor against scaling at the resolution of this index, from all three contrasts."""
        simulated = self.simulations
        return Normalisation(simulated.fits.scaling[:, resolution], simulated.factor[:, resolution])

    def debiasing(self, weights: Weights) -> Debiasing:
        """The transfer function, noise bias and covariance of the map with these weights."""
        expected = self.master.predict(cmb_spectrum())
        return Debiasing.from_cross_spectra(expected, _combined(self.simulations.spectra, weights))

    def bandpowers(
        self, weights: Weights, spectra: Crossed | None = None, *, difference: bool = True
    ) -> Float[np.ndarray, "3 bin"]:
        """D_ℓ in µK², its error, and the part of that error which the simulations leave.

        The noise bias is that of the half-`difference`, or else that of the Monte Carlo's noise.
        The scale of the weights cancels against the transfer function.
        """
        debiasing = self.debiasing(weights)
        crossed = _combined(self.spectra if spectra is None else spectra, weights)
        dl = debiasing.apply(crossed[:, 0, 0], difference=crossed[:, 1, 1] if difference else None)
        parts = debiasing.covariance(difference=difference), debiasing.shared(difference=difference)
        return np.array([dl, *np.sqrt(np.diagonal(parts, axis1=1, axis2=2))])


class FreshSkies(NamedTuple):
    """Surveys that had no part in the calibration, each with its own chosen fit."""

    fits: Component
    spectra: Crossed


def analyse(
    survey: Survey, *, skies: int = 100, seed: int = 0, done: Callable[[], None] = lambda: None
) -> Analysis:
    """Run the chain, with a Monte Carlo of `skies` skies. `done` is called after each."""
    telescope, rings = survey.telescope, survey.telescope.rings
    edges = [edge for edge in EDGES if edge <= 2.5 * rings.nside]
    if len(edges) < 2:
        raise InputError(f"the BEAST analysis needs nside 128 or more, not {rings.nside}")
    smoothed, beyond = telescope.smooth(survey.maps), [telescope.beyond(cut) for cut in CUTS]
    if not beyond[-1].any():
        raise InputError(f"the maps have no pixel beyond ±{CUTS[-1]:g}° of Galactic latitude")
    quietest = np.where(rings.embed(beyond[0]), rings.embed(smoothed[CHOSEN[0], -1]), np.nan)
    longitude, latitude = brightest_sources(quietest, SOURCES, HOLE)
    masks = np.array(beyond) & rings.take(source_mask(rings.nside, longitude, latitude, HOLE))

    fits = stack([separate_all(smoothed, mask, telescope.freqs) for mask in masks])
    uncut = _chosen_fit(survey, smoothed[CHOSEN[0]], telescope.observed)
    # The ring is so narrow that tapering its edges only widens the error bars.
    master = Master(rings.embed(masks[0]), bins=edges, fwhm=RESOLUTIONS[CHOSEN[0]])
    spectra = _spectra(survey, smoothed[CHOSEN[0]], master)
    simulations = monte_carlo(survey, masks[0], master, skies, seed, done)
    return Analysis(survey, smoothed, masks, fits, uncut, master, spectra, simulations)


def fresh_skies(
    beast: SimulatedBeast, analysis: Analysis, skies: int, done: Callable[[], None] = lambda: None
) -> FreshSkies:
    """New surveys with the scan's own noise, in place of the Monte Carlo's imitation of it."""

    def one_sky(index: int) -> FreshSkies:
        survey = beast.survey(1 + index)
        (maps,) = survey.telescope.smooth(survey.maps, [RESOLUTIONS[CHOSEN[0]]])
        fit = _chosen_fit(survey, maps, analysis.masks[0])
        return FreshSkies(fit, _spectra(survey, maps, analysis.master))

    return over_skies(one_sky, skies, done)


def recovery(
    analysis: Analysis, fresh: FreshSkies, *, difference: bool = True
) -> Float[np.ndarray, "3 bin"]:
    """The mean of the fresh skies' bandpowers, its error, and their scatter over their error bars.

    Each sky has its own weights and so its own error bars, by which the mean is weighted.
    """
    pairs = zip(fresh.fits.weights, fresh.spectra, strict=True)
    results = [analysis.bandpowers(*pair, difference=difference) for pair in pairs]
    dl, error, shared = np.swapaxes(results, 0, 1)
    precision = 1 / (error**2 - shared**2)
    mean, common = (np.average(x, axis=0, weights=precision) for x in (dl, shared))
    scatter = np.sqrt(np.sum((dl - mean) ** 2 * precision, axis=0) / (len(dl) - 1))
    return np.array([mean, np.sqrt(1 / precision.sum(axis=0) + common**2), scatter])


def _chosen_fit(survey: Survey, maps: Float[np.ndarray, "channel kept"], mask: Mask) -> Component:
    return separate(maps, mask, survey.telescope.freqs, CONTRASTS[CHOSEN[1]])


def _spectra(survey: Survey, maps: Float[np.ndarray, "channel kept"], master: Master) -> Crossed:
    (difference,) = survey.telescope.smooth(survey.difference, [RESOLUTIONS[CHOSEN[0]]])
    return master.cross_spectra(survey.telescope.rings.embed(np.concatenate([maps, difference])))


def _combined(spectra: Crossed, weights: Weights) -> Float[np.ndarray, "*sky bin 2 2"]:
    both = np.kron(np.eye(2), weights)
    return both @ spectra @ both.T
