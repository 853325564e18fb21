"""The tables with a row for each term or output."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from lsqkit.design.protocol import Term
from lsqkit.errors import FormulaError, OptionError, listing
from lsqkit.inference import likelihood, terms
from lsqkit.inference.distributions import critical, f_tail, two_sided
from lsqkit.inference.hypotheses import read_hypotheses
from lsqkit.linalg.extended import Floats, Indices, column_norms
from lsqkit.linalg.factorization import Factorization
from lsqkit.model import Model


def table(columns: Mapping[str, Any], nullable: Sequence[str] = ()) -> pl.DataFrame:
    """In `nullable` columns, NaN stands for a cell that does not apply."""
    return pl.DataFrame(
        [pl.Series(name, values, nan_to_null=name in nullable) for name, values in columns.items()]
    )


def _by_output(model: Model, labels: Sequence[str], **columns: Floats | Indices) -> dict[str, Any]:
    """Stack (labels, outputs) matrices, one output after another."""
    shape = (len(labels), len(model.outputs))
    names = {"output": [output for output in model.outputs for _ in labels], "term": [*labels] * shape[1]}
    return names | {name: np.broadcast_to(values, shape).ravel("F") for name, values in columns.items()}


def coefficients(model: Model, level: float) -> pl.DataFrame:
    coef, std_error, biased = model.coef, model.std_error, model.penalty is not None
    df = np.nan if biased else model.covariance.df
    with np.errstate(divide="ignore", invalid="ignore"):
        t, margin = coef / std_error * (np.nan if biased else 1.0), critical(level, df) * std_error
    inferred = {"t": t, "p": two_sided(t, df), "conf_low": coef - margin, "conf_high": coef + margin}
    columns = _by_output(model, model.columns.names, estimate=coef, std_error=std_error, **inferred)
    return table(columns, ["std_error", *inferred] if biased else [])


def marginal_loglik(model: Model) -> Floats:
    row_counts = model.row_counts
    return likelihood.marginal(
        model.solution.residuals.norm, row_counts.n, row_counts.log_precision, model.known_sd
    )


def joint_loglik(model: Model) -> float:
    total = float(marginal_loglik(model).sum())
    if len(model.outputs) == 1 or (model.known_sd is not None and model.spec.noise_cov is None):
        return total
    model.residual_correlation()
    df_resid = float(model.df_resid.max())
    return total + likelihood.dependence(
        model.solution.residuals, model.row_counts.n, df_resid, model.spec.noise_cov
    )


def statistics(model: Model) -> pl.DataFrame:
    n, m, first = model.row_counts.n, len(model.outputs), int(model.columns.layout.intercept)
    residual, df_resid, loglik = model.solution.residuals.norm, model.df_resid, marginal_loglik(model)
    f, f_pvalue = np.full((2, m), np.nan)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        if model.penalty is not None:
            unexplained = (residual / model.penalty.total) ** 2
            r2 = 1 - unexplained
        else:
            slopes = terms.sequential(model.unbiased("F"), range(first, len(model.columns.names)))
            explained = column_norms(slopes.values)
            r2, unexplained = (np.array([explained, residual]) / np.hypot(explained, residual)) ** 2
            if slopes.df:
                f = model.covariance.f_statistic(slopes.directions, slopes.values)
                f_pvalue = f_tail(f, slopes.df, model.covariance.df)
        parameters = n - df_resid + (model.known_sd is None)
        columns = {
            "output": model.outputs,
            "n": [n] * m,
            "rank": [model.rank] * m,
            "df_resid": df_resid if model.penalty else df_resid.astype(np.int64),
            "sigma": model.estimated_sd,
            "rss": residual**2,
            "r2": r2,
            "adj_r2": 1 - unexplained * (n - first) / df_resid,
            "f_statistic": f,
            "f_pvalue": f_pvalue,
            "loglik": loglik,
            "aic": 2 * parameters - 2 * loglik,
            "bic": np.log(n) * parameters - 2 * loglik,
        }
        if model.known_sd is not None:
            chi2 = (residual / model.known_sd) ** 2
            p = f_tail(chi2 / df_resid, df_resid, np.inf) * (np.nan if model.penalty else 1.0)
            columns |= {"chi2": chi2, "chi2_pvalue": p}
    return table(columns, ["f_statistic", "f_pvalue", "chi2_pvalue"])


def _contributions(model: Model, factorization: Factorization, type: int) -> list[terms.Contribution]:
    listed = model.columns.terms
    if type not in (1, 2):
        raise OptionError(f"type= must be 1 or 2, not {type!r}.")
    if type == 1:
        return [terms.sequential(factorization, term.columns) for term in listed]
    interactions = [term for term in listed if len(term.variables) > 1]

    def containing(term: Term) -> list[range]:
        return [other.columns for other in interactions if term.variables < other.variables]

    return [terms.marginal(factorization, term.columns, containing(term)) for term in listed]


def anova(model: Model, type: int) -> pl.DataFrame:
    found, covariance = _contributions(model, model.unbiased("anova()"), type), model.covariance
    df = np.array([*(part.df for part in found), model.row_counts.n - model.rank])[:, None]
    sum_sq, f = np.full((2, len(df), len(model.outputs)), np.nan)
    with np.errstate(over="ignore"):
        sum_sq[-1] = model.solution.residuals.norm**2
        for k, part in enumerate(found):
            if part.df:
                sum_sq[k], f[k] = (
                    (part.own**2).sum(axis=0),
                    covariance.f_statistic(part.directions, part.values, part.given),
                )
    names = [*(term.name for term in model.columns.terms), "Residuals"]
    columns = _by_output(model, names, df=df, sum_sq=sum_sq, f=f, p=f_tail(f, df, covariance.df))
    result = table(columns, ["sum_sq", "f", "p"])
    # As in R, a term that adds no column has no row in the sequential table.
    return result.filter((pl.col("df") > 0) | pl.col("sum_sq").is_not_null()) if type == 1 else result


def manova(model: Model, type: int) -> pl.DataFrame:
    factorization, m, df_resid = (
        model.unbiased("manova()"),
        len(model.outputs),
        model.row_counts.n - model.rank,
    )
    if model.sandwich is not None:
        raise OptionError(
            "manova() assumes one covariance for every row, so it has no form for se= or cluster=."
        )
    known, noise_cov = model.known_sd, model.spec.noise_cov
    if known is None:
        sd, correlation = model.solution.residuals.norm, model.residual_correlation()
        if df_resid < m or not sd.all() or np.linalg.eigvalsh(correlation)[0] < 1e-14:
            raise OptionError(
                "manova() needs a residual covariance of full rank: more rows, or fewer dependent outputs."
            )
    else:
        sd, correlation = known, np.eye(m) if noise_cov is None else noise_cov / known / known[:, None]
    root, rows = np.linalg.cholesky(correlation), []
    for term, part in zip(model.columns.terms, _contributions(model, factorization, type), strict=True):
        if part.df:
            roots = np.linalg.svd(np.linalg.solve(root, (part.own / sd).T), compute_uv=False) ** 2
            tests = terms.multivariate_tests(roots, m, part.df, df_resid if known is None else np.inf)
            rows += [(term.name, name, *values) for name, values in tests.items()]
    schema = {"term": pl.String, "test": pl.String} | dict.fromkeys(
        ("statistic", "f", "df_num", "df_den", "p"), pl.Float64
    )
    return pl.DataFrame(rows, schema, orient="row")


def vif(model: Model) -> pl.DataFrame:
    factorization = model.unbiased("vif()")
    if not factorization.cholesky.kept.all():
        names = listing(np.array(model.columns.names)[~factorization.cholesky.kept])
        raise OptionError(f"vif() is infinite with aliased terms. Remove {names} first.")
    listed = [term for term in model.columns.terms if term.columns]
    gvif = np.fromiter(terms.inflation_factors(factorization, [term.columns for term in listed]), float)
    df = np.array([len(term.columns) for term in listed], np.int64)
    return table({"term": pl.Series([term.name for term in listed], dtype=pl.String), "gvif": gvif, "df": df})


def wald_test(model: Model, hypotheses: Sequence[str]) -> pl.DataFrame:
    factorization, names, covariance = model.unbiased("test()"), model.columns.names, model.covariance
    weights, targets = read_hypotheses(hypotheses, names)
    involved = np.asarray(weights.any(axis=0))
    scaled = weights[:, involved] / column_norms(weights[:, involved])
    if not scaled.any(axis=1).all() or np.linalg.matrix_rank(scaled / column_norms(scaled.T)[:, None]) < len(
        weights
    ):
        raise FormulaError(
            "The hypotheses must each involve a term, and none may repeat or contradict the others."
        )
    if not factorization.cholesky.kept.all():
        relations = factorization.user_relations.hi
        undetermined = np.abs(weights @ relations) > 1e-8 * (np.abs(weights) @ np.abs(relations))
        if (undetermined & (involved[~factorization.cholesky.kept] | model.spec.min_norm)).any():
            raise OptionError("The hypothesis involves aliased terms, and the data cannot decide it.")

    part = terms.restricted(factorization, weights, targets)
    f = covariance.f_statistic(part.directions, part.values)
    if model.sandwich and model.sandwich.clusters and np.isnan(f).any():
        raise OptionError(
            f"{model.sandwich.clusters} clusters are too few to test these {part.df} restrictions: "
            "their clustered covariance is singular."
        )
    m = len(model.outputs)
    return table(
        {
            "output": model.outputs,
            "f": f,
            "df_num": [part.df] * m,
            "df_den": [float(covariance.df)] * m,
            "p": f_tail(f, part.df, covariance.df),
        }
    )
