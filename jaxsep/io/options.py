"""Options that take one value or one per file, and how they are reconciled with headers."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from jaxsep.errors import InputError
from jaxsep.io.healpix_file import HealpixFile
from jaxsep.sphere.coordinates import coordinate_system

T = TypeVar("T")

FORCE = "force:"
"""Put before the value of an option such as `--unit` or `--coords`, it overrules the header."""


def per_file(option: str, value: Any, count: int) -> list[Any]:
    """One value for each file; None where the option is left out, by None or an empty string."""
    values = list(value) if isinstance(value, list | tuple) or np.ndim(value) else [value]
    if len(values) not in (1, count):
        raise InputError(f"{option} has {len(values)} values for {count} maps; give 1 or {count}")
    values = [(v.strip() or None) if isinstance(v, str) else v for v in values]
    return values * (count // len(values))


def positive(option: str, value: Any, *, or_zero: bool = False) -> float:
    """`value` as a finite number above zero."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = np.nan
    if not (0 < number < np.inf or (or_zero and number == 0)):
        raise InputError(f"{option} takes a positive number, not {value!r}")
    return number


def settle(
    option: str,
    given: Any,
    files: Sequence[HealpixFile],
    stated: Sequence[str | None],
    parse: Callable[[str], T],
) -> list[T | None]:
    """What each header has `stated`, or else the value `given`; None where there is neither.

    One value for several files is meant for those whose header is silent. If none is, or if the
    value is a file's own, it must agree with the header or start with `FORCE`.
    """
    headers = [_parsed(text, parse) for text in stated]
    for_the_silent = np.size(given) == 1 and None in headers
    settled: list[T | None] = []
    values = per_file(option, given, len(files))
    for file, text, header, value in zip(files, stated, headers, values, strict=True):
        if value is None:
            settled.append(header)
            continue
        try:
            wanted = parse(str(value).removeprefix(FORCE))
        except InputError as error:
            raise InputError(f"{option}: {error}") from None
        forced = str(value).startswith(FORCE)
        if text and header is None and for_the_silent and len(set(headers)) > 1 and not forced:
            raise InputError(
                f"{file.path}: the header says {text!r}, unlike the others'; leave the file out, "
                f"or give {option} one value for each file"
            )
        if header is None or forced:
            settled.append(wanted)
        elif header == wanted or for_the_silent:
            settled.append(header)
        else:
            raise InputError(
                f"{file.path}: the header says {text!r}, but {option} says {value!r}; "
                f"if the header is wrong, write {FORCE}{value} in {option}"
            )
    return settled


def _parsed(text: str | None, parse: Callable[[str], T]) -> T | None:
    try:
        return None if text is None else parse(text)
    except InputError:
        return None


def unsettled(file: HealpixFile, what: str, text: str | None, remedy: str) -> InputError:
    """The error for a header that does not give `what`, when no option does either."""
    cause = f"gives no {what}" if text is None else f"gives the unknown {what} {text!r}"
    return InputError(f"{file.path}: the header {cause}; give {remedy}")


def nested(files: Sequence[HealpixFile], ordering: Any) -> list[bool]:
    """Whether each file is in NESTED order."""
    stated = [file.text("ORDERING", "ORDER") for file in files]
    settled = settle("--ordering", ordering, files, stated, _is_nested)
    for file, text, value in zip(files, stated, settled, strict=True):
        if value is None:
            raise unsettled(file, "pixel ordering", text, "--ordering ring or --ordering nested")
    return [bool(value) for value in settled]


def _is_nested(ordering: str) -> bool:
    start = ordering.strip().upper()[:4]
    if start not in ("RING", "NEST"):
        raise InputError(f"the ordering {ordering!r} is not ring or nested")
    return start == "NEST"


def u_signs(files: Sequence[HealpixFile], convention: Any) -> list[int]:
    """What takes each file's U to the COSMO convention. The wrong sign would mix E with B."""
    stated = [file.text("POLCCONV", "POLCONV", "POL_CONV") for file in files]
    settled = settle("--convention", convention, files, stated, u_sign)
    for file, text, value in zip(files, stated, settled, strict=True):
        if value is None:
            remedy = "--convention cosmo (HEALPix, WMAP, Planck, PySM) or --convention iau"
            raise unsettled(file, "polarisation convention (POLCCONV)", text, remedy)
    return [sign or 1 for sign in settled]


def u_sign(convention: str) -> int:
    """U in this convention over U in COSMO's."""
    name = convention.strip().upper()
    if name not in ("COSMO", "HEALPIX", "IAU"):
        raise InputError(f"the convention {convention!r} is not cosmo or iau")
    return -1 if name == "IAU" else 1


def systems(files: Sequence[HealpixFile], coords: Any) -> list[str | None]:
    """Each file's coordinate system. None where a file names none, among Galactic ones."""
    stated = [file.text("COORDSYS", "SKYCOORD", "COORD") for file in files]
    settled = settle("--coords", coords, files, stated, coordinate_system)
    for file, text, value in zip(files, stated, settled, strict=True):
        if value is None and (text is not None or set(settled) - {None, "G"}):
            raise unsettled(file, "coordinates", text, "--coords galactic, equatorial or ecliptic")
    return settled


def rotation_to(coords: str | None, file: HealpixFile) -> tuple[str, str] | None:
    """(from, to), if the file names other coordinates than `coords`, which default to Galactic."""
    (source,), target = systems([file], None), coordinate_system(coords or "G")
    return None if source in (None, target) else (str(source), target)
