"""Solve from their rows the windows whose sums leave too few digits."""

from dataclasses import dataclass, replace

import numpy as np

from lsqkit.batch import Batch
from lsqkit.estimators.ridge_model import Ridge
from lsqkit.many.problems import fit_alone, in_memory
from lsqkit.model import Model, Unbiased
from lsqkit.numerics.extended import ROUNDING, Extended, Floats, Indices, Mask, column_norms, side_by_side
from lsqkit.numerics.rows import Rows
from lsqkit.passes.encoder import Encoder, Sample
from lsqkit.passes.row_options import RowOptions, array_key
from lsqkit.predict.prediction import place
from lsqkit.solvers.stack import Solved, Stack, StackRows
from lsqkit.spec import Spec

# After this many half-lives, a weight is 0 in float64.
_FADED = 1075
# Reading a window of up to this many rows costs less than solving it again.
_SHORT = 500


@dataclass(frozen=True, kw_only=True)
class WindowRows:
    """`windows` lie among the `usable` rows, and `forecasts` among `targets`, whose results are `fitted`."""

    encoder: Encoder
    spec: Spec
    usable: Sample
    targets: Batch
    windows: StackRows
    forecasts: StackRows
    n: Indices
    enough: Mask
    fitted: Floats

    def __getitem__(self, at: slice | Indices) -> "WindowRows":
        return replace(
            self, windows=self.windows[at], forecasts=self.forecasts[at], n=self.n[at], enough=self.enough[at]
        )


@np.errstate(all="ignore")
def repair(rows: WindowRows, solved: Solved, stack: Stack, unsound: Mask) -> None:
    """A short window that lacks only its residuals is read again. The others are solved again."""
    cancelling = solved.cancels(rows.n) & rows.enough & ~unsound
    long = rows.windows.end - rows.windows.begin > _SHORT
    if (short := np.flatnonzero(cancelling & ~long)).size:
        squares = np.empty((len(short), stack.outputs))
        stack.solve_windows(rows.windows[short], rows.windows[short], squares=squares)
        solved.residual[short] = np.sqrt(squares)
        solved.settle(rows.n)
    unsound = unsound | (cancelling & long) | (solved.imprecise(rows.n) & rows.enough)
    _solve_again(rows, solved, np.flatnonzero(unsound))


def _solve_again(rows: WindowRows, solved: Solved, unsound: Indices) -> None:
    """Fit one window alone. In the coordinates that it gives, sums then do for many of those after it."""
    aliased, pending, served = np.isnan(solved.spread[unsound, 0]), np.ones(len(unsound), bool), 0
    for at, window in enumerate(unsound.tolist()):
        if not pending[at]:
            continue
        start = _first_unfaded(rows.windows, window)
        model = _fit_alone(rows, solved, window, start)
        reach = rows.windows.end[window] - start + 4 * served
        near = np.arange(at + 1, np.searchsorted(unsound, window + reach))
        near = near[pending[near] & (aliased[near] == aliased[at]).all(axis=1)]
        if near.size and isinstance(model, Unbiased) and _serves_others(model):
            near = near[_solve_near(model, rows, solved, unsound[near], start)]
            pending[near], served = False, len(near)


def _serves_others(model: Unbiased) -> bool:
    """Centred powers with an aliased term are another model about each centre."""
    return model.rank > 0 and not (model.columns.layout.centring and model.aliased.any())


def _first_unfaded(windows: StackRows, window: int) -> int:
    begin, end = int(windows.begin[window]), int(windows.end[window])
    if windows.clock is None or windows.now is None:
        return begin
    return begin + int(np.searchsorted(windows.clock.hi[begin : end - 1], windows.now.hi[window] - _FADED))


