"""Each file's column, frequency and unit, from its header, the options and the instrument."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxsep.errors import InputError
from jaxsep.io.atomic import Pathlike
from jaxsep.io.curves import read_bandpass
from jaxsep.io.healpix_file import HealpixFile, describe, describe_stokes
from jaxsep.io.options import per_file, positive, settle, unsettled
from jaxsep.io.units import PLANCK_MJY_PER_K, Unit, parse_unit, to_microkelvin
from jaxsep.sky.instruments import PRESETS, Instrument
from jaxsep.sphere.healpix import check_nside

_SAME_BAND = 0.1
"""Nominal and effective frequencies of one band differ by less than this fraction."""

_DELTA_LIMIT = 600
"""GHz. Above this, a band's centre is no stand-in for its bandpass: Planck's 857 is 37% off."""


def describe_files(
    paths: Sequence[Pathlike], column: Any, field: str
) -> tuple[list[HealpixFile], list[HealpixFile]]:
    """Each file's temperature and no partners; or for another `field`, its Q, and its U."""
    columns, partners = per_file("--column", column, len(paths)), []
    if field == "T":
        files = list(map(describe, paths, columns))
    else:
        files, partners = map(list, zip(*map(describe_stokes, paths, columns), strict=True))
    keys = [(os.path.realpath(file.path), file.column) for file in files]
    for i, file in enumerate(files):
        if keys[i] in keys[:i]:
            raise InputError(f"{file.path} is listed twice; for two of its columns, give --column")
    return files, partners


def common_nside(files: Sequence[HealpixFile], nside: Any) -> int:
    """The grid to work on: `nside`, or else the coarsest."""
    if nside is None:
        return min(file.nside for file in files)
    return check_nside(positive("--nside", nside), "--nside")


def frequencies(
    files: Sequence[HealpixFile], freqs: Any, instrument: Instrument | None
) -> tuple[float, ...] | None:
    """From `freqs`, else from every header's FREQ, else all the instrument's, in order."""
    stated = [_header_frequency(file) for file in files]
    if freqs is not None:
        if np.size(freqs) != len(files):
            raise InputError(f"--freqs has {np.size(freqs)} values for {len(files)} maps")
        chosen = [positive("--freqs", f) for f in per_file("--freqs", freqs, len(files))]
    elif all(stated):
        chosen = stated
    elif instrument is None:
        return None
    elif len(instrument.freqs) == len(files):
        _refuse_misordered_names(files, instrument)
        chosen = list(instrument.freqs)
    else:
        raise InputError(
            f"--instrument {instrument.name} has {len(instrument.freqs)} channels, for "
            f"{len(files)} maps; say which they are with --freqs"
        )
    for file, header, freq in zip(files, stated, chosen, strict=True):
        if header and _band(header, [freq]) is None and _band(header, chosen) is not None:
            raise InputError(
                f"{file.path}: the header says {header:g} GHz, but its place in the list says "
                f"{freq:g}; put the files in the order of --instrument or --freqs"
            )
    if freqs is None and instrument is not None:
        chosen = list(channels_of(instrument, files, chosen).freqs)
    return tuple(chosen)


def _refuse_misordered_names(files: Sequence[HealpixFile], instrument: Instrument) -> None:
    """Refuse files named after the channels in another order: a shell sorts Ka before K."""
    named = []
    for file in files:
        words = {w.lstrip("0") for w in re.findall(r"[A-Za-z]+|\d+", Path(file.path).name)}
        named.append([label for label in instrument.labels if label.removesuffix(" GHz") in words])
    expected = [[label] for label in instrument.labels]
    if named != expected and sorted(named) == sorted(expected):
        stray = next(i for i, labels in enumerate(named) if labels != expected[i])
        raise InputError(
            f"{files[stray].path} is named like channel {named[stray][0]} but stands in the place "
            f"of {instrument.labels[stray]}; reorder the files, or give their --freqs"
        )


