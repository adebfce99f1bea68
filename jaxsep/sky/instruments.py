"""Instruments: each channel's frequency, beam and depth."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxsep.errors import InputError, unknown
from jaxsep.sphere.beams import ARCMIN, beam_sigma
from jaxsep.table import Table, Tabular


@dataclass(frozen=True, repr=False)
class Instrument(Tabular):
    """A set of channels with delta bandpasses, Gaussian beams and white noise."""

    name: str
    freqs: tuple[float, ...]
    """Each channel's frequency, in GHz."""
    fwhm: tuple[float, ...]
    """Each channel's beam, in arcmin."""
    depth: tuple[float, ...]
    """Each channel's noise in temperature, in µK_CMB·arcmin."""
    labels: tuple[str, ...] = ()
    """The channels' names; their frequencies if left out."""
    common_fwhm: float | None = None
    """The beam to work at by default; the widest channel's if left out."""
    fsky: float = 1.0
    """The sky fraction that the depths are quoted for. It does not limit a simulation."""

    def __post_init__(self) -> None:
        freqs = _per_channel(self.freqs, "freqs", self.name)
        columns = {
            "freqs": freqs,
            "fwhm": _per_channel(self.fwhm, "fwhm", self.name, zero_allowed=True),
            "depth": _per_channel(self.depth, "depth", self.name),
            "labels": tuple(self.labels) or tuple(f"{freq:g} GHz" for freq in freqs),
        }
        for field, values in columns.items():
            if len(values) != len(freqs):
                raise InputError(
                    f"{self.name} has {len(freqs)} frequencies but {len(values)} values of {field}"
                )
            object.__setattr__(self, field, values)
        if max(freqs) > 10_000:
            raise InputError(f"freqs of {self.name} are in GHz, so {max(freqs):g} is too high")
        if self.common_fwhm is not None:
            self.smoothing(self.common_fwhm)
        if not 0 < self.fsky <= 1:
            raise InputError(f"fsky of {self.name} must lie in (0, 1], not {self.fsky}")

    def tables(self) -> list[Table]:
        """The channels, one to a row."""
        columns = zip(self.labels, self.freqs, self.fwhm, self.depth, strict=True)
        return [
            Table(
                f"{self.name}, at a common beam of {self.default_fwhm:g}′",
                ["channel", "GHz", "FWHM (arcmin)", "depth (µK·arcmin)"],
                [[label, *(f"{x:.5g}" for x in numbers)] for label, *numbers in columns],
            )
        ]

    @property
    def default_fwhm(self) -> float:
        """The common beam, in arcmin, that is used unless another is asked for."""
        return max(self.fwhm) if self.common_fwhm is None else self.common_fwhm

    def default_nside(self, fwhm: float | None = None) -> int:
        """The coarsest grid, from 32 to 512, with two pixels across the common beam or `fwhm`."""
        fwhm = self.default_fwhm if fwhm is None else fwhm
        pixel_at_nside_1 = math.sqrt(math.pi / 3) / ARCMIN
        return next((n for n in (32, 64, 128, 256) if pixel_at_nside_1 / n <= fwhm / 2), 512)

    @property
    def polarisation_depth(self) -> tuple[float, ...]:
        """The depth in Q or U: √2 times that in temperature."""
        return tuple(math.sqrt(2) * depth for depth in self.depth)

    def select(self, indices: Iterable[int]) -> "Instrument":
        """The instrument that has only these channels, in this order."""
        chosen, count = list(indices), len(self.freqs)
        if not all(-count <= index < count for index in chosen):
            raise InputError(f"{self.name} has channels 0 to {count - 1}, which excludes {chosen}")
        freqs, fwhm, depth = (
            tuple(column[i] for i in chosen) for column in (self.freqs, self.fwhm, self.depth)
        )
        labels = tuple(self.labels[i] for i in chosen)
        return replace(self, freqs=freqs, fwhm=fwhm, depth=depth, labels=labels)

    def smoothing(self, fwhm: float) -> Float[np.ndarray, "channel"]:
        """The variance, in rad², of the Gaussian that takes each channel to a beam of `fwhm`."""
        widest = int(np.argmax(self.fwhm))
        if not self.fwhm[widest] <= fwhm < math.inf:
            raise InputError(
                f"the common beam must be at least as wide as {self.name}'s "
                f"{self.fwhm[widest]:g}′ at {self.labels[widest]}, not {fwhm:g}′"
            )
        return np.array([beam_sigma(fwhm) ** 2 - beam_sigma(own) ** 2 for own in self.fwhm])

    def noise_cov(
        self, nside: int, fwhm: float | None = None
    ) -> Float[np.ndarray, "channel channel"]:
        """The pixel noise covariance, in µK², of maps smoothed to `fwhm` and averaged over pixels.

        White noise smoothed by a Gaussian of variance σ² and averaged over a square of side a has
        rms depth/a × (erf x − (1 − exp(−x²))/(√π x)), with x = a/2σ. That is depth/a without
        smoothing, and depth/(√(4π) σ) once the smoothing is wider than a pixel. HEALPix
        pixels are not quite square, which errs by under 3% in variance in between.
        """
        area = 4 * np.pi / (12 * nside**2)
        smoothing = self.smoothing(self.default_fwhm if fwhm is None else fwhm)
        kept = [_kept(x) for x in np.sqrt(area / np.maximum(4 * smoothing, 1e-60))]
        return np.diag((np.array(self.depth) * ARCMIN * kept) ** 2 / area)


