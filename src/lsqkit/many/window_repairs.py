"""Solve from their rows the windows whose sums leave too few digits.

One window gives a triangle T with which the columns X T are nearly orthonormal, and its coefficients b. The
windows after it are then summed again as X T, with the residuals y − X b as more outputs, and those sums
are well conditioned. This is the second step of CholeskyQR2, shared by many windows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lsqkit.batch import Batch
from lsqkit.estimators.ridge import Ridge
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
FADED = 1075
# Reading a window of up to this many rows costs less than solving it again.
_SHORT = 500
# So many windows are tried in a new basis.
_FIRST_REACH = 256


@dataclass(frozen=True)
class WindowRows:
    """`windows` lie among the `usable` rows, and `forecasts` among `targets`, whose results are `fitted`.

    For each window, `first` is the first usable row of its group, and `n` counts its rows with their copies.
    """

    encoder: Encoder
    spec: Spec
    usable: Sample
    targets: Batch
    windows: StackRows
    forecasts: StackRows
    first: Indices
    n: Indices
    enough: Mask
    fitted: Floats

    def __getitem__(self, at: slice | Indices) -> "WindowRows":
        by_window = ("windows", "forecasts", "first", "n", "enough")
        return replace(self, **{name: getattr(self, name)[at] for name in by_window})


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
    doubtful = solved.imprecise(rows.n)
    if rows.windows.clock is not None:
        doubtful |= _lacks_errors(solved)
    again = unsound | (cancelling & long) | (doubtful & rows.enough)
    _solve_again(rows, solved, stack, np.flatnonzero(again))


def _lacks_errors(solved: Solved) -> Mask:
    return np.asarray((np.isnan(solved.unit_error) & ~np.isnan(solved.coef)).any(axis=(1, 2)))


@dataclass(frozen=True)
class _Basis:
    """T and b for the `kept` terms, and what gives X T and X b for some rows of a batch."""

    kept: Mask
    to_user: Extended
    coef: Extended
    encoder: Encoder
    whiten: Callable[[Rows], Extended]
    predict: Callable[[Rows], Extended]


def _solve_again(rows: WindowRows, solved: Solved, stack: Stack, unsound: Indices) -> None:
    aliased, pending, served = np.isnan(solved.coef[unsound, 0]), np.ones(len(unsound), bool), 0
    for at, window in enumerate(unsound.tolist()):
        if not pending[at] or stack.stop[0]:
            continue
        start = _first_unfaded(rows.windows, window)
        # The reach grows with each success, so that the windows are summed only a few times in all.
        near = np.arange(at, np.searchsorted(unsound, window + _FIRST_REACH + 4 * served))
        near = near[pending[near] & (aliased[near] == aliased[at]).all(axis=1)]
        basis = None
        if stack.ridges is not None:
            basis = _ridge_basis(rows, stack, window)
        elif isinstance(model := _fit_alone(rows, solved, window, start), Unbiased) and model.rank:
            basis = _fitted_basis(model)
            # Centred powers with an aliased term are another model about each centre.
            near = near[:1] if model.columns.layout.centring and model.aliased.any() else near
            # Under decay, a fit alone still lacks its standard errors.
            near = near[int(rows.windows.clock is None) :]
        if basis and near.size:
            near = near[_solve_near(basis, rows, solved, stack, unsound[near], start)]
            pending[near], served = False, len(near)
        if pending[at] and stack.ridges is not None:
            _fit_alone(rows, solved, window, start)


def _fitted_basis(model: Unbiased) -> _Basis:
    kept, factorization = ~model.aliased, model.factorization
    to_user, coef = factorization.sensitivity[kept], Extended(model.coef[kept])
    return _Basis(
        kept, to_user, coef, model.encoder, factorization.whitening.projection, model.solution.predict
    )


def _ridge_basis(rows: WindowRows, stack: Stack, window: int) -> _Basis | None:
    """From the window's own sums. T and b need only a few digits, and a ridge has no rank to judge."""
    p, one = stack.terms, slice(window, window + 1)
    triangle, coef = Extended.zeros(1, p * p), Extended.zeros(1, stack.outputs * p)
    stack.solve_windows(rows.windows[one], None, sensitivity=triangle, coef=coef)
    if not (np.isfinite(triangle.hi).all() and np.isfinite(coef.hi).all()):
        return None
    to_user = Extended(triangle.hi.reshape(p, p), triangle.low.reshape(p, p))
    coef = Extended(coef.hi.reshape(-1, p).T)

    def times(matrix: Extended, of: Rows) -> Extended:
        return side_by_side(list(of.columns(rows.encoder.columns.layout.positions))) @ matrix

    return _Basis(
        np.ones(p, bool), to_user, coef, rows.encoder, partial(times, to_user), partial(times, coef)
    )


