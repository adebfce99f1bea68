"""Instruments, emission laws and simulated observations."""

from jaxsep.sky.difference import NoiseLike, half_difference
from jaxsep.sky.fields import cmb_spectrum
from jaxsep.sky.model import Template
from jaxsep.sky.scalings import cmb_scaling, frequency_scalings
from jaxsep.sky.scan import Scan, drift_scan
from jaxsep.sky.simulator import Observation, bright_pixel_mask

__all__ = [
    "NoiseLike",
    "Observation",
    "Scan",
    "Template",
    "bright_pixel_mask",
    "cmb_scaling",
    "cmb_spectrum",
    "drift_scan",
    "frequency_scalings",
    "half_difference",
]
