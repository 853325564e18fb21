"""Bias², variance and noise for each formula and ridge penalty, on a given design or on drawn ones."""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from lsqkit.batch import Batch, Role, batches_of
from lsqkit.data import Source
from lsqkit.errors import DataError, OptionError, warn
from lsqkit.fitting import fit_model
from lsqkit.inputs.datasets import formula_list, from_formulas
from lsqkit.inputs.tables import opened
from lsqkit.model import Unbiased
from lsqkit.numerics.extended import Floats
from lsqkit.options import Choosing, Decomposing, with_options
from lsqkit.options.values import penalties
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.executors import Passes
from lsqkit.result import Fit, model_of
from lsqkit.selection.truth_fits import Noise, TruthFit, truth_fits
from lsqkit.selection.truths import Truth, fitted_truth, source_for, truth_of
from lsqkit.spec import Spec

Asked = Sequence[tuple[Dataset, Spec]]


@with_options
def bias_variance(
    formulas: str | Sequence[str],
    data: Any,
    truth: str | Callable[[pl.DataFrame], Any] | Fit | None = None,
    sigma: float | str | None = None,
    at: Any = None,
    ridge: ArrayLike | None = None,
    *,
    draws: int = 200,
    seed: int = 0,
    **options: Unpack[Decomposing],
) -> pl.DataFrame:
    """model, ridge, bias2, variance, noise, expected_error: exact, and averaged over the rows of `at`.

    `truth` is an expression such as "x^3 - 2*x", a function of the table, or a `Fit`; `sigma` is the
    noise's standard deviation: a number, which is for a row of weight 1, or an expression for each row. For
    whichever is missing, the most flexible formula is fitted and stands in, as a column `estimated` says.

    If `data` is a function from a NumPy generator to a table, the results average over `draws` designs,
    and `mc_error` is the standard error of `expected_error`.
    """
    reading = {name: value for name, value in options.items() if name in Choosing.__annotations__}
    formulas = formula_list(formulas)
    ridges = penalties(0.0 if ridge is None else ridge, "ridge")
    if (options.get("standardize") or options.get("penalize_intercept")) and ridge is None:
        raise OptionError("standardize= and penalize_intercept= have no meaning without ridge=.")
    expression = sigma if isinstance(sigma, str) else None
    sigma = _known_sd(sigma, truth) if expression is None else 1.0

    estimated = truth is None or sigma is None
    if callable(data):
        if estimated:
            raise OptionError("Drawn designs need both truth= and sigma=.")
        if not isinstance(draws, int) or draws < 4:
            raise OptionError(f"draws= must be a whole number, at least 4, not {draws!r}.")
        generator = np.random.default_rng(seed)
        source = source_for(truth, data(generator), reading)
    else:
        given = opened(data, reading)
        source = source_for(
            truth, data if hasattr(data, "iloc") or hasattr(data, "height") else given, reading
        )
    roles: dict[str, Role] = {}
    noise = Noise(None if expression is None else truth_of(expression, source))
    true = None if truth is None else truth_of(truth, source)
    if estimated:
        also = {
            **(true.roles if true and not callable(truth) else {}),
            **(noise.sd.roles if noise.sd else {}),
        }
        richest, fitted, roles = _richest(
            formulas, given, {**reading, "weights": options.get("weights")}, also
        )
        sigma = float(richest.estimated_sd[0]) if sigma is None else sigma
        true = true or fitted_truth(richest, noise.deviations(richest, fitted))
    assert sigma is not None and true is not None

    rows = None if at is None else source_for(truth, at, {})
    study = _Study(formulas, true, roles, ridges, {**options, "ridge": 1.0}, noise, sigma**2)
    if callable(data):
        return study.table(study.drawn(lambda: source_for(truth, data(generator), reading), rows, draws))
    table = study.table(study.fixed(source, rows))
    return table.with_columns(estimated=True) if estimated else table


def _known_sd(sigma: Any, truth: Any) -> float | None:
    """What was given, or else that of a `Fit` that stands for the truth."""
    if sigma is None and isinstance(truth, Fit):
        model = model_of(truth)
        row_options = model.encoder.row_options
        if row_options.weights is not None or isinstance(row_options.sigma, str):
            raise OptionError("A weighted Fit has no one level of noise, so give sigma= with it.")
        sigma = float(model.noise_sd[0]) * (row_options.sigma or 1.0)
    if sigma is None:
        return None
    if not (isinstance(sigma, int | float | np.number) and 0 <= sigma < np.inf):
        brief = reprlib.repr(sigma)
        raise OptionError(f"sigma= must be a finite number, 0 or more, or an expression, not {brief}.")
    return float(sigma)


def _richest(
    formulas: list[str], source: Source, options: Mapping[str, Any], also: Mapping[str, Role]
) -> tuple[Unbiased, Dataset, dict[str, Role]]:
    """The fit with the most degrees of freedom, its rows, and the columns that only its output reads."""
    asked = from_formulas(formulas, source, options, also=also)
    outputs = {dataset.encoder.design.outputs for dataset, _ in asked}
    if len(outputs) > 1 or len(outputs.pop()) > 1:
        raise OptionError("Without truth= and sigma=, the formulas must share one output.")
    fits = [Unbiased.of(fit_model(*each), "errors") for each in asked]
    model = max(fits, key=lambda fit: (fit.df_model[0], -fit.solution.residuals.norm[0]))
    formula = formulas[[fit is model for fit in fits].index(True)]
    if not model.df_resid[0]:
        raise OptionError(f"{formula} leaves no rows to estimate the noise from. Give truth= and sigma=.")
    warn(f"These figures are estimates: the richest model, {formula}, stands in for what was not given.")
    design = model.encoder.design
    predictors = design.roles(outputs=False)
    return model, asked[0][0], {name: role for name, role in design.roles().items() if name not in predictors}