def _kept(x: float) -> float:
    return math.erf(x) + math.expm1(-(x**2)) / (math.sqrt(math.pi) * x)


def _per_channel(
    values: ArrayLike, field: str, name: str, *, zero_allowed: bool = False
) -> tuple[float, ...]:
    try:
        column = np.asarray(values, float)
    except (TypeError, ValueError):
        raise InputError(f"{field} of {name} must be numbers, not {values!r}") from None
    if column.ndim != 1 or column.size == 0:
        raise InputError(f"{field} of {name} must list one number per channel, not {values!r}")
    if not np.all(np.isfinite(column) & (column >= 0 if zero_allowed else column > 0)):
        raise InputError(f"{field} of {name} must be finite and positive, not {column.tolist()}")
    return tuple(column.tolist())


def _from_polarisation(*depths: float) -> tuple[float, ...]:
    return tuple(depth / math.sqrt(2) for depth in depths)


# fmt: off
_PLANCK = (30, 44, 70, 100, 143, 217, 353, 545, 857)
_SIMONS = (27, 39, 93, 145, 225, 280)
_WMAP = Instrument(
    "wmap", (22.8, 33.0, 40.7, 60.7, 93.5), (52.8, 39.6, 30.6, 21.0, 13.2),
    (205, 208, 199, 239, 288), labels=("K", "Ka", "Q", "V", "W"), common_fwhm=54.0,
)
PRESETS = {preset.name: preset for preset in (
    Instrument(
        "planck", _PLANCK, (33, 24, 14, 10, 7.1, 5, 5, 5, 5),
        (179.9, 176.6, 179.4, 68.1, 42.6, 65.4, 200.4, 2004, 91321),
    ),
    Instrument(
        "planck-2018", _PLANCK, (32.29, 27.00, 13.22, 9.68, 7.30, 5.02, 4.94, 4.83, 4.64),
        (150, 162, 210, 77.4, 33, 46.8, 154, 806, 19000),
    ),
    _WMAP,
    replace(_WMAP, name="wmap-spec", depth=(630,) * 5),
    Instrument(
        "litebird",
        (40, 50, 60, 68, 78, 89, 100, 119, 140, 166, 195, 235, 280, 337, 402),
        (70.5, 58.5, 51.1, 47.1, 43.8, 41.5, 37.8, 33.6, 30.8, 28.9, 28.6, 24.7, 22.5, 20.9, 17.9),
        _from_polarisation(37.42, 33.46, 21.31, 16.87, 12.07, 11.30, 6.56, 4.58, 4.79, 5.57, 5.85,
                           10.79, 13.8, 21.95, 47.45),
    ),
    Instrument(
        "so-lat", _SIMONS, (7.4, 5.1, 2.2, 1.4, 1.0, 0.9), (71, 36, 8, 10, 22, 54), fsky=0.4,
    ),
    Instrument("so-sat", _SIMONS, (91, 63, 30, 17, 11, 9), (35, 21, 2.6, 3.3, 6.3, 16), fsky=0.1),
    Instrument(
        "pico",
        (21, 25, 30, 36, 43, 52, 62, 75, 90, 108, 129, 155, 186, 223, 268, 321, 385, 462, 555, 666,
         799),
        (38.4, 32.0, 28.3, 23.6, 22.2, 18.4, 12.8, 10.7, 9.5, 7.9, 7.4, 6.2, 4.3, 3.6, 3.2, 2.6,
         2.5, 2.1, 1.5, 1.3, 1.1),
        _from_polarisation(23.9, 18.4, 12.4, 7.9, 7.9, 5.7, 5.4, 4.2, 2.8, 2.3, 2.1, 1.8, 4.0, 4.5,
                           3.1, 4.2, 4.5, 9.1, 45.8, 177.0, 1050.0),
    ),
    Instrument("beast", (30, 41.5), (30, 23), (2190, 1440), labels=("Ka", "Q"), fsky=0.06),
)}
"""The sources of these figures are in docs/instruments.md."""
# fmt: on


def instrument(name: str | Instrument) -> Instrument:
    """The preset of this name, in any case. An `Instrument` is returned as it is.

    The presets are planck, planck-2018, wmap, wmap-spec, litebird, so-lat, so-sat, pico and beast.
    """
    if isinstance(name, Instrument):
        return name
    key = str(name).strip().lower()
    if key.endswith(".toml"):
        raise InputError(
            f"{name} is a file, not a preset: pass jaxsep.read_instrument({str(name)!r})"
        )
    if key not in PRESETS:
        raise unknown("instrument", name, PRESETS)
    return PRESETS[key]
