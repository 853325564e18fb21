"""The calls that take several finished fits."""

from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from lsqkit.errors import OptionError
from lsqkit.model import Model, Unbiased
from lsqkit.options.values import listed
from lsqkit.questions import nesting
from lsqkit.report.side_by_side import Table, side_by_side
from lsqkit.result import Fit, model_of


def anova(fits: Sequence[Fit] | Fit, *more: Fit) -> pl.DataFrame:
    """model, df_resid, rss, df, sum_sq, f, p: each of several nested fits against the next smaller."""
    models = _models([*listed(fits), *more], "anova()")
    return nesting.anova([Unbiased.of(model, "F test") for model in models])


def table(
    fits: Sequence[Fit] | Mapping[str, Fit],
    keep: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
) -> Table:
    """Fits side by side, as text or in a notebook. The keys of a dict head the columns.

    `keep` and `drop` take the names of terms or of whole factors, or else regular expressions.
    """
    models = _models(fits.values() if isinstance(fits, Mapping) else fits, "table()")
    headings = map(str, fits) if isinstance(fits, Mapping) else (f"({k + 1})" for k in range(len(models)))
    return side_by_side(dict(zip(headings, models, strict=True)), listed(keep), listed(drop))


def _models(fits: Iterable[Fit], request: str) -> list[Model]:
    given = listed(fits)
    if not given or not all(isinstance(fit, Fit) for fit in given):
        raise OptionError(f"lsqkit.{request} takes a list of fits, as lsqkit.fit() returns them.")
    return list(map(model_of, given))
