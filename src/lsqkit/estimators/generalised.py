"""Generalised least squares (Aitken, 1935), for rows with the covariance σ²V.

With the orthonormal columns Q and the residuals e of the ordinary fit, the effects move by

    d = (Q'V⁻¹Q)⁻¹ Q'V⁻¹e,    and have the covariance σ² (Q'V⁻¹Q)⁻¹.

So each kind of V need only find A'V⁻¹A for A = [Q, e / ‖e‖]. If that errs by ε in norm, then to the first
order d errs by (Q'V⁻¹Q)⁻¹ u ε (‖e‖ + ‖d‖), for some u of length 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lsqkit.errors import SolveError
from lsqkit.model import Oblique, Sandwich, Unbiased
from lsqkit.model.oblique import Correction, corrected
from lsqkit.model.saved import saved_as
from lsqkit.numerics.cholesky import factorize
from lsqkit.numerics.extended import Extended, Floats
from lsqkit.numerics.moments import Moments


@dataclass(frozen=True, kw_only=True)
class Generalised(Oblique):
    """For each output, `whitened_norm` is √(r'V⁻¹r), and `log_determinant` is that of V."""

    whitened_norm: Floats = field(metadata=saved_as("m"))
    log_determinant: Floats = field(metadata=saved_as("m"))

    @property
    def title(self) -> str:
        return "Generalised least squares"

    @property
    def estimated_sd(self) -> Floats:
        return self.whitened_norm / np.sqrt(np.where(self.df_resid > 0, self.df_resid, np.nan))

    def likelihood_terms(self) -> tuple[Floats, Floats | float]:
        return self.whitened_norm, self.row_counts.log_precision - self.log_determinant


@dataclass(frozen=True)
class Products:
    """A'V⁻¹A for one output, whose residuals have length 1, with a bound on its error in norm."""

    matrix: Extended
    error: float
    log_determinant: float


def generalised_fields(start: Unbiased, products: Sequence[Products], label: str) -> dict[str, Any]:
    """The fields of a `Generalised` model."""
    rank, corrections, roots, norms = start.rank, [], [], []
    for output, (each, unit) in enumerate(zip(products, start.solution.residuals.norm, strict=True)):
        squares, zeros = each.matrix[np.diag_indices(rank + 1)], np.zeros(rank + 1)
        cholesky = factorize(Moments(each.matrix, squares, zeros, zeros.astype(np.int64), 1))
        if cholesky.rank < rank:
            raise SolveError("The rows' covariance is too nearly singular to tell the terms apart.")
        step = cholesky.whitener.T @ cholesky.effects
        inverse = cholesky.whitener.hi.T @ cholesky.whitener.hi
        doubt = inverse * each.error * (1 + np.linalg.norm(step.hi))
        moved = start.factorization.cholesky.whitener.T @ (step * unit)
        corrections.append(Correction(start.solution.working[:, output] + moved[:, 0], doubt * unit))
        roots.append(cholesky.whitener.copy())
        norms.append(unit * np.sqrt(max((squares[rank:] - (cholesky.effects**2).sum()).hi[0], 0.0)))
    df = start.row_counts.n - rank
    return corrected(start, corrections) | {
        "covariance": Sandwich(np.array(norms) / np.sqrt(df or np.nan), df, label, roots=roots, noise=0.0),
        "whitened_norm": np.array(norms),
        "log_determinant": np.array([each.log_determinant for each in products]),
    }
