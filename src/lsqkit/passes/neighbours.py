"""The pass that sums each row with the one before it in time, for an AR(1) correlation.

A batch sums the neighbours that it holds. Only the edges of its runs of consecutive times are kept, to be
joined with the other batches' runs, so rows that come in order need no memory.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from lsqkit.batch import Batch
from lsqkit.errors import OptionError
from lsqkit.numerics.extended import Extended, Floats, Indices, Mask
from lsqkit.numerics.influence import Influence
from lsqkit.numerics.moments import accumulate
from lsqkit.numerics.rows import Rows
from lsqkit.passes.calendar import Calendar
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.row_options import RowOptions
from lsqkit.passes.scratch import scratch
from lsqkit.passes.time_order import Dated
from lsqkit.solvers.autoregression import Neighbours

_PIECE_ROWS = 1 << 15


@dataclass(frozen=True)
class _Runs:
    """Where each run starts and how long it is, with the cross products of the differences within runs.

    `edges` has each run's first row and then, if that is another, its last.
    """

    starts: Dated
    lengths: Indices
    edges: Floats
    differences: Floats


def summed_neighbours(
    dataset: Dataset, influence: Influence, calendar: Calendar | None, n: int
) -> Neighbours:
    """Of the n rows' orthonormal columns and residuals."""
    width = influence.whiten.rank + len(influence.unit)
    edges = scratch(n, width)
    differences = np.zeros((width, width))
    starts = []
    lengths = []
    end = 0
    for runs in dataset.each(
        partial(_runs, influence, dataset.encoder.row_options, calendar), "Pairing rows"
    ):
        edges[end : end + len(runs.edges)] = runs.edges
        end += len(runs.edges)
        differences += runs.differences
        starts.append(runs.starts)
        lengths.append(runs.lengths)
    return _joined(_Runs(Dated.joined(starts), np.concatenate(lengths), edges, differences), calendar)


def _runs(
    influence: Influence, options: RowOptions, calendar: Calendar | None, rows: Rows, batch: Batch
) -> _Runs:
    dated = Dated.of(batch, options)
    order, places = dated.in_order(calendar, apart=1)
    linked = np.diff(places) == 1
    starts = np.flatnonzero(np.append(True, ~linked))
    inner = np.pad(linked[:-1] & linked[1:], 1)[: rows.size]
    rows = rows if order is None else rows.take(order)
    return _Runs(
        starts=dated.take(starts if order is None else order[starts]),
        lengths=np.diff(starts, append=rows.size),
        edges=influence.weighted_rows(rows.take(np.flatnonzero(~inner))),
        differences=_differences(influence, rows, linked),
    )


def _differences(influence: Influence, rows: Rows, linked: Mask) -> Floats:
    """The cross products of the differences between the rows that are linked to the next."""
    exact = all(part.lo is None for part in (*rows.dense, rows.observed))
    plain = influence.joint is not None and exact and rows.sparse is None and rows.weights is None
    width = influence.whiten.rank + len(influence.unit)
    total = np.zeros((width, width))
    for start in range(0, len(linked), _PIECE_ROWS):
        links = linked[start : start + _PIECE_ROWS]
        piece = rows.take(slice(start, start + _PIECE_ROWS + 1))
        if not plain:
            changes = _changes(influence.weighted_rows(piece), links)
            total += changes.T @ changes
        elif links.any():
            total += _of_plain_columns(influence, piece, links)
    return total


def _changes(values: Floats, links: Mask) -> Floats:
    changes = values[1:] - values[:-1]
    return changes if links.all() else changes[links]


def _of_plain_columns(influence: Influence, rows: Rows, links: Mask) -> Floats:
    """They are quicker to difference as they stand, and to whiten only in the sums."""
    assert influence.joint is not None
    *terms, outputs = (Extended(_changes(part.hi, links)) for part in (*rows.dense, rows.observed))
    moments = accumulate(Rows(len(outputs), tuple(terms), None, outputs))[0].unshifted()
    rank, m = influence.whiten.rank, len(influence.unit)
    whitener = np.vstack([influence.joint.matrix.hi[1:], -np.eye(m, rank + m, rank)])
    whitener[:, rank:] /= -influence.unit
    whitener = np.ldexp(whitener, moments.exponent[1:, None])
    products: Extended = Extended(whitener.T) @ (moments.gram[1:, 1:] @ whitener)
    return products.hi


def _joined(runs: _Runs, calendar: Calendar | None) -> Neighbours:
    span = int(calendar.steps[-1]) if calendar else 1
    order, places = runs.starts.in_order(calendar, apart=2 * span)
    order = np.arange(len(places)) if order is None else order
    lengths = runs.lengths[order]
    gaps = np.diff(places) - (lengths[:-1] - 1 if calendar else 0)
    if (gaps < 1).any():
        raise runs.starts.repeated(int(order[1:][gaps < 1][0]))
    last = np.cumsum(np.minimum(runs.lengths, 2))[order] - 1
    first = last - (lengths > 1)
    products = partial(_products, runs.edges)
    n = int(lengths.sum())

    # Every row is in two pairs of gap 1, but for those at the ends. All the rows' products sum to I.
    close = gaps == 1
    ends = np.concatenate([first[:1], first[1:][~close], last[:-1][~close], last[-1:]])
    differences = runs.differences + products(first[1:][close], minus=last[:-1][close])
    sums = [(1, n - len(ends) // 2, differences, 2 * np.eye(len(differences)) - products(ends))]

    wider = np.flatnonzero(~close & (gaps <= span))
    wider = wider[np.argsort(gaps[wider], kind="stable")]
    for some in np.split(wider, np.flatnonzero(np.diff(gaps[wider])) + 1) if wider.size else ():
        earlier = last[some]
        later = first[some + 1]
        sums.append(
            (gaps[some[0]], len(some), products(later, minus=earlier), products(earlier) + products(later))
        )
    if not (sums := [each for each in sums if each[1]]):
        raise OptionError('correlation="ar1" needs a unit with two rows or more.')
    return Neighbours(n, *map(np.array, zip(*sums, strict=True)))


def _products(edges: Floats, rows: Indices, minus: Indices | None = None) -> Floats:
    """The cross products of some rows, or of their differences from others."""
    total = np.zeros((edges.shape[1], edges.shape[1]))
    for start in range(0, len(rows), _PIECE_ROWS):
        at = slice(start, start + _PIECE_ROWS)
        piece = edges.take(rows[at], axis=0)
        if minus is not None:
            piece -= edges.take(minus[at], axis=0)
        total += piece.T @ piece
    return total
