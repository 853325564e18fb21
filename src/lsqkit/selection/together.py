"""The calls that take several finished fits."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from lsqkit.errors import OptionError, SolveError, warn
from lsqkit.model import Model, Unbiased
from lsqkit.options import Texts
from lsqkit.options.values import count, is_number, listed
from lsqkit.questions import nesting
from lsqkit.report.side_by_side import STARS, side_by_side
from lsqkit.report.table_formats import Table
from lsqkit.result import Fit, model_of

_MOST_DIGITS, _MOST_STARS = 20, 5


def anova(fits: Sequence[Fit] | Fit, *more: Fit) -> pl.DataFrame:
    """model, df_resid, rss, df, sum_sq, f, p: each of several nested fits against the next smaller."""
    models = _models([*listed(fits), *more], "anova()")
    return nesting.anova([Unbiased.of(model, "F test") for model in models])


def table(
    fits: Sequence[Fit | Mapping[Any, Fit]] | Mapping[Any, Fit | Mapping[Any, Fit]] | Fit,
    keep: Texts = None,
    drop: Texts = None,
    *,
    labels: Mapping[str, str] | None = None,
    digits: int | None = None,
    stars: float | Sequence[float] | None = STARS,
    statistics: Texts = None,
    rows: Mapping[str, Sequence[Any]] | None = None,
) -> Table:
    """Fits side by side, to print or to `save`. The keys of a dict or of a `GroupFits` head the columns.

    `keep` and `drop` take the names of terms or of whole factors, or else regular expressions.
    `labels` renames terms, columns, outputs and headings. `digits` is decimal places, and `stars` lists the
    levels of p. `statistics` chooses the rows at the foot, and `rows` adds some: a cell for each column.
    """
    if isinstance(keep, Fit | Mapping):
        raise OptionError("lsqkit.table() takes its fits in one list, as in table([first, second]).")
    for name, value in ("labels", labels), ("rows", rows):
        if not isinstance(value, Mapping | None):
            raise OptionError(f"{name}= must be a dict, not {value!r}.")
    if digits is not None and (digits := count("digits", digits, 1)) > _MOST_DIGITS:
        raise OptionError(f"digits= must be at most {_MOST_DIGITS}, not {digits}.")
    levels = list(STARS) if stars is True else [] if stars is False else listed(stars)
    if not all(is_number(level) and 0 < level < 1 for level in levels) or len(set(levels)) > _MOST_STARS:
        raise OptionError(f"stars= takes up to {_MOST_STARS} levels of p, as in [0.1, 0.05], not {stars!r}.")
    headed = [
        pair for each in ([fits] if isinstance(fits, Mapping) else listed(fits)) for pair in _headed(each)
    ]
    models = _models([fit for _, fit in headed], "table()")
    return side_by_side(
        [(heading, model) for (heading, _), model in zip(headed, models, strict=True)],
        listed(keep),
        listed(drop),
        labels=labels or {},
        digits=digits,
        stars=sorted(set(levels), reverse=True),
        statistics=None if statistics is None else listed(statistics),
        rows=rows or {},
    )


def _headed(fits: Fit | Mapping[Any, Any]) -> Iterator[tuple[str | None, Fit]]:
    if not isinstance(fits, Mapping):
        yield None, fits
        return
    for key in fits:
        heading = ", ".join(map(str, key)) if isinstance(key, tuple) else str(key)
        try:
            for inner, fit in _headed(fits[key]):
                yield heading if inner is None else f"{heading}: {inner}", fit
        except SolveError:
            warn(f"The group {heading} has no fit, so it has no column.")


def _models(fits: Sequence[Fit], request: str) -> list[Model]:
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise OptionError(f"lsqkit.{request} takes a list of fits, as lsqkit.fit() returns them.")
    return list(map(model_of, fits))
