"""Chance correlations of the CMB with the channels' differences: the parts of the baseline bias."""

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxsep.separation.linalg import host_inverse_root
from jaxsep.separation.local import Alm, ridged
from jaxsep.sphere.power import binned_products

PLATEAU = slice(10, 31)
"""The multipoles that set the CMB's level on larger scales, where the ILC's map has lost some."""


def redness(
    alm: Alm, squares: Float[np.ndarray, "scale ell"], null: Float[ArrayLike, "law channel"]
) -> Float[np.ndarray, "scale"]:
    """How many times more than a count of its modes says each bin or band h² loses.

    It is the sum of `baseline_bias` within the band. Foregrounds and CMB both crowd into the lowest
    multipoles, so the first band has far fewer modes that matter than modes.
    """
    ell = np.arange(squares.shape[1])
    sums, modes = binned_products(alm, np.append(ell, ell.size)), 2 * ell + 1
    laws, found = np.vstack([np.ones(len(alm)), null]), []
    for square in squares:
        cov = ridged(np.tensordot(square, sums, 1))
        weights, differences = combinations(laws, cov)
        spectrum = square * on_the_plateau(sums @ weights @ weights / modes)
        power = square * np.tensordot(sums, differences.T @ differences) / max(len(differences), 1)
        found.append(power @ spectrum * (square @ modes) / (spectrum @ modes))
    return np.array(found)


def on_the_plateau(spectrum: Float[np.ndarray, "ell"]) -> Float[np.ndarray, "ell"]:
    """An ILC map's C_ℓ, with the large scales that it has lost put back."""
    scale = np.arange(spectrum.size) * np.arange(1, spectrum.size + 1)
    if spectrum.size > PLATEAU.stop:
        spectrum[2 : PLATEAU.start] = (
            np.mean((scale * spectrum)[PLATEAU]) / scale[2 : PLATEAU.start]
        )
    spectrum[:2] = 0
    return spectrum


def combinations(
    laws: Float[np.ndarray, "law channel"], cov: Float[np.ndarray, "channel channel"]
) -> tuple[Float[np.ndarray, "channel"], Float[np.ndarray, "row channel"]]:
    """The ILC weights of the first law, and orthonormal combinations that respond to no law."""
    root = host_inverse_root(cov)
    rows = np.linalg.qr(root @ laws.T, "complete").Q.T @ root
    return rows[0] / (rows[0] @ laws[0]), rows[len(laws) :]
