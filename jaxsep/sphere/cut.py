"""A mask applied to maps, on the rings that it leaves."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Shaped

from jaxsep.sphere.healpix import nside_of
from jaxsep.sphere.rings import Rings
from jaxsep.sphere.transforms import Values


class Cut:
    """A full-sky map of weights, on the `rings` where it is not zero, or on `every_ring`."""

    def __init__(self, weights: Shaped[np.ndarray, "pixel"], *, every_ring: bool = False) -> None:
        used = weights > 0
        self.rings = Rings.whole(nside_of(used.size)) if every_ring else Rings.covering(used)
        self.weights, self.used = self.rings.take(weights), self.rings.take(used)
        self.binary = np.array_equal(self.weights, self.used)
        self._gaps = not self.used.all()

    def take(
        self, values: Float[Values, "*pair pixel"], level: float = 0.0
    ) -> Float[Values, "*pair kept"]:
        """A float64 copy of `values` − `level`. Unused pixels are not read, and are zero."""
        if isinstance(values, jax.Array):
            kept = self.rings.take(values).astype(float) - level
            return jnp.where(np.broadcast_to(self.used, kept.shape), kept, 0)
        result = np.zeros((*values.shape[:-1], self.rings.size))
        for run, part in zip(self.rings.slices, self.rings.parts, strict=True):
            where = self.used[part] if self._gaps else True
            np.subtract(values[..., run], level, out=result[..., part], where=where, dtype=float)
        return result

    def weigh(self, kept: Float[Values, "*pair kept"]) -> Float[Values, "*pair kept"]:
        """`kept` times the weights. A NumPy array is overwritten."""
        kept *= self.weights.reshape((1,) * (kept.ndim - 1) + (-1,))
        return kept

    def __call__(
        self, values: Float[Values, "*pair pixel"], level: float = 0.0
    ) -> Float[Values, "*pair kept"]:
        """weights × (`values` − `level`)."""
        kept = self.take(values, level)
        return kept if self.binary else self.weigh(kept)
