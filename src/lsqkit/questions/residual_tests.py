"""Tests of the residuals e, on rows scaled by √w, as R's lmtest has them.

The first three ask what some further columns add to the model's own.

    breusch_pagan    n R² of e² on a constant and the model (Breusch and Pagan, 1979; Koenker, 1981)
    reset            F for the square and the cube of the fitted values (Ramsey, 1969)
    breusch_godfrey  n R² of e on its lags, with 0 for a missing lag (Breusch, 1978; Godfrey, 1978)
    durbin_watson    Σ (e − its lag)² / Σ e² (Durbin and Watson, 1950)
    shapiro_wilk     W, by SciPy (Shapiro and Wilk, 1965)
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
import scipy

from lsqkit import limits
from lsqkit.absorbed.cells import Cells
from lsqkit.absorbed.dummies import explained
from lsqkit.batch import Batch
from lsqkit.design.within import WithinDesign
from lsqkit.errors import LimitError, OptionError, warn
from lsqkit.inference.distributions import f_tail
from lsqkit.inference.tables import by_output, table
from lsqkit.model import Model, Unbiased
from lsqkit.numerics.extended import ROUNDING, Floats, Indices, column_norms
from lsqkit.options import values
from lsqkit.passes.calendar import FAR
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.scratch import scratch
from lsqkit.passes.timeline import Timeline, timeline_of
from lsqkit.predict.fitted_rows import check_fitted, least_squares

_REQUEST = "residual_tests()"
_TESTS = ("breusch_pagan", "reset", "breusch_godfrey", "durbin_watson", "shapiro_wilk")
_MOST_FOR_SHAPIRO = 5000
# A column adds nothing if less than this share of its square is left beside the others.
_ALIASED = 1e-11


def residual_tests(model: Model, dataset: Dataset, lags: int) -> pl.DataFrame:
    model, lags = least_squares(model, _REQUEST), values.count("lags", lags, 1)
    if not 0 < lags <= limits.TESTED_LAGS:
        raise (LimitError if lags else OptionError)(
            f"lags= must be from 1 to {limits.TESTED_LAGS}, not {lags:,}."
        )
    check_fitted(model, dataset, _REQUEST)
    rows, timeline, earlier = _FittedRows.of(model, dataset), None, []
    if len(rows.copies) < model.row_counts.n:
        warn("Copies of a row have no order in time, so breusch_godfrey and durbin_watson are null.")
    else:
        timeline = timeline_of(dataset, model.row_counts.n)
        timeline.refuse_ties()
        earlier = [timeline.earlier_rows(lag + 1, len(rows.copies)) for lag in range(lags)]
    if model.encoder.absorbed_rank**2 > model.row_counts.n:
        warn(
            "With so few rows for each absorbed level, the residuals are not like the noise: these tests "
            "reject too often."
        )

    # Residuals that are rounding alone have nothing to test.
    floor = 8 * ROUNDING * model.moments.unshifted().norms[-len(model.outputs) :]
    found = np.full((3, len(_TESTS), len(model.outputs)), np.nan)
    for output in np.flatnonzero((model.solution.residuals.norm > floor) & (model.df_resid > 0)):
        found[..., output] = np.array(_tests(rows, int(output), timeline, earlier)).T
    columns = by_output(model, _TESTS, statistic=found[0], df=found[1], p=found[2])
    return table(columns, ["statistic", "df", "p"]).rename({"term": "test"}).cast({"df": pl.Int64})


@np.errstate(all="ignore")
def durbin_watson(timeline: Timeline, residuals: Floats) -> float:
    """NaN if no two rows are one step apart, or two share a time."""
    gaps = np.diff(timeline.places)
    if not ((gaps == 1).any() and gaps.all()):
        return np.nan
    scaled = residuals[timeline.rows] / np.abs(residuals[timeline.rows]).max()
    # A pair across a hole counts as the mean of the others, or holes would read as autocorrelation.
    squares = (np.diff(scaled)[gaps == 1] ** 2).mean() * np.count_nonzero(gaps < FAR)
    return float(squares / (scaled**2).sum())


@dataclass(frozen=True)
class _FittedRows:
    """`values` has √w [q, e, the fitted values] for one copy of each row. `cells` has a cell for each row."""

    model: Unbiased
    values: Floats
    copies: Floats
    cells: Cells | None

    @staticmethod
    def of(model: Unbiased, dataset: Dataset) -> "_FittedRows":
        counts = model.row_counts
        held, end = scratch(min(counts.n, counts.read), model.rank + 2 * len(model.outputs)), 0
        copies, cells = [], []
        parts = dataset.passes.map(partial(_FittedRows._of_batch, model, dataset.encoder), "Residuals")
        for rows, own_copies, own_cells in filter(None, parts):
            if end + len(rows) > len(held):
                held = np.concatenate([held[:end], rows])
            held[end : end + len(rows)] = rows
            end += len(rows)
            copies.append(own_copies)
            cells += own_cells
        return _FittedRows(model, held[:end], np.concatenate(copies), Cells.joined(cells) if cells else None)

    @staticmethod
    def _of_batch(
        model: Unbiased, encoder: Encoder, batch: Batch
    ) -> tuple[Floats, Floats, list[Cells]] | None:
        sample, design = encoder.sample(batch), encoder.design
        if not sample.batch.size:
            return None
        encoded, cells = design.encode(sample.batch, encoder.levels, strict=False), []
        fitted = model.solution.predict(encoded.rows) + (0.0 if encoded.effects is None else encoded.effects)
        if isinstance(design, WithinDesign):
            levels = [len(factor.index) for factor in design.absorption.factors]
            positions = design.absorption.locate(design.evaluator(sample.batch))
            cells = [Cells(positions, levels, sample.weights, sample.counts)]
        both = np.hstack([*model.influence.measured(encoded.rows), fitted.hi])
        if sample.precision is not None:
            both *= np.sqrt(sample.precision)[:, None]
        return both, sample.copies, cells

    def added(self, columns: list[Floats], target: Floats) -> tuple[float, float, int]:
        """The share of the target's square that the columns explain beyond the model, and the share left.

        With them comes the number of columns that add anything.
        """
        roots = np.sqrt(self.copies)[:, None]
        both = np.column_stack([*columns, target]) * roots
        both /= np.where((norms := column_norms(both)) > 0, norms, 1.0)
        effects = self.values[:, : self.model.rank].T @ (both * roots)
        products = both.T @ both - effects.T @ effects
        if self.cells and self.model.absorption:
            products -= explained(self.model.absorption.factors, self.cells, both)[1]
        sizes, vectors = np.linalg.eigh(products[:-1, :-1])
        gain = ((products[-1, :-1] @ vectors[:, sizes > _ALIASED]) ** 2 / sizes[sizes > _ALIASED]).sum()
        return gain, max(products[-1, -1] - gain, 0.0), int((sizes > _ALIASED).sum())


@np.errstate(divide="ignore", invalid="ignore")
def _tests(
    rows: _FittedRows, output: int, timeline: Timeline | None, earlier: list[Indices]
) -> list[tuple[float, float, float]]:
    """The statistic, the degrees of freedom and p of each test."""
    model, copies = rows.model, rows.copies
    n, df_resid, null = model.row_counts.n, model.df_resid[output], (np.nan,) * 3
    residuals, fitted = np.ascontiguousarray(rows.values[:, model.rank + output :: len(model.outputs)].T)

    def chi2(statistic: float, df: float) -> tuple[float, float, float]:
        return (statistic, df, float(f_tail(statistic / df, df, np.inf))) if df else null

    squares = residuals**2 - np.average(residuals**2, weights=copies)
    _, left, has_constant = rows.added([np.ones(len(copies))], squares)
    varies = np.abs(squares).max() > 1e-12 / n
    found = [chi2(n * max(1 - left, 0.0), n - df_resid + has_constant - 1) if varies else null]

    # If the model spans a constant, centring changes no span, and keeps the powers apart.
    spread = fitted - (0.0 if has_constant else fitted.mean())
    largest = np.abs(spread).max()
    spread = spread / largest if largest > 8 * ROUNDING * np.abs(fitted).max() else 0 * spread
    gain, left, df = rows.added([spread**2, spread**3], residuals)
    f = gain / left * (df_resid - df) / df
    found.append((f, df, float(f_tail(f, df, df_resid - df))) if 0 < df < df_resid else null)

    lagged = [np.where(at < 0, 0.0, residuals[at]) for at in earlier]
    gain, _, df = rows.added(lagged, residuals) if lagged else (0.0, 0.0, 0)
    found.append(chi2(n * gain, df))
    found.append((durbin_watson(timeline, residuals), np.nan, np.nan) if timeline else null)

    if not 3 <= n <= _MOST_FOR_SHAPIRO:
        return [*found, null]
    normal = scipy.stats.shapiro(residuals.repeat(copies.astype(np.intp)))
    return [*found, (normal.statistic, np.nan, normal.pvalue)]