def _fit_alone(rows: WindowRows, solved: Solved, window: int, start: int) -> Model | None:
    windows, precision, name = rows.windows, rows.usable.precision, array_key("weights")
    own = np.arange(start, windows.end[window])
    weights = np.ones(len(own)) if precision is None else precision[own]
    if windows.clock is not None and windows.now is not None:
        weights = weights * np.exp2((windows.clock[own] - windows.now[window]).hi)
    batch = rows.usable.batch.take(own).having({name: weights})
    options = RowOptions(weights=name, counts=rows.encoder.row_options.counts)
    model = fit_alone(replace(rows.encoder, row_options=options), in_memory(batch), rows.spec)

    targets = np.arange(rows.forecasts.begin[window], rows.forecasts.end[window])
    if model is None:
        solved.blank(window)
        rows.fitted[targets] = np.nan
        return None
    if isinstance(model, Unbiased):
        spread = column_norms(model.factorization.sensitivity.hi.T)
        solved.spread[window] = np.where(model.aliased, np.nan, spread)
    elif isinstance(model, Ridge):
        solved.spread[window] = np.nan if model.unit_errors is None else model.unit_errors.T
    residual, (r2, unexplained) = model.solution.residuals.norm, model.shares()
    solved.coef[window], solved.residual[window], solved.df[window] = model.coef.T, residual, model.df_model
    explained = residual * np.sign(r2) * np.sqrt(np.abs(r2 / unexplained))
    solved.explained[window] = np.where(residual > 0, explained, r2)
    if targets.size:
        placed = place(model, model.encoder.without_options(), rows.targets.take(targets))
        rows.fitted[targets] = placed.scattered(model.solution.predict(placed.rows).hi)
    return model


def _solve_near(model: Unbiased, rows: WindowRows, solved: Solved, near: Indices, start: int) -> Mask:
    """The windows mended by summing rows that the model whitens, with its residuals as more outputs."""
    design, levels, kept, m = model.encoder.design, model.encoder.levels, ~model.aliased, len(model.outputs)
    rows, first = rows[near], int(model.columns.layout.intercept)
    span, windows = replace(rows.windows, begin=rows.windows.begin.clip(start)).trimmed()
    ahead, forecasts = rows.forecasts.trimmed()
    summed = design.encode(rows.usable.batch.take(span), levels).rows
    targets = design.encode(rows.targets.take(ahead), levels, outputs=False).rows

    # The intercept stays a column of ones.
    to_user = model.factorization.sensitivity[kept].copy()
    to_user[:first, :first] = 1.0
    unit, term_unit = _units(summed.observed), _units(to_user.T)
    stack = Stack.plain(model.rank, bool(first), outputs=2 * m, to_user=to_user / term_unit[:, None])

    def whitened(of: Rows, outputs: Extended | None = None) -> list[tuple[Floats, Floats | None]]:
        columns = model.factorization.whitening.projection(of)[:, first:]
        return stack.blocks(Rows(of.size, (columns,), None, outputs))

    residuals = summed.observed - model.solution.predict(summed)
    outputs = side_by_side([summed.observed / unit, residuals / unit])
    windows = replace(windows, blocks=whitened(summed, outputs))
    forecasts = replace(forecasts, blocks=whitened(targets))
    both, fitted = Solved.empty(len(near), stack), np.full((len(ahead), 2 * m), np.nan)
    stack.solve_windows(windows, forecasts, fitted=fitted, **both.arrays())
    # Residuals within the rounding of the outputs are small enough, however they cancel.
    both.size[:, m:] *= both.size[:, m:] > ROUNDING * both.size[:, :m]
    mended = (both.df[:, 0] == model.rank) & ~stack.unsound(both, rows.n, 1.0) & ~both[:, m:].cancels(rows.n)
    found = replace(both[mended, :m], residual=both.residual[mended, m:])
    found.settle(rows.n[mended])

    at = near[mended]
    cells = np.ix_(at, np.arange(m), np.flatnonzero(kept))
    solved.blank(at)
    solved.coef[cells] = found.coef * unit[:, None] * term_unit
    solved.spread[cells] = found.spread * term_unit
    solved.residual[at], solved.explained[at] = found.residual * unit, found.explained * unit
    solved.df[at] = found.df
    # What an aliased fit could not determine stays unknown. Other windows are mended in their turn.
    known = ~np.isnan(fitted[:, 0]) & (kept.all() | ~np.isnan(rows.fitted[ahead, 0]))
    rows.fitted[ahead[known]] = fitted[known, :m] * unit
    return np.asarray(mended)


def _units(matrix: Extended) -> Floats:
    """A power of 2 near the size of each column, in which its squares stay in range."""
    return np.asarray(np.ldexp(1.0, np.frexp(np.abs(matrix.hi).max(axis=0))[1]))
