"""The types of options' values."""

from argparse import ArgumentTypeError
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from jaxsep.io.fractions import small_fraction
from jaxsep.io.toml import read_instrument
from jaxsep.sky.instruments import Instrument, instrument

T = TypeVar("T")


def one(parse: Callable[[str], T]) -> Callable[[str], T]:
    """An option type that keeps the message of `parse`'s error, which argparse would drop."""

    def convert(text: str) -> T:
        try:
            return parse(text.strip())
        except ValueError as error:
            raise ArgumentTypeError(str(error)) from None

    return convert


def several(parse: Callable[[str], T]) -> Callable[[str], list[T]]:
    """An option type for a comma-separated list."""
    return lambda text: [one(parse)(item) for item in text.split(",")]


def prior(text: str) -> float | list[float]:
    """One σ, or one per channel between colons or commas."""
    values = [small_fraction(item) for item in text.replace(",", ":").split(":")]
    return values[0] if len(values) == 1 else values


def regions(text: str) -> Any:
    """Latitudes between commas, or else a file."""
    try:
        return [float(item) for item in text.split(",")]
    except ValueError:
        return Path(text)


def is_toml(text: str) -> bool:
    """Whether an argument names a TOML file."""
    return text.lower().endswith(".toml")


def telescope(text: str) -> Instrument:
    """A preset, or the instrument of a TOML file."""
    return read_instrument(text) if is_toml(text) else instrument(text)
