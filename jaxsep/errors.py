"""The one exception that jaxsep raises for input it cannot use, and two common causes."""

from collections.abc import Collection
from difflib import get_close_matches
from numbers import Integral


class InputError(ValueError):
    """Input that cannot give a right answer. The message names the cause, in a line or two."""


def unknown(kind: str, name: object, known: Collection[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one as a hint."""
    near = get_close_matches(str(name).lower(), known, 1)
    hint = f" (did you mean {near[0]!r}?)" if near else ""
    return InputError(f"unknown {kind} {name!r}{hint}; choose from {', '.join(known)}")


def require_count(name: str, value: object, least: int = 1) -> int:
    """`value`, if it is a whole number of at least `least`."""
    if not isinstance(value, Integral) or not least <= int(value) < 2**63:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)
