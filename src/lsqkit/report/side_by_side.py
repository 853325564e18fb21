"""Several fits in one table, as a paper shows them."""

import math
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from lsqkit.errors import OptionError, suggestion
from lsqkit.inference import tables
from lsqkit.model import Model
from lsqkit.report import text
from lsqkit.report.summary import Section, Summary, number

_STARS = {"***": 0.001, "**": 0.01, "*": 0.05}
_STATISTICS = {"r2": "R²", "adj_r2": "Adjusted R²", "r2_within": "Within R²"}
# Spaces stand in for absent stars, so that the last digits line up.
_NO_STARS = "   "


@dataclass(frozen=True, repr=False)
class Table:
    """It prints as text, and a notebook shows it as HTML."""

    _section: Section

    def __repr__(self) -> str:
        lines = text.table_lines(self._section.header, self._section.rows, width=sys.maxsize)
        return "\n".join(
            [*lines, "", *(part for line in self._section.footer for part in text.wrapped(line))]
        )

    def _repr_html_(self) -> str:
        from lsqkit.report import page

        return page.as_html(Summary("", "", [self._section], ()))


@dataclass(frozen=True)
class _Column:
    """One output of one fit."""

    heading: str
    model: Model
    coefficients: dict[str, dict[str, Any]]
    statistics: dict[str, Any]


def side_by_side(models: Mapping[str, Model], keep: Sequence[str], drop: Sequence[str]) -> Table:
    columns = [column for heading, model in models.items() for column in _columns(heading, model)]
    terms = chosen_terms(list(models.values()), keep, drop)
    rows = [("", *(column.statistics["output"] + _NO_STARS for column in columns))]
    for term in terms:
        found = [column.coefficients.get(term) for column in columns]
        written = _notation([row for row in found if row])
        estimates, errors = zip(*(_cells(row, written) for row in found), strict=True)
        rows += [(term, *estimates), ("", *errors)]
    rows.append(("",) * len(rows[0]))
    rows += [(label, *(cell + _NO_STARS for cell in cells)) for label, cells in _statistics(columns)]
    header = ("", *(column.heading + _NO_STARS for column in columns))
    return Table(Section("", header, rows, list(_footer(models))))


def _columns(heading: str, model: Model) -> Iterator[_Column]:
    coefficients, p = tables.coefficients(model, 0.95).to_dicts(), len(model.columns.names)
    for k, statistics in enumerate(tables.statistics(model).to_dicts()):
        yield _Column(
            heading, model, {row["term"]: row for row in coefficients[k * p : (k + 1) * p]}, statistics
        )


def _notation(rows: Sequence[Mapping[str, Any]]) -> Callable[[float], str]:
    """Three decimals for a term, or as many as give its standard errors two digits."""
    sizes = [row["std_error"] or abs(row["estimate"]) for row in rows]
    least = min((size for size in sizes if size > 0), default=1.0)
    if least < 1e-7 or any(abs(row["estimate"]) > 1e9 for row in rows):
        return partial(number, digits=4)
    return lambda value: f"{value:.{max(3, 1 - math.floor(math.log10(least)))}f}"


def _cells(row: Mapping[str, Any] | None, written: Callable[[float], str]) -> tuple[str, str]:
    if row is None:
        return "", ""
    if math.isnan(row["estimate"]):
        return "aliased" + _NO_STARS, ""
    stars = next((stars for stars, level in _STARS.items() if row["p"] is not None and row["p"] < level), "")
    has_error = row["std_error"] is not None and not math.isnan(row["std_error"])
    return written(row["estimate"]) + stars.ljust(3), f"({written(row['std_error'])})  " if has_error else ""


def _statistics(columns: Sequence[_Column]) -> Iterator[tuple[str, list[str]]]:
    for factor in dict.fromkeys(factor for column in columns for factor in column.model.absorbed_names):
        yield (
            f"{factor} absorbed",
            ["yes" if factor in column.model.absorbed_names else "no" for column in columns],
        )
    yield "Rows", [f"{column.statistics['n']:,}" for column in columns]
    for name, label in _STATISTICS.items():
        values = [column.statistics.get(name) for column in columns]
        if any(value is not None for value in values):
            yield label, ["" if value is None else f"{value:.3f}" for value in values]


def _footer(models: Mapping[str, Model]) -> Iterator[str]:
    yield "Standard errors in parentheses. " + ", ".join(f"{s} p < {p}" for s, p in reversed(_STARS.items()))
    by_method: dict[str, list[str]] = {}
    for heading, model in models.items():
        uncentred = [] if model.is_centred else ["uncentred R²"]
        by_method.setdefault("; ".join([model.title, *model.description(), *uncentred]), []).append(heading)
    for method, headings in by_method.items():
        yield method if len(by_method) == 1 else f"{', '.join(headings)}: {method}"


def chosen_terms(models: Sequence[Model], keep: Sequence[str], drop: Sequence[str]) -> list[str]:
    """In the order of `keep`, or else as they first appear."""
    names = list(dict.fromkeys(name for model in models for name in model.columns.names))

    def matching(pattern: str) -> list[str]:
        whole = [
            model.columns.names[column]
            for model in models
            for term in model.columns.terms
            if term.name == pattern
            for column in term.columns
        ]
        try:
            found = whole or (
                [pattern] if pattern in names else list(filter(re.compile(pattern).search, names))
            )
        except (re.error, TypeError):
            found = []
        if not found:
            raise OptionError(f"No term matches {pattern!r}. {suggestion(str(pattern), names)}")
        return found

    kept = [name for pattern in keep for name in matching(pattern)] or names
    dropped = {name for pattern in drop for name in matching(pattern)}
    return [name for name in dict.fromkeys(kept) if name not in dropped]
