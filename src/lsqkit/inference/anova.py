"""Tables that test whole terms, and the Wald test of any hypothesis."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from lsqkit.design.hypotheses import read_hypotheses
from lsqkit.design.protocol import Term
from lsqkit.errors import FormulaError, OptionError, counted, listing, warn
from lsqkit.inference import terms
from lsqkit.inference.combinations import Combinations, involves_aliased
from lsqkit.inference.contrasts import averaged_weights
from lsqkit.inference.distributions import f_tail
from lsqkit.inference.tables import by_output, table
from lsqkit.model import Sandwich, Unbiased
from lsqkit.numerics.extended import Extended, Floats, column_norms


def _contributions(model: Unbiased, type: int) -> list[terms.Contribution]:
    listed = model.columns.terms
    factorization = model.factorization
    if type not in (1, 2, 3):
        raise OptionError(f"type= must be 1, 2 or 3, not {type!r}.")
    if type == 1 and model.is_oblique:
        # Its effects may be correlated, so each term's are conditioned on those that come later.
        ranges = [term.columns for term in listed]
        return [terms.marginal(factorization, own, ranges[k + 1 :]) for k, own in enumerate(ranges)]
    if type == 1:
        return [terms.sequential(factorization, term.columns) for term in listed]
    interactions = [term for term in listed if len(term.variables) > 1]

    def containing(term: Term) -> list[range]:
        return [other.columns for other in interactions if term.variables < other.variables]

    if type == 2:
        return [terms.marginal(factorization, term.columns, containing(term)) for term in listed]

    averaged = {}
    undetermined = []
    for place, weights in averaged_weights(model.encoder):
        combinations = Combinations.of(model, weights)
        if combinations.determined.all():
            averaged[place] = terms.along(factorization, combinations.directions)
        elif containing(listed[place]):
            averaged[place] = terms.sequential(factorization, range(0))
            undetermined.append(listed[place].name)
    if undetermined:
        warn(
            f"The data cannot determine the type 3 test of {listing(undetermined)}, so it is null. "
            "A combination of levels has no rows, or a term is aliased. Type 2 needs no such averages."
        )
    return [
        averaged.get(k) or terms.marginal(factorization, term.columns, []) for k, term in enumerate(listed)
    ]


def anova(model: Unbiased, type: int) -> pl.DataFrame:
    found = _contributions(model, type)
    df = np.array([*(part.df for part in found), int(model.df_resid[0])])[:, None]
    sum_sq, f = np.full((2, len(df), len(model.outputs)), np.nan)
    with np.errstate(over="ignore"):
        sum_sq[-1] = model.solution.residuals.norm**2
        for k, part in enumerate(found):
            if part.df:
                sum_sq[k] = (part.own**2).sum(axis=0)
                f[k] = model.covariance.f_statistic(part.directions, part.values, part.given)
    if model.is_oblique:
        sum_sq[:] = np.nan
    names = [*(term.name for term in model.columns.terms), "Residuals"]
    columns = by_output(model, names, df=df, sum_sq=sum_sq, f=f, p=f_tail(f, df, model.covariance.df))
    result = table(columns, ["sum_sq", "f", "p"])
    # As in R, a term that adds no column has no row in the sequential table.
    return result.filter((pl.col("df") > 0) | (pl.col("term") == "Residuals")) if type == 1 else result


def manova(model: Unbiased, type: int) -> pl.DataFrame:
    m = len(model.outputs)
    df_resid = int(model.df_resid[0])
    if isinstance(model.covariance, Sandwich):
        raise OptionError(
            "manova() assumes one covariance for every row, so it has no form for se= or cluster=."
        )
    if not model.noise_is_known:
        sd = model.solution.residuals.norm
        correlation = model.residual_correlation
        if df_resid < m or not sd.all() or np.linalg.eigvalsh(correlation)[0] < 1e-14:
            raise OptionError(
                "manova() needs a residual covariance of full rank: more rows, or fewer dependent outputs."
            )
    else:
        sd = model.noise_sd
        noise_cov = model.spec["noise_cov"]
        correlation = np.eye(m) if noise_cov is None else noise_cov / sd / sd[:, None]
    root = np.linalg.cholesky(correlation)
    rows = []
    for term, part in zip(model.columns.terms, _contributions(model, type), strict=True):
        if part.df:
            roots = np.linalg.svd(np.linalg.solve(root, (part.own / sd).T), compute_uv=False) ** 2
            tests = terms.multivariate_tests(roots, m, part.df, model.covariance.df)
            rows += [(term.name, name, *values) for name, values in tests.items()]
    numbers = dict.fromkeys(("statistic", "f", "df_num", "df_den", "p"), pl.Float64)
    schema = {"term": pl.String, "test": pl.String} | numbers
    return pl.DataFrame(rows, schema, orient="row")


def vif(model: Unbiased) -> pl.DataFrame:
    factorization = model.factorization
    if not factorization.cholesky.kept.all():
        names = listing(np.array(model.columns.names)[~factorization.cholesky.kept])
        raise OptionError(f"vif() is infinite with aliased terms. Remove {names} first.")
    if not model.is_centred:
        warn("There is no intercept, so the factors are uncentred: a column's mean inflates them too.")
    listed = [term for term in model.columns.terms if term.columns]
    gvif = np.fromiter(terms.inflation_factors(factorization, [term.columns for term in listed]), float)
    df = np.array([len(term.columns) for term in listed], np.int64)
    return table({"term": pl.Series([term.name for term in listed], dtype=pl.String), "gvif": gvif, "df": df})


def wald_test(model: Unbiased, hypotheses: Sequence[str]) -> pl.DataFrame:
    names = model.columns.names
    aliased = model.aliased
    kept = {term.name: [k for k in term.columns if not aliased[k]] for term in model.columns.terms}
    wholes = {name: columns for name, columns in kept.items() if columns and name not in names}
    weights, targets = read_hypotheses(hypotheses, names, wholes)
    involved = np.asarray(weights.any(axis=0))
    scaled = weights[:, involved] / column_norms(weights[:, involved])
    if not _are_independent(scaled, column_norms(scaled.T)):
        raise FormulaError(
            "The hypotheses must each involve a term, and none may repeat or contradict the others."
        )
    combinations = Combinations.of(model, Extended(weights))
    if involves_aliased(model, involved) and not combinations.determined.all():
        raise OptionError("The hypothesis involves aliased terms, and the data cannot decide it.")
    if "constraints" in model.spec:
        sizes = np.abs(weights) @ column_norms(model.factorization.sensitivity.hi.T)
        if not _are_independent(combinations.directions.hi, sizes):
            raise OptionError("The constraints already decide the hypothesis, or a part of it.")

    part = terms.restricted(combinations.directions, combinations.values - targets[:, None])
    f = model.covariance.f_statistic(part.directions, part.values)
    df = float(model.covariance.df)
    if isinstance(model.covariance, Sandwich) and np.isnan(f).any():
        if model.encoder.row_options.cluster is not None and part.df > model.covariance.most_restrictions:
            raise OptionError(
                f"{df + 1:.0f} clusters are too few to test {counted(part.df, 'restriction')}: "
                "their clustered covariance is singular."
            )
        warn(
            f"The {model.covariance.label} cannot estimate the variance that this test needs, so it is null."
        )
    p = f_tail(f, part.df, df)
    columns = {"f": f, "df_num": np.full(len(f), part.df), "df_den": np.full(len(f), df), "p": p}
    return table({"output": model.outputs, **columns}, ["f", "p"])


def _are_independent(rows: Floats, sizes: Floats) -> bool:
    """`sizes` are those of the terms that each row was added up from."""
    return bool(sizes.all() and np.linalg.matrix_rank(rows / sizes[:, None], 1e-14) == len(rows))
