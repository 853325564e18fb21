"""Tables that test whole terms, and the Wald test of any hypothesis."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from lsqkit.design.calls import factor_source
from lsqkit.design.coding import CodedTerm
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.hypotheses import read_hypotheses
from lsqkit.design.levels import Levels
from lsqkit.design.protocol import Term
from lsqkit.design.syntax import Node
from lsqkit.errors import FormulaError, OptionError, counted, listing, warn
from lsqkit.inference import terms
from lsqkit.inference.combinations import Combinations, involves_aliased
from lsqkit.inference.distributions import f_tail
from lsqkit.inference.events import term_names
from lsqkit.inference.tables import by_output, table
from lsqkit.model import Sandwich, Unbiased
from lsqkit.numerics.extended import Extended, Floats, Indices, column_norms
from lsqkit.passes.encoder import Encoder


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
    for place, weights in _averaged_weights(model.encoder):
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
    sum_sq, f, df_den = np.full((3, len(df), len(model.outputs)), np.nan)
    with np.errstate(over="ignore"):
        sum_sq[-1] = model.solution.residuals.norm**2
        for k, part in enumerate(found):
            if part.df:
                sum_sq[k] = (part.own**2).sum(axis=0)
                f[k], df_den[k] = model.covariance.f_test(part.directions, part.values, part.given)
    if model.is_oblique:
        sum_sq[:] = np.nan
    mean_sq = sum_sq / np.where(df > 0, df, np.nan)
    names = [*(term.name for term in model.columns.terms), "Residuals"]
    own = {"df_den": df_den} if model.df_differ else {}
    columns = by_output(
        model, names, df=df, sum_sq=sum_sq, mean_sq=mean_sq, f=f, **own, p=f_tail(f, df, df_den)
    )
    result = table(columns, ["sum_sq", "mean_sq", "f", "df_den", "p"])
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
    weights, targets = read_hypotheses(hypotheses, term_names(model), wholes)
    involved = np.asarray(weights.any(axis=0))
    if (involved & ~model.listed).any():
        Unbiased.of(model, "test of a smooth")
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
    f, df = model.covariance.f_test(part.directions, part.values)
    if isinstance(model.covariance, Sandwich) and np.isnan(f).any():
        if model.encoder.row_options.cluster is not None and part.df > model.covariance.most_restrictions:
            raise OptionError(
                f"{model.covariance.df + 1:.0f} clusters are too few to test "
                f"{counted(part.df, 'restriction')}: their clustered covariance is singular."
            )
        warn(
            f"The {model.covariance.label} cannot estimate the variance that this test needs, so it is null."
        )
    p = f_tail(f, part.df, df)
    columns = {"f": f, "df_num": np.full(len(f), part.df), "df_den": df, "p": p}
    return table({"output": model.outputs, **columns}, ["f", "df_den", "p"])


def _are_independent(rows: Floats, sizes: Floats) -> bool:
    """`sizes` are those of the terms that each row was added up from."""
    return bool(sizes.all() and np.linalg.matrix_rank(rows / sizes[:, None], 1e-14) == len(rows))


def _averaged_weights(encoder: Encoder) -> Iterator[tuple[int, Extended]]:
    """For each term that the coding affects, by its place, the weights that give its sum-coded coefficients.

    The type 3 hypothesis is that those coefficients are 0.
    Terms with the same numeric variables add to it, each averaged over the factors that it lacks.
    """
    design = encoder.design
    listed = encoder.columns.terms
    if not isinstance(design, FormulaDesign):
        return
    alike = defaultdict(list)
    for place, term in enumerate(design.terms):
        alike[frozenset(v.node for v in term.variables if not v.is_factor)].append(place)
    for places in alike.values():
        keys = {place: _keys(design.terms[place]) for place in places}
        for place in places:
            term = design.terms[place]
            # A difference between a factor's levels takes nothing from a term without that factor.
            needed = {key for key, contrasted in zip(keys[place], term.contrasted, strict=True) if contrasted}
            adding = [other for other in places if needed.issubset(keys[other])]
            if listed[place].columns and any(set(keys[other]) - set(keys[place]) for other in adding):
                weights = Extended.zeros(len(listed[place].columns), len(encoder.columns.names))
                for other in adding:
                    weights[:, listed[other].columns] = _share(term, design.terms[other], encoder.levels)
                yield place, weights


def _keys(term: CodedTerm) -> list[tuple[Node, bool]]:
    """t, C(t) and C(t, ref=3) are one factor."""
    return [(factor_source(variable.node), variable.is_factor) for variable in term.variables]


def _share(term: CodedTerm, other: CodedTerm, levels: Levels) -> Extended:
    """(term's columns, other's columns). The other's baseline cells are 0, but they count in its means."""
    own = _places(term, levels)
    theirs = _places(other, levels)
    keys = _keys(term)
    share = np.ones((len(own[0]), len(theirs[0])))
    averaged = 1
    for key, variable, places in zip(_keys(other), other.variables, theirs, strict=True):
        if key not in keys:
            averaged *= variable.size(levels)
            continue
        k = keys.index(key)
        match = (own[k][:, None] == places).astype(float)
        if term.contrasted[k]:
            match -= places == term.variables[k].place(term.variables[k].reference, levels)
        share *= match
    return Extended(share) / averaged


def _places(term: CodedTerm, levels: Levels) -> tuple[Indices, ...]:
    """For each variable, which of its levels or columns each of the term's columns has."""
    sizes = [variable.size(levels) for variable in term.variables]
    return np.unravel_index(np.array(term.shown(levels)[1], np.intp), sizes, order="F")
