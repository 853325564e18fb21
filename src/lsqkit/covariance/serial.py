"""Errors that allow dependence over time (Newey and West, 1987; Driscoll and Kraay, 1998).

    meat = Σᵢⱼ max(1 − lᵢⱼ/(lags + 1), 0) sᵢ sⱼ',  with the correction T/(T − 1) · (n − 1)/df_resid

for the scores s, of rows that are l steps apart among T times. Newey-West pairs only the rows of one unit.
Driscoll-Kraay first sums the scores of each time.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from lsqkit import _kernel
from lsqkit.batch import Batch
from lsqkit.batch.keys import Codes, numbered
from lsqkit.covariance.sandwich import Meat, triangular_root
from lsqkit.errors import OptionError, counted
from lsqkit.model import Regression
from lsqkit.numerics.extended import Extended, Floats, Indices
from lsqkit.numerics.influence import Influence
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.threads import each_in_parallel, runs
from lsqkit.passes.calendar import FAR
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.scratch import scratch
from lsqkit.passes.timeline import calendar_of, time_codes, timeline_of
from lsqkit.passes.times import Whole

_PIECE_ROWS = 1 << 14


def newey_west(regression: Regression, dataset: Dataset) -> Meat:
    row_options, influence = dataset.encoder.row_options, regression.influence
    if row_options.counts is not None:
        raise OptionError('counts= cannot be used with se="hac", which needs one row for each time.')
    timeline = timeline_of(dataset, regression.n)
    timeline.refuse_ties()
    if timeline.units is None:
        periods = regression.n
    elif timeline.step.kind == "own":
        periods = int(np.bincount(timeline.units.codes).max())
    else:
        used = np.bincount(timeline.ranks, minlength=len(timeline.calendar.times)) > 0
        periods = len(np.unique(timeline.calendar.periods(timeline.step)[used]))

    start, leverage = 0, 0.0
    scores = scratch(len(influence.unit), regression.n, influence.whiten.rank)
    for own, leverages in dataset.each(partial(_row_scores, influence), "Dependent errors"):
        scores[:, start : start + len(leverages)] = own
        start += len(leverages)
        leverage = max(leverage, leverages.max())
    order = None if timeline.is_sorted else timeline.rows
    meat = _meat(regression, scores, order, timeline.places, periods, leverage)
    label = f"Newey-West errors ({meat.label}{'' if row_options.time else ', in row order'})"
    return replace(meat, label=label, notes=timeline.notes)


def driscoll_kraay(regression: Regression, dataset: Dataset) -> Meat:
    row_options, influence = dataset.encoder.row_options, regression.influence
    if row_options.time is None:
        raise OptionError('se="driscoll_kraay" sums the rows of each time, so it needs time=.')
    calendar, step, ranks = calendar_of(dataset, regression.n)
    places, period = np.unique(calendar.periods(step), return_inverse=True)
    scores = np.zeros((len(influence.unit), len(places), influence.whiten.rank))
    leverages, used = np.zeros(len(places)), np.zeros(len(places), bool)
    parts = dataset.passes.map(partial(_time_scores, influence, dataset.encoder), "Dependent errors")
    for own_ranks, part in zip(ranks, parts, strict=True):
        if part is not None:
            at = period[own_ranks[part[0]]].astype(np.int32)
            used[at] = True
            for total, own in zip((*scores, leverages[:, None]), (*part[1], part[2]), strict=True):
                _kernel.add_by_code([(own, None)], at, None, total)
    periods = int(used.sum())
    meat = _meat(regression, scores, np.flatnonzero(used), places[used], periods, leverages.max())
    notes = calendar.notes(step, np.diff(places))
    return replace(
        meat, label=f"Driscoll-Kraay errors ({meat.label})", notes=notes, most_restrictions=periods - 1
    )


def _row_scores(influence: Influence, rows: Rows, batch: Batch) -> tuple[Floats, Floats]:
    return influence.summed_scores(rows, np.arange(rows.size, dtype=np.int32), rows.size)


def _time_scores(influence: Influence, encoder: Encoder, batch: Batch) -> tuple[Codes, Floats, Floats] | None:
    """The `time_codes` that have rows in the fit, with the sums of their scores and of their leverages."""
    sample, codes = encoder.sample(batch), time_codes(batch, encoder.row_options)
    if not sample.batch.size:
        return None
    codes, used = (codes, np.arange(codes.max() + 1)) if sample.kept is None else numbered(codes[sample.kept])
    return used, *influence.summed_scores(encoder.rows(sample), codes, len(used))


def _meat(
    regression: Regression,
    scores: Floats,
    order: Indices | None,
    places: Whole,
    periods: int,
    leverage: float,
) -> Meat:
    """scores[:, order] lie at the `places`, and none has more `leverage`. The label gives only the lags."""
    spec = regression.spec
    if periods < 2:
        raise OptionError(f"se={spec['se']!r} needs at least 2 times, but the rows used have 1.")
    lags = int(spec["lags"] if "lags" in spec else 4 * (periods / 100) ** (2 / 9))
    if 0 < lags < (least := int(np.diff(places).min())):
        cause = (
            f"the nearest are {least:,} steps apart. Give step="
            if least < FAR
            else "each unit has only one, or the step is far too short"
        )
        raise OptionError(f"se={spec['se']!r} finds no two times within {counted(lags, 'lag')}: {cause}.")
    pieces = runs(len(places), max(_PIECE_ROWS, 4 * min(lags, len(places))))

    def of_pieces(task: Callable[[Floats], Floats], own: Floats) -> list[Floats]:
        return each_in_parallel(lambda some: task(_window_sums(own, order, places, lags, some)), pieces)

    return Meat(
        products=np.array([sum(of_pieces(lambda sums: sums.T @ sums, own)) for own in scores]),
        correction=periods / (periods - 1) * (regression.n - 1) / (regression.df_resid or np.nan),
        df=periods - 1,
        label=counted(lags, "lag"),
        roots=lambda: [
            Extended(triangular_root(np.vstack(of_pieces(triangular_root, own)))) for own in scores
        ],
        groups=len(places),
        leverage=(lags + 1) * leverage,
    )


def _window_sums(scores: Floats, order: Indices | None, places: Whole, lags: int, some: slice) -> Floats:
    """Rows whose cross products weigh two scores l steps apart by 1 − l/(lags + 1).

    That is the share of the windows of lags + 1 steps that hold one score and the other too. A window's sum
    changes only where a score enters or leaves it, so the work does not grow with the lags. These are the
    windows that end from the first of `some` scores until the next score after those.
    """
    start, stop = some.start, some.stop
    first = int(np.searchsorted(places, places[start] - lags))
    near = slice(first, stop)
    own = places[near]
    end = places[stop] if stop < len(places) else own[-1] + lags + 1
    changes = np.concatenate([own, own + (lags + 1), [end]]).clip(places[start], end)
    turns = changes.argsort(kind="stable")
    lengths = np.diff(changes[turns])
    lasting = np.flatnonzero(lengths)
    entered = np.cumsum(turns < len(own))[lasting]
    running = np.zeros((len(own) + 1, scores.shape[1]))
    np.cumsum(scores[near] if order is None else scores[order[near]], axis=0, out=running[1:])
    sums = running.take(entered, 0) - running.take(lasting + 1 - entered, 0)
    return np.asarray(sums * np.sqrt(lengths[lasting] / (lags + 1))[:, None])
