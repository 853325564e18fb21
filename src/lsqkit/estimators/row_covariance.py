"""Generalised least squares with a covariance between rows that is known but for σ²."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from lsqkit.batch import Batch
from lsqkit.errors import OptionError
from lsqkit.estimators import ordinary
from lsqkit.estimators.base import Estimator
from lsqkit.estimators.generalised import Generalised, Products, generalised_fields
from lsqkit.model.saved import saved_as
from lsqkit.numerics.extended import Extended, Floats, Mask, column_norms, side_by_side, stacked
from lsqkit.numerics.influence import Influence
from lsqkit.numerics.refinement import refine
from lsqkit.numerics.rows import Rows
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.spec import Spec


@dataclass(frozen=True, kw_only=True)
class KnownCovariance(Generalised):
    """`row_variance` is the diagonal of V, or NaN if that differs among the rows."""

    kind = "known row covariance"

    row_variance: Floats = field(metadata=saved_as(1))

    def errors_at(self, rows: Rows) -> tuple[Floats, Floats]:
        of_mean = super().errors_at(rows)[0]
        return of_mean, np.hypot(of_mean, self.noise_sd * np.sqrt(self.row_variance) * rows.relative_sd)


def fit(dataset: Dataset, spec: Spec) -> KnownCovariance:
    dataset.passes.check_order("row_cov= is matched with the rows in their order")
    # The model keeps nothing that grows with the rows.
    covariance, start = spec["row_cov"], ordinary.fit(dataset, spec.having(row_cov=None))
    counts = start.row_counts
    if len(covariance) != counts.read:
        raise OptionError(f"row_cov= has {len(covariance):,} rows, but the data has {counts.read:,}.")
    parts = list(dataset.passes.map(partial(_orthonormal_rows, start.encoder, start.influence), "Whitening"))
    used, columns = np.concatenate([own for own, _ in parts]), stacked([own for _, own in parts])
    covariance = covariance if used.all() else covariance[np.ix_(used, used)]

    products = _products(covariance, columns)
    each = []
    for output in range(len(start.outputs)):
        own = [*range(start.rank), start.rank + output]
        each.append(replace(products, matrix=products.matrix[np.ix_(own, own)]))
    variances = covariance.diagonal()
    common = np.where(np.allclose(variances, variances[0], rtol=1e-9, atol=0), variances[:1], np.nan)
    return KnownCovariance(
        **generalised_fields(start, each, "errors from the rows' covariance"), row_variance=common
    )


def _orthonormal_rows(encoder: Encoder, influence: Influence, batch: Batch) -> tuple[Mask, Extended]:
    """Which rows are used, and their part of A."""
    sample = encoder.sample(batch)
    rows, used = encoder.rows(sample), np.zeros(batch.size, bool)
    used[slice(None) if sample.kept is None else sample.kept] = True
    residuals = (rows.observed - influence.predict(rows)) / influence.unit
    both = side_by_side([influence.whiten.projection(rows), residuals])
    return used, both if rows.precision is None else both * Extended(rows.precision[:, None]).sqrt()


def _products(covariance: Floats, columns: Extended) -> Products:
    """A'V⁻¹A, with V⁻¹A from a float64 Cholesky factor and refined."""
    from scipy.linalg import cho_solve, lapack

    root, failed_at = lapack.dpotrf(covariance, lower=True)
    if failed_at:
        raise OptionError(
            f"row_cov= must be positive definite, but the first {failed_at:,} of the rows used have a "
            "combination whose variance is 0 or negative."
        )
    sd, solve = np.sqrt(covariance.diagonal()), partial(cho_solve, (root, True), check_finite=False)
    first = solve(columns.hi)
    size = column_norms(first * sd[:, None]) / sd[:, None]

    def measure(solution: Extended) -> Floats:
        return (columns - Extended(covariance) @ solution).hi

    found = refine(Extended(first), measure, solve, scale=sd, negligible=size, tolerance=1e-24)
    error = np.maximum(found.error, 1e-28 * size)
    if not (error <= 1e-12 * size).all():
        raise OptionError("row_cov= must be positive definite, but is singular to rounding.")
    matrix = columns.T @ found.solution
    return Products(
        matrix, float(np.linalg.norm(np.abs(columns.hi).T @ error)), 2 * np.log(root.diagonal()).sum()
    )


ESTIMATOR = Estimator(
    accepts=frozenset({"weights"}), fit=fit, absorbs=False, models=(KnownCovariance,), centres_powers=True
)
