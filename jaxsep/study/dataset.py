"""A study as a labelled NetCDF-4 file, which xarray opens."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxsep.calibration.scale_cells import DOMAINS
from jaxsep.calibration.scores import MEANINGS
from jaxsep.errors import InputError
from jaxsep.io.atomic import Pathlike
from jaxsep.study.arrays import summary_arrays, to_finished
from jaxsep.study.results import Study

if TYPE_CHECKING:
    import xarray

FORMAT_VERSION = 1

_CELL_AXES = {
    "cov": ("{}_cell", "channel", "channel2"),
    "products": ("{}_cell", "field", "field2"),
    "share": ("{}_cell",),
    "scale": ("{}_cell",),
    "ell": ("{}_ell",),
    "baseline_bias": ("{}_ell",),
}
_SUMMARY_AXES = {
    "cov": ("region", "channel", "channel2"),
    "products": ("latitude", "region", "field", "region2", "field2"),
    "noise_cov": ("channel", "channel2"),
    "spectra": ("ell", "spectrum_field", "spectrum_field2"),
    "null": ("law", "channel"),
    "fastica_unmixing": ("source", "channel"),
    "fastica_mixing": ("channel", "source"),
    "fastica_signal_cov": ("channel", "channel2"),
} | {
    f"cells_{domain}_{name}": tuple(axis.format(domain) for axis in axes)
    for domain in DOMAINS
    for name, axes in _CELL_AXES.items()
}
_SCORE_AXES = {"band_error": ("latitude",), "bandpower_bias": ("ell",)}
_SCORE_AXES |= {f"{d}_{score}": (f"{d}_ell",) for d in DOMAINS for score in ("alpha", "power_bias")}


def to_dataset(study: Study) -> "xarray.Dataset":
    """The study's statistics, each sky's scores and summary, and its configuration."""
    import xarray

    data = xarray.Dataset(
        coords={
            # Not "method", which is a keyword of xarray's `sel`.
            "algorithm": list(study.methods),
            "sigma": ("level", study.rms_sigma, {"long_name": "rms gain error"}),
            "sky": np.arange(study.skies),
            "latitude": ("latitude", study.latitudes, {"units": "degree"}),
            "channel": ("channel", list(study.instrument.freqs), {"units": "GHz"}),
        },
        attrs={
            "format": "jaxsep study",
            "format_version": FORMAT_VERSION,
            "seed": study.setup["seed"],
            "configuration": json.dumps(
                configuration(study.setup, study.methods, study.sigma, study.draws)
            ),
            "versions": json.dumps(study.versions),
        },
    )
    if study.ell is not None:
        data.coords["ell"] = study.ell
    data["failed"] = ("algorithm", "level"), study.failed
    data["sky_good"] = ("sky", "algorithm", "level"), study.tally.good
    for score in study.tally.mean:
        axes, (meaning, unit) = ("algorithm", "level", *_SCORE_AXES.get(score, ())), MEANINGS[score]
        for statistic in study.mean, study.std, study.error:
            labels = {"long_name": meaning, "units": unit}
            data[f"{score}_{statistic.__name__}"] = axes, statistic(score), labels
        data[f"sky_mean_{score}"] = ("sky", *axes), study.tally.mean[score]
        data[f"sky_variance_{score}"] = ("sky", *axes), study.tally.variance[score]
    for domain, (ell, baseline) in study.scales.items():
        data.coords[f"{domain}_ell"] = ell
        data[f"{domain}_baseline_bias"] = f"{domain}_ell", baseline
    for name, values in summary_arrays(study.summaries).items():
        data[name] = ("sky", *_SUMMARY_AXES.get(name, ())), values
    return data


def configuration(
    setup: dict, methods: tuple[str, ...], sigma: tuple[np.ndarray, ...], draws: int
) -> dict:
    """All that decides a study's numbers, but for how many skies it has."""
    return setup | {"methods": list(methods), "sigma": [s.tolist() for s in sigma], "draws": draws}


def to_bytes(study: Study) -> bytes:
    """The file's content. It is built in memory, since HDF5 does not survive a full disk."""
    # A copy: Python 3.12 crashes on collecting xarray's view, if a traceback still holds it.
    return bytes(to_dataset(study).to_netcdf(engine="h5netcdf"))


def read(path: Pathlike) -> Study:
    """The study in a file that `to_bytes` filled."""
    import xarray

    try:
        data = xarray.load_dataset(Path(path).expanduser(), engine="h5netcdf")
    except (OSError, ValueError) as error:
        cause = "it is not a NetCDF-4 file" if Path(path).exists() else "there is no such file"
        raise InputError(f"cannot read the study {path}: {cause}") from error
    if data.attrs.get("format") != "jaxsep study":
        raise InputError(f"{path} is not a jaxsep study")
    if (found := data.attrs["format_version"]) > FORMAT_VERSION:
        raise InputError(f"{path} has format version {found}; upgrade jaxsep to read it")
    setup = json.loads(data.attrs["configuration"])
    skies = to_finished({str(name): array.to_numpy() for name, array in data.items()})
    return Study(
        methods=tuple(setup.pop("methods")),
        sigma=tuple(map(np.array, setup.pop("sigma"))),
        draws=setup.pop("draws"),
        tally=skies.tally,
        summaries=skies.summaries,
        setup=setup,
        versions=json.loads(data.attrs["versions"]),
    )
