"""The amplitude and the quality of a FastICA map, from its frequency scaling (BEAST paper, §3–4).

At low signal-to-noise a source's mixing column is not the CMB's, so the map A_νj y_j has the wrong
amplitude. Simulations show how wrong, as a function of the scaling that the fit itself reports.
"""

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxsep.errors import InputError

Fits = Float[np.ndarray, "fit"]

NEIGHBOURS = 8
"""How many simulated fits on either side of a scaling give its factor."""

LEAST_FITS = 4


def normalisation_factor(
    weights: Float[np.ndarray, "*fit channel"],
    cov: Float[np.ndarray, "channel channel"],
    noise_cov: Float[np.ndarray, "channel channel"],
    cmb_rms: float,
) -> Float[np.ndarray, "*fit"]:
    """The rms of the map wᵀx, less its noise, over `cmb_rms`; NaN if the noise is all there is."""
    variance = np.einsum("...i,ij,...j", weights, cov - noise_cov, weights)
    return np.sqrt(np.where(variance >= 0, variance, np.nan)) / cmb_rms


class Normalisation:
    """The factor as a function of scaling, from simulated fits. Those with a NaN are left out."""

    def __init__(self, scaling: Float[ArrayLike, "*fit"], factor: Float[ArrayLike, "*fit"]) -> None:
        self.scaling, self.factor = _by_scaling(scaling, factor)
        if np.unique(self.scaling).size < LEAST_FITS:
            raise InputError(f"a normalisation needs {LEAST_FITS} fits with different scalings")

    def covers(self, scaling: float) -> bool:
        """Whether simulated fits lie on both sides of `scaling`."""
        return bool(self.scaling[0] <= scaling <= self.scaling[-1])

    def __call__(self, scaling: float) -> tuple[float, float]:
        """The factor to divide a map of this scaling by, and its standard deviation.

        It comes from a straight line through the neighbouring fits, and the error from their
        scatter about that line.

        Raises:
            InputError: Outside the simulated scalings. Nothing is extrapolated.
        """
        if not self.covers(scaling):
            raise InputError(
                f"the scaling {scaling:.3g} is outside the simulated {self.scaling[0]:.3g} to "
                f"{self.scaling[-1]:.3g}, so its normalisation is unknown"
            )
        index = int(np.searchsorted(self.scaling, scaling))
        near = slice(max(index - NEIGHBOURS, 0), index + NEIGHBOURS)
        design, factors = np.vander(self.scaling[near] - scaling, 2), self.factor[near]
        inverse = np.linalg.pinv(design)
        line = inverse @ factors
        variance = np.sum((factors - design @ line) ** 2) / (factors.size - 2)
        return float(line[1]), float(np.sqrt(variance * (1 + inverse[1] @ inverse[1])))


def good_scalings(
    scaling: Float[ArrayLike, "*fit"], correlation: Float[ArrayLike, "*fit"], least: float
) -> tuple[float, float]:
    """The range of scalings that marks a good reconstruction, whose correlation exceeds `least`.

    Of all ranges it holds the most good fits over bad ones. It is NaN if no fit is good.
    """
    scalings, correlations = _by_scaling(scaling, correlation)
    if not np.any(correlations > least):
        return np.nan, np.nan
    surplus = np.cumsum(np.r_[0, np.where(correlations > least, 1, -1)])
    stop = np.argmax(surplus - np.minimum.accumulate(surplus))
    return float(scalings[np.argmin(surplus[:stop])]), float(scalings[stop - 1])


def _by_scaling(scaling: ArrayLike, values: ArrayLike) -> tuple[Fits, Fits]:
    if np.shape(scaling) != np.shape(values):
        raise InputError(f"{np.shape(scaling)} scalings do not match {np.shape(values)} values")
    pairs = np.column_stack([np.ravel(scaling), np.ravel(values)])
    pairs = pairs[np.isfinite(pairs).all(axis=1)]
    x, y = pairs[np.argsort(pairs[:, 0])].T
    return x, y
