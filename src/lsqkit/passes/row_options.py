"""The options that say something of each row: its weight, cluster, unit and time, and whether it is used."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lsqkit.batch import Batch, Labels, Role
from lsqkit.design.reading import Header, expression_roles, expression_values
from lsqkit.errors import LsqkitError, OptionError, listing
from lsqkit.numerics.extended import Floats, Mask
from lsqkit.passes.calendar import Step

PRECISIONS = ("weights", "sigma")
WEIGHTS = (*PRECISIONS, "counts")
KEYS = ("cluster", "unit")
OPTIONS = (*WEIGHTS, *KEYS, "time", "location", "subset")


def array_key(option: str) -> str:
    """The name of the column that holds an option given as an array."""
    return f"{option}="


SUBSET = array_key("subset")


def _role(option: str) -> Role:
    if option == "time":
        return "any"
    return "key" if option in (*KEYS, "by") else "number"


@dataclass(frozen=True)
class RowOptions:
    """Each option is a column's name, one number for every row, or None.

    Weights, sigma and subset may also be an expression, which is marked as in "weights=1/x^2".
    Clusters and units may have several columns, or combinations of columns such as "cluster=a^b".
    An array is named as in "weights=" or "cluster[1]=".
    """

    weights: str | float | None = None
    sigma: str | float | None = None
    counts: str | float | None = None
    cluster: str | tuple[str, ...] | None = None
    unit: str | tuple[str, ...] | None = None
    time: str | None = None
    location: tuple[str, str] | None = None
    subset: str | None = None
    step: Step | None = None  # of time, as it was given or as the lags found it
    by: tuple[str, ...] = ()  # the columns whose groups are fitted apart
    evenly: bool = False  # whether every positive precision is taken as 1

    def given(self) -> dict[str, Any]:
        return {option: source for option in OPTIONS if (source := getattr(self, option)) is not None}

    @property
    def weighs(self) -> bool:
        return self.weights is not None or self.sigma is not None

    def expression(self, option: str) -> str:
        """Empty unless the option is one."""
        source = getattr(self, option)
        is_marked = isinstance(source, str) and source.startswith(array_key(option)) and option not in KEYS
        return source.removeprefix(array_key(option)) if is_marked else ""

    def origin(self, option: str) -> str:
        """Words to follow the option's name in a summary: " from w", " of 2", or none for an array."""
        source = getattr(self, option)
        if isinstance(source, float):
            return f" of {source:g}"
        stored = self.stored_names(option)
        text = self.expression(option) or listing(
            "^".join(way) for way in self.ways(option) if way[0] in stored
        )
        return f" from {text}" if text else ""

    def names(self, option: str) -> tuple[str, ...]:
        """The option's columns in a batch. A number or an expression has none."""
        return tuple(name for way in self.ways(option) for name in way)

    def ways(self, option: str) -> list[tuple[str, ...]]:
        """For each way of clustering, the columns that it combines. Other options combine none."""
        source, mark = getattr(self, option), array_key(option)
        if not isinstance(source, str | tuple) or self.expression(option):
            return []
        parts = source if isinstance(source, tuple) else (source,)
        return [
            tuple(p.removeprefix(mark).split("^")) if p.startswith(mark) and p != mark else (p,)
            for p in parts
        ]

    def stored_names(self, option: str) -> list[str]:
        """The option's columns that the data itself must hold, as they are not arrays."""
        return [name for name in self.names(option) if not (name.startswith(option) and name.endswith("="))]

    def labels(self, option: str, batch: Batch) -> list[Labels]:
        """Of each way of clustering, or of each column of the units."""
        return [Labels.combined([batch.columns[name] for name in way]) for way in self.ways(option)]

    def places(self, batch: Batch) -> list[Floats]:
        """The latitudes and the longitudes, in degrees."""
        found = []
        for name, word, most in zip(
            self.names("location"), ("latitude", "longitude"), (90, 360), strict=True
        ):
            found.append(degrees := self._numbers("location", name, batch) + 0.0)
            if (bad := np.flatnonzero(np.abs(degrees) > most)).size:
                raise OptionError(
                    f"location= takes the latitude and then the longitude, in degrees. A {word} lies within "
                    f"±{most}, but {name!r} is {degrees[bad[0]]:g} at {batch.locate(int(bad[0]))}."
                )
        return found

    def held_out(self, batch: Batch) -> Labels:
        """The clusters in this batch, which cross-validation leaves out whole."""
        first, *others = self.labels("cluster", batch)
        if others:
            raise OptionError(
                "Cross-validation holds out the clusters of one column, but cluster= has several."
            )
        return first.compact()

    def column_names(self) -> set[str]:
        return {name for option in OPTIONS for name in self.names(option)}

    @cached_property
    def stored_columns(self) -> dict[str, str]:
        """The first option that names each column of the data."""
        columns: dict[str, str] = {}
        for option in (*self.given(), "by"):
            for name in self.stored_names(option):
                columns.setdefault(name, option)
        return columns

    def roles(self) -> dict[str, Role]:
        return {name: _role(option) for name, option in self.stored_columns.items()}

    def expression_roles(self, header: Header) -> dict[str, Role]:
        """The columns that weights or sigma are worked out from."""
        options = list(filter(self.expression, PRECISIONS))
        return self.inputs(header, options) if options else {}

    def inputs(self, header: Header, options: Sequence[str] = PRECISIONS) -> dict[str, Role]:
        """The columns that these options read. A `DataError` if the header lacks one."""
        roles: dict[str, Role] = {}
        for option in options:
            if text := self.expression(option):
                roles |= expression_roles(text, header)
            for name in self.names(option):
                header.resolve(name)
                roles[name] = _role(option)
        return roles

    def read(self, batch: Batch) -> tuple[Floats | None, Floats | None]:
        """The precisions and the counts, with NaN for a missing value."""
        if self.counts is None and not self.weighs:
            return None, None
        counts = self._values("counts", batch)
        if counts is not None:
            bad = (counts < 0) | (counts > 2**53) | (np.floor(counts) < counts)
            self._refuse("counts", batch, bad, rule="whole numbers, 0 or more (for precisions, use weights=)")
        precision = self.precision(batch)
        return np.sign(precision) if self.evenly and precision is not None else precision, counts

    def precision(self, batch: Batch, strict: bool = True) -> Floats | None:
        """Unless `strict`, it is NaN where an expression is undefined or not positive."""
        precision, sigma = (self._values(option, batch, strict) for option in PRECISIONS)
        if sigma is not None:
            self._refuse("sigma", batch, (sigma <= 0) | np.isinf(sigma), rule="positive and finite")
            self._refuse("sigma", batch, (sigma < 1e-154) | (sigma > 1e154), rule="between 1e-154 and 1e154")
            return 1 / sigma**2
        if precision is not None:
            bad = (precision < 0) | np.isinf(precision)
            self._refuse("weights", batch, bad, rule="finite and not negative")
        return precision

    def _values(self, option: str, batch: Batch, strict: bool = True) -> Floats | None:
        if text := self.expression(option):
            try:
                values = expression_values(text, batch, strict)
            except LsqkitError as error:
                raise OptionError(f"{option}= cannot be computed. {error}") from None
            return values if strict else np.where(values > 0, values, np.nan)
        source = getattr(self, option)
        if not isinstance(source, str):
            return None if source is None else np.full(batch.size, source, float)
        return self._numbers(option, source, batch)

    def _numbers(self, option: str, source: str, batch: Batch) -> Floats:
        column = batch.columns[source]
        if isinstance(column, Labels):  # The formula takes it as a factor.
            numbers = column.numbers()
            column = column if np.isnan(numbers[column.codes >= 0]).any() else numbers
        if not isinstance(column, np.ndarray) or column.dtype.kind not in "biuf":
            raise OptionError(f"{option}= must be numbers, and column {source!r} is not.")
        return np.asarray(column, np.float64)

    def _refuse(self, option: str, batch: Batch, bad: Mask, rule: str) -> None:
        if bad.any() and (values := self._values(option, batch)) is not None:
            row = int(bad.argmax())
            column = "".join(f" of column {name!r}" for name in self.stored_names(option))
            raise OptionError(
                f"{option}= must be {rule}, but is {values[row]:g} at {batch.locate(row)}{column}."
            )
