"""Each column's own sums: Σ w x and Σ w x², its least and greatest value, and its standard deviation."""

from dataclasses import replace

import numpy as np

from lsqkit import _kernel
from lsqkit.numerics.extended import Extended, Floats, side_by_side
from lsqkit.numerics.moments import SUM_ERROR
from lsqkit.numerics.rows import Rows, Sparse
from lsqkit.numerics.threads import Share, in_parallel, part_of


def summary_of(rows: Rows) -> Floats:
    """(4, width), for every column of the rows. The low parts are left out."""
    leading, weights = rows.leading, rows.weights
    running = np.zeros((leading + (0 if rows.sparse is None else rows.sparse.width), 5))
    total = rows.size if weights is None else weights.sum()
    running[0, 1:] = total, total, 1.0, 1.0
    if leading > 1:
        running[1:leading, 1:] = _of_dense(side_by_side(rows.dense).hi, weights).T
    if rows.sparse is not None:
        _add_sparse(running[leading:], rows.sparse, weights)
    return running.T[1:]


def with_dense(summary: Floats, matrix: Floats, weights: Floats | None) -> Floats:
    """A summary of rows whose dense columns have changed to this matrix."""
    changed = summary.copy()
    changed[:, 1 : 1 + matrix.shape[1]] = _of_dense(matrix, weights)
    return changed


def _of_dense(matrix: Floats, weights: Floats | None) -> Floats:
    rows, width = matrix.shape
    summary = np.full((4, width), [[0.0], [0.0], [np.inf], [-np.inf]])
    weights = np.ones(rows) if weights is None else np.ascontiguousarray(weights)

    def of_share(share: Share) -> None:
        some = part_of(width, share)
        _kernel.summarise(matrix[:, some], weights, summary[:, some])

    in_parallel(of_share, matrix.size)
    return summary


def _add_sparse(running: Floats, sparse: Sparse, weights: Floats | None) -> None:
    """Each row of `running` has a column's count of entries, and then its summary."""
    _kernel.sparse_summary(sparse.arrays, weights, running)
    least, greatest = running.T[3:]
    has_zero = running[:, 0] < len(sparse.starts) - 1
    np.minimum(least, 0.0, out=least, where=has_zero)
    np.maximum(greatest, 0.0, out=greatest, where=has_zero)


def deviations(rows: Rows) -> Extended:
    """The weighted standard deviation, over n, of each column of rows with one dense matrix."""
    return deviations_of(power_sums(np.concatenate([[0.0], rows.dense[0].hi[0]]), rows))


def power_sums(origin: Floats, rows: Rows) -> Extended:
    """(columns, 2): Σ w z and Σ w z² in extended precision, with the dense columns less their `origin`."""
    dense = (side_by_side(rows.dense) - origin[1 : rows.leading],) if rows.dense else ()
    squared = replace(rows, dense=tuple(part**2 for part in dense))
    if rows.sparse is not None and rows.sparse.values is not None:
        squared = replace(squared, sparse=rows.sparse.having(rows.sparse.values**2))
    weights = Extended(np.ones((rows.size, 1)) if rows.weights is None else rows.weights[:, None])
    both = replace(rows, dense=dense), squared
    return side_by_side([each.transposed_times(weights, np.zeros(rows.leading)) for each in both])


def deviations_of(sums: Extended) -> Extended:
    """The columns' standard deviations, from their `power_sums`."""
    mean, square = (sums[:, k] / sums[0, :1] for k in (0, 1))
    variance = square - mean**2
    return (variance * (variance.hi > SUM_ERROR * square.hi)).sqrt()
