"""Angular power spectra of masked maps, by MASTER (Hivon et al. 2002)."""

from jaxsep.spectra.debiasing import Debiasing
from jaxsep.spectra.estimate import CrossSpectra, Spectrum, cross_spectra
from jaxsep.spectra.polarised import PolarisedMaster, polarised_spectra

__all__ = [
    "CrossSpectra",
    "Debiasing",
    "PolarisedMaster",
    "Spectrum",
    "cross_spectra",
    "polarised_spectra",
]
