"""What is on the sky: built-in components, and the user's own spectrum, maps and templates."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Self

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxsep.errors import InputError, unknown
from jaxsep.sky.emission import LAWS, Values
from jaxsep.sphere.healpix import nside_of
from jaxsep.sphere.holes import with_nan
from jaxsep.sphere.polarisation import as_field

GALACTIC = ("synchrotron", "free-free", "thermal-dust", "spinning-dust")
"""The diffuse Galaxy."""
CHANGING = ("radio-sources", "infrared-sources")
"""The foregrounds that differ from one sky to the next."""
COMPACT = (*CHANGING, "hii-regions")
BACKGROUNDS = ("infrared-background", "thermal-sz")
COMPONENTS = GALACTIC + COMPACT + BACKGROUNDS
POLARISED = ("synchrotron", "thermal-dust")
"""The others are taken to be unpolarised."""


@dataclass(frozen=True, eq=False, repr=False)
class Template:
    """A foreground of one's own: a map at one frequency, scaled to others by law(ν)/law(freq)."""

    amplitude: Float[np.ndarray, "*pair pixel"]
    """A RING map in µK_RJ; for a polarised sky, Q and U in the COSMO convention."""
    freq: float
    """The frequency of `amplitude`, in GHz."""
    law: str | Callable[..., Values]
    """"power-law", "free-free", "modified-blackbody", "spinning-dust" or "thermal-sz"; or a
    function `law(freq, **parameters)` that gives Rayleigh-Jeans temperature up to a factor."""
    parameters: Mapping[str, Values] = field(default_factory=dict)
    """The law's own. Each is a number, or a map at any nside."""
    fwhm: float = 0.0
    """The beam that `amplitude` already has, in arcmin."""

    def __post_init__(self) -> None:
        if not 0 < self.freq < np.inf:
            raise InputError(f"a template's frequency must be positive, not {self.freq}")
        if not callable(self.law) and self.law not in LAWS:
            raise unknown("emission law", self.law, LAWS)
        try:
            inspect.signature(self.function).bind(self.freq, **self.parameters)
        except TypeError as error:
            raise InputError(f"the parameters do not fit the law {self.law!r}: {error}") from None
        parameters = {
            name: _maps(value, f"the template's {name}", 1) if np.ndim(value) else value
            for name, value in self.parameters.items()
        }
        _beams(self.fwhm, 1, "a template")
        object.__setattr__(self, "amplitude", _maps(self.amplitude, "a template", 1, 2))
        object.__setattr__(self, "parameters", parameters)

    def __repr__(self) -> str:
        law, nside = getattr(self.law, "__name__", self.law), nside_of(self.amplitude.shape[-1])
        return f"<Template: {law} from {self.freq:g} GHz, nside {nside}>"

    @property
    def function(self) -> Callable[..., Values]:
        """The emission law."""
        return self.law if callable(self.law) else LAWS[self.law]


