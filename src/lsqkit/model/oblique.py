"""A model whose residuals are not orthogonal to its columns, as under instruments or correlated rows.

It has Wald tests, but no sums of squares that add up, and no leverages.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

import numpy as np

from lsqkit.model.unbiased import Unbiased
from lsqkit.numerics.extended import ROUNDING, Extended, Floats, Indices, column_norms, side_by_side
from lsqkit.numerics.factorization import Whitening
from lsqkit.numerics.solution import Residuals


@dataclass(frozen=True, kw_only=True)
class Oblique(Unbiased):
    """The solution's residuals are y less the fit, weighted only as the user asked."""

    is_oblique: ClassVar[bool] = True

    def refusal(self, request: str) -> str | None:
        needs_squares = request in ("manova()", "lack_of_fit()", "F test", "leverage")
        return "does not minimise the plain sum of squares" if needs_squares else None

    def shares(self) -> tuple[Floats, Floats]:
        total = self.moments.total_norms(self.columns.layout.intercept)
        unexplained = (self.solution.residuals.norm / total) ** 2
        return 1 - unexplained, unexplained

    @property
    def whitenings(self) -> Sequence[tuple[Whitening, Indices]]:
        return ()


@dataclass(frozen=True)
class Correction:
    """One output's working coefficients under another objective.

    Their effects are off by `doubt` @ u at most, for some u of length 1.
    """

    working: Extended
    doubt: Floats


def corrected(start: Unbiased, corrections: Sequence[Correction]) -> dict[str, Any]:
    """The fields of a least-squares model, with the coefficients of another objective.

    Its orthonormal coordinates make the other objective well conditioned, whatever the user's columns are.
    """
    factorization = start.factorization
    cholesky = factorization.cholesky
    old = start.solution
    working, user = factorization.resolve_aliasing(side_by_side([each.working for each in corrections]))
    steps = cholesky.root @ (working - old.working)
    sensitivity = factorization.sensitivity.hi
    error = np.column_stack([column_norms((sensitivity @ each.doubt).T) for each in corrections])
    coef = np.where(cholesky.kept[:, None], user.hi, 0.0)

    # The old residuals are orthogonal to the step.
    residuals = old.residuals + Residuals.of(steps.hi, old.residuals.correlation is not None)
    return {field.name: getattr(start, field.name) for field in fields(Unbiased)} | {
        "factorization": replace(factorization, cholesky=replace(cholesky, effects=cholesky.root @ working)),
        "solution": replace(
            old,
            working=working,
            coef=coef,
            error=error + 2 * ROUNDING * np.abs(coef),
            residuals=residuals,
        ),
    }
