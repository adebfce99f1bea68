"""A Gauss–Legendre grid, cut into tiles: where one needlet band lives.

Its quadrature is exact, so a band goes there and back with no iteration, and it needs half the
rings of a HEALPix map of the same band limit. Being a rectangle, it is tiled by a reshape.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import ducc0
import numpy as np
from jaxtyping import Complex, Float, Shaped

from jaxsep.sphere.harmonics import ALL_CORES
from jaxsep.sphere.healpix import grid, nside_of

_REACH = 5.0
"""The kernel of `smooth` ends at this many standard deviations."""


@dataclass(frozen=True)
class Tiles:
    """`rows` × 2 `rows` tiles of `side` × `side` points, exact up to `lmax`."""

    lmax: int
    rows: int
    side: int

    @classmethod
    def no_wider_than(cls, width: float, lmax: int) -> Self:
        """The coarsest grid for `lmax` whose tiles span at most `width` radians."""
        rows = ducc0.fft.good_size(min(max(math.ceil(np.pi / width), 1), lmax + 1), True)
        return cls(lmax, rows, ducc0.fft.good_size(-(-(lmax + 1) // rows), True))

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows * self.side, 2 * self.rows * self.side

    @cached_property
    def theta(self) -> Float[np.ndarray, "ring"]:
        return ducc0.misc.GL_thetas(self.shape[0])

    @property
    def phi(self) -> Float[np.ndarray, "column"]:
        return np.linspace(0, 2 * np.pi, self.shape[1], endpoint=False)

    @cached_property
    def area(self) -> Float[np.ndarray, "ring"]:
        """The share of the sphere that each point of a ring stands for."""
        return ducc0.misc.GL_weights(*self.shape) / (4 * np.pi)

    @property
    def tile_area(self) -> Float[np.ndarray, "row tile"]:
        """The share of the sphere in each tile."""
        by_row = self.side * self.area.reshape(self.rows, self.side).sum(axis=1, keepdims=True)
        return by_row.repeat(2 * self.rows, axis=1)

    @cached_property
    def centres(self) -> tuple[Float[np.ndarray, "row"], Float[np.ndarray, "tile"]]:
        """The θ of each row of tiles, and the φ of each tile in a row."""
        theta, phi = (angle.reshape(-1, self.side).mean(axis=1) for angle in (self.theta, self.phi))
        return theta, phi

    def synthesis(
        self, alm: Complex[np.ndarray, "mode"], out: Float[np.ndarray, "ring column"]
    ) -> None:
        """Overwrite `out` with the map of `alm`."""
        ducc0.sht.synthesis_2d(
            alm=alm[None], map=out[None], lmax=self.lmax, spin=0, geometry="GL", nthreads=ALL_CORES
        )

    def analysis(self, values: Float[np.ndarray, "ring column"]) -> Complex[np.ndarray, "mode"]:
        """The inverse of `synthesis`."""
        return ducc0.sht.analysis_2d(
            map=values[None], lmax=self.lmax, spin=0, geometry="GL", nthreads=ALL_CORES
        )[0]

    def sample(
        self, values: Shaped[np.ndarray, "pixel"], rings: slice
    ) -> Shaped[np.ndarray, "ring column"]:
        """A HEALPix map at the points of some rings."""
        angles = np.stack(np.broadcast_arrays(self.theta[rings, None], self.phi[None]), axis=-1)
        return values[grid(nside_of(values.size)).ang2pix(angles)]

    def products(
        self, maps: Float[np.ndarray, "field ring column"], mask: Shaped[np.ndarray, "pixel"] | None
    ) -> tuple[Float[np.ndarray, "row tile field field"], Float[np.ndarray, "row tile"]]:
        """∫ x xᵀ and ∫ 1 over each tile, under a HEALPix mask, with the sphere's area as 1."""
        count, side, across = len(maps), self.side, 2 * self.rows
        second, area = np.zeros((self.rows, across, count, count)), np.zeros((self.rows, across))
        step = min(side, max(2**14 // self.shape[1], 1))  # rings that stay in the cache
        for row in range(self.rows):
            for first in range(row * side, (row + 1) * side, step):
                rings = slice(first, min(first + step, (row + 1) * side))
                weight = np.broadcast_to(self.area[rings, None], maps[0, rings].shape)
                if mask is not None:
                    weight = weight * self.sample(mask, rings)
                weight = weight.reshape(-1, across, side).swapaxes(0, 1)
                points = maps[:, rings].reshape(count, -1, across, side).transpose(2, 0, 1, 3)
                x = np.multiply(points, np.sqrt(weight)[:, None], order="C")
                x = x.reshape(across, count, -1)
                second[row] += x @ x.mT
                area[row] += weight.sum(axis=(1, 2))
        return second, area

    def smooth(
        self, sums: Float[np.ndarray, "row tile *rest"], sigma: float
    ) -> Float[np.ndarray, "row tile *rest"]:
        """Σ_q K(γ_rq) sums_q at each tile r, for K = exp((cos γ − 1)/σ²).

        The sum is direct and K is positive, so a sum of covariances is one too, however bright the
        Galaxy is next door. Smoothing by a transform would ring.
        """
        (theta, phi), across = self.centres, 2 * self.rows
        lag = (np.arange(across)[:, None] - np.arange(across)[None]) % across
        flat, result = sums.reshape(self.rows, across, -1), np.empty_like(sums)
        for row, here in enumerate(theta):
            near = np.abs(theta - here) <= _REACH * sigma
            there = theta[near, None]
            cosine = np.cos(here) * np.cos(there) + np.sin(here) * np.sin(there) * np.cos(
                phi - phi[0]
            )
            exponent = (cosine - 1) / sigma**2
            kernel = np.exp(exponent) * (exponent > -(_REACH**2) / 2)
            result[row] = (kernel[:, lag] @ flat[near]).sum(axis=0).reshape(sums.shape[1:])
        return result

    def combine(
        self,
        weights: Float[np.ndarray, "row tile channel"],
        maps: Float[np.ndarray, "channel ring column"],
    ) -> Float[np.ndarray, "ring column"]:
        """Σ_i w_i x_i, with the weights interpolated bilinearly between the tiles' centres."""
        down, along = self.hats(self.theta, self.phi)
        values = np.zeros(self.shape)
        for row, hat in enumerate(down):
            first, last = np.flatnonzero(hat)[[0, -1]]
            rings = slice(first, last + 1)
            part = np.einsum("ic,irc->rc", weights[row].T @ along, maps[:, rings])
            part *= hat[rings, None]
            values[rings] += part
        return values

    def hats(
        self, theta: Float[np.ndarray, "ring"], phi: Float[np.ndarray, "column"]
    ) -> tuple[Float[np.ndarray, "row ring"], Float[np.ndarray, "tile column"]]:
        """The share of each row of tiles at these θ, and of each tile in a row at these φ."""
        rows, tiles = self.centres
        down = [np.interp(theta, rows, unit) for unit in np.eye(rows.size)]
        along = [np.interp(phi, tiles, unit, period=2 * np.pi) for unit in np.eye(tiles.size)]
        return np.array(down), np.array(along)