@dataclass(frozen=True, eq=False, repr=False)
class Sky:
    """The CMB and the foregrounds to simulate. Maps are in RING order, at any nside."""

    components: Sequence[str] | None = None
    """Any of "synchrotron", "free-free", "thermal-dust", "spinning-dust", "radio-sources",
    "infrared-sources", "hii-regions", "infrared-background" and "thermal-sz". By default all are
    on, or none if `foregrounds` or `templates` replace them."""
    _: KW_ONLY
    field: str = "T"
    """"T"; "QU" for Stokes Q and U; or "E" or "B" for the scalar map of those modes of Q and U."""
    r: float = 0.0
    """The tensor-to-scalar ratio of a polarised sky."""
    cmb_spectrum: Float[np.ndarray, "*pair ell"] | None = None
    """C_ℓ in µK² from ℓ = 0, and zero past its end: TT, or EE and BB. By default WMAP's fit."""
    foregrounds: Float[np.ndarray, "channel *pair pixel"] | None = None
    """One map per channel in µK_CMB; for a polarised sky, Q and U."""
    foreground_fwhm: float | Sequence[float] = 0.0
    """The beam that `foregrounds` already have, in arcmin: one value, or one per channel."""
    templates: Sequence[Template] = ()
    """Foregrounds that are scaled from one frequency."""
    hits: Float[np.ndarray, "*channel pixel"] | None = None
    """One hit map, or one per channel. Noise variance goes as 1/hits; 0 or UNSEEN is unobserved."""

    def __post_init__(self) -> None:
        names = (self.components,) if isinstance(self.components, str) else self.components
        kind = as_field(self.field)
        known, pair = (COMPONENTS, ()) if kind == "T" else (POLARISED, (2,))
        if not 0 <= self.r < np.inf or (self.r and not pair):
            raise InputError(
                f"r is a number ≥ 0, for the fields E, B and QU; not {self.r} for {kind}"
            )
        if names is None:
            names = known if self.foregrounds is None and not self.templates else ()
        for name in names:
            if name not in known:
                raise unknown("polarised sky component" if pair else "sky component", name, known)
        checked: dict[str, object] = {
            "components": tuple(name for name in COMPONENTS if name in names),
            "field": kind,
            "templates": tuple(self.templates),
        }
        for template in self.templates:
            _require_pair(template.amplitude.shape[:-1], pair, "a template")
        if self.cmb_spectrum is not None:
            checked["cmb_spectrum"] = _spectrum(self.cmb_spectrum, pair)
        if self.foregrounds is not None:
            checked["foregrounds"] = maps = _maps(self.foregrounds, "the foregrounds", 2, 3)
            _require_pair(maps.shape[1:-1], pair, "each channel of the foregrounds")
            checked["foreground_fwhm"] = _beams(self.foreground_fwhm, len(maps), "the foregrounds")
        if self.hits is not None:
            hits = _maps(self.hits, "the hit map", 1, 2, missing=0.0)
            checked["hits"] = hits[0] if hits.shape[:-1] == (1,) else hits
            if hits.min() < 0:
                raise InputError("the hit map has negative values")
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def has(self, component: str) -> bool:
        """Whether this built-in component is on."""
        return component in (self.components or ())

    @property
    def is_steady(self) -> bool:
        """Whether the noise is uniform, and the foregrounds are the same in every sky."""
        return self.hits is None and not any(map(self.has, CHANGING))

    def without_changing_sources(self) -> Self:
        """This sky less its radio and infrared galaxies, which differ from one sky to the next."""
        return replace(self, components=[c for c in self.components or () if c not in CHANGING])

    def __repr__(self) -> str:
        own = {
            "own CMB spectrum": self.cmb_spectrum,
            "own foreground maps": self.foregrounds,
            "hit map": self.hits,
        }
        parts = ["CMB" + f" with r = {self.r:g}" * (self.r > 0), *(self.components or ())]
        parts += [name for name, value in own.items() if value is not None]
        return f"<Sky in {self.field}: {', '.join([*parts, *map(repr, self.templates)])}>"


def _require_pair(shape: tuple[int, ...], pair: tuple[int, ...], what: str) -> None:
    if shape != pair:
        wanted = "Q and U for a polarised sky" if pair else "one map, unless the sky is polarised"
        raise InputError(f"{what} must be {wanted}")


def _maps(values: ArrayLike, what: str, *ranks: int, missing: float | None = None) -> np.ndarray:
    try:
        maps = with_nan(values)
    except (TypeError, ValueError):
        raise InputError(f"{what} must hold numbers, in maps of one nside") from None
    if maps.ndim not in ranks:
        shapes = "(pixel,)", "(channel, pixel)", "(channel, 2, pixel)"
        wanted = " or ".join(shapes[rank - 1] for rank in ranks)
        raise InputError(f"{what} must have shape {wanted}, not {maps.shape}")
    nside_of(maps.shape[-1])
    valid = np.isfinite(maps)
    if valid.all():
        return maps
    if missing is None:
        raise InputError(f"{what} must cover the sky: {np.sum(~valid):,} pixels are NaN or UNSEEN")
    return np.where(valid, maps, missing)


def _beams(fwhm: float | Sequence[float], count: int, what: str) -> tuple[float, ...]:
    beams = np.ravel(np.asarray(fwhm, float))
    if beams.size not in (1, count) or not np.all(np.isfinite(beams) & (beams >= 0)):
        raise InputError(f"the beam of {what} must be one FWHM ≥ 0 or one per map, not {fwhm}")
    return tuple(np.broadcast_to(beams, count).tolist())


def _spectrum(values: ArrayLike, pair: tuple[int, ...]) -> Float[np.ndarray, "*pair ell"]:
    spectrum = np.asarray(values, float)
    if spectrum.ndim == 0 or spectrum.shape[:-1] != pair:
        wanted = "the two rows EE and BB" if pair else "one C_ℓ per ℓ"
        raise InputError(f"the CMB spectrum must be {wanted}, not of shape {spectrum.shape}")
    if not (np.all(np.isfinite(spectrum) & (spectrum >= 0)) and spectrum.any()):
        raise InputError("the CMB spectrum must be finite, never negative and not all zero")
    return spectrum
