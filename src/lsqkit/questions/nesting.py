"""The F tests between nested fits.

A fit holds no rows, so nesting is read from the sums. In the larger fit's orthonormal coordinates, the
smaller's must be orthonormal too, and the step between the fits must account for the change in residuals.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from lsqkit.batch import Batch, Column, Labels
from lsqkit.batch.spelling import BOOLEAN
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.protocol import INTERCEPT
from lsqkit.design.syntax import Node
from lsqkit.errors import OptionError, counted
from lsqkit.inference.combinations import coefficients
from lsqkit.inference.distributions import f_tail
from lsqkit.inference.terms import complement
from lsqkit.model import Covariance, Sandwich, Unbiased
from lsqkit.numerics.extended import Floats, column_norms
from lsqkit.passes.row_options import RowOptions
from lsqkit.predict.prediction import place, predictions
from lsqkit.questions.predictors import Predictors

_AGREEMENT = 1e-7
_TRIAL_ROWS_PER_TERM = 25
_MOST_TRIAL_CELLS = 1 << 26


def anova(models: Sequence[Unbiased]) -> pl.DataFrame:
    """As in R, the largest fit gives σ to every test. Robust errors are those of each pair's larger fit."""
    if len(models) < 2:
        raise OptionError("lsqkit.anova() compares a list of two or more fits. For one, call fit.anova().")
    models = sorted(models, key=lambda model: -model.df_resid[0])
    rows = [{}, *(_test(small, large, models[-1]) for small, large in pairwise(models))]
    parts = [
        pl.DataFrame(
            {
                "model": _label(model),
                "output": model.outputs,
                "df_resid": model.df_resid.astype(np.int64),
                "rss": model.solution.residuals.norm**2,
                **test,
            },
            nan_to_null=True,
        )
        for model, test in zip(models, rows, strict=True)
    ]
    table = pl.concat(parts, how="diagonal").cast({"df": pl.Int64})
    return table if len(table) > len(models) else table.drop("output")


def _label(model: Unbiased) -> str:
    design = model.encoder.design
    return design.text if isinstance(design, FormulaDesign) else counted(len(design.measured), "column")


def _refusal(small: Unbiased, large: Unbiased, cause: str) -> OptionError:
    return OptionError(f"lsqkit.anova() cannot compare {_label(small)!r} with {_label(large)!r}: {cause}.")


def _test(small: Unbiased, large: Unbiased, largest: Unbiased) -> dict[str, Any]:
    if small.outputs != large.outputs:
        raise _refusal(small, large, "their outputs differ")
    if (n := small.row_counts.n) != large.row_counts.n:
        raise _refusal(
            small, large, f"they are not on the same rows, but on {n:,} and {large.row_counts.n:,}"
        )
    df = int(small.df_resid[0] - large.df_resid[0])
    covariance = largest.covariance
    if isinstance(covariance, Sandwich):
        # A pair with classical errors still takes σ from the largest fit.
        covariance = Covariance(
            largest.noise_sd, np.inf if largest.noise_is_known else largest.df_resid[0], ""
        )
    if small.absorbed_names == large.absorbed_names:
        directions, values = _added(small, large, df)
        sum_sq = (values**2).sum(axis=0)
    else:
        _check_absorbs_more(small, large)
        sum_sq = small.solution.residuals.norm**2 - large.solution.residuals.norm**2
    if df and isinstance(large.covariance, Sandwich):
        f, df_den = large.covariance.f_test(directions, values)
    else:
        with np.errstate(divide="ignore", invalid="ignore"):
            f, df_den = sum_sq / df / covariance.scale**2, np.array(covariance.df)
    return {"df": df, "sum_sq": sum_sq, "f": f, "p": f_tail(f, df, df_den)}


def _check_absorbs_more(small: Unbiased, large: Unbiased) -> None:
    """Fits that absorb other factors share no coordinates, so the names and the outputs' totals serve."""
    if isinstance(large.covariance, Sandwich) or {small.kind, large.kind} != {"ordinary"}:
        raise _refusal(small, large, "only least squares with classical errors can test absorbed factors")
    terms = [{*model.columns.names, *map("| {}".format, model.absorbed_names)} for model in (small, large)]
    if not (large.absorption and terms[0] <= terms[1] | {INTERCEPT} and _offsets(small) == _offsets(large)):
        raise _refusal(small, large, "the larger must have every term and absorbed factor of the smaller")
    total = small.absorption.total if small.absorption else small.moments.total_norms(intercept=True)
    if not np.allclose(total, large.absorption.total, rtol=1e-12, atol=0):
        raise _refusal(small, large, "they are not on the same rows and weights")


