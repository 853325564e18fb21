"""Solve from their rows the windows whose sums leave too few digits."""

from dataclasses import dataclass, replace

import numpy as np

from lsqkit.batch import Batch
from lsqkit.errors import OptionError, SolveError
from lsqkit.estimators.ridge_model import Ridge
from lsqkit.linalg.extended import Extended, Floats, Indices, Mask, column_norms, side_by_side
from lsqkit.linalg.rows import Rows
from lsqkit.linalg.stack import Solved, Stack, StackRows
from lsqkit.many.problems import fit_alone, in_memory
from lsqkit.model import Model, Unbiased
from lsqkit.passes.encoder import Encoder, Sample
from lsqkit.passes.weighting import Weighting, array_key
from lsqkit.predict.prediction import place
from lsqkit.spec import Spec


@dataclass(frozen=True)
class Repair:
    """`windows` lie among the `usable` rows, and `forecasts` among `targets`. The last two are mended."""

    encoder: Encoder
    spec: Spec
    usable: Sample
    targets: Batch
    windows: StackRows
    forecasts: StackRows
    n: Floats
    solved: Solved
    fitted: Floats

    def run(self, unsound: Indices) -> None:
        """Fit one window alone. In the coordinates that it gives, sums do for many of those after it."""
        aliased, undetermined = np.isnan(self.solved.spread[unsound, 0]), np.isnan(self.fitted)
        pending, served = np.ones(len(unsound), bool), 0
        for at, window in enumerate(unsound.tolist()):
            if not (pending[at] and isinstance(model := self._fit_alone(window), Unbiased)):
                continue
            reach = self.windows.end[window] - self.windows.begin[window] + 4 * served
            near = np.arange(at + 1, np.searchsorted(unsound, window + reach))
            near = near[pending[near] & (aliased[near] == aliased[at]).all(axis=1)]
            done = near[self._solve_near(model, unsound[near], undetermined)] if near.size else near
            pending[done], served = False, len(done)

    def _fit_alone(self, window: int) -> Model | None:
        rows, precision = (
            np.arange(self.windows.begin[window], self.windows.end[window]),
            self.usable.precision,
        )
        weights = np.ones(len(rows)) if precision is None else precision[rows]
        if self.windows.clock is not None and self.windows.now is not None:
            weights = weights * np.exp2((self.windows.clock[rows] - self.windows.now[window]).hi)
        batch, name = self.usable.batch.take(rows), array_key("weights")
        batch = replace(batch, columns={**batch.columns, name: weights})
        encoder = replace(
            self.encoder, weighting=Weighting(weights=name, counts=self.encoder.weighting.counts)
        )
        solved = self.solved[window : window + 1]
        targets = np.arange(self.forecasts.begin[window], self.forecasts.end[window])
        try:
            model = fit_alone(encoder, in_memory(batch), self.spec)
        except (SolveError, OptionError):
            solved.blank(slice(None))
            self.fitted[targets] = np.nan
            return None

        if isinstance(model, Ridge):
            solved.spread[:] = model.unit_errors.T
        elif isinstance(model, Unbiased):
            solved.spread[:] = np.where(
                model.aliased, np.nan, column_norms(model.factorization.sensitivity.hi.T)
            )
        with np.errstate(divide="ignore", invalid="ignore"):
            solved.coef[:], solved.r2[:] = model.coef.T, model.shares()[0]
        solved.residual[:], solved.df[:] = model.solution.residuals.norm, model.df_model
        if targets.size:
            placed = place(model, replace(model.encoder, weighting=Weighting()), self.targets.take(targets))
            self.fitted[targets] = placed.scattered(model.solution.predict(placed.rows).hi)
        return model

    def _solve_near(self, model: Unbiased, windows: Indices, undetermined: Mask) -> Mask:
        """The windows mended by summing rows that the model whitens, with its residuals as more outputs."""
        design, levels, kept, m = (
            model.encoder.design,
            model.encoder.levels,
            ~model.aliased,
            len(model.outputs),
        )
        if not kept.any():
            return np.zeros(len(windows), bool)
        span, summed = self.windows[windows].trimmed()
        rows = design.encode(self.usable.batch.take(span), levels).rows
        unit = _units(rows.observed)
        outputs = side_by_side([rows.observed / unit, (rows.observed - model.solution.predict(rows)) / unit])
        ahead, forecasts = self.forecasts[windows].trimmed()
        targets = design.encode(self.targets.take(ahead), levels, outputs=False).rows

        # The intercept stays a column of ones.
        first, to_user = int(model.columns.layout.intercept), model.factorization.sensitivity[kept].copy()
        to_user[:first, :first] = 1.0
        term_unit = _units(to_user.T)
        stack = Stack(
            columns=np.arange(model.rank + 1 - first),
            intercept=bool(first),
            rounding=np.zeros(model.rank),
            typical=np.ones(model.rank),
            outputs=2 * m,
            to_user=to_user / term_unit[:, None],
        )

        def whitened(rows: Rows, outputs: Extended | None) -> list[tuple[Floats, Floats | None]]:
            return stack.blocks(
                Rows(rows.size, (model.factorization.whitening.projection(rows)[:, first:],), None, outputs)
            )

        found, fitted = Solved.empty(len(windows), stack), np.full((len(ahead), 2 * m), np.nan)
        summed, forecasts = (
            replace(summed, blocks=whitened(rows, outputs)),
            replace(forecasts, blocks=whitened(targets, None)),
        )
        stack.solve_windows(summed, forecasts, found, fitted)
        n, of_outputs, of_residuals = self.n[windows], found[:, :m], found[:, m:]
        mended = (found.df[:, 0] == model.rank) & ~stack.unsound(found, n, 1.0) & ~of_residuals.cancels(n)
        of_outputs.residual[:] = of_residuals.residual
        of_outputs.settle(n)

        at, found = windows[mended], of_outputs[mended]
        self.solved.blank(at)
        cells = np.ix_(at, np.arange(m), np.flatnonzero(kept))
        self.solved.coef[cells] = found.coef * unit[:, None] * term_unit
        self.solved.spread[cells] = found.spread * term_unit
        self.solved.residual[at], self.solved.r2[at], self.solved.df[at] = (
            found.residual * unit,
            found.r2,
            found.df,
        )
        # The others' forecasts are written again when their turn comes.
        known = ~np.isnan(fitted[:, 0]) & (kept.all() | ~undetermined[ahead, 0])
        self.fitted[ahead[known]] = fitted[known, :m] * unit
        return np.asarray(mended)


def _units(matrix: Extended) -> Floats:
    """A power of 2 near the size of each column, in which its squares stay in range."""
    return np.asarray(np.ldexp(1.0, np.frexp(np.abs(matrix.hi).max(axis=0))[1]))
