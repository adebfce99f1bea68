"""What `audit`, `sensitivity` and `budget` take as their sky: maps, an instrument or a study."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from jaxsep.calibration.methods import Method, domains_of, needs_fastica
from jaxsep.calibration.scale_cells import Scales
from jaxsep.calibration.summary import Summary, summarise
from jaxsep.errors import InputError, require_count
from jaxsep.separation.pixels import as_mask
from jaxsep.separation.resolution import resolution
from jaxsep.sky.instruments import Instrument, instrument
from jaxsep.sky.simulator import Simulator
from jaxsep.trees import stack


@runtime_checkable
class Summarised(Protocol):
    """A `Study`, which this room cannot import."""

    @property
    def summaries(self) -> Summary: ...

    @property
    def instrument(self) -> Instrument: ...


Source = Float[ArrayLike, "channel pixel"] | str | Instrument | Simulator | Summarised | Summary
"""Maps; a preset's name, an `Instrument` or a `Simulator`; or a `Study` or a `Summary`."""


def as_summaries(
    source: Source,
    methods: Mapping[str, Method],
    *,
    contrast: str,
    labels: Sequence[str] | None = None,
    nside: int | None = None,
    skies: int | None = None,
    default_skies: int = 1,
    seed: int = 0,
    **measuring: Any,
) -> tuple[Summary, tuple[str, ...]]:
    """The summaries that `methods` need, along a leading axis, and the channels' names.

    `measuring` holds `summarise`'s options. One that cannot act on this source is refused.
    """
    fitting: dict = {"domains": domains_of(methods)}
    fitting["contrast"] = contrast if needs_fastica(methods) else None
    if isinstance(source, str | Instrument):
        telescope = instrument(source)
        nside = telescope.default_nside() if nside is None else nside
        source, nside = Simulator(telescope, nside=nside, seed=seed), None

    if isinstance(source, Simulator):
        _refuse("a simulated sky", nside=nside, noise_cov=measuring.pop("noise_cov"))
        count = require_count("skies", default_skies if skies is None else skies)
        found = _simulated(source, count, **measuring, **fitting)
    elif isinstance(source, Summary | Summarised):
        other = None if contrast == "cube" else contrast
        _refuse("a study or a summary", nside=nside, skies=skies, contrast=other, **measuring)
        found = source if isinstance(source, Summary) else source.summaries
        found = stack([found]) if found.cov.ndim == 3 else found
    else:
        _refuse("maps", nside=nside, skies=skies)
        found = stack([summarise(source, **measuring, **fitting)])
    if labels is None and isinstance(source, Simulator | Summarised):
        labels = source.instrument.labels
    return found, as_labels(labels, found.cov.shape[-1])


def as_labels(labels: Sequence[str] | None, channels: int) -> tuple[str, ...]:
    """The channels' names; by default their numbers."""
    names = tuple(map(str, range(channels) if labels is None else labels))
    if len(names) != channels:
        raise InputError(f"there are {channels} channels, but {len(names)} labels")
    return names


def _simulated(
    simulator: Simulator, count: int, mask: ArrayLike | None, scales: Scales | None, **options: Any
) -> Summary:
    if simulator.sky.field == "QU":
        raise InputError('gains are scored on one scalar field: give the sky field="E" or "B"')
    used = simulator.mask if mask is None else np.asarray(as_mask(mask, simulator.observed.size))
    used, scales = used * simulator.observed, scales or Scales()
    lmax = resolution(1, simulator.nside, simulator.fwhm, None, scales.lmax).lmax
    options |= {"mask": used, "scales": replace(scales, lmax=lmax)}
    options["noise_cov"] = simulator.noise_cov_under(used) if used.any() else None
    observed = map(simulator.observe, range(count))
    return stack([jax.device_get(summarise(maps, cmb=cmb, **options)) for maps, cmb in observed])


def _refuse(source: str, **options: Any) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputError(f"{name} does not apply to {source}")
