"""Check the values that options take. Each check gives the value that a `Spec` keeps."""

from collections.abc import Callable, Iterable, Mapping, Sized
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from lsqkit import habits, limits
from lsqkit.errors import LimitError, OptionError, counted, listing


@dataclass(frozen=True)
class Auto:
    """Cross-validate the penalty: among `candidates` if given, and one for all outputs if `shared`.

    With `one_se`, take the largest penalty within one standard error of the least error.
    """

    candidates: NDArray[np.float64] | None = None
    shared: bool = False
    one_se: bool = False

    @property
    def least(self) -> float:
        """No smaller penalty will be tried."""
        return 0.0 if self.candidates is None else float(self.candidates.min())


def switch(name: str, value: Any, outputs: int) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise OptionError(f"{name}= must be True or False, not {value!r}.")
    return bool(value)


def one_of(choices: tuple[str, ...]) -> Callable[[str, Any, int], str]:
    def check(name: str, value: Any, outputs: int) -> str:
        if not isinstance(value, str) or value.lower() not in choices:
            hint = f" {habit}." if name == "se" and (habit := habits.VALUES.get(str(value).lower())) else ""
            raise OptionError(
                f"{name}= must be one of {listing(map(repr, choices), 9)}, not {value!r}.{hint}"
            )
        return value.lower()

    return check


def listed(given: Any) -> list[Any]:
    """One name or value, several, or none, as a list."""
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def is_number(value: Any) -> TypeGuard[float]:
    kinds = int | float | np.integer | np.floating
    return isinstance(value, kinds) and not isinstance(value, bool | np.timedelta64)


def count(name: str, value: Any, outputs: int) -> int:
    if not (is_number(value) and value >= 0 and value < np.inf and value % 1 == 0):
        raise OptionError(f"{name}= must be a whole number, 0 or more, not {value!r}.")
    return int(value)


def distance(name: str, value: Any, outputs: int) -> float:
    if not (is_number(value) and 0 < value < np.inf):
        raise OptionError(f"{name}= must be a positive number of km, not {value!r}.")
    return float(value)


def penalties(value: Any, name: str, kinds: str = "a number or a list of numbers") -> NDArray[np.float64]:
    """One or more penalties, as a vector."""
    given = np.atleast_1d(np.array(value, object))
    if given.ndim > 1 or not given.size or not all(map(is_number, given)):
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
    words = '"auto" or "1se"' if name == "lasso" else 'or "auto"'
    found = penalties(value, name, f"a number, one number per output, {words}")
    if len(found) not in (1, outputs):
        raise OptionError(f"{name}= has {len(found)} values, but the model has {counted(outputs, 'output')}.")
    return np.broadcast_to(found, outputs).copy() if found.any() else None


def lasso_penalty(name: str, value: Any, outputs: int) -> NDArray[np.float64] | Auto | None:
    return Auto(one_se=True) if isinstance(value, str) and value == "1se" else penalty(name, value, outputs)


def penalty_factors(name: str, value: Any, outputs: int) -> dict[str, float] | NDArray[np.float64]:
    """By the names of terms, or one for each term but the intercept."""
    factors = list(value.values()) if isinstance(value, Mapping) else value
    if not (np.iterable(factors) and all(map(is_number, factors))):
        raise OptionError(f'{name}= must be as in {{"x": 0}}, or a number for each term, not {value!r}.')
    found = penalties([0, *factors], name)[1:]
    return dict(zip(map(str, value), found.tolist(), strict=True)) if isinstance(value, Mapping) else found


def bounds(name: str, value: Any, outputs: int) -> dict[str, NDArray[np.float64]] | NDArray[np.float64]:
    """One pair for every term, or pairs by the names of terms. None becomes an infinite end."""
    if isinstance(value, Mapping):
        return {str(term): _ends(f"{name}= for {term}", pair) for term, pair in value.items()}
    return _ends(f"{name}=", value)


def _ends(what: str, pair: Any) -> NDArray[np.float64]:
    ends = list(pair) if isinstance(pair, list | tuple) or np.ndim(pair) else []
    if len(ends) != 2 or not all(end is None or (is_number(end) and not np.isnan(end)) for end in ends):
        raise OptionError(f"{what} must be a lower and an upper bound, as in (0, None), not {pair!r}.")
    lower = -np.inf if ends[0] is None else ends[0]
    upper = np.inf if ends[1] is None else ends[1]
    if lower > upper or lower == np.inf or upper == -np.inf:
        raise OptionError(f"{what} cannot be met: no number is at least {lower:g} and at most {upper:g}.")
    return np.array([lower, upper], np.float64)


def constraints(name: str, value: Any, outputs: int) -> tuple[str, ...] | None:
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise OptionError(f'{name}= must be text, as in ["a + b = 1", "a >= 2*b"], not {value!r}.')
    return tuple(texts) or None


def deviations(name: str, value: Any, outputs: int) -> NDArray[np.float64] | Auto:
    found = penalty(name, value, outputs)
    if found is None or not (isinstance(found, Auto) or ((found > 1e-150) & (found < 1e150)).all()):
        raise OptionError(f"{name}= must be positive, and between 1e-150 and 1e150, but is {value!r}.")
    return found


def _symmetric(name: str, value: Any, size: int, each: str) -> NDArray[np.float64]:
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
    found = _symmetric(name, value, outputs, "output")
    sd = np.sqrt(np.abs(found.diagonal()))
    if not sd.all() or np.linalg.eigvalsh(found / sd / sd[:, None])[0] <= 1e-15 * outputs:
        raise OptionError(f"{name}= must be symmetric and positive definite, but is not positive definite.")
    return found


def row_covariance(name: str, value: Any, outputs: int) -> NDArray[np.float64]:
    if shape := getattr(value, "shape", ()):
        rows = shape[0]
    else:
        rows = len(value) if isinstance(value, Sized) else 1
    if rows > limits.WIDE_ROWS:
        raise LimitError(f"{name}= has {rows:,} rows, past the limit of {limits.WIDE_ROWS:,}.")
    return _symmetric(name, value.toarray() if hasattr(value, "toarray") else value, rows, "row of the data")
