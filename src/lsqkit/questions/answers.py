"""The table that every question ends in."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import polars as pl

from lsqkit.errors import listing, warn
from lsqkit.inference.combinations import Combinations
from lsqkit.inference.distributions import t_tests
from lsqkit.model import Unbiased
from lsqkit.numerics.extended import Floats

# A standard error this small beside the coefficients' greatest is rounding.
_ROUNDING = 1e-24


def answers(
    model: Unbiased,
    labels: Mapping[str, Any],
    estimate: Floats,
    std_error: Floats,
    *,
    df: Floats | None,
    tests: Mapping[str, Floats],
    advice: str = "",
) -> pl.DataFrame:
    """`labels` name the k answers, and the numbers are (k, m). What is unknown is null, with a warning."""
    if model.df_differ and df is not None:
        tests = {"df": np.where(np.isnan(std_error), np.nan, df), **tests}
    if "constraints" in model.spec:
        # What the equalities fix has an error of rounding alone, and nothing to test.
        fixed = std_error <= _ROUNDING * np.nan_to_num(model.std_error).max(axis=0)
        std_error = np.where(fixed, 0.0, std_error)
        tests = {name: np.where(fixed, np.nan, values) for name, values in tests.items()}
    numbers = {"estimate": estimate, "std_error": std_error, **tests}
    names = pl.DataFrame(apart_from(("output", *numbers), labels))
    undetermined = pl.Series(np.isnan(estimate).sum(axis=1) > 0)
    without_error = pl.Series(np.isnan(std_error).sum(axis=1) > 0) & ~undetermined
    if undetermined.any():
        warn(
            f"The data cannot determine {_listed(names.filter(undetermined))}, so the answer is null. "
            "A combination of levels has no rows, or a term is aliased."
        )
    if without_error.any():
        warn(f"This fit cannot give the standard error of {_listed(names.filter(without_error))}.{advice}")

    outputs = pl.Series("output", model.outputs).gather(np.repeat(range(len(model.outputs)), len(names)))
    columns = [pl.Series(name, values.ravel("F"), nan_to_null=True) for name, values in numbers.items()]
    return pl.DataFrame([outputs, *pl.concat([names] * len(model.outputs)), *columns])


def tested_answers(labels: Mapping[str, Any], found: Combinations, level: float) -> pl.DataFrame:
    """The `answers` for some combinations, each with its t test and its limits."""
    (estimate, std_error), df = found.estimates(), found.df
    return answers(
        found.model, labels, estimate, std_error, df=df, tests=t_tests(estimate, std_error, df, level)
    )


def apart_from(taken: Collection[str], labels: Mapping[str, Any]) -> dict[str, Any]:
    """A factor that has the name of one of the table's own columns gains an underscore."""
    return {f"{name}_" if name in taken else name: values for name, values in labels.items()}


def _listed(names: pl.DataFrame) -> str:
    return listing(repr(", ".join(map(str, row))) for row in names.iter_rows())
