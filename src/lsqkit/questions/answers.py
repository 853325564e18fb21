"""The table that every question ends in."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from lsqkit.errors import listing, warn
from lsqkit.linalg.extended import Floats
from lsqkit.model import Unbiased


def answers(
    model: Unbiased,
    labels: Mapping[str, Any],
    estimate: Floats,
    std_error: Floats,
    tests: Mapping[str, Floats],
) -> pl.DataFrame:
    """`labels` name the k answers, and the numbers are (k, m). What is unknown is null, with a warning."""
    numbers = {"estimate": estimate, "std_error": std_error}
    numbers |= {name: values if model.testable.any() else values * np.nan for name, values in tests.items()}
    # A factor may have the name of one of the table's own columns.
    names = pl.DataFrame(
        {name + "_" * (name in ("output", *numbers)): values for name, values in labels.items()}
    )
    undetermined = np.isnan(estimate).any(axis=1)
    if undetermined.any():
        warn(
            f"The data cannot determine {_listed(names.filter(undetermined))}, so the answer is null. "
            "A combination of levels has no rows, or a term is aliased."
        )
    if (without_error := np.isnan(std_error).any(axis=1) & ~undetermined).any():
        warn(f"This fit cannot give the standard error of {_listed(names.filter(without_error))}.")

    outputs = pl.Series("output", model.outputs).gather(np.repeat(range(len(model.outputs)), len(names)))
    columns = [pl.Series(name, values.ravel("F"), nan_to_null=True) for name, values in numbers.items()]
    return pl.DataFrame([outputs, *pl.concat([names] * len(model.outputs)), *columns])


def _listed(names: pl.DataFrame) -> str:
    return listing(repr(", ".join(map(str, row))) for row in names.iter_rows())
