"""The values that options take: how each is checked, and how it is read from the command line."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lsqkit.errors import OptionError, counted, listing


@dataclass(frozen=True)
class Auto:
    """Cross-validate the penalty: among `candidates` if given, and one for all outputs if `shared`."""

    candidates: NDArray[np.float64] | None = None
    shared: bool = False


def switch(name: str, value: Any, outputs: int) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise OptionError(f"{name}= must be True or False, not {value!r}.")
    return bool(value)


def one_of(choices: tuple[str, ...]) -> Callable[[str, Any, int], str]:
    def check(name: str, value: Any, outputs: int) -> str:
        if not isinstance(value, str) or value.lower() not in choices:
            raise OptionError(f"{name}= must be one of {listing(map(repr, choices))}, not {value!r}.")
        return value.lower()

    return check


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)


def count(name: str, value: Any, outputs: int) -> int:
    if not (is_number(value) and value >= 0 and float(value).is_integer()):
        raise OptionError(f"{name}= must be a whole number, 0 or more, not {value!r}.")
    return int(value)


def penalties(value: Any, name: str) -> NDArray[np.float64]:
    """One or more penalties, as a vector."""
    given = np.atleast_1d(np.array(value, object))
    if given.ndim > 1 or not given.size or not all(map(is_number, given)):
        kinds = "a list of numbers" if name.endswith("s") else 'a number, one number per output, or "auto"'
        raise OptionError(f"{name}= must be {kinds}, not {value!r}.")
    found = given.astype(np.float64)
    bad = found[~np.isfinite(found) | (found < 0)]
    if bad.size:
        raise OptionError(f"{name}= must be finite and not negative, but is {bad[0]:g}.")
    return found


def penalty(name: str, value: Any, outputs: int) -> NDArray[np.float64] | Auto | None:
    """One for each output, or None if all are 0."""
    if isinstance(value, Auto):
        return value
    if isinstance(value, str) and value == "auto":
        return Auto()
    found = penalties(value, name)
    if len(found) not in (1, outputs):
        raise OptionError(f"{name}= has {len(found)} values, but the model has {counted(outputs, 'output')}.")
    return np.broadcast_to(found, outputs).copy() if found.any() else None


def symmetric(name: str, value: Any, size: int, each: str) -> NDArray[np.float64]:
    """A finite symmetric matrix, with a row for `each`."""
    try:
        found: NDArray[np.float64] = np.atleast_2d(np.array(value, np.float64))
    except (TypeError, ValueError):
        raise OptionError(f"{name}= must be a square matrix of numbers.") from None
    if found.shape != (size, size):
        raise OptionError(f"{name}= must be {size} × {size}, a row for each {each}, not {found.shape}.")
    if not np.isfinite(found).all():
        raise OptionError(f"{name}= must be finite, symmetric and positive definite.")
    sd = np.sqrt(np.abs(found.diagonal()))
    if (np.abs(found - found.T) > 1e-12 * np.outer(sd, sd)).any():
        raise OptionError(f"{name}= must be symmetric and positive definite, but is not symmetric.")
    return (found + found.T) / 2


def noise_covariance(name: str, value: Any, outputs: int) -> NDArray[np.float64]:
    found = symmetric(name, value, outputs, "output")
    sd = np.sqrt(np.abs(found.diagonal()))
    if not sd.all() or np.linalg.eigvalsh(found / sd / sd[:, None])[0] <= 1e-15 * outputs:
        raise OptionError(f"{name}= must be symmetric and positive definite, but is not positive definite.")
    return found


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def numbers_or_auto(text: str) -> list[float] | str:
    return text if text == "auto" else numbers(text)


def matrix(text: str) -> list[list[float]]:
    """From 4,1;1,2 or [[4, 1], [1, 2]]."""
    return [numbers(row) for row in text.replace(" ", "").replace("],[", ";").strip("[]").split(";")]


def number_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def sheet(text: str) -> int | str:
    return int(text) if text.isdecimal() else text
