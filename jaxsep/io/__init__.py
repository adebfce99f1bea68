"""Files in and out."""

from jaxsep.io.curves import read_spectrum
from jaxsep.io.maps import MapSet
from jaxsep.io.regions import read_regions
from jaxsep.io.toml import read_sky

__all__ = ["MapSet", "read_regions", "read_sky", "read_spectrum"]
