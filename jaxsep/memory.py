"""Large host arrays: allocating them so that JAX can share them, and refusing what cannot fit."""

import math
from mmap import PAGESIZE

import numpy as np
import psutil
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike

from jaxsep.errors import InputError

ALIGNMENT = 64
"""Bytes. On the CPU, JAX reads an array in place if it starts on such a boundary."""

_WORTH_COMPILING = 2**28
"""Bytes. Copying more takes as long as compiling a kernel for another shape."""


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
    """Like `np.empty`, but `jax.device_put` takes the result without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 2 * ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    if (raw.ctypes.data + start) % PAGESIZE == 0:  # `aligned_view` would have to copy it.
        start += ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def require_memory(size: float, job: str) -> None:
    """Refuse `job` at once if it needs more bytes than the machine has available."""
    available = psutil.virtual_memory().available
    if size > available:
        raise InputError(
            f"{job} needs about {size / 1e9:,.1f} GB of memory, "
            f"and {available / 1e9:,.1f} GB is available"
        )


def aligned_view(array: np.ndarray) -> tuple[np.ndarray, int]:
    """A flat array that JAX takes without a copy, and the index at which `array` starts in it.

    NumPy aligns to 16 bytes only, and copying nine nside-512 maps costs several times their ILC.
    So the view begins on the boundary before the data, and is always 64 bytes longer than they
    are, so that one compiled kernel serves every alignment. The spare bytes share a page with the
    data, so they are readable; they mean nothing, and the caller skips them.
    """
    step, address = array.itemsize, array.ctypes.data
    spare, before = ALIGNMENT // step, (address - 1) % ALIGNMENT + 1
    last = address + array.nbytes - 1
    readable = address % PAGESIZE and last % PAGESIZE + ALIGNMENT - before < PAGESIZE
    if array.flags.c_contiguous and array.flags.aligned:
        if readable:
            skip = before // step
            start = as_strided(array.ravel(), (skip + 1,), (-step,))[skip:]
            return as_strided(start, (array.size + spare,), (step,), writeable=False), skip
        if before == ALIGNMENT and array.nbytes > _WORTH_COMPILING:
            return array.ravel(), 0
    copy = aligned_empty((array.size + spare,), array.dtype)
    copy[: array.size].reshape(array.shape)[...] = array
    return copy, 0
