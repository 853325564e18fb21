"""The table of an event study."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from lsqkit.errors import OptionError
from lsqkit.inference import events
from lsqkit.model import Unbiased
from lsqkit.options.values import one_of
from lsqkit.passes.learning import cell_weights
from lsqkit.predict.new_data import rows_as_fitted
from lsqkit.questions.answers import tested_answers


def event_study(
    model: Unbiased, data: Any, by: str, level: float, options: Mapping[str, Any]
) -> pl.DataFrame:
    if not events.is_event_study(model):
        raise OptionError("event_study() needs a term sunab(cohort, time) in the formula.")
    by = one_of(("period", "cohort", "all"))("by", by, 1)
    if data is None and (given := [name for name, value in options.items() if value is not None]):
        raise OptionError(f"{given[0]}= has no meaning without the data.")
    weights = None if data is None else cell_weights(rows_as_fitted(model, data, options))
    keys, found = events.averages(model, by, weights)
    return tested_answers({by: _typed(keys)}, found, level).drop("all", strict=False)


def _typed(keys: list[Any]) -> pl.Series:
    """The cohorts are known by their names, which spell numbers or dates."""
    names = pl.Series(keys)
    text = names.cast(pl.String)
    numbers = (text.cast(kind, strict=False) for kind in (pl.Int64, pl.Float64))
    casts = *numbers, text.str.to_date("%F", strict=False)
    return next((cast for cast in casts if not cast.has_nulls()), names)
