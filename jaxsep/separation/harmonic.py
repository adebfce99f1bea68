"""The harmonic ILC of one scalar field's a_ℓm: a set of weights for each bin of ℓ."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral

import numpy as np
from jaxtyping import ArrayLike, Complex, Float, Int

from jaxsep.errors import InputError
from jaxsep.separation.local import (
    TOLERANCE,
    Alm,
    alive_at,
    as_alm,
    local_weights,
    modes_needed,
    ridged,
)
from jaxsep.separation.prior import Sigma
from jaxsep.separation.rule import as_rule
from jaxsep.separation.weights import scale_table
from jaxsep.sphere.harmonics import lmax_of
from jaxsep.sphere.multipoles import LOWEST, Bins, Edges, are_edges, bin_centres
from jaxsep.sphere.power import binned_products
from jaxsep.table import Table, Tabular

NARROWEST = 10
"""The least width of a bin that the tolerance sizes."""


@dataclass(frozen=True, eq=False, repr=False)
class HarmonicFit(Tabular):
    """The cleaned coefficients, and the weights of each bin, edges[b] ≤ ℓ < edges[b + 1].

    The monopole and the dipole are in no covariance. They get the first bin's weights.
    """

    alm: Complex[np.ndarray, "mode"]
    weights: Float[np.ndarray, "bin channel"]
    cov: Float[np.ndarray, "bin channel channel"]
    """The mean of the cross-spectra C_ℓ over the bin's modes."""
    bias: Float[np.ndarray, "bin"]
    """The nominal baseline bias: minus the number of free weights over that of the modes."""
    edges: Edges

    @property
    def ell(self) -> Float[np.ndarray, "bin"]:
        """The centre of each bin."""
        return bin_centres(self.edges)

    @property
    def mean_weights(self) -> Float[np.ndarray, "bin channel"]:
        """`weights`, under the name that a needlet fit shares."""
        return self.weights

    def apply(self, alm: Complex[ArrayLike, "channel mode"]) -> Complex[np.ndarray, "mode"]:
        """The same weights on other coefficients: noise, a split, or one component."""
        return _combine(
            self.weights, self.edges, as_alm(alm, self.cov.shape[-1], self.edges[-1] - 1)
        )

    def tables(self) -> list[Table]:
        """What printing shows."""
        return [scale_table("Harmonic ILC weights", self.ell, self.weights, self.bias)]


def harmonic_ilc_alm(
    alm: Complex[ArrayLike, "channel mode"],
    *,
    fit_to: Complex[ArrayLike, "channel mode"] | None = None,
    fsky: float = 1.0,
    bins: Bins | None = None,
    tolerance: float = TOLERANCE,
    reach: Int[ArrayLike, "channel"] | None = None,
    response: Float[ArrayLike, "channel"] | None = None,
    null: Float[ArrayLike, "*law channel"] | None = None,
    sigma: Sigma | None = None,
) -> HarmonicFit:
    """`harmonic_ilc` for the coefficients of T, E or B, at one beam and in healpy's order.

    Args:
        alm: What the weights are applied to.
        fit_to: What they are fitted to, such as the masked maps' coefficients; by default `alm`.
        fsky: The share of the modes that `fit_to` holds.
        reach: The last ℓ of each channel. A bin that goes further does without that channel.
        bins: As for `harmonic_ilc`, and so are the rest.
    """
    alm = as_alm(alm)
    channels, lmax = len(alm), lmax_of(alm.shape[1])
    rule = as_rule(channels, response, null, sigma)
    if not 0 < fsky <= 1:
        raise InputError(f"fsky must lie in (0, 1], not {fsky:g}")
    edges = harmonic_edges(bins, lmax, channels, modes_needed(rule, tolerance), fsky)
    alive = np.array([alive_at(reach, stop - 1, rule) for stop in edges[1:]])
    count = np.diff(edges**2)
    sums = binned_products(alm if fit_to is None else as_alm(fit_to, channels, lmax), edges)
    cov = ridged(sums / count[:, None, None])
    weights = local_weights(cov, alive, rule)
    bias = (1 + len(rule.null) - alive.sum(axis=1)) / (fsky * count)
    return HarmonicFit(_combine(weights, edges, alm), weights, cov, bias, edges)


def harmonic_edges(
    bins: Bins | None, lmax: int, channels: int, needed: float, fsky: float
) -> Edges:
    """Edges from ℓ = 2 to `lmax` + 1: the user's, or those of bins of `needed` modes."""
    if bins is None:
        starts = [LOWEST]
        while starts[-1] <= lmax + 1:
            enough = np.ceil(np.sqrt(starts[-1] ** 2 + needed / fsky))
            starts.append(max(int(enough), starts[-1] + NARROWEST))
        inner = np.array(starts[1:-2], int)
    elif isinstance(bins, Integral) and int(bins) > 0:
        inner = np.arange(LOWEST, lmax + 2, int(bins))[1:-1]
    else:
        inner = np.asarray(bins)
        if not are_edges(inner, 0):
            raise InputError(f"bins must be a whole width, or whole edges that rise, not {bins}")
        inner = inner[(inner > LOWEST) & (inner < lmax)].astype(int)
    edges = np.array([LOWEST, *inner, lmax + 1])
    count = fsky * np.diff(edges**2)
    if count[worst := count.argmin()] <= channels:
        raise InputError(
            f"the bin from ℓ = {edges[worst]} to {edges[worst + 1] - 1} has {count[worst]:.0f} "
            f"modes, too few for {channels} channels; widen the bins"
        )
    return edges


def _combine(
    weights: Float[np.ndarray, "bin channel"], edges: Edges, alm: Alm
) -> Complex[np.ndarray, "mode"]:
    lmax, widths = edges[-1] - 1, np.diff(np.r_[0, edges[1:]])
    # As real numbers, so each ℓ comes twice; and m by m, so nothing leaves the cache.
    by_ell, parts = np.repeat(weights.T, 2 * widths, axis=1), np.ascontiguousarray(alm).view(float)
    cleaned, stop = np.empty(parts.shape[1]), 0
    for m in range(lmax + 1):
        run = slice(stop, stop := stop + 2 * (lmax + 1 - m))
        np.einsum("il,il->l", by_ell[:, 2 * m :], parts[:, run], out=cleaned[run])
    return cleaned.view(complex)
