"""What a row's weight means, and the checks that go with each kind."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from lsqkit.batch import Batch, Labels, Role
from lsqkit.errors import LsqkitError, OptionError, listing
from lsqkit.linalg.extended import Floats, Mask

if TYPE_CHECKING:
    from lsqkit.data import Source

PRECISIONS = ("weights", "sigma")
WEIGHTS = (*PRECISIONS, "counts")
KEYS = ("cluster", "unit")
OPTIONS = (*WEIGHTS, *KEYS, "time", "subset")


def array_key(option: str) -> str:
    """The name of the column that holds an option given as an array."""
    return f"{option}="


SUBSET = array_key("subset")


def by_part(options: Mapping[str, Any]) -> dict[str, Any]:
    """With a tuple of clusters or units as the parts cluster[0], cluster[1] and so on."""
    parts: dict[str, Any] = {}
    for option, value in options.items():
        if option in KEYS and isinstance(value, tuple):
            parts |= {f"{option}[{k}]": part for k, part in enumerate(value)}
        else:
            parts[option] = value
    return parts


def option_of(part: str) -> str:
    return part.partition("[")[0]


@dataclass(frozen=True)
class Weighting:
    """Each option is a column's name, one number for every row, or None.

    Weights, sigma and subset may also be an expression, which is marked as in "weights=1/x^2".
    Clusters and units may have several columns.
    """

    weights: str | float | None = None
    sigma: str | float | None = None
    counts: str | float | None = None
    cluster: str | tuple[str, ...] | None = None
    unit: str | tuple[str, ...] | None = None
    time: str | None = None
    subset: str | None = None
    by: tuple[str, ...] = ()  # the columns whose groups are fitted apart

    def given(self) -> dict[str, Any]:
        return {option: source for option in OPTIONS if (source := getattr(self, option)) is not None}

    @property
    def weighs(self) -> bool:
        return self.weights is not None or self.sigma is not None

    def expression(self, option: str) -> str:
        """Empty unless the option is one."""
        source, mark = getattr(self, option), array_key(option)
        return source.removeprefix(mark) if isinstance(source, str) and source.startswith(mark) else ""

    def origin(self, option: str) -> str:
        """Words to follow the option's name in a summary: " from w", " of 2", or none for an array."""
        source = getattr(self, option)
        if isinstance(source, float):
            return f" of {source:g}"
        names = [name for name in self.names(option) if not name.endswith("=")]
        return f" from {self.expression(option) or listing(names)}" if names else ""

    def names(self, option: str) -> tuple[str, ...]:
        source = getattr(self, option)
        return (source,) if isinstance(source, str) else source if isinstance(source, tuple) else ()

    def labels(self, option: str, batch: Batch) -> list[Labels]:
        """Of each column of the clusters, or of the units."""
        return [Labels.of(batch.columns[name]) for name in self.names(option)]

    def held_out(self, batch: Batch) -> Labels:
        """The clusters that cross-validation leaves out whole."""
        first, *others = self.labels("cluster", batch)
        if others:
            raise OptionError(
                "Cross-validation holds out the clusters of one column, but cluster= has several."
            )
        return first

    def columns(self) -> dict[str, str]:
        """By option, or part of one, for those that are columns."""
        return self._columns

    @cached_property
    def _columns(self) -> dict[str, str]:
        given = by_part(self.given()).items()
        return {
            part: name
            for part, name in given
            if isinstance(name, str) and not self.expression(option_of(part))
        }

    def roles(self) -> dict[str, Role]:
        """The columns to read from the data itself."""
        named = (
            (option, name) for option, name in reversed(self.columns().items()) if name != array_key(option)
        )
        roles: dict[str, Role] = dict.fromkeys(self.by, "key")
        return roles | {name: "key" if option_of(option) in KEYS else "number" for option, name in named}

    def inputs(self, header: "Source", options: Sequence[str] = PRECISIONS) -> dict[str, Role]:
        """The columns that these options read. A `DataError` if the header lacks one."""
        from lsqkit.design.standalone import expression_roles

        roles: dict[str, Role] = {}
        for option in options:
            if text := self.expression(option):
                roles |= expression_roles(text, header.names, header.resolve)
                continue
            for name in self.names(option):
                header.resolve(name)
                roles[name] = "key" if option in KEYS else "number"
        return roles

    def read(self, batch: Batch) -> tuple[Floats | None, Floats | None]:
        """The precisions and the counts, with NaN for a missing value."""
        counts = self._values("counts", batch)
        if counts is not None:
            bad = (counts < 0) | (counts > 2**53) | (np.floor(counts) < counts)
            self._refuse(
                "counts", "whole numbers, 0 or more (for precisions, use weights=)", bad, counts, batch
            )
        return self.precision(batch), counts

    def precision(self, batch: Batch, strict: bool = True) -> Floats | None:
        """Unless `strict`, it is NaN where an expression is undefined or not positive."""
        precision, sigma = (self._values(option, batch, strict) for option in PRECISIONS)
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
        return precision

    def _values(self, option: str, batch: Batch, strict: bool = True) -> Floats | None:
        if text := self.expression(option):
            from lsqkit.design.standalone import expression_values

            try:
                values = expression_values(text, batch, strict)
            except LsqkitError as error:
                raise OptionError(f"{option}= cannot be computed. {error}") from None
            return values if strict else np.where(values > 0, values, np.nan)
        source = getattr(self, option)
        if not isinstance(source, str):
            return None if source is None else np.full(batch.size, source, float)
        column = batch.columns[source]
        if not isinstance(column, np.ndarray) or column.dtype.kind not in "biuf":
            raise OptionError(f"{option}= must be numbers, and column {source!r} is not.")
        return column.astype(np.float64, copy=False)

    def _refuse(self, option: str, rule: str, bad: Mask, values: Floats, batch: Batch) -> None:
        if bad.any():
            row, name = int(bad.argmax()), self.columns().get(option, array_key(option))
            column = "" if name == array_key(option) else f" of column {name!r}"
            raise OptionError(
                f"{option}= must be {rule}, but is {values[row]:g} at {batch.locate(row)}{column}."
            )
