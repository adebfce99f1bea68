"""Files in and out."""

from jaxsep.io.curves import read_spectrum
from jaxsep.io.maps import MapSet
from jaxsep.io.regions import read_regions

__all__ = ["MapSet", "read_regions", "read_spectrum"]
