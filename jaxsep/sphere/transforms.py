"""Spherical harmonic transforms under `jit`, `vmap`, `jvp` and `grad`, computed by ducc0.

Synthesis and its adjoint are a pair of linear primitives, each the other's transpose. They run on
the host, whatever device holds the arrays. NumPy arrays go to ducc0 directly and stay NumPy arrays.
Coefficients are stored as healpy stores them, and leading axes are batches. With `spin=2` the last
but one axis is a pair: (Q, U) in HEALPix's COSMO convention, or (E, B).
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Complex, Float

from jaxsep.errors import InputError, require_count
from jaxsep.memory import aligned_empty
from jaxsep.sphere import harmonics
from jaxsep.sphere.healpix import nside_of
from jaxsep.sphere.rings import Rings, Values


def synthesis(
    alm: Complex[Values, "*batch mode"], nside: int | Rings, *, spin: int = 0
) -> Float[Values, "*batch pixel"]:
    """The RING map Σ a_ℓm Y_ℓm, from coefficients in healpy's order.

    It works under `jit`, `vmap`, `jvp` and `grad`, and runs on the host. NumPy in gives NumPy out.

    Args:
        alm: Leading axes are batches. ℓmax follows from the length of the last.
        nside: The map's resolution, or some `Rings` of it, whose pixels alone are made.
        spin: With 2, the last but one axis is (E, B), and that of the result (Q, U).
    """
    rings = nside if isinstance(nside, Rings) else Rings.whole(require_count("nside", nside))
    alm = _as(alm, np.complex128)
    lmax = harmonics.lmax_of(alm.shape[-1])
    if lmax < 0 or modes(lmax) != alm.shape[-1]:
        raise InputError(
            f"{alm.shape[-1]} coefficients are not (ℓmax + 1)(ℓmax + 2)/2 for any ℓmax"
        )
    apply = _synthesis_p.bind if isinstance(alm, Array) else _synthesis
    return apply(alm, rings=rings, lmax=lmax, spin=_spin(spin, alm, lmax))


def adjoint_synthesis(
    values: Float[Values, "*batch pixel"], lmax: int, *, spin: int = 0, rings: Rings | None = None
) -> Complex[Values, "*batch mode"]:
    """Σ_p values(p) Y*_ℓm(p) up to `lmax`, with no pixel area: the adjoint of `synthesis`.

    `values` are RING maps of the full sky, or of `rings` alone. With `spin=2` they are Q and U.
    """
    values = _as(values, np.float64)
    rings = rings or Rings.whole(nside_of(values.shape[-1]))
    if values.shape[-1] != rings.size:
        raise InputError(f"the map has {values.shape[-1]} pixels, but its rings have {rings.size}")
    apply = _adjoint_p.bind if isinstance(values, Array) else _adjoint
    return apply(
        values, rings=rings, lmax=require_count("lmax", lmax, 0), spin=_spin(spin, values, lmax)
    )


def analysis(
    values: Float[Values, "*batch pixel"],
    lmax: int,
    *,
    spin: int = 0,
    iterations: int = 3,
    rings: Rings | None = None,
) -> Complex[Values, "*batch mode"]:
    """The coefficients of a map, refined by Jacobi iterations as in `healpy.map2alm`.

    A map on `rings` is zero elsewhere, and the iterations see its residual on those rings alone.
    """
    values, count = _as(values, np.float64), require_count("iterations", iterations, 0)
    rings = rings or Rings.whole(nside_of(values.shape[-1]))
    return harmonics.jacobi(synthesis, adjoint_synthesis, values, lmax, spin, rings, count)


def modes(lmax: int) -> int:
    """The number of coefficients up to `lmax`."""
    return (lmax + 1) * (lmax + 2) // 2


def _spin(spin: int, values: Values, lmax: int) -> int:
    if require_count("spin", spin, 0) and (values.shape[-2:-1] != (2,) or lmax < spin):
        raise InputError(
            f"spin {spin} needs ℓmax ≥ {spin} and a pair along the last but one axis, "
            f"not ℓmax = {lmax} and the shape {values.shape}"
        )
    return int(spin)


def _as(values: Values, dtype: type) -> Values:
    if dtype is np.float64 and np.iscomplexobj(values):
        raise InputError("a map must hold real numbers")
    array: Values = values.astype(dtype) if isinstance(values, Array) else np.asarray(values, dtype)
    if array.ndim == 0 or array.dtype != dtype:
        raise InputError("a transform needs an array, and JAX's 64-bit mode")
    return array


def _synthesis(alm: np.ndarray, *, rings: Rings, lmax: int, spin: int) -> np.ndarray:
    values = aligned_empty((*alm.shape[:-1], rings.size))
    for index in np.ndindex(alm.shape[: -2 if spin else -1]):
        harmonics.synthesis(alm[index], rings, spin=spin, out=values[index])
    return values


def _adjoint(values: np.ndarray, *, rings: Rings, lmax: int, spin: int) -> np.ndarray:
    alm = aligned_empty((*values.shape[:-1], modes(lmax)), complex)
    for index in np.ndindex(values.shape[: -2 if spin else -1]):
        harmonics.adjoint_synthesis(values[index], lmax, spin=spin, rings=rings, out=alm[index])
    return alm


def _multiplicity(shape: tuple[int, ...], lmax: int) -> np.ndarray:
    """2 for each coefficient with m > 0, which stands for −m too, and 1 for m = 0."""
    return np.where(np.arange(shape[-1]) > lmax, 2.0, 1.0).reshape((1,) * (len(shape) - 1) + (-1,))


# JAX pairs complex numbers as Re(u v), with no conjugate.
def _transpose_synthesis(values: Array, *, lmax: int, **static: Any) -> Array:
    alm = _adjoint_p.bind(values, lmax=lmax, **static)
    return alm.conj() * _multiplicity(alm.shape, lmax)


def _transpose_adjoint(alm: Array, *, lmax: int, **static: Any) -> Array:
    return _synthesis_p.bind(alm.conj() / _multiplicity(alm.shape, lmax), lmax=lmax, **static)


def _linear_primitive(
    name: str,
    compute: Callable[..., np.ndarray],
    transpose: Callable[..., Array],
    length: Callable[..., int],
    dtype: type,
) -> Primitive:
    """A primitive that maps the last axis of its argument to one of `length(rings, lmax)`."""
    primitive = Primitive(name)

    def abstract(values: Any, **static: Any) -> Any:
        return jax.core.ShapedArray((*values.shape[:-1], length(**static)), dtype)

    def on_host(values: Array, **static: Any) -> np.ndarray:
        return compute(np.asarray(values), **static)

    def called_back(values: Array, **static: Any) -> Array:
        return jax.pure_callback(partial(on_host, **static), abstract(values, **static), values)

    def batched(arguments: tuple[Array], axes: tuple[int], **static: Any) -> tuple[Array, int]:
        return primitive.bind(jax.numpy.moveaxis(arguments[0], axes[0], 0), **static), 0

    primitive.def_impl(lambda values, **static: jax.device_put(on_host(values, **static)))
    primitive.def_abstract_eval(abstract)
    mlir.register_lowering(primitive, mlir.lower_fun(called_back, multiple_results=False))
    batching.primitive_batchers[primitive] = batched
    ad.deflinear2(primitive, lambda cotangent, _, **static: [transpose(cotangent, **static)])
    return primitive


_synthesis_p = _linear_primitive(
    "synthesis", _synthesis, _transpose_synthesis, lambda rings, **_: rings.size, np.float64
)
_adjoint_p = _linear_primitive(
    "adjoint_synthesis",
    _adjoint,
    _transpose_adjoint,
    lambda lmax, **_: modes(lmax),
    np.complex128,
)
