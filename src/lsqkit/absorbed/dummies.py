"""The absorbed factors written out as sparse columns, for the few results that need the fit on dummies."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from lsqkit import limits
from lsqkit.absorbed.cells import Cells, find_factors
from lsqkit.absorbed.rank import unnested
from lsqkit.absorbed.removal import CLOSEST
from lsqkit.absorbed.schur import SchurComplement
from lsqkit.batch import Batch
from lsqkit.design.within import AbsorbedFactor, Position, WithinDesign
from lsqkit.errors import LimitError
from lsqkit.numerics.extended import Floats
from lsqkit.passes.dataset import Dataset

# Of a dummy's square, less than this is rounding once the other dummies are taken out.
_ALIASED = 1e-11


def _dummies(factor: AbsorbedFactor, at: Position, weights: Floats | None = None) -> Any:
    """A column for each level's intercept and each of its orthogonal slopes, in rows scaled by √w."""
    values = np.column_stack([np.ones(len(at.codes)), *factor.basis.at(*at)])
    values *= 1.0 if weights is None else np.sqrt(weights)[:, None]
    size, depth = values.shape
    columns, starts = at.codes[:, None] * depth + np.arange(depth), np.arange(size + 1) * depth
    return sparse.csr_array(
        (values.ravel(), columns.ravel(), starts), shape=(size, factor.basis.inverse.size)
    )


def explained(factors: Sequence[AbsorbedFactor], cells: Cells, columns: Any) -> tuple[list[Floats], Floats]:
    """Each factor's effects on columns of norm 1 or 0, and the cross products of the fitted values.

    The columns have a row for each cell, scaled by √w, and may be sparse.
    """
    sums = [_dummies(*each, cells.weights).T @ columns for each in zip(factors, cells.positions, strict=True)]
    sums = [np.ascontiguousarray(each.toarray() if sparse.issparse(each) else each) for each in sums]
    schur = SchurComplement(cells, [factor.basis for factor in factors])
    by_level = [each.reshape(*own.basis.inverse.shape, -1) for own, each in zip(factors, sums, strict=True)]
    effects = [each.reshape(-1, columns.shape[1]) for each in schur.fit(by_level, CLOSEST).effects]
    return effects, np.sum([each.T @ own for each, own in zip(sums, effects, strict=True)], axis=0)


@dataclass(frozen=True)
class Unnested:
    """Columns F, at right angles to the factors that are nested in the clusters, which span the others.

    With Q of the terms, QQ' + FF' is all of the hat matrix that links one cluster to another. F is the sum of
    each factor's dummies times its table, and does not depend on the order of the rows.
    """

    design: WithinDesign
    factors: Sequence[AbsorbedFactor]
    tables: Sequence[Floats]

    @staticmethod
    def of(dataset: Dataset, request: str) -> "Unnested | None":
        design = dataset.encoder.design
        if not (isinstance(design, WithinDesign) and (free := unnested(dataset))):
            return None
        sizes = [factor.basis.inverse.size for factor in design.absorption.factors]
        count = sum(sizes[k] for k in free)
        if count > (most := min(limits.LEVERAGE_LEVELS, limits.CLUSTER_CELLS // (4 * sum(sizes)))):
            raise LimitError(
                f"{request} needs a column for each level of the absorbed factors that are not nested in the "
                f"clusters. The limit here is {most:,} levels, and they have {count:,}."
            )
        factors, cells, _ = find_factors(dataset)
        nested, cells = [k for k in range(len(factors)) if k not in free], cells.merged()
        units = sparse.block_diag([_in_order(factors[k]) for k in free], "csr")
        dummies = [_dummies(factors[k], cells.positions[k], cells.weights) for k in free]
        columns = sparse.hstack(dummies) @ units
        products = (columns.T @ columns).toarray()
        tables = np.split(units.toarray(), np.cumsum([sizes[k] for k in free[:-1]], dtype=int))
        if nested:
            effects, fitted = explained([factors[k] for k in nested], cells.of_factors(nested), columns)
            products -= fitted
            tables += [-each for each in effects]
        values, vectors = np.linalg.eigh(products)
        values, vectors = values[values > _ALIASED], vectors[:, values > _ALIASED]
        root = vectors / np.sqrt(values) @ vectors.T
        return Unnested(design, [factors[k] for k in free + nested], [each @ root for each in tables])

    def __call__(self, batch: Batch) -> Floats:
        values, each_factor = self.design.evaluator(batch), zip(self.factors, self.tables, strict=True)
        return np.asarray(
            sum(_dummies(factor, factor.locate(values)) @ table for factor, table in each_factor)
        )


def _in_order(factor: AbsorbedFactor) -> Any:
    """The matrix that gives the factor's dummies the norm 1, and sorts them by level."""
    inverse = factor.basis.inverse
    order = np.arange(inverse.size).reshape(inverse.shape)[np.argsort(factor.index.keys)].ravel()
    return sparse.diags_array(np.sqrt(inverse.ravel()), format="csc")[:, order]
