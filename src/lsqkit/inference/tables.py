"""The tables with a row for each term or output."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from lsqkit.errors import OptionError
from lsqkit.estimators.instrumented import Instrumented
from lsqkit.inference import likelihood, terms
from lsqkit.inference.distributions import f_tail
from lsqkit.inference.statistics import adjusted_r2, information_criteria, t_tests
from lsqkit.linalg.extended import Floats, Indices
from lsqkit.model import Model, Oblique, Unbiased


def table(columns: Mapping[str, Any], nullable: Sequence[str] = ()) -> pl.DataFrame:
    """In `nullable` columns, NaN stands for a cell that does not apply."""
    return pl.DataFrame(
        [pl.Series(name, values, nan_to_null=name in nullable) for name, values in columns.items()]
    )


def by_output(model: Model, labels: Sequence[str], **columns: Floats | Indices) -> dict[str, Any]:
    """Stack (labels, outputs) matrices, one output after another."""
    shape = (len(labels), len(model.outputs))
    names = {"output": [output for output in model.outputs for _ in labels], "term": [*labels] * shape[1]}
    return names | {name: np.broadcast_to(values, shape).ravel("F") for name, values in columns.items()}


def coefficients(model: Model, level: float) -> pl.DataFrame:
    """What a coefficient cannot have is null, and what it has but is undefined is NaN."""
    tests = t_tests(model.coef, model.std_error, model.df_limits, level)
    result = table(
        by_output(model, model.columns.names, estimate=model.coef, std_error=model.std_error, **tests)
    )
    if model.testable.all():
        return result
    testable = pl.Series(model.testable.ravel("F"))
    known = testable | pl.col("std_error").is_not_nan()
    return result.with_columns(pl.when(testable).then(pl.col(*tests)), pl.when(known).then("std_error"))


def marginal_loglik(model: Model) -> Floats:
    norm, log_precision = model.likelihood_terms()
    known_sd = model.noise_sd if model.noise_is_known else None
    return likelihood.marginal(norm, model.row_counts.n, log_precision, known_sd)


def joint_loglik(model: Model) -> float:
    total, noise_cov = float(marginal_loglik(model).sum()), model.spec["noise_cov"]
    if len(model.outputs) == 1 or (model.noise_is_known and noise_cov is None):
        return total
    if isinstance(model, Oblique):
        return np.nan
    residuals = model.solution.residuals.norm, model.residual_correlation
    return total + likelihood.dependence(*residuals, model.row_counts.n, model.df_resid.max(), noise_cov)


def _overall_test(model: Model) -> dict[str, Floats]:
    """That every coefficient but the intercept is 0."""
    if isinstance(model, Unbiased) and not model.refusal("anova()"):
        columns = range(int(model.columns.layout.intercept), len(model.columns.names))
        slopes = terms.sequential(model.factorization, columns)
        if slopes.df:
            f = model.covariance.f_statistic(slopes.directions, slopes.values)
            return {"f_statistic": f, "f_pvalue": f_tail(f, slopes.df, model.covariance.df)}
    return dict.fromkeys(("f_statistic", "f_pvalue"), np.full(len(model.outputs), np.nan))


def statistics(model: Model) -> pl.DataFrame:
    n, m, unbiased = model.row_counts.n, len(model.outputs), model.has_whole_df
    residual, df_resid = model.solution.residuals.norm, model.df_resid
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        r2, unexplained = model.shares()
        within = {}
        if model.absorption:
            within, unexplained = {"r2_within": r2}, (residual / model.absorption.total) ** 2
            r2 = 1 - unexplained
        columns = {
            "output": model.outputs,
            "n": [n] * m,
            "rank": pl.Series([model.known_rank()] * m, dtype=pl.Int64),
            "df_resid": df_resid.astype(np.int64) if unbiased else df_resid,
            "sigma": model.estimated_sd,
            "rss": residual**2,
            "r2": r2,
            "adj_r2": adjusted_r2(unexplained, n - model.is_centred, df_resid),
            **within,
            **_overall_test(model),
            **information_criteria(
                marginal_loglik(model), n - df_resid + (not model.noise_is_known) * model.noise_parameters, n
            ),
        }
        if model.noise_is_known:
            chi2 = (residual / model.noise_sd) ** 2
            p = f_tail(chi2 / df_resid, df_resid, np.inf) if unbiased else np.full(m, np.nan)
            columns |= {"chi2": chi2, "chi2_pvalue": p}
    unknown = ["df_resid", "sigma", "adj_r2"] if np.isnan(df_resid).any() else []
    nullable = ["f_statistic", "f_pvalue", "chi2_pvalue", "loglik", "aic", "bic", *unknown]
    return table(columns | model.statistics(), nullable)


def instrument_tests(model: Model) -> pl.DataFrame:
    if not isinstance(model, Instrumented):
        raise OptionError("This fit has no instruments. They are written as in y ~ x | d ~ z.")
    tests, names = zip(*model.test_names, strict=True)
    statistic, df_num, df_den = model.tests.swapaxes(0, 1)
    # Sargan's statistic is χ², which has no second degrees of freedom.
    chi2 = np.isnan(df_den)
    p = f_tail(statistic / np.where(chi2, df_num, 1), df_num, np.where(chi2, np.inf, df_den))
    columns = by_output(model, tests, statistic=statistic, df_num=df_num.astype(np.int64), df_den=df_den, p=p)
    labels = {
        "output": columns.pop("output"),
        "test": columns.pop("term"),
        "term": names * len(model.outputs),
    }
    return table(labels | columns, ["statistic", "df_den", "p"])