def channels_of(
    instrument: Instrument, files: Sequence[HealpixFile], freqs: Sequence[float]
) -> Instrument:
    """The instrument's channel for each file."""
    if tuple(freqs) == instrument.freqs:
        return instrument
    bands = [_band(freq, instrument.freqs) for freq in freqs]
    if None in bands:
        stray = bands.index(None)
        raise InputError(
            f"{files[stray].path}: {instrument.name} has no channel at {freqs[stray]:g} GHz; "
            "correct --freqs, or leave --instrument out"
        )
    return instrument.select(band for band in bands if band is not None)


def _band(freq: float, centres: Sequence[float]) -> int | None:
    offsets = np.abs(freq / np.array(centres) - 1)
    return int(offsets.argmin()) if offsets.min() < _SAME_BAND else None


def _header_frequency(file: HealpixFile) -> float:
    """FREQ if it is plausibly in GHz, else 0."""
    match = re.fullmatch(r"(\d{1,4}(\.\d*)?) *(GHz)?", file.text("FREQ") or "", re.IGNORECASE)
    return float(match[1]) if match and float(match[1]) >= 1 else 0.0


def scales(
    files: Sequence[HealpixFile],
    unit: Any,
    bandpass: Any,
    freqs: Sequence[float] | None,
    instrument: Instrument | None,
) -> list[float]:
    """The factor that takes each file to µK_CMB."""
    stated = [_header_unit(file) for file in files]
    units = settle("--unit", unit, files, stated, parse_unit)
    bandpasses = per_file("--bandpass", bandpass, len(files))
    planck = instrument is not None and instrument.name in PRESETS and "planck" in instrument.name
    factors = []
    for i, (file, found) in enumerate(zip(files, units, strict=True)):
        if found is None:
            raise unsettled(file, "unit", stated[i], "--unit, such as K_CMB, mK, uK_RJ or MJy/sr")
        if found.kind == "cmb":
            factors.append(found.size)
            continue
        freq = freqs[i] if freqs else _header_frequency(file)
        if not freq:
            raise InputError(
                f"{file.path}: converting its unit to µK_CMB needs its frequency; "
                "give --freqs or --instrument"
            )
        factors.append(_through_band(file, found, freq, bandpasses[i], planck))
    return factors


def _header_unit(file: HealpixFile) -> str | None:
    text = file.text("TUNIT#", "BUNIT", "UNITS", "UNIT")
    antenna = (file.text("TEMPTYPE") or "").upper() == "ANTENNA"
    return f"{text}, antenna" if text and antenna and text[-1] in "Kk" else text


def _through_band(file: HealpixFile, unit: Unit, freq: float, bandpass: Any, planck: bool) -> float:
    if bandpass is None and planck and unit.kind == "intensity":
        nominal = min(PLANCK_MJY_PER_K, key=lambda centre: abs(centre - freq))
        return unit.size / PLANCK_MJY_PER_K[nominal]
    if bandpass is None and freq > _DELTA_LIMIT:
        raise InputError(
            f"{file.path}: at {freq:g} GHz its conversion to µK_CMB depends on the bandpass; give "
            "--bandpass FILE, --bandpass delta, or for Planck's MJy/sr --instrument planck-2018"
        )
    if bandpass is None or str(bandpass).lower() == "delta":
        return to_microkelvin(unit, freq)
    nu, transmission = read_bandpass(bandpass)
    passed = nu[transmission > transmission.max() / 2]
    if not 0.95 * passed[0] <= freq <= 1.05 * passed[-1]:
        raise InputError(
            f"{file.path} is at {freq:g} GHz, but {bandpass} passes {passed[0]:.4g} to "
            f"{passed[-1]:.4g} GHz; give --bandpass one file per map, in GHz"
        )
    return to_microkelvin(unit, freq, bandpass=(nu, transmission))
