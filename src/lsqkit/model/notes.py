"""The sentences that a user should read about a fit."""

from collections.abc import Iterable, Iterator
from itertools import compress

import numpy as np

from lsqkit.batch.spelling import look_alikes
from lsqkit.design import cohorts
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.protocol import Design
from lsqkit.errors import counted, listing
from lsqkit.model.base import Model
from lsqkit.model.covariance import Sandwich
from lsqkit.model.unbiased import Unbiased
from lsqkit.numerics.extended import Floats, Mask
from lsqkit.passes.row_counts import RowCounts
from lsqkit.passes.row_options import RowOptions

_MOST_OF_A_KIND = 5
_FEW_LEVELS = 10
# A column this much nearer to the earlier ones than their size has a variance inflation of 1e8 or so.
_NEAR_COLLINEAR = 1e4


def about(model: Model) -> Iterator[str]:
    yield from about_rows(model.row_counts, model.encoder.row_options)
    if len(model.outputs) > 1 and (lacking := model.row_counts.missing.keys() & set(model.outputs)):
        some = f"{len(lacking):,} of the {len(model.outputs):,} outputs"
        yield f"Values are missing in {some}. A row that lacks one output is dropped for all of them."
    yield from about_formula(model.encoder.design)
    yield from _levels(model)
    if isinstance(model, Unbiased):
        yield from _aliasing(model)
        yield from _near_collinearity(model)
        yield from _errors(model)
    if model.solution.least_digits < 6 and model.digits < 6:
        yield f"The arithmetic vouches for only {model.digits:.0f} digits of the worst coefficient."


def about_rows(row_counts: RowCounts, row_options: RowOptions) -> Iterator[str]:
    yield from row_counts.notes
    if row_counts.excluded:
        condition = row_options.expression("subset")
        left_out = f"Left out {counted(row_counts.excluded, 'row')} of {row_counts.read:,}"
        yield f"{left_out}, keeping those where {condition}." if condition else f"{left_out}, by subset=."
    if row_counts.incomplete:
        dropped = counted(row_counts.incomplete, "row")
        yield f"Dropped {dropped} of {row_counts.read:,} for a missing value, in {row_counts.missing_list()}."
    if row_counts.weightless:
        yield f"Dropped {counted(row_counts.weightless, 'row')} with a weight or count of 0."


def about_formula(design: Design) -> Iterator[str]:
    if not isinstance(design, FormulaDesign):
        return
    if absent := listing(design.formula.absent):
        yield (
            f"The formula takes away {absent}, which it does not have. A minus only removes terms: "
            "write I(a - b) for a difference, and name each column of a range such as Stata's b1-b5."
        )
    if design.staggered:
        call = design.staggered.node
        yield from cohorts.about(call, design.learned[call.label()][0], cohorts.time_kind(call, design.kinds))


def _levels(model: Model) -> Iterator[str]:
    for name, levels in model.encoder.levels.items():
        if len(levels.names) == 1:
            yield f"{name} has one level, {levels.names[0]!r}, so there is nothing to compare it with."
        elif len(levels.names) > max(_FEW_LEVELS, 0.9 * model.row_counts.n):
            yield f"{name} has a level for nearly every row. If it is an ID, leave it out of the formula."
        yield from look_alikes(name, levels.names)


def _partners(model: Model, shares: Floats, column: int | np.intp, least: float) -> str:
    names = model.columns.names
    return listing(
        names[k]
        for k in np.flatnonzero(np.abs(shares) > least * np.abs(shares).max()).tolist()
        if k != column
    )


def _aliasing(model: Unbiased) -> Iterator[str]:
    """Columns with the same cause share a note."""
    names, n = model.columns.names, model.row_counts.n
    if model.factorization.cholesky.rank == len(names) <= n:
        return
    is_least_norm = "aliased" in model.spec
    dropped = np.flatnonzero(~model.factorization.cholesky.kept)
    aliased = dropped if is_least_norm else np.flatnonzero(model.aliased)
    by_cause: dict[str, list[str]] = {}
    for relation, column in zip(np.searchsorted(dropped, aliased).tolist(), aliased.tolist(), strict=True):
        if len(by_cause) == _MOST_OF_A_KIND:
            break
        by_cause.setdefault(_cause_of_aliasing(model, column, relation), []).append(names[column])
    for cause, columns in by_cause.items():
        subject = f"{columns[0]} is" if len(columns) == 1 else f"Each of {listing(columns)} is"
        outcome = "the coefficients of least norm are shown" if is_least_norm else "it has no coefficient"
        yield f"{subject} aliased: {cause}, so {outcome}."
    if rest := listing(names[column] for column in aliased[sum(map(len, by_cause.values())) :]):
        yield f"Also aliased: {rest}."
    if len(names) > n and aliased.size:
        yield f'There are more columns ({len(names):,}) than rows ({n:,}). Consider ridge="auto".'


def _cause_of_aliasing(model: Unbiased, column: int, relation: int) -> str:
    """`relation` is the column's place among those that were dropped."""
    factorization = model.factorization
    if partners := _partners(model, factorization.relation_shares[:, relation], column, 1e-8):
        absorbed = ", with the absorbed factors" if model.absorption else ""
        return f"it is a linear combination of {partners}{absorbed}"
    if model.absorption:
        return "the absorbed factors explain it"
    is_constant = factorization.user_relations.hi[0, relation] and column
    return "it is constant" if is_constant else "it is 0 in every row"


def _near_collinearity(model: Unbiased) -> Iterator[str]:
    factorization = model.factorization
    cholesky = model.factorization.cholesky
    if factorization.condition <= _NEAR_COLLINEAR:
        return
    kept = np.flatnonzero(cholesky.kept)
    for k in np.flatnonzero(factorization.inflation > _NEAR_COLLINEAR)[:_MOST_OF_A_KIND]:
        partners = _partners(model, cholesky.whitener.hi[k] * factorization.norms, kept[k], 1e-3)
        yield (
            f"{model.columns.names[kept[k]]} is nearly collinear with {partners} (to "
            f"{np.log10(factorization.inflation[k]):.0f} digits), so their coefficients are sensitive "
            "to small changes in the data."
        )


def _errors(model: Unbiased) -> Iterator[str]:
    if not (model.df_resid.all() or model.noise_is_known):
        whose = f" of {listing(np.array(model.outputs)[model.df_resid == 0])}" if model.df_resid.any() else ""
        outcome = f"the fit{whose} passes through every row, and has no standard errors"
        yield f"No degrees of freedom are left: {outcome}."
    yield from model.covariance.notes
    if isinstance(model.covariance, Sandwich):
        blind = model.covariance.blind(model.factorization.sensitivity).any(axis=1)
        if blind.any():
            yield about_blind(np.array(model.columns.names)[blind], model.encoder.row_options)
        elif model.covariance.is_ever_blind:
            yield f"The {model.covariance.label} miss some combinations of the terms, whose tests are null."


def about_perfect(outputs: Iterable[str], perfect: Mask) -> tuple[str, ...]:
    names = listing(compress(outputs, perfect))
    note = f"The fit of {names} is perfect to rounding, so its standard errors and tests say little."
    return (note,) if names else ()


def about_blind(terms: Iterable[str], row_options: RowOptions) -> str:
    units = "rows" if row_options.cluster is None else "clusters"
    return (
        f"The {units} cannot estimate the standard error of {listing(terms)}, so it is null. The fit "
        f"follows the few {units} that decide such a term, whose residuals then show little of their noise."
    )
