"""What a row's weight means, and the checks that go with each kind."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lsqkit.batch import Batch, Role
from lsqkit.errors import OptionError
from lsqkit.linalg.extended import Floats, Mask

WEIGHTS = ("weights", "sigma", "counts")
KEYS = ("cluster", "unit")
OPTIONS = (*WEIGHTS, *KEYS, "time")


def array_key(option: str) -> str:
    """The name of the column that holds an option given as an array."""
    return f"{option}="


@dataclass(frozen=True)
class Weighting:
    """Each option is a column's name, one number for every row, or None."""

    weights: str | float | None = None
    sigma: str | float | None = None
    counts: str | float | None = None
    cluster: str | None = None
    unit: str | None = None
    time: str | None = None

    def given(self) -> dict[str, Any]:
        return {option: source for option in OPTIONS if (source := getattr(self, option)) is not None}

    def origin(self, option: str) -> str:
        """Words to follow the option's name in a summary: " from w", " of 2", or none for an array."""
        source = getattr(self, option)
        if isinstance(source, str):
            return "" if source == array_key(option) else f" from {source}"
        return f" of {source:g}"

    def columns(self) -> dict[str, str]:
        """By option, for those that are columns."""
        return {option: source for option in OPTIONS if isinstance(source := getattr(self, option), str)}

    def roles(self) -> dict[str, Role]:
        """The columns to read from the data itself."""
        named = (
            (option, name) for option, name in reversed(self.columns().items()) if name != array_key(option)
        )
        return {name: "key" if option in KEYS else "number" for option, name in named}

    def read(self, batch: Batch) -> tuple[Floats | None, Floats | None]:
        """The precisions and the counts, with NaN for a missing value."""
        precision, sigma, counts = (self._values(option, batch) for option in WEIGHTS)
        if precision is not None and not (
            precision.min(initial=0) >= 0 and precision.max(initial=0) < np.inf
        ):
            self._refuse(
                "weights", "finite and not negative", (precision < 0) | np.isinf(precision), precision, batch
            )
        if sigma is not None:
            self._refuse("sigma", "positive and finite", (sigma <= 0) | np.isinf(sigma), sigma, batch)
            self._refuse(
                "sigma", "between 1e-154 and 1e154", (sigma < 1e-154) | (sigma > 1e154), sigma, batch
            )
            precision = 1 / sigma**2
        if counts is not None:
            bad = (counts < 0) | (counts > 2**53) | (np.floor(counts) < counts)
            self._refuse(
                "counts", "whole numbers, 0 or more (for precisions, use weights=)", bad, counts, batch
            )
        return precision, counts

    def _values(self, option: str, batch: Batch) -> Floats | None:
        source = getattr(self, option)
        if not isinstance(source, str):
            return None if source is None else np.full(batch.size, source, float)
        column = batch.columns[source]
        if not isinstance(column, np.ndarray) or column.dtype.kind not in "biuf":
            raise OptionError(f"{option}= must be numbers, and column {source!r} is not.")
        return column.astype(np.float64, copy=False)

    def _refuse(self, option: str, rule: str, bad: Mask, values: Floats, batch: Batch) -> None:
        if bad.any():
            row, source = int(bad.argmax()), getattr(self, option)
            column = (
                f" of column {source!r}" if isinstance(source, str) and source != array_key(option) else ""
            )
            raise OptionError(
                f"{option}= must be {rule}, but is {values[row]:g} at {batch.locate(row)}{column}."
            )
