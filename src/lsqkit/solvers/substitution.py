"""A least squares problem in other coordinates θ, where the working coefficients are matrix @ θ + origin."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from lsqkit.numerics.extended import PRODUCT_ERROR, Extended, Floats, side_by_side
from lsqkit.numerics.moments import SUM_ERROR, Moments, accumulate
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.working_columns import Layout, Projection, WorkingColumns
from lsqkit.solvers.problem import Revisit, data_error

# New columns that are this much smaller than the terms that cancel in them are summed again from the rows.
_CANCELLED = 30


@dataclass(frozen=True)
class Substitution:
    """The first three fields state the problem in θ. Its moments err by `excess` times what is usual."""

    moments: Moments
    columns: WorkingColumns
    revisit: Revisit | None
    matrix: Extended
    origin: Extended
    excess: float

    @staticmethod
    def of(
        moments: Moments, columns: WorkingColumns, matrix: Extended, origin: Extended, revisit: Revisit | None
    ) -> "Substitution":
        """`origin` is (p, 1). A column of `matrix` may be 0."""
        p, sizes = moments.width, np.abs(matrix.hi).T
        origins = moments.with_output_shift(origin[:, np.zeros(moments.outputs, int)])
        projection = columns.projection(side_by_side([matrix, origins]))
        anew = revisit and partial(_revisit_substituted, revisit, projection)

        terms = np.append(
            sizes @ moments.norms[:p], moments.norms[p:] + moments.norms[:p] @ np.abs(origin.hi)
        )
        new, noise = _combined(moments, matrix, origin), SUM_ERROR**0.5 * terms
        if anew and (terms > _CANCELLED * new.norms).any():
            new = anew(partial(_summed, moments.has_output_products)).select(np.arange(1, p + 1))
            noise, terms = 100 * PRODUCT_ERROR * terms, new.norms
        vanished = (new.norms <= noise)[:p] & sizes.any(axis=1)
        if vanished.any():
            inner = Substitution.of(moments, columns, matrix * ~vanished, origin, revisit)
            return replace(inner, matrix=matrix)

        norms = np.where(new.norms > noise, new.norms, np.inf)
        excess = max(float((terms / norms).max()), 1.0) ** 2
        rounding = sizes @ data_error(moments, columns) / norms[:p]
        layout = Layout(np.arange(1, p + 1), p + 1, rounding)
        return Substitution(new, WorkingColumns(layout, np.zeros(p + 1)), anew, matrix, origins, excess)

    def working(self, coef: Extended, error: Floats) -> tuple[Extended, Floats]:
        """The working coefficients and their error, from those of θ."""
        carried = self.excess * error + PRODUCT_ERROR * np.abs(coef.hi)
        return self.matrix @ coef + self.origin, np.abs(self.matrix.hi) @ carried


def _combined(moments: Moments, matrix: Extended, origin: Extended) -> Moments:
    """Of [Z @ matrix, y − Z @ origin]. Each new column keeps the scale of the old one in its place."""
    p, exponent = moments.width, moments.exponent
    matrix, origin = (
        matrix.ldexp(exponent[:p, None] - exponent[:p]),
        origin.ldexp(exponent[:p, None] - exponent[p:]),
    )
    design, cross = moments.gram[:p, :p], moments.gram[:p, p:]
    left = cross - design @ origin
    gram, squares = moments.gram.copy(), moments.squares.copy()
    gram[:p] = (side_by_side([design @ matrix, left]).T @ matrix).T
    if moments.has_output_products:
        gram[p:] = side_by_side([gram[:p, p:].T, gram[p:, p:] - origin.T @ cross - left.T @ origin])
    squares[:p] = gram[np.diag_indices(p)]
    squares[p:] = squares[p:] - (origin * (cross + left)).sum()
    return Moments(gram, squares, np.zeros_like(moments.shift), exponent, moments.outputs)


def _revisit_substituted(revisit: Revisit, projection: Projection, task: Callable[[Rows], Any]) -> Any:
    return revisit(partial(_on_substituted, task, projection))


def _on_substituted(task: Callable[[Rows], Any], projection: Projection, rows: Rows) -> Any:
    both, m = projection(rows), rows.observed.shape[1]
    return task(replace(rows, dense=(both[:, :-m],), sparse=None, outputs=rows.observed - both[:, -m:]))


def _summed(output_products: bool, rows: Rows) -> Moments:
    return accumulate(rows, output_products)[0].unshifted()
