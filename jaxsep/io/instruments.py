"""An instrument from a TOML file."""

from jaxsep.io.atomic import Pathlike
from jaxsep.sky.instruments import Instrument


def read_instrument(path: Pathlike) -> Instrument:
    """The instrument that the `[instrument]` table of a TOML file describes.

    The table has `freqs` in GHz, `fwhm` in arcmin and `depth` in µK_CMB·arcmin, and optionally
    `name` and `labels`. With a `preset`, any of those are changes to it.
    """
    from jaxsep.io.config import read_config  # pydantic is slow to import

    return read_config(path).instrument.build()
