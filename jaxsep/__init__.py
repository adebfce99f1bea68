"""CMB component separation under calibration errors.

Importing jaxsep turns on JAX's 64-bit mode, without which ILC weights are wrong.
"""

from importlib import import_module
from importlib.metadata import version
from types import ModuleType

import jax

jax.config.update("jax_enable_x64", True)

from jaxsep import calibration, io, separation, sky, spectra, sphere, study
from jaxsep.calibration.audit import audit
from jaxsep.calibration.budget import budget
from jaxsep.calibration.draws import gain_errors
from jaxsep.calibration.response import alpha
from jaxsep.calibration.selfcal import calibrate
from jaxsep.calibration.sensitivity import sensitivity
from jaxsep.calibration.summary import summarise
from jaxsep.errors import InputError
from jaxsep.io.maps import read_map, read_maps
from jaxsep.io.masks import read_mask
from jaxsep.io.output import write_map
from jaxsep.io.toml import read_instrument
from jaxsep.separation.fastica import fastica
from jaxsep.separation.ilc import ilc, ilc_weights
from jaxsep.separation.moments import covariance
from jaxsep.separation.polarised import polarised_ilc
from jaxsep.separation.regions import regions
from jaxsep.separation.robust import robust_ilc
from jaxsep.separation.scales import harmonic_ilc, needlet_ilc
from jaxsep.separation.status import Status
from jaxsep.sky.instruments import Instrument, instrument
from jaxsep.sky.model import Sky
from jaxsep.sky.responses import emission_law
from jaxsep.sky.simulator import Simulator, simulate
from jaxsep.spectra.estimate import power_spectrum
from jaxsep.spectra.master import Master
from jaxsep.sphere.healpix import UNSEEN
from jaxsep.sphere.masks import latitude_mask
from jaxsep.study.engine import monte_carlo
from jaxsep.study.store import load_study, save_study

__version__ = version("jaxsep")

__all__ = [
    "UNSEEN",
    "InputError",
    "Instrument",
    "Master",
    "Simulator",
    "Sky",
    "Status",
    "alpha",
    "audit",
    "budget",
    "calibrate",
    "calibration",
    "covariance",
    "emission_law",
    "fastica",
    "gain_errors",
    "harmonic_ilc",
    "ilc",
    "ilc_weights",
    "instrument",
    "io",
    "latitude_mask",
    "load_study",
    "monte_carlo",
    "needlet_ilc",
    "polarised_ilc",
    "power_spectrum",
    "read_instrument",
    "read_map",
    "read_maps",
    "read_mask",
    "regions",
    "robust_ilc",
    "save_study",
    "sensitivity",
    "separation",
    "simulate",
    "sky",
    "spectra",
    "sphere",
    "study",
    "summarise",
    "write_map",
]


def __getattr__(name: str) -> ModuleType:
    """`jaxsep.plots` is imported on first use, since matplotlib is slow to import."""
    if name != "plots":
        raise AttributeError(f"module 'jaxsep' has no attribute {name!r}")
    return import_module("jaxsep.plots")
