"""Errors that allow dependence over time: Newey-West within each unit, and Driscoll-Kraay across them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from lsqkit.batch import Batch
from lsqkit.batch.keys import KeyIndex
from lsqkit.covariance.clustered import NOISE
from lsqkit.errors import OptionError, counted
from lsqkit.model import Sandwich, Unbiased
from lsqkit.numerics.extended import Extended, Floats, Indices
from lsqkit.numerics.influence import Influence
from lsqkit.numerics.roots import triangular_root
from lsqkit.numerics.rows import Rows
from lsqkit.passes.calendar import Calendar, Steps, calendar_of
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.row_options import RowOptions
from lsqkit.passes.scratch import scratch
from lsqkit.passes.time_order import Dated

_PIECE_ROWS = 1 << 14


def newey_west(model: Unbiased, dataset: Dataset) -> Sandwich:
    row_options = dataset.encoder.row_options
    calendar = calendar_of(dataset)
    if row_options.counts is not None:
        raise OptionError('counts= cannot be used with se="hac", which needs one row for each time.')
    influence = model.influence
    parts = []
    start = 0
    scores = scratch(len(model.outputs), model.row_counts.n, influence.whiten.rank)
    for dated, own in dataset.each(partial(_row_scores, influence, row_options), "Dependent errors"):
        scores[:, start : start + dated.size] = own
        start += dated.size
        parts.append(dated)

    dated = Dated.joined(parts)
    if calendar and dated.times is not None:
        periods = dated.size if dated.units is None else len(KeyIndex(calendar.steps_of(dated.times)))
    else:
        periods = dated.size if dated.units is None else int(np.bincount(dated.units.codes).max())
    lags = _lags(model, periods)
    order, places = dated.in_order(calendar, apart=lags)
    roots = [_root(_window_sums(own, order, places, lags)) for own in scores]
    return _sandwich(model, roots, "Newey-West", periods=periods, calendar=calendar)


def driscoll_kraay(model: Unbiased, dataset: Dataset) -> Sandwich:
    row_options = dataset.encoder.row_options
    influence = model.influence
    calendar = None if row_options.time is None else calendar_of(dataset)
    if calendar is None:
        raise OptionError('se="driscoll_kraay" sums the rows of each time, so it needs time=.')
    scores = np.zeros((len(model.outputs), len(calendar.times), influence.whiten.rank))
    used = np.zeros(len(calendar.times), bool)
    task = partial(_time_scores, influence, row_options, calendar)
    for times, own in dataset.each(task, "Dependent errors"):
        scores[:, times] += own
        used[times] = True
    periods = int(used.sum())
    roots = [_root(_window_sums(own, None, calendar.steps, _lags(model, periods))) for own in scores]
    sandwich = _sandwich(model, roots, "Driscoll-Kraay", periods=periods, calendar=calendar)
    return replace(sandwich, most_restrictions=periods - 1)


def _row_scores(
    influence: Influence, row_options: RowOptions, rows: Rows, batch: Batch
) -> tuple[Dated, Floats]:
    each_alone = np.arange(rows.size, dtype=np.int32)
    return Dated.of(batch, row_options), influence.summed_scores(rows, each_alone, rows.size)


def _time_scores(
    influence: Influence, row_options: RowOptions, calendar: Calendar, rows: Rows, batch: Batch
) -> tuple[Indices, Floats]:
    times = Dated.of(batch, row_options).times
    index = KeyIndex()
    assert times is not None
    codes = index.add(calendar.steps_of(times))
    return np.searchsorted(calendar.steps, index.keys), influence.summed_scores(rows, codes, len(index))


def _lags(model: Unbiased, periods: int) -> int:
    if periods < 2:
        raise OptionError(f"se={model.spec['se']!r} needs at least 2 times, but the rows used have 1.")
    return int(model.spec["lags"] if "lags" in model.spec else 4 * (periods / 100) ** (2 / 9))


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


def _sandwich(
    model: Unbiased, roots: list[Extended], name: str, *, periods: int, calendar: Calendar | None
) -> Sandwich:
    n = model.row_counts.n
    lags = _lags(model, periods)
    notes = calendar.notes if calendar else ()
    if "lags" not in model.spec:
        notes += (f"The errors reach {counted(lags, 'lag')}, the usual choice for {periods:,} times.",)
    return Sandwich(
        scale=model.estimated_sd * np.sqrt(periods / (periods - 1) * (n - 1)),
        df=periods - 1,
        label=f"{name} errors ({counted(lags, 'lag')}{'' if calendar else ', in row order'})",
        notes=notes,
        roots=roots,
        noise=NOISE / np.sqrt(n),
    )
