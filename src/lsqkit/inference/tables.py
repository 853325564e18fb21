"""The tables with a row for each term or output, and the likelihood among their statistics."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from lsqkit.errors import OptionError
from lsqkit.estimators.smooth import Smoothed
from lsqkit.inference import terms
from lsqkit.inference.distributions import f_tail, t_tests
from lsqkit.model import Model, Unbiased
from lsqkit.numerics.extended import Floats, Indices, Mask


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
    numbers = tested(
        model.coef.T, model.std_error.T, model.coef_df.T, model.testable.T, level, model.df_differ
    )
    return table(by_output(model, model.columns.names)).hstack(numbers)


def smooths(model: Model) -> pl.DataFrame:
    if not isinstance(model, Smoothed):
        raise OptionError("This fit has no smooths. Write one in the formula, as in y ~ s(x).")
    return table(
        by_output(model, [each.name for each in model.splines], edf=model.edf, penalty=model.penalties)
    )


def tested(
    estimate: Floats, std_error: Floats, df: Floats, testable: Mask, level: float, shows_df: bool = False
) -> pl.DataFrame:
    """A row for each coefficient. What one cannot have is null, and what it has but is undefined is NaN."""
    tests = ({"df": df} if shows_df else {}) | t_tests(estimate, std_error, df, level)
    columns = {"estimate": estimate, "std_error": std_error, **tests}
    result = table({name: values.ravel() for name, values in columns.items()})
    if testable.all():
        return result
    shown = pl.Series(testable.ravel())
    known = shown | pl.col("std_error").is_not_nan()
    return result.with_columns(pl.when(shown).then(pl.col(*tests)), pl.when(known).then("std_error"))


def normal_loglik(
    norm: Floats, n: Floats | int, log_precision: Floats | float, known_sd: Floats | None
) -> Floats:
    """Of each output alone, from the norm of its weighted residuals. σ is known or at its maximum."""
    with np.errstate(divide="ignore", over="ignore"):
        sd = norm / np.sqrt(n) if known_sd is None else known_sd
        misfit = n if known_sd is None else (norm / known_sd) ** 2
        return np.asarray((log_precision - misfit) / 2 - n * (np.log(2 * np.pi) / 2 + np.log(sd)))


def _dependence(norm: Floats, correlation: Floats, n: int, df_resid: float, known: Floats | None) -> float:
    """What the covariance between outputs adds to the sum of their marginal log-likelihoods."""
    if known is None:
        sign, log_determinant = np.linalg.slogdet(correlation)
        return -n / 2 * float(log_determinant) if sign > 0 and len(norm) <= max(df_resid, 1) else np.inf
    sd = np.sqrt(known.diagonal())
    known_correlation = known / sd / sd[:, None]
    products = correlation * np.outer(norm / sd, norm / sd)
    misfit = np.trace(np.linalg.solve(known_correlation, products)) - np.trace(products)
    return -float(n * np.linalg.slogdet(known_correlation)[1] + misfit) / 2


def marginal_loglik(model: Model) -> Floats:
    norm, log_precision = model.likelihood_terms()
    known_sd = model.noise_sd if model.noise_is_known else None
    return normal_loglik(norm, model.row_counts.n, log_precision, known_sd)


def joint_loglik(model: Model) -> float:
    total = float(marginal_loglik(model).sum())
    noise_cov = model.spec["noise_cov"]
    if len(model.outputs) == 1 or (model.noise_is_known and noise_cov is None):
        return total
    if model.is_oblique:
        return np.nan
    residuals = model.solution.residuals.norm, model.residual_correlation
    return total + _dependence(*residuals, model.row_counts.n, model.df_resid.max(), noise_cov)


def overall_test(model: Model) -> tuple[ArrayLike, float, ArrayLike]:
    """That every coefficient but the intercept is 0."""
    if isinstance(model, Unbiased) and not model.refusal("anova()"):
        columns = range(int(model.columns.layout.intercept), len(model.columns.names))
        slopes = terms.sequential(model.factorization, columns)
        if slopes.df:
            f, df = model.covariance.f_test(slopes.directions, slopes.values)
            return f, slopes.df, df
    return np.nan, np.nan, np.nan


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def statistics(model: Model) -> pl.DataFrame:
    columns = measures(
        n=model.row_counts.n,
        rank=np.array(model.known_rank(), float),
        df_resid=model.df_resid,
        whole_df=model.has_whole_df,
        centred=model.is_centred,
        sigma=model.estimated_sd,
        residual=model.solution.residuals.norm,
        shares=model.overall_shares(),
        r2_within=model.shares()[0] if model.absorption else None,
        f_test=overall_test(model),
        loglik=marginal_loglik(model),
        known_sd=model.noise_sd if model.noise_is_known else None,
        noise_parameters=model.noise_parameters,
    )
    return table({"output": model.outputs, **columns, **model.statistics()})


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def measures(
    *,
    n: ArrayLike,
    rank: Floats,
    df_resid: Floats,
    whole_df: bool,
    centred: bool,
    sigma: Floats,
    residual: Floats,
    shares: tuple[Floats, Floats],
    f_test: tuple[ArrayLike, ArrayLike, ArrayLike],
    loglik: Floats,
    known_sd: Floats | None,
    r2_within: Floats | None = None,
    noise_parameters: int = 1,
) -> dict[str, pl.Series]:
    """The statistics of any number of fits. The arrays broadcast against `residual`, the residuals' norm.

    `shares` are R² and 1 − R², and `f_test` is F with its two degrees of freedom.
    """
    n = np.asarray(n, np.int64)
    parameters = n - df_resid + (noise_parameters if known_sd is None else 0)
    columns = {
        "n": n,
        "rank": rank,
        "df_resid": df_resid.astype(np.int64) if whole_df else df_resid,
        "sigma": sigma,
        "rss": residual**2,
        "r2": shares[0],
        "adj_r2": 1 - shares[1] * (n - centred) / df_resid,
        **({} if r2_within is None else {"r2_within": r2_within}),
        "f_statistic": f_test[0],
        "f_pvalue": f_tail(*f_test),
        "loglik": loglik,
        "aic": 2 * parameters - 2 * loglik,
        "bic": np.log(n) * parameters - 2 * loglik,
    }
    if known_sd is not None:
        chi2 = (residual / known_sd) ** 2
        columns |= {
            "chi2": chi2,
            "chi2_pvalue": f_tail(chi2 / df_resid, df_resid, np.inf) if whole_df else np.nan,
        }
    nullable = ["rank", "f_statistic", "f_pvalue", "chi2_pvalue", "loglik", "aic", "bic"]
    nullable += ["df_resid", "sigma", "adj_r2"] if np.isnan(df_resid).any() else []
    found = {
        name: pl.Series(name, np.broadcast_to(values, residual.shape).ravel(), nan_to_null=name in nullable)
        for name, values in columns.items()
    }
    return found | {"rank": found["rank"].cast(pl.Int64)}
