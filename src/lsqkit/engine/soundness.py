"""Tell true aliasing from columns that only look alike because a few rows dwarf the rest."""

from dataclasses import replace

import numpy as np

from lsqkit.engine.revisits import Training
from lsqkit.linalg.basis import working_moments
from lsqkit.linalg.extended import Mask, side_by_side
from lsqkit.linalg.factor import factorise
from lsqkit.linalg.moments import Moments, accumulate
from lsqkit.linalg.rows import Rows
from lsqkit.linalg.solve import data_error

_SAMPLE_ROWS = 20_000
_MARGIN = 1e4


def _balanced(rows: Rows) -> Moments:
    """The moments with weights that bring outsized rows down to the typical size."""
    size = np.ones(rows.size)
    for column in np.abs(side_by_side(rows.dense).hi.T) if rows.dense else ():
        if column.any():
            size = np.maximum(size, column / np.quantile(column[column > 0], 0.5, method="lower"))
    return accumulate(replace(rows, precision=size**-2.0, counts=None), output_products=False)[0]


def sound_columns(training: Training, kept: Mask, every_row: bool) -> Mask:
    """The columns that are plainly independent of the earlier ones once the rows are balanced.

    Independence on some rows is independence on all, so the first rows will do unless `every_row`.
    """
    recipe, first = training.recipe, training.passes.first()
    if every_row:
        balanced = training.total(_balanced, "Checking the rank")
    else:
        sample = (
            None if first is None else recipe.sample(first.take(np.arange(min(first.size, _SAMPLE_ROWS))))
        )
        if sample is None or not sample.batch.size:
            return np.zeros_like(kept)
        balanced = _balanced(recipe.rows(sample))
    moments, basis = working_moments(balanced, recipe.columns.layout)
    factor = factorise(moments, data_error(moments, basis))
    distance = np.zeros(len(kept))
    distance[factor.kept] = factor.root.hi[:, factor.kept].diagonal()
    # Past a column that only these rows lose, the comparison is with a smaller span, and proves nothing.
    lost = kept & ~factor.kept & (moments.norms[: len(kept)] > 0)
    return np.asarray((distance > _MARGIN * factor.tolerance) & ~np.logical_or.accumulate(lost))
