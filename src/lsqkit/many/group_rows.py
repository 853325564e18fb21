"""Predictions and residuals, each row under the fit of its own group."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from lsqkit.batch import Batch
from lsqkit.many.group_model import GroupModel
from lsqkit.many.group_passes import Grouped
from lsqkit.numerics.extended import Extended, Floats
from lsqkit.numerics.rows import Rows
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.predict import streams
from lsqkit.predict.prediction import UNDETERMINED, encodable, place
from lsqkit.solvers.stack import sorted_by_code


def predictions(model: GroupModel, dataset: Dataset, residuals: bool = False) -> Iterator[dict[str, Floats]]:
    """A batch at a time, under the name "fit"."""
    task = partial(_results, model, dataset.encoder, residuals)
    return streams.warned(dataset.passes.by_row(len(model.outputs)).map(task, "Predicting"), ranges=False)


def _results(model: GroupModel, encoder: Encoder, residuals: bool, batch: Batch) -> streams.Results:
    def finished(rows: Rows, fitted: Extended, offset: Extended) -> Floats:
        return (rows.observed - fitted if residuals else fitted + offset).hi

    placed, groups = encodable(encoder, batch, outputs=residuals), model.keys.groups_of(batch)
    has_fit = np.append(~np.isnan(model.solved.residual[:, 0]), False)
    has_fit[list(model.alone)] = True
    placed = placed.without({"a group that has no fit": ~has_fit[groups[placed.places]]})
    groups, values = groups[placed.places], np.empty((len(placed.places), len(model.outputs)))
    for at, rows in placed.rows.pieces(model.stack.size, 1 << 22):
        fitted = Extended.zeros(rows.size, len(model.outputs))
        Grouped.of(model, rows, groups[at]).apply(fitted=fitted)
        values[at] = finished(rows, fitted, placed.offset[at])
    if model.alone:
        begin, end, order = sorted_by_code(groups, len(model.n))
        for group, own in model.alone.items():
            if (members := order[begin[group] : end[group]]).size:
                own_encoder = replace(own.encoder, row_options=encoder.row_options)
                part = place(own, own_encoder, batch.take(placed.places[members]), residuals)
                fitted = own.solution.predict(part.rows)
                values[members] = part.scattered(finished(part.rows, fitted, part.offset))
    undetermined = np.isnan(values[:, 0])
    placed = placed.without({UNDETERMINED: undetermined})
    found = {"fit": placed.scattered(values[~undetermined])}
    return streams.Results(found, placed.size - len(placed.places), placed.faults, 0, (), batch.notes)
