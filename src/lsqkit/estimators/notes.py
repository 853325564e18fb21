"""The sentences that a user should read about a fit."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

import numpy as np

from lsqkit.errors import counted, listing
from lsqkit.linalg.extended import Floats
from lsqkit.linalg.factorization import Factorization
from lsqkit.model import Model

_MOST_OF_A_KIND = 10
_FEW_LEVELS, _FEW_CLUSTERS = 10, 30
# A column this much nearer to the earlier ones than their size has a variance inflation of 1e8 or so.
_NEAR_COLLINEAR = 1e4


def about(model: Model) -> Iterator[str]:
    yield from _rows(model)
    if model.encoder.levels:
        yield from _levels(model)
    if model.factorization is not None:
        yield from _rank(model, model.factorization)
        yield from _near_collinearity(model, model.factorization)
    yield from _errors(model)


def on_update(model: Model) -> Iterator[str]:
    learned = getattr(model.encoder.design, "learned", {})
    if learned:
        yield f"The knots and centres of {listing(learned)} stay as they were learned from the first rows."


def _rows(model: Model) -> Iterator[str]:
    row_counts = model.row_counts
    yield from row_counts.notes
    if row_counts.incomplete:
        dropped = counted(row_counts.incomplete, "row")
        yield f"Dropped {dropped} of {row_counts.read:,} for a missing value, in {row_counts.gap_list()}."
    if row_counts.weightless:
        yield f"Dropped {counted(row_counts.weightless, 'row')} with a weight or count of 0."


def _levels(model: Model) -> Iterator[str]:
    for name, levels in model.encoder.levels.items():
        if len(levels.names) == 1:
            yield f"{name} has one level, {levels.names[0]!r}, so there is nothing to compare it with."
        elif len(levels.names) > max(_FEW_LEVELS, 0.9 * model.row_counts.n):
            yield f"{name} has a level for nearly every row. If it is an ID, leave it out of the formula."
        alike = defaultdict(list)
        for level in levels.names:
            alike[level.strip().casefold()].append(repr(level))
        for spellings in islice((found for found in alike.values() if len(found) > 1), _MOST_OF_A_KIND):
            yield f"The levels {listing(spellings)} of {name} differ only in case or spacing."


def _partners(model: Model, shares: Floats, column: int | np.intp, least: float) -> str:
    names = model.columns.names
    return listing(
        names[k] for k in np.flatnonzero(np.abs(shares) > least * np.abs(shares).max()) if k != column
    )


def _rank(model: Model, factorization: Factorization) -> Iterator[str]:
    names, n = model.columns.names, model.row_counts.n
    if model.rank < len(names):
        aliased = np.flatnonzero(~factorization.cholesky.kept)
        outcome = (
            "the coefficients of least norm are shown" if model.spec.min_norm else "it has no coefficient"
        )
        for k, column in enumerate(aliased[:_MOST_OF_A_KIND]):
            if partners := _partners(model, factorization.relation_shares[:, k], column, 1e-8):
                cause = f"it is a linear combination of {partners}"
            else:
                cause = (
                    "it is constant"
                    if factorization.user_relations.hi[0, k] and column
                    else "it is 0 in every row"
                )
            yield f"{names[column]} is aliased: {cause}, so {outcome}."
        if len(aliased) > _MOST_OF_A_KIND:
            yield f"Also aliased: {listing(names[column] for column in aliased[_MOST_OF_A_KIND:])}."
    if len(names) > n:
        yield f'There are more columns ({len(names):,}) than rows ({n:,}). Consider ridge="auto".'
    if n == model.rank and model.known_sd is None:
        yield "No degrees of freedom are left: the fit passes through every row, and has no standard errors."


def _near_collinearity(model: Model, factorization: Factorization) -> Iterator[str]:
    if factorization.condition < _NEAR_COLLINEAR:
        return
    kept = np.flatnonzero(factorization.cholesky.kept)
    for k in np.flatnonzero(factorization.inflation > _NEAR_COLLINEAR)[:_MOST_OF_A_KIND]:
        partners = _partners(
            model, factorization.cholesky.whitener.hi[k] * factorization.norms, kept[k], 1e-3
        )
        yield (
            f"{model.columns.names[kept[k]]} is nearly collinear with {partners} (to "
            f"{np.log10(factorization.inflation[k]):.0f} digits), so their coefficients are sensitive "
            "to small changes in the data."
        )


def _errors(model: Model) -> Iterator[str]:
    if model.penalty and model.spec.lasso is None and np.isnan(model.penalty.holdout_sd).any():
        yield "A row has leverage 1, so there are no leave-one-out errors or prediction intervals."
    if (sandwich := model.sandwich) is not None:
        if 0 < sandwich.clusters < _FEW_CLUSTERS:
            yield f"There are few clusters ({sandwich.clusters}), so the clustered errors may be too small."
        if np.isnan(sandwich.roots[0].hi).any() and model.row_counts.n > model.rank:
            yield (
                f"A row has leverage 1 (it alone determines a coefficient), so the {model.spec.se} "
                'errors are NaN. se="hc1" does not divide by 1 − h.'
            )
    if model.solution.digits(np.zeros(1)) < 6 and (digits := model.solution.digits(model.std_error)) < 6:
        yield f"The arithmetic vouches for only {digits:.0f} digits of the worst coefficient."