@dataclass(frozen=True)
class _Study:
    formulas: list[str]
    truth: Truth
    output_roles: Mapping[str, Role]
    ridges: Floats
    options: Mapping[str, Any]
    noise: Noise
    sigma2: float

    def table(self, found: Mapping[str, Floats]) -> pl.DataFrame:
        # Each formula's unpenalised rows were computed first.
        order = np.argsort(np.argsort(self.ridges > 0, kind="stable"))
        ordered = {name: each.reshape(-1, len(order))[:, order].ravel() for name, each in found.items()}
        bias2, variance, noise = map(ordered.pop, ("bias2", "variance", "noise"))
        columns = {
            "model": [formula for formula in self.formulas for _ in self.ridges],
            "ridge": np.tile(self.ridges, len(self.formulas)),
            "bias2": bias2,
            "variance": variance,
            "noise": noise,
            "expected_error": bias2 + variance + noise,
        }
        return pl.DataFrame(columns | ordered)

    @property
    def roles(self) -> dict[str, Role]:
        return {**self.truth.roles, **(self.noise.sd.roles if self.noise.sd else {})}

    def asked(self, source: Source) -> Asked:
        also = {**self.roles, **self.output_roles}
        return from_formulas(self.formulas, source, self.options, outputs=False, also=also)

    def truth_fits(self, asked: Asked, at: Source | None) -> list[TruthFit]:
        found = [one for each in asked for one in truth_fits(*each, self.truth, self.noise, self.ridges)]
        if at and self.noise.sd:
            return [replace(each, encoder=each.encoder.without_options()) for each in found]
        return found

    def rows_of(self, at: Source, asked: Asked) -> Passes:
        """These rows need weights only if the weights set the noise."""
        roles = {name: role for each, _ in asked for name, role in each.encoder.design.roles(False).items()}
        try:
            weights = {} if self.noise.sd else asked[0][0].encoder.row_options.inputs(at)
        except DataError:
            raise DataError(
                "at= lacks the weights, which set the noise of its rows. "
                "Give weights= as a column of both tables, or sigma= as an expression."
            ) from None
        return Passes(at.scan({**self.roles, **weights, **roles}), self.options.get("executor"))

    def fixed(self, source: Source, at: Source | None) -> dict[str, Floats]:
        asked = self.asked(source)
        passes = asked[0][0].passes if at is None else self.rows_of(at, asked)
        parts = []
        for fit in self.truth_fits(asked, at):
            if (sums := passes.reduce(fit.sums, "Averaging")) is None:
                raise DataError("at= has no complete rows.")
            parts.append(sums[1:] / sums[0])
        bias2, *scaled = np.hstack(parts)
        inherited, variance, noise = self.sigma2 * np.array(scaled)
        return {"bias2": np.maximum(bias2 - inherited, 0.0), "variance": variance, "noise": noise}

    def drawn(self, draw: Callable[[], Source], at: Source | None, draws: int) -> dict[str, Floats]:
        """Without `at`, each pair of designs is judged on a fresh draw, which `mc_error` then covers.

        Two designs err independently, so the mean product of their mean errors is bias². The rest of
        the mean square is the spread of the conditional means, which is variance.
        """
        products, totals, noises = [], [], []
        for _ in range(-(-draws // 2)):
            pair = [self.asked(draw()) for _ in range(2)]
            passes = self.rows_of(at, pair[0]) if at else self.asked(draw())[0][0].passes
            batches = list(batches_of(passes.scan))
            (first, variance, noise), (second, other, _) = (
                _by_row(self.truth_fits(asked, at), batches) for asked in pair
            )
            products.append((first * second).mean(axis=1))
            totals.append((first**2 + second**2 + self.sigma2 * (variance + other)).mean(axis=1) / 2)
            noises.append(self.sigma2 * noise.mean(axis=1))
        bias2 = np.maximum(np.mean(products, axis=0), 0.0)
        error = np.std(np.add(totals, noises), axis=0, ddof=1) / np.sqrt(len(totals))
        variance, noise = np.mean(totals, axis=0) - bias2, np.mean(noises, axis=0)
        return {"bias2": bias2, "variance": variance, "noise": noise, "mc_error": error}


def _by_row(fits: Sequence[TruthFit], batches: Sequence[Batch]) -> tuple[Floats, Floats, Floats]:
    """(formulas × penalties, rows) mean errors, and the fits' and the noise's variances over σ²."""
    found = [[part for batch in batches if (part := fit.at(batch))] for fit in fits]
    if not found[0]:
        raise DataError("There are no complete rows to average over.")
    errors = np.block([[part[0][..., 0] for part in row] for row in found])
    variances, noise = (np.block([[part[k] for part in row] for row in found]) for k in (1, 2))
    return errors, variances, noise
