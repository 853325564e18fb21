"""What `lsqkit predict` and `lsqkit invert` do with a saved model."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from lsqkit.api import saved_model
from lsqkit.cli.messages import complain
from lsqkit.data import Source
from lsqkit.errors import OptionError
from lsqkit.many import group_rows
from lsqkit.many.group_model import Groups
from lsqkit.model import Model
from lsqkit.predict import streams
from lsqkit.predict.kept import beside_input
from lsqkit.predict.new_data import INTERVALS, PREDICTING, new_rows


def predictions(
    path: Path, source: Source, level: float | None, keep: bool, options: Mapping[str, Any]
) -> Iterator[pl.DataFrame]:
    """With limits, if there is a `level`."""
    model = saved_model(path)
    groups = model.keys.index if isinstance(model, Groups) else None
    rows = new_rows(model.encoder, source, None, options, PREDICTING if level is None else INTERVALS, groups)
    for note in rows.passes.scan.notes:
        complain("Note", note)
    if level is not None:
        one = _one_fit(model, "--intervals")
        frames = (streams.as_table(one, part) for part in streams.intervals(one, rows, level))
    else:
        parts = (
            group_rows.predictions(model, rows)
            if isinstance(model, Groups)
            else streams.predictions(model, rows)
        )
        frames = (pl.from_numpy(part["fit"], list(model.outputs), orient="row") for part in parts)
    return beside_input(source, frames, 1 if level is None else len(model.outputs)) if keep else frames


def inversions(
    path: Path, source: Source, level: float, options: Mapping[str, Any]
) -> Iterator[pl.DataFrame]:
    from lsqkit.predict.calibration import invert_rows

    return beside_input(source, invert_rows(_one_fit(saved_model(path), "invert"), source, level, options))


def _one_fit(model: Model | Groups, request: str) -> Model:
    if isinstance(model, Groups):
        raise OptionError(f"{request} cannot be used with a model that was fitted with --by.")
    return model