def _first_unfaded(windows: StackRows, window: int) -> int:
    begin, end = int(windows.begin[window]), int(windows.end[window])
    if windows.clock is None or windows.now is None:
        return begin
    return begin + int(np.searchsorted(windows.clock.hi[begin : end - 1], windows.now.hi[window] - FADED))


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
    residual, (r2, unexplained) = model.solution.residuals.norm, model.shares()
    solved.coef[window], solved.residual[window] = model.coef.T, residual
    solved.rank[window] = solved.df[window] = model.df_model
    if windows.clock is not None:
        solved.unit_error[window] = solved.df[window] = np.nan
    elif isinstance(model, Unbiased):
        unit_error = column_norms(model.factorization.sensitivity.hi.T)
        solved.unit_error[window] = np.where(model.aliased, np.nan, unit_error)
    elif isinstance(model, Ridge):
        solved.unit_error[window] = np.nan if model.unit_errors is None else model.unit_errors.T
    explained = residual * np.sign(r2) * np.sqrt(np.abs(r2 / unexplained))
    solved.explained[window] = np.where(residual > 0, explained, r2)
    if targets.size:
        placed = place(model, model.encoder.without_options(), rows.targets.take(targets))
        rows.fitted[targets] = placed.scattered(model.solution.predict(placed.rows).hi)
    return model


def _solve_near(
    basis: _Basis, rows: WindowRows, solved: Solved, own: Stack, near: Indices, start: int
) -> Mask:
    """Solve these windows in the basis, and say which of them that mends."""
    design, levels, kept, m = basis.encoder.design, basis.encoder.levels, basis.kept, own.outputs
    rows, first, rank = rows[near], int(own.intercept), int(kept.sum())
    span, windows = replace(rows.windows, begin=rows.windows.begin.clip(start)).trimmed()
    ahead, forecasts = rows.forecasts.trimmed()
    summed = design.encode(rows.usable.batch.take(span), levels).rows
    targets = design.encode(rows.targets.take(ahead), levels, outputs=False).rows

    # The intercept stays a column of ones.
    to_user = basis.to_user.copy()
    to_user[:first, :first] = 1.0
    unit = _units(summed.observed)
    term_unit = _units(to_user.T) if own.ridges is None else np.ones(rank)
    stack = replace(
        Stack.plain(rank, own.intercept, 2 * m), to_user=to_user / term_unit[:, None], stop=own.stop
    )
    if own.ridges is not None:
        # The penalty is on the user's coefficients, and so its scale comes from the user's columns.
        stack = replace(
            own,
            **{name: getattr(stack, name) for name in ("rounding", "outputs", "to_user")},
            columns=np.arange(1 + 2 * (rank - first)),
            copies=rank - first,
            counter=0,
            ridges=np.tile(own.ridges, 2),
            origin=side_by_side([Extended.zeros(rank, m), basis.coef / unit]),
        )

    def whitened(of: Rows, outputs: Extended | None = None) -> list[tuple[Floats, Floats | None]]:
        copies = of.columns(own.columns[1 : 1 + stack.copies]) if stack.copies else ()
        return stack.blocks(Rows(of.size, (basis.whiten(of)[:, first:], *copies), None, outputs))

    residuals = summed.observed - basis.predict(summed)
    windows = replace(
        windows, blocks=whitened(summed, side_by_side([summed.observed / unit, residuals / unit]))
    )
    forecasts = replace(forecasts, blocks=whitened(targets))
    both, fitted = Solved.empty(len(near), stack), np.full((len(ahead), 2 * m), np.nan)
    stack.solve_windows(windows, forecasts, fitted=fitted, **both.arrays())
    # Residuals within the rounding of the outputs are small enough, however they cancel.
    both.size[:, m:] *= both.size[:, m:] > ROUNDING * both.size[:, :m]
    lacking = _lacks_errors(both)
    if rows.windows.clock is not None and lacking[0]:
        # Errors that the basis's own window lacks, as their rows have faded to underflow, stay null.
        lacking[:] = False
    mended = ~(lacking | np.isnan(both.coef).any(axis=(1, 2))) & np.isfinite(both.condition).all(axis=1)
    mended &= ~stack.unsound(both[:, m:], rows.n, 1.0) & ~both[:, m:].cancels(rows.n)
    found = replace(both[mended, :m], residual=both.residual[mended, m:])
    found.settle(rows.n[mended])

    at = near[mended]
    cells = np.ix_(at, np.arange(m), np.flatnonzero(kept))
    solved.blank(at)
    solved.coef[cells] = found.coef * unit[:, None] * term_unit
    solved.unit_error[cells] = found.unit_error * term_unit
    solved.residual[at], solved.explained[at] = found.residual * unit, found.explained * unit
    solved.rank[at], solved.df[at] = found.rank, found.df
    # What an aliased fit could not determine stays unknown. Other windows are mended in their turn.
    known = ~np.isnan(fitted[:, 0]) & (kept.all() | ~np.isnan(rows.fitted[ahead, 0]))
    rows.fitted[ahead[known]] = fitted[known, :m] * unit
    return np.asarray(mended)


def _units(matrix: Extended) -> Floats:
    """A power of 2 near the size of each column, in which its squares stay in range."""
    return np.asarray(np.ldexp(1.0, np.frexp(np.abs(matrix.hi).max(axis=0))[1]))
