"""Moments of maps, and the methods that turn them into weights."""

from jaxsep.separation.diagnostics import source_noise, source_noise_cov, spearman
from jaxsep.separation.fastica import FastICAFit
from jaxsep.separation.harmonic import HarmonicFit, harmonic_ilc_alm
from jaxsep.separation.ilc import ILCFit
from jaxsep.separation.needlet import NeedletFit, needlet_ilc_alm
from jaxsep.separation.normalisation import Normalisation, good_scalings, normalisation_factor
from jaxsep.separation.polarised import PolarisedFit
from jaxsep.separation.regions import Regions
from jaxsep.separation.scales import ScaleFit

__all__ = [
    "FastICAFit",
    "HarmonicFit",
    "ILCFit",
    "NeedletFit",
    "Normalisation",
    "PolarisedFit",
    "Regions",
    "ScaleFit",
    "good_scalings",
    "harmonic_ilc_alm",
    "needlet_ilc_alm",
    "normalisation_factor",
    "source_noise",
    "source_noise_cov",
    "spearman",
]
