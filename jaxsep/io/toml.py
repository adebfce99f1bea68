"""An instrument and its sky, from a TOML file."""

from jaxsep.io.atomic import Pathlike
from jaxsep.sky.instruments import Instrument
from jaxsep.sky.model import Sky


def read_instrument(path: Pathlike) -> Instrument:
    """The instrument that the `[instrument]` table of a TOML file describes.

    The table has `freqs` in GHz, `fwhm` in arcmin and `depth` in µK_CMB·arcmin, and optionally
    `name` and `labels`. With a `preset`, any of those are changes to it. `jaxsep.io.read_sky`
    reads the file's `[sky]`.
    """
    from jaxsep.io.config import read_config  # pydantic is slow to import

    return read_config(path).instrument.build()


def read_sky(path: Pathlike) -> Sky:
    """The sky that the `[sky]` table of a TOML file describes, for `sky=`."""
    from jaxsep.io.config import read_config

    config = read_config(path)
    return config.sky.build(config.instrument.build())
