"""MASTER's terms that only simulations give: the transfer function, noise bias and covariance."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxsep.errors import InputError
from jaxsep.spectra.master import Master
from jaxsep.table import Table, Tabular

Bandpowers = Float[np.ndarray, "bin"]
Covariance = Float[np.ndarray, "bin bin"]

LEAST_SIMULATIONS = 3


@dataclass(frozen=True, repr=False)
class Debiasing(Tabular):
    """D_b = (D̂_b − N_b)/F_b, for the bandpowers D̂_b that a `Master` gives of a processed map.

    F_b is measured on the map whose spectrum is wanted. That of a combination Σ w_i x_i of channels
    is not Σ w_i² F_i, because the sky is common to them.
    """

    expected: Bandpowers
    """The bandpowers of the simulated spectrum, before any processing."""
    signal: Float[np.ndarray, "simulation bin"]
    noise: Float[np.ndarray, "simulation bin"]
    total: Float[np.ndarray, "simulation bin"]
    """The bandpowers of each simulation's signal, of its noise, and of their sum."""

    def __post_init__(self) -> None:
        if len(self.signal) < LEAST_SIMULATIONS:
            raise InputError(f"it takes {LEAST_SIMULATIONS} simulations, not {len(self.signal)}")
        if not np.all(passed := (self.expected > 0) & (self.signal.mean(axis=0) > 0)):
            raise InputError(
                f"the simulations pass no signal in bin {np.argmin(passed)} (counted from 0); "
                "leave it out"
            )

    @classmethod
    def simulate(
        cls,
        master: Master,
        spectrum: Float[ArrayLike, "ell"],
        simulations: Iterable[Float[ArrayLike, "2 pixel"]],
    ) -> Self:
        """From (signal, noise) pairs of maps, processed as the data were, of skies of this C_ℓ."""
        expected = master.predict(spectrum)
        crossed = [master.cross_spectra(pair) for pair in simulations]
        if any(one.shape[1] != 2 for one in crossed):
            raise InputError("each simulation must be two maps: its signal, then its noise")
        return cls.from_cross_spectra(expected, np.reshape(crossed, (-1, expected.size, 2, 2)))

    @classmethod
    def from_cross_spectra(
        cls, expected: Bandpowers, crossed: Float[np.ndarray, "simulation bin 2 2"]
    ) -> Self:
        """From the cross-spectra of each simulation's (signal, noise)."""
        return cls(expected, crossed[..., 0, 0], crossed[..., 1, 1], crossed.sum(axis=(-2, -1)))

    @property
    def transfer(self) -> Bandpowers:
        """F_b."""
        return self.signal.mean(axis=0) / self.expected

    @property
    def noise_bias(self) -> Bandpowers:
        """N_b."""
        return self.noise.mean(axis=0)

    def apply(self, bandpowers: Bandpowers, *, difference: Bandpowers | None = None) -> Bandpowers:
        """The sky's bandpowers. Those of the data's half-`difference` map can stand for N_b."""
        return (
            bandpowers - (self.noise_bias if difference is None else difference)
        ) / self.transfer

    def covariance(self, *, difference: bool = False) -> Covariance:
        """Of the result of `apply`, with or without a `difference`. It includes `shared`."""
        scatter = self._scatter(self.total) + difference * self._scatter(self.noise)
        return scatter + self.shared(difference=difference)

    def shared(self, *, difference: bool = False) -> Covariance:
        """The error that a finite number of simulations leaves, which is the same for every map."""
        scatter = self._scatter(self.signal) + (not difference) * self._scatter(self.noise)
        return scatter / len(self.signal)

    def tables(self) -> list[Table]:
        """What printing shows."""
        columns = self.transfer, self.noise_bias, np.sqrt(np.diag(self.covariance()))
        rows = [[str(b), *(f"{x:.4g}" for x in row)] for b, row in enumerate(np.transpose(columns))]
        header = ["bin", "transfer", "noise bias", "error"]
        return [Table(f"From {len(self.signal)} simulations", header, rows)]

    def _scatter(self, bandpowers: Float[np.ndarray, "simulation bin"]) -> Covariance:
        return np.atleast_2d(np.cov(bandpowers / self.transfer, rowvar=False))