def _added(small: Unbiased, large: Unbiased, df: int) -> tuple[Floats, Floats]:
    """The orthonormal directions that the larger fit adds, and how far it moves along each."""
    found = _by_name(small, large) or _by_trial(small, large)
    if found is None:
        raise _refusal(small, large, "to be seen as nested, the larger must have every term of the smaller")
    basis, step = found
    norms = small.solution.residuals.norm, large.solution.residuals.norm
    allowed = _AGREEMENT * norms[0] + 1e-13 * column_norms(large.factorization.cholesky.effects.hi)
    if not (
        len(basis) - basis.shape[1] == df
        and np.allclose(basis.T @ basis, np.eye(basis.shape[1]), rtol=0, atol=_AGREEMENT)
        and (column_norms(basis.T @ step) <= allowed).all()
        and (np.abs(np.hypot(norms[1], column_norms(step)) - norms[0]) <= allowed).all()
    ):
        raise _refusal(small, large, "they are not nested least squares fits on the same rows and weights")
    directions = complement(basis)
    return directions, directions @ step


def _by_name(small: Unbiased, large: Unbiased) -> tuple[Floats, Floats] | None:
    """The smaller fit's coordinates in the larger's, and the step between the fits, if they share terms."""
    places = {name: k for k, name in enumerate(large.columns.names)}
    if not places.keys() >= set(small.columns.names) or _offsets(small) != _offsets(large):
        return None
    root = large.factorization.working_columns.user_columns(large.factorization.cholesky.root)
    shared = root[:, [places[name] for name in small.columns.names]]
    step = root @ coefficients(large) - shared @ coefficients(small)
    return (shared @ small.factorization.sensitivity).hi, step.hi


def _offsets(model: Unbiased) -> set[Node]:
    design = model.encoder.design
    return set(design.formula.offsets) if isinstance(design, FormulaDesign) else set()


def _by_trial(small: Unbiased, large: Unbiased) -> tuple[Floats, Floats] | None:
    """As `_by_name`, from made-up rows, for x within poly(x, 3), I(a + b) within a + b, and the like."""
    size = _TRIAL_ROWS_PER_TERM * (large.rank + 10)
    has_formulas = all(isinstance(model.encoder.design, FormulaDesign) for model in (small, large))
    if large.absorption or size * large.rank > _MOST_TRIAL_CELLS or not has_formulas:
        return None
    settings = _trial_columns(large, size)
    if not set(small.encoder.design.roles(outputs=False)) <= {node.text for node in settings}:
        return None
    of_small, small_fit = _placed(small, settings, size)
    of_large, large_fit = _placed(large, settings, size)
    wanted = np.hstack([of_small, large_fit - small_fit])
    usable = np.isfinite(wanted).all(axis=1)
    found = np.linalg.lstsq(of_large[usable], wanted[usable])[0]
    return found[:, : of_small.shape[1]], found[:, of_small.shape[1] :]


def _trial_columns(model: Unbiased, size: int) -> dict[Node, Column]:
    """Levels at random, and numbers across their range but crowded at its ends, where knots may be."""
    rng = np.random.default_rng(0)
    predictors = Predictors.of(model, "lsqkit.anova()")
    assert model.row_counts.extent is not None
    ranges = dict(zip(predictors.design.measured, model.row_counts.extent.T, strict=True))
    columns: dict[Node, Column] = {}
    for name in predictors.design.roles(outputs=False):
        node = Node("name", name)
        kind = predictors.design.kinds[name]
        if node in predictors.factors or kind == "label":
            levels = predictors.levels_of(node).names if node in predictors.factors else BOOLEAN
            columns[node] = Labels(rng.integers(len(levels), size=size, dtype=np.int32), levels)
        else:
            low, high = ranges.get(name, (0, 2 * model.row_counts.means.get(name, 1)))
            values = low + (high - low) * rng.beta(0.3, 0.3, size)
            columns[node] = predictors.from_seconds(name, values * (86_400 if kind == "date" else 1))
    return columns


def _placed(model: Unbiased, settings: dict[Node, Column], size: int) -> tuple[Floats, Floats]:
    """The rows' orthonormal coordinates and fitted values, with NaN where the fit cannot say."""
    batch = Predictors.of(model, "lsqkit.anova()").supposing(Batch({}, size, str), settings).batch
    placed = place(model, replace(model.encoder, row_options=RowOptions(), trusting=False), batch)
    coordinates = model.factorization.whitening(placed.rows)
    fitted = predictions(model, placed)["fit"]
    return placed.scattered(coordinates), placed.scattered(fitted)
