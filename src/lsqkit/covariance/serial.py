"""Errors that allow dependence over time: Newey-West within each unit, and Driscoll-Kraay across them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from lsqkit.batch import Batch
from lsqkit.batch.keys import KeyIndex
from lsqkit.covariance.sandwich import Meat, triangular_root
from lsqkit.errors import OptionError, counted
from lsqkit.model import Regression
from lsqkit.numerics.extended import Extended, Floats, Indices
from lsqkit.numerics.influence import Influence
from lsqkit.numerics.rows import Rows
from lsqkit.passes.calendar import Calendar, Steps, calendar_of
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.row_options import RowOptions
from lsqkit.passes.scratch import scratch
from lsqkit.passes.time_order import Dated

_PIECE_ROWS = 1 << 14


def newey_west(regression: Regression, dataset: Dataset) -> Meat:
    row_options = dataset.encoder.row_options
    calendar = calendar_of(dataset)
    if row_options.counts is not None:
        raise OptionError('counts= cannot be used with se="hac", which needs one row for each time.')
    influence = regression.influence
    parts = []
    start, leverage = 0, 0.0
    scores = scratch(len(influence.unit), regression.n, influence.whiten.rank)
    for dated, own, leverages in dataset.each(
        partial(_row_scores, influence, row_options), "Dependent errors"
    ):
        scores[:, start : start + dated.size] = own
        start += dated.size
        leverage = max(leverage, leverages.max())
        parts.append(dated)

    dated = Dated.joined(parts)
    if calendar and dated.times is not None:
        periods = dated.size if dated.units is None else len(KeyIndex(calendar.steps_of(dated.times)))
    else:
        periods = dated.size if dated.units is None else int(np.bincount(dated.units.codes).max())
    lags = _lags(regression, periods)
    order, places = dated.in_order(calendar, apart=lags)
    windows = [partial(_window_sums, own, order, places, lags) for own in scores]
    meat = _meat(regression, windows, "Newey-West", periods=periods, calendar=calendar)
    return replace(meat, groups=regression.n, leverage=(lags + 1) * leverage)


def driscoll_kraay(regression: Regression, dataset: Dataset) -> Meat:
    row_options = dataset.encoder.row_options
    influence = regression.influence
    calendar = None if row_options.time is None else calendar_of(dataset)
    if calendar is None:
        raise OptionError('se="driscoll_kraay" sums the rows of each time, so it needs time=.')
    scores = np.zeros((len(influence.unit), len(calendar.times), influence.whiten.rank))
    used, leverages = np.zeros(len(calendar.times), bool), np.zeros(len(calendar.times))
    task = partial(_time_scores, influence, row_options, calendar)
    for times, own, leverage in dataset.each(task, "Dependent errors"):
        scores[:, times] += own
        leverages[times] += leverage
        used[times] = True
    periods = int(used.sum())
    lags = _lags(regression, periods)
    windows = [partial(_window_sums, own, None, calendar.steps, lags) for own in scores]
    meat = _meat(regression, windows, "Driscoll-Kraay", periods=periods, calendar=calendar)
    return replace(meat, most_restrictions=periods - 1, groups=periods, leverage=(lags + 1) * leverages.max())


def _row_scores(
    influence: Influence, row_options: RowOptions, rows: Rows, batch: Batch
) -> tuple[Dated, Floats, Floats]:
    each_alone = np.arange(rows.size, dtype=np.int32)
    return Dated.of(batch, row_options), *influence.summed_scores(rows, each_alone, rows.size)


def _time_scores(
    influence: Influence, row_options: RowOptions, calendar: Calendar, rows: Rows, batch: Batch
) -> tuple[Indices, Floats, Floats]:
    times = Dated.of(batch, row_options).times
    index = KeyIndex()
    assert times is not None
    codes = index.add(calendar.steps_of(times))
    return np.searchsorted(calendar.steps, index.keys), *influence.summed_scores(rows, codes, len(index))


def _lags(regression: Regression, periods: int) -> int:
    if periods < 2:
        raise OptionError(f"se={regression.spec['se']!r} needs at least 2 times, but the rows used have 1.")
    return int(regression.spec["lags"] if "lags" in regression.spec else 4 * (periods / 100) ** (2 / 9))


def _window_sums(scores: Floats, order: Indices | None, places: Steps, lags: int) -> Iterator[Floats]:
    """Rows whose cross products weigh two scores l steps apart by 1 − l/(lags + 1).

    That is the share of the windows of lags + 1 steps that hold one score and the other too. A window's sum
    changes only where a score enters or leaves it, so the work does not grow with the lags.
    """
    step = max(_PIECE_ROWS, 4 * min(lags, len(places)))
    for start in range(0, len(places), step):
        first = int(np.searchsorted(places, places[start] - lags))
        near = slice(first, start + step)
        own = places[near]
        end = places[start + step] if start + step < len(places) else own[-1] + lags + 1
        changes = np.concatenate([own, own + (lags + 1), [end]]).clip(places[start], end)
        changes.sort(kind="stable")
        lasting = np.flatnonzero(np.diff(changes))
        moments = changes[lasting]
        lengths = np.diff(changes)[lasting]
        running = np.zeros((len(own) + 1, scores.shape[1]))
        np.cumsum(scores[near] if order is None else scores[order[near]], axis=0, out=running[1:])
        entered, left = np.searchsorted(own, [moments, moments - (lags + 1)], "right")
        yield (running.take(entered, 0) - running.take(left, 0)) * np.sqrt(lengths / (lags + 1))[:, None]


def _root(pieces: Iterator[Floats]) -> Extended:
    """R with R'R equal to the cross products of the pieces."""
    return Extended(triangular_root(np.vstack([triangular_root(piece) for piece in pieces])))


def _meat(
    regression: Regression,
    windows: Sequence[Callable[[], Iterator[Floats]]],
    name: str,
    *,
    periods: int,
    calendar: Calendar | None,
) -> Meat:
    """Each output's function in `windows` gives its window sums, a piece at a time."""
    lags = _lags(regression, periods)
    notes = calendar.notes if calendar else ()
    if "lags" not in regression.spec:
        notes += (f"The errors reach {counted(lags, 'lag')}, the usual choice for {periods:,} times.",)
    return Meat(
        products=np.array([sum(piece.T @ piece for piece in pieces()) for pieces in windows]),
        correction=periods / (periods - 1) * (regression.n - 1) / (regression.df_resid or np.nan),
        df=periods - 1,
        label=f"{name} errors ({counted(lags, 'lag')}{'' if calendar else ', in row order'})",
        notes=notes,
        roots=lambda: [_root(pieces()) for pieces in windows],
    )
