"""Which skies a study makes and what it measures on them, checked before any work is done."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from jaxtyping import ArrayLike

from jaxsep.calibration.methods import InDomain, Method, domains_of, needs_fastica
from jaxsep.calibration.scale_cells import Scales
from jaxsep.errors import InputError, require_count
from jaxsep.separation.fastica import checked
from jaxsep.separation.inputs import as_array
from jaxsep.separation.regions import Regions
from jaxsep.separation.resolution import resolution
from jaxsep.separation.rule import Rule, as_rule
from jaxsep.separation.unmixing import Options
from jaxsep.sky.instruments import Instrument
from jaxsep.sky.model import Sky
from jaxsep.sky.simulator import Simulator
from jaxsep.sphere.healpix import check_nside
from jaxsep.study.describe import describe


@dataclass(frozen=True, eq=False)
class Plan:
    """All that fixes a study's skies and their summaries. See `monte_carlo`."""

    instrument: Instrument
    nside: int
    fwhm: float
    seed: int
    sky: Sky
    mask: ArrayLike | None
    regions: Regions | None
    contrast: str
    bin_width: int | None
    maps: bool
    rule: Rule
    fastica: Options | None
    domains: list[str]
    scales: Scales

    def simulator(self) -> Simulator:
        options: dict = {"nside": self.nside, "fwhm": self.fwhm, "sky": self.sky, "seed": self.seed}
        return Simulator(self.instrument, **options)

    def description(self) -> dict[str, Any]:
        """As plain data, to be stored and compared."""
        names = "instrument nside fwhm seed sky mask regions contrast bin_width maps"
        return describe(
            {name: getattr(self, name) for name in names.split()}
            | {"null": self.rule.null if len(self.rule.null) else None}
            | {"scales": self.scales if self.domains or not self.maps else None}
        )


def make_plan(
    instrument: Instrument,
    methods: Mapping[str, Method],
    *,
    nside: int | None,
    fwhm: float | None,
    seed: int,
    sky: Sky,
    mask: ArrayLike | None,
    regions: Regions | None,
    contrast: str,
    bin_width: int | None,
    null: ArrayLike | None,
    scales: Scales | None,
    maps: bool | None,
) -> Plan:
    """Check `monte_carlo`'s settings, and fill in their defaults."""
    if sky.field == "QU":
        raise InputError('a study scores one scalar field: give the sky field="E" or field="B"')
    if bin_width is not None and regions is not None:
        raise InputError("bandpower biases need one set of weights for the whole sky, not regions")
    channels, fwhm = len(instrument.freqs), float(instrument.default_fwhm if fwhm is None else fwhm)
    nside = instrument.default_nside(fwhm) if nside is None else require_count("nside", nside)
    check_nside(nside)
    mask = None if mask is None else as_array(mask, "mask", hidden=0)
    fastica = checked(Options(contrast), channels) if needs_fastica(methods) else None

    domains, scales = domains_of(methods), scales or Scales()
    if domains or maps is False:
        bins = bin_width if scales.bins is None else scales.bins
        scales = replace(scales, lmax=resolution(1, nside, fwhm, None, scales.lmax).lmax, bins=bins)
    in_pixels = not all(isinstance(method, InDomain) for method in methods.values())
    bin_width = bin_width if in_pixels else None

    whole_sky = mask is not None and mask.shape == (12 * nside**2,) and 0 < mask.min() == mask.max()
    spectra_suffice = "needlet" not in domains and fastica is regions is bin_width is None
    exact = sky.is_steady and whole_sky and spectra_suffice
    if maps is False and not exact:
        raise InputError(
            "skies without maps need a mask of the whole sky, uniform noise and no changing "
            "sources, and serve neither needlets, FastICA, regions nor MASTER bandpowers"
        )
    return Plan(
        instrument=instrument,
        nside=nside,
        fwhm=fwhm,
        seed=require_count("seed", seed, 0),
        sky=sky,
        mask=mask,
        regions=regions,
        contrast=contrast,
        bin_width=bin_width,
        maps=(in_pixels or not exact) if maps is None else maps,
        rule=as_rule(channels, null=null),
        fastica=fastica,
        domains=domains,
        scales=scales,
    )
