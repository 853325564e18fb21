"""Tell true aliasing from columns that only look alike because a few rows dwarf the rest."""

from dataclasses import replace

import numpy as np

from lsqkit.linalg.cholesky import factorize
from lsqkit.linalg.extended import Mask, side_by_side
from lsqkit.linalg.moments import Moments, accumulate
from lsqkit.linalg.rows import Rows
from lsqkit.linalg.solve import data_error
from lsqkit.linalg.working_columns import working_moments
from lsqkit.passes.dataset import Dataset

_SAMPLE_ROWS = 20_000
_MARGIN = 1e4


def _balanced(rows: Rows) -> Moments:
    """The moments with weights that bring outsized rows down to the typical size."""
    size = np.ones(rows.size)
    for column in np.abs(side_by_side(rows.dense).hi.T) if rows.dense else ():
        if column.any():
            size = np.maximum(size, column / np.quantile(column[column > 0], 0.5, method="lower"))
    return accumulate(replace(rows, precision=size**-2.0, counts=None), output_products=False)[0]


def sound_columns(dataset: Dataset, kept: Mask, every_row: bool) -> Mask:
    """The columns that are plainly independent of the earlier ones once the rows are balanced.

    Independence on some rows is independence on all, so the first rows will do unless `every_row`.
    """
    encoder, first = dataset.encoder, dataset.passes.first()
    if every_row:
        balanced = dataset.total(_balanced, "Checking the rank")
    else:
        sample = (
            None if first is None else encoder.sample(first.take(np.arange(min(first.size, _SAMPLE_ROWS))))
        )
        if sample is None or not sample.batch.size:
            return np.zeros_like(kept)
        balanced = _balanced(encoder.rows(sample))
    moments, working_columns = working_moments(balanced, encoder.columns.layout)
    cholesky = factorize(moments, data_error(moments, working_columns))
    distance = np.zeros(len(kept))
    distance[cholesky.kept] = cholesky.root.hi[:, cholesky.kept].diagonal()
    # Past a column that only these rows lose, the comparison is with a smaller span, and proves nothing.
    lost = kept & ~cholesky.kept & (moments.norms[: len(kept)] > 0)
    return np.asarray((distance > _MARGIN * cholesky.tolerance) & ~np.logical_or.accumulate(lost))
