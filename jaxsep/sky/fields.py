"""Random streams and Gaussian random fields."""

import zlib
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from jaxtyping import Complex, Float

from jaxsep.errors import unknown
from jaxsep.sphere.harmonics import degrees, synthesis

SPECTRA = ("TT", "EE", "BB", "TE", "tensor EE", "tensor BB")
"""The columns of the table."""


def stream(name: str, *key: int, seed: int = 0) -> np.random.Generator:
    """Random numbers that depend on these arguments alone, and are independent of any others."""
    sequence = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(name.encode()), *key))
    return np.random.Generator(np.random.SFC64(sequence))


@cache
def cmb_spectrum(name: str = "TT") -> Float[np.ndarray, "ell"]:
    """A lensed C_ℓ of the WMAP five-year best fit, in µK², for ℓ from 0 to 4000.

    `name` is TT, EE, BB or TE. "tensor EE" and "tensor BB" are what r = 1 adds, up to ℓ = 1000.
    """
    if name not in SPECTRA:
        raise unknown("spectrum", name, SPECTRA)
    lines = (files("jaxsep.sky") / "cmb_spectrum.txt").read_text().splitlines()
    band_power = np.loadtxt(lines, usecols=SPECTRA.index(name))
    ell = np.arange(band_power.size)
    spectrum = 2 * np.pi * band_power / np.maximum(ell * (ell + 1), 1)
    spectrum.flags.writeable = False
    return spectrum


def variance(spectrum: Float[np.ndarray, "*field ell"]) -> Any:
    """Σ (2ℓ + 1) C_ℓ/4π: the variance of a field at any point."""
    return np.sum((2 * np.arange(spectrum.shape[-1]) + 1) * spectrum, axis=-1) / (4 * np.pi)


def gaussian_alm(
    spectrum: Float[np.ndarray, "ell"], rng: np.random.Generator, *, nested: bool = False
) -> Complex[np.ndarray, "mode"]:
    """Draw coefficients with power `spectrum`.

    With `nested` they are drawn in order of ℓ, so that a longer spectrum adds small scales to the
    same large ones.
    """
    lmax = spectrum.size - 1
    ell = degrees(lmax)
    alm = rng.standard_normal(2 * ell.size).view(complex)
    if nested:
        m = np.repeat(np.arange(lmax + 1), np.arange(lmax + 1, 0, -1))
        alm = alm[ell * (ell + 1) // 2 + m]
    alm[: lmax + 1] = np.sqrt(2) * alm[: lmax + 1].real
    alm *= np.sqrt(spectrum / 2)[ell]
    return alm


def fixed_field(
    name: str, spectrum: Float[np.ndarray, "ell"], nside: int
) -> Float[np.ndarray, "pixel"]:
    """The Gaussian field of this name: one realisation, whatever the seed and the resolution."""
    return synthesis(gaussian_alm(spectrum, stream(name), nested=True), nside)
