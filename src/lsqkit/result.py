"""The `Fit`. Its methods delegate, and import what is heavy only when they are called."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

import numpy as np
from numpy.typing import ArrayLike

from lsqkit.fitting import update_model
from lsqkit.model import Model, Unbiased
from lsqkit.numerics.extended import Floats, Mask
from lsqkit.options import (
    ColumnOption,
    Ordering,
    Plotting,
    Refitting,
    Reporting,
    Texts,
    Weights,
    with_options,
)
from lsqkit.passes.dataset import Dataset
from lsqkit.predict import direct, streams
from lsqkit.predict.new_data import (
    DIAGNOSING,
    INTERVALS,
    PREDICTING,
    REFITTING,
    UPDATING,
    Needs,
    new_rows,
    rows_as_fitted,
)
from lsqkit.report.maketables import ForMaketables

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Names: TypeAlias = str | Sequence[str]
At: TypeAlias = Mapping[str, Any] | None


def model_of(fit: "Fit") -> Model:
    """For the package's own use. The model is no part of the public interface."""
    return fit._model


def _read_only(array: Floats) -> Floats:
    view = array.view()
    view.flags.writeable = False
    return view


@dataclass(frozen=True, eq=False, repr=False)
class Fit(ForMaketables):
    """A fitted linear model. It is immutable and pickles. No training row is saved or pickled with it.

    Methods that take `data` accept whatever the fit did, with the same reading options. After
    `fit_arrays`, `data` is X, followed by y where the outputs are needed.
    """

    _model: Model

    @property
    def terms(self) -> list[str]:
        """The names of the design's columns, in the order of `coef`."""
        return list(self._model.columns.names)

    @property
    def outputs(self) -> list[str]:
        """The names of what was fitted."""
        return list(self._model.outputs)

    @property
    def notes(self) -> list[str]:
        """Sentences to read: rows dropped and why, aliased terms and on what."""
        return list(self._model.notes)

    @property
    def coef(self) -> Floats:
        """(terms,), or (terms, outputs) if y was a matrix. NaN for an aliased term."""
        return self._shaped(self._model.coef)

    @property
    def std_error(self) -> Floats:
        """Shaped like `coef`. NaN where a coefficient has none."""
        return self._shaped(self._model.std_error)

    @property
    def coef_cov(self) -> Floats:
        """(terms, terms), or (outputs, terms, terms) if y was a matrix. NaN if aliased or unknown."""
        found = self._model.coef_cov()
        return found[0] if self._model.spec.vector else found

    @property
    def n(self) -> int:
        """The rows used, each as many times as its count."""
        return self._model.row_counts.n

    @property
    def rank(self) -> int | None:
        """The number of terms that are not aliased. None for a lasso, and for a ridge past the limits."""
        return self._model.known_rank()

    @property
    def df_resid(self) -> float | Floats:
        """n − rank, less the absorbed factors' rank. A penalty leaves more, and a number for each output."""
        model = self._model
        is_one_count = model.has_whole_df and not np.ptp(model.df_resid)
        return int(model.df_resid[0]) if is_one_count else self._per_output(model.df_resid)

    @property
    def r2(self) -> float | Floats:
        """R², for each output if y was a matrix. It is uncentred if there is no intercept."""
        return self._per_output(self._model.overall_shares()[0])

    @property
    def sigma(self) -> float | Floats:
        """The residual standard deviation, for each output if y was a matrix."""
        return self._per_output(self._model.estimated_sd)

    @property
    def ridge(self) -> float | Floats:
        """The ridge penalty, for each output if y was a matrix."""
        return self._penalty("ridge")

    @property
    def lasso(self) -> float | Floats:
        """The lasso penalty, for each output if y was a matrix."""
        return self._penalty("lasso")

    @property
    def residual_cov(self) -> Floats:
        """(outputs, outputs): the weighted residual products, divided by `df_resid`."""
        sd = self._model.estimated_sd
        return self.residual_corr * sd * sd[:, None]

    @property
    def residual_corr(self) -> Floats:
        """(outputs, outputs): the correlation of the weighted residuals."""
        return _read_only(self._model.residual_correlation)

    @property
    def loglik(self) -> float:
        """The normal log-likelihood, joint over the outputs."""
        from lsqkit.inference import tables

        return tables.joint_loglik(self._model)

    @property
    def digits(self) -> float:
        """The digits vouched for in the worst coefficient, against its size or its standard error."""
        return self._model.digits

    @property
    def solver(self) -> str:
        """A few words that name the method that ran. The data's shape chooses it."""
        return self._model.solution.method

    def coefficients(self, level: float = 0.95) -> "pl.DataFrame":
        """output, term, estimate, std_error, t, p, conf_low, conf_high"""
        from lsqkit.inference import tables

        return tables.coefficients(self._model, level)

    def statistics(self) -> "pl.DataFrame":
        """One row for each output: n, rank, sigma, R², F, the likelihood, and χ² if the noise is known."""
        from lsqkit.inference import tables

        return tables.statistics(self._model)

    def smooths(self) -> "pl.DataFrame":
        """output, term, edf, penalty: a row for each curve of each s()."""
        from lsqkit.inference import tables

        return tables.smooths(self._model)

    @with_options
    def effects(self, data: Any = None, **options: Unpack[Ordering]) -> "pl.DataFrame":
        """output, factor, level, estimate: the effects of the absorbed factors.

        With `data`, each row's own effects instead, in a column for each factor.
        """
        from lsqkit.absorbed.effects import effects, effects_by_row

        if data is None or not self._model.absorption:
            return effects(self._model)
        return effects_by_row(self._model, self._rows(data, None, options, needs=PREDICTING))

    @with_options
    def event_study(
        self, data: Any = None, by: str = "period", level: float = 0.95, **options: Unpack[Weights]
    ) -> "pl.DataFrame":
        """The averages of the terms of sunab(): by "period", or from period 0 on by "cohort" or for "all".

        Each term weighs as much as its rows in `data`, which by default are those that were fitted.
        """
        from lsqkit.questions.event_study import event_study

        return event_study(Unbiased.of(self._model, "event_study()"), data, by, level, options)

    @with_options
    def used(self, data: Any, y: ArrayLike | None = None, **options: Unpack[Weights]) -> Mask:
        """True for each row that the fit used. It warns if these are not the rows that were fitted."""
        return streams.used(self._model, rows_as_fitted(self._model, data, options, y))

    def instrument_tests(self) -> "pl.DataFrame":
        """output, test, term, statistic, df_num, df_den, p: strength, endogeneity and validity."""
        from lsqkit.inference import instruments

        return instruments.instrument_tests(self._model)

    def first_stage(self, level: float = 0.95) -> "pl.DataFrame":
        """As `coefficients`, with each instrumented term as the output."""
        from lsqkit.inference import instruments

        return instruments.first_stage(self._model, level)

    @with_options
    def anderson_rubin(self, data: Any, level: float = 0.95, **options: Unpack[Refitting]) -> "pl.DataFrame":
        """output, term, conf_low, conf_high: each piece of a confidence set that allows weak instruments."""
        from lsqkit.questions.anderson_rubin import anderson_rubin

        return anderson_rubin(self._model, self._rows(data, None, options, needs=REFITTING), level)

    def anova(self, type: int = 2) -> "pl.DataFrame":
        """Each term after those before it (type 1), all that do not contain it (2), or all others (3).

        Type 3 is that of sum contrasts, whatever the baselines.
        """
        from lsqkit.inference import anova

        return anova.anova(Unbiased.of(self._model, "anova()"), type)

    def manova(self, type: int = 2) -> "pl.DataFrame":
        """The four multivariate tests of each term, or Wald's χ² if the noise covariance is known."""
        from lsqkit.inference import anova

        return anova.manova(Unbiased.of(self._model, "manova()"), type)

    def vif(self) -> "pl.DataFrame":
        """term, gvif, df"""
        from lsqkit.inference import anova

        return anova.vif(Unbiased.of(self._model, "vif()"))

    def test(self, *hypotheses: str) -> "pl.DataFrame":
        """A joint Wald test, such as `test("a = b", "c = 0")`: output, f, df_num, df_den, p.

        The name of a factor or an interaction tests that all its coefficients are 0.
        """
        from lsqkit.inference import anova

        return anova.wald_test(Unbiased.of(self._model, "test()"), hypotheses)

    @with_options
    def bootstrap(
        self,
        hypotheses: Names,
        data: Any,
        y: ArrayLike | None = None,
        *,
        draws: int = 9999,
        seed: int = 0,
        level: float = 0.95,
        distribution: str = "rademacher",
        **options: Unpack[Refitting],
    ) -> "pl.DataFrame":
        """output, hypothesis, estimate, t, p, conf_low, conf_high, draws: the wild cluster bootstrap.

        Each hypothesis, such as "x = 0", is tested alone. `distribution="webb"` is for very few clusters.
        """
        from lsqkit.questions.bootstrap import bootstrap

        rows = self._rows(data, y, options, needs=REFITTING)
        return bootstrap(
            self._model, hypotheses, rows, draws=draws, seed=seed, level=level, distribution=distribution
        )

    @with_options
    def residual_tests(
        self, data: Any, y: ArrayLike | None = None, *, lags: int = 1, **options: Unpack[Refitting]
    ) -> "pl.DataFrame":
        """output, test, statistic, df, p: for unequal variances, the shape, autocorrelation and normality."""
        from lsqkit.questions.residual_tests import residual_tests

        return residual_tests(self._model, self._rows(data, y, options, needs=REFITTING), lags)

    def estimate(self, *expressions: str, level: float = 0.95) -> "pl.DataFrame":
        """Functions of the coefficients, such as "a - b" or "a / b", with errors by the delta method."""
        from lsqkit.questions.expressions import estimate

        return estimate(Unbiased.of(self._model, "estimate()"), expressions, level)

    def means(
        self, factor: Names, by: Names | None = None, at: At = None, level: float = 0.95
    ) -> "pl.DataFrame":
        """The fitted mean at each level, with the levels of other factors weighing equally.

        Numeric columns stand at their means, unless `at` gives values, as in {"x": 10} or {"x": [10, 20]}.
        """
        from lsqkit.questions.means import means

        return means(Unbiased.of(self._model, "means()"), factor, by, at, level)

    def pairwise(
        self,
        factor: Names,
        by: Names | None = None,
        at: At = None,
        adjust: str | None = None,
        level: float = 0.95,
        against: Any = None,
    ) -> "pl.DataFrame":
        """The differences between `means`: of all pairs, or of each other level less the one `against`.

        `adjust` is then "tukey" or "dunnett" by default. It may be "holm", "bonferroni" or "none".
        """
        from lsqkit.questions.means import pairwise

        return pairwise(
            Unbiased.of(self._model, "pairwise()"),
            factor,
            by,
            at,
            adjust=adjust,
            level=level,
            against=against,
        )

    def trends(
        self, factor: str, degree: int = 2, by: Names | None = None, at: At = None, level: float = 0.95
    ) -> "pl.DataFrame":
        """The orthonormal polynomial contrasts of `means`, over the levels' own numbers or else 1, 2, 3…"""
        from lsqkit.questions.means import trends

        return trends(Unbiased.of(self._model, "trends()"), factor, by, at, degree=degree, level=level)

    @with_options
    def slopes(
        self, predictor: Names, data: Any, level: float = 0.95, **options: Unpack[Weights]
    ) -> "pl.DataFrame":
        """The mean of the fit's derivative, or for a factor of each level less the baseline.

        The rows are chosen and weighted as the fit's were. `weights=1` gives their plain mean.
        """
        from lsqkit.questions.slopes import slopes

        return slopes(Unbiased.of(self._model, "slopes()"), predictor, data, options, level)

    @with_options
    def predict(self, data: Any, **options: Unpack[Ordering]) -> Floats:
        """One row out for each row in. NaN, with one warning, where the fit cannot say."""
        fit = direct.predict(self._model, data, options)
        return fit[:, 0] if self._model.spec.vector else fit

    @with_options
    def residuals(self, data: Any, y: ArrayLike | None = None, **options: Unpack[Ordering]) -> Floats:
        """The outputs less `predict`, for any rows."""
        dataset = self._rows(data, y, options, needs=Needs(outputs=True))
        found = streams.residuals(self._model, dataset)
        return found[:, 0] if self._model.spec.vector else found

    @with_options
    def score(self, data: Any, y: ArrayLike | None = None, **options: Unpack[Weights]) -> "pl.DataFrame":
        """output, n, mse, rmse, mae, r2, for any rows. They are weighted if they have the fit's weights."""
        from lsqkit.predict.scores import SCORING, errors, score

        return score(self._model, errors(self._model, self._rows(data, y, options, needs=SCORING)))

    @with_options
    def intervals(self, data: Any, level: float = 0.95, **options: Unpack[Weights]) -> "pl.DataFrame":
        """output, fit, se_fit, conf_low, conf_high, pred_low, pred_high. Only the last two need weights."""
        parts = streams.intervals(self._model, self._rows(data, None, options, needs=INTERVALS), level)
        return streams.as_table(self._model, streams.joined(self._model, parts, streams.INTERVAL_COLUMNS))

    @with_options
    def diagnostics(
        self, data: Any, y: ArrayLike | None = None, **options: Unpack[Weights]
    ) -> "pl.DataFrame":
        """fitted, residual and, for the training rows, leverage, cooks_distance, rstudent, loo_residual."""
        dataset = self._rows(data, y, options, needs=DIAGNOSING)
        return streams.as_table(self._model, streams.diagnostics(self._model, dataset))

    def invert(
        self,
        y: ArrayLike,
        level: float = 0.95,
        *,
        replicates: ArrayLike = 1,
        weights: ColumnOption = None,
        sigma: ColumnOption = None,
    ) -> "pl.DataFrame":
        """y, x, conf_low, conf_high: the x that gives each reading y, itself a mean of `replicates`."""
        from lsqkit.predict import calibration

        options = {"replicates": replicates, "weights": weights, "sigma": sigma}
        return calibration.invert(self._model, y, level, options)

    def detection_limits(
        self,
        alpha: float = 0.05,
        beta: float = 0.05,
        *,
        replicates: int = 1,
        weights: str | float | None = None,
        sigma: str | float | None = None,
    ) -> "pl.DataFrame":
        """output, decision, detection, quantification: the limits of ISO 11843 and DIN 32645, in x."""
        from lsqkit.predict import detection

        options = {"replicates": replicates, "weights": weights, "sigma": sigma}
        return detection.detection_limits(self._model, alpha, beta, options)

    @with_options
    def lack_of_fit(
        self, data: Any, y: ArrayLike | None = None, **options: Unpack[Weights]
    ) -> "pl.DataFrame":
        """output, f, df_num, df_den, p: the model's shape, tested against the scatter of repeated rows."""
        from lsqkit.predict.lack_of_fit import lack_of_fit

        return lack_of_fit(self._model, self._rows(data, y, options, needs=DIAGNOSING))

    @with_options
    def update(self, data: Any, y: ArrayLike | None = None, **options: Unpack[Weights]) -> "Fit":
        """A new fit, equal to one fit of the old and the new rows."""
        return Fit(update_model(self._model, self._rows(data, y, options, needs=UPDATING)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write versioned JSON, whole or not at all. It holds sums of the rows, which is not anonymity."""
        from lsqkit.storage import document, fields

        document.write(fields.content_of(self._model), path)

    def summary(self, full: bool = False, width: int = 80) -> str:
        """What `print` shows. `full` lists every term of every output."""
        from lsqkit.report import summary, text

        return text.as_text(summary.summarise(self._model, summary.FULL if full else summary.SCREEN), width)

    @with_options
    def plot(
        self,
        data: Any,
        y: ArrayLike | None = None,
        *,
        which: Texts = None,
        ax: "Axes | None" = None,
        **options: Unpack[Plotting],
    ) -> "Figure":
        """The curve or the means, and plots of the residuals. `which` names panels, and `ax` can take one."""
        from lsqkit.report.plots import fit, labels

        return fit.plot_fit(self._model, *labels.plotted_rows(self._model, data, y, options), which, ax)

    @with_options
    def plot_added_variables(
        self,
        data: Any,
        y: ArrayLike | None = None,
        *,
        terms: Texts = None,
        which: Texts = None,
        ax: "Axes | None" = None,
        **options: Unpack[Plotting],
    ) -> "Figure":
        """The output against each term, after both have lost what the other terms explain."""
        from lsqkit.report.plots import fit, labels

        rows, ids = labels.plotted_rows(self._model, data, y, options)
        return fit.plot_added_variables(self._model, rows, ids, terms=terms, which=which, ax=ax)

    def plot_coefficients(
        self, level: float = 0.95, terms: Texts = None, *, which: Texts = None, ax: "Axes | None" = None
    ) -> "Figure":
        """Each coefficient with its confidence interval. `terms` chooses some, by name or by pattern."""
        from lsqkit.report.plots.coefficients import coefficient_sheet

        return coefficient_sheet(self._model, level, terms).shown(which, ax)

    @with_options
    def report(self, data: Any, path: Any, y: Any = None, **options: Unpack[Reporting]) -> None:
        """Write one self-contained HTML page with the summary, the tables asked for and the plots.

        After `fit_arrays`, call it as `report(X, y, path)` or as `report(X, path, y)`.
        """
        from lsqkit.report import page, requests
        from lsqkit.report.plots import labels

        if isinstance(y, str | os.PathLike):
            path, y = y, path
        rows, ids = labels.plotted_rows(self._model, data, y, options)
        tables = requests.answers(self._model, rows, options)
        level, title = requests.level_of(options), options.get("title")
        page.write_report(
            self._model, rows, path, tables=tables, level=level, title=title, data=data, ids=ids
        )

    def _repr_html_(self) -> str:
        from lsqkit.report import summary, text

        return text.as_html(summary.summarise(self._model))

    def __repr__(self) -> str:
        return self.summary()

    def _rows(self, data: Any, y: Any, options: Mapping[str, Any], needs: Needs) -> Dataset:
        return new_rows(self._model.encoder, data, y, options, needs)

    def _penalty(self, name: str) -> float | Floats:
        values = self._model.penalty(name)
        return 0.0 if values is None else self._per_output(values)

    def _shaped(self, matrix: Floats) -> Floats:
        return _read_only(matrix[:, 0] if self._model.spec.vector else matrix)

    def _per_output(self, values: Floats) -> float | Floats:
        return float(values[0]) if self._model.spec.vector else _read_only(np.asarray(values))
