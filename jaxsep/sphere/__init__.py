"""HEALPix geometry, spherical harmonic transforms, beams and masks."""

from jaxsep.sphere.apodisation import apodise
from jaxsep.sphere.polarisation import eb_maps
from jaxsep.sphere.sources import brightest_sources, source_mask
from jaxsep.sphere.transforms import adjoint_synthesis, analysis, synthesis

__all__ = [
    "adjoint_synthesis",
    "analysis",
    "apodise",
    "brightest_sources",
    "eb_maps",
    "source_mask",
    "synthesis",
]
