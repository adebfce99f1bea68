"""A batch of skies as named arrays, as study.nc holds them and as processes exchange them."""

import io
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxsep.calibration.scale_cells import DOMAINS, ScaleCells
from jaxsep.calibration.summary import Summary
from jaxsep.calibration.tallies import Tally
from jaxsep.separation.unmixing import Unmixing

Arrays = Mapping[str, Any]

_GROUPS: dict[str, tuple[str, Any]] = {"fastica": ("fastica_", Unmixing)}
_GROUPS |= {domain: (f"cells_{domain}_", ScaleCells) for domain in DOMAINS}
"""The fields of a summary that hold several arrays: their prefix and their type."""


class Finished(NamedTuple):
    """Consecutive skies, along the leading axis."""

    tally: Tally
    summaries: Summary

    @property
    def skies(self) -> int:
        return len(self.tally.good)

    def arrays(self) -> Arrays:
        good, mean, variance = self.tally
        scores = _prefixed("sky_mean_", mean) | _prefixed("sky_variance_", variance)
        return {"sky_good": good, **scores, **summary_arrays(self.summaries)}


def summary_arrays(summary: Summary) -> Arrays:
    """Those of its arrays that exist."""
    arrays = {name: value for name, value in summary._asdict().items() if value is not None}
    for name, (prefix, _) in _GROUPS.items():
        if name in arrays:
            arrays |= _prefixed(prefix, arrays.pop(name)._asdict())
    return arrays


def to_summary(arrays: Arrays) -> Summary:
    """The inverse of `summary_arrays`."""
    fields = {name: arrays[name] for name in Summary._fields if name in arrays}
    for name, (prefix, kind) in _GROUPS.items():
        if parts := _with_prefix(prefix, arrays):
            fields[name] = kind(**parts)
    return Summary(**fields)


def to_finished(arrays: Arrays) -> Finished:
    """The inverse of `Finished.arrays`."""
    mean, variance = _with_prefix("sky_mean_", arrays), _with_prefix("sky_variance_", arrays)
    return Finished(Tally(arrays["sky_good"], mean, variance), to_summary(arrays))


def pack(arrays: Arrays) -> bytes:
    """As NumPy's .npz."""
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def unpack(content: bytes) -> Arrays:
    """The inverse of `pack`. It checks each array's CRC, and unpickles nothing."""
    return dict(np.lib.npyio.NpzFile(io.BytesIO(content)))


def _prefixed(prefix: str, arrays: Arrays) -> dict[str, Any]:
    return {prefix + name: value for name, value in arrays.items()}


def _with_prefix(prefix: str, arrays: Arrays) -> dict[str, Any]:
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
