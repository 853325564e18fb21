"""Preconditioned conjugate gradients for A x = b, with A symmetric and positive semidefinite.

The method is Hestenes and Stiefel's (1952). Its flexible form (Notay, 2000) makes each direction A-orthogonal
to the one before it, so that the preconditioner may itself be an iteration, but it stalls sooner where A is
nearly singular. The recurrence drifts from the true residual by rounding, so a caller that vouches for digits
measures the residual afresh.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from lsqkit.numerics.extended import Floats, Mask

Operator: TypeAlias = Callable[[Floats], Floats]


class Progress(NamedTuple):
    """For each right-hand side: r'M⁻¹r, and how much the last step lowered x'Ax − 2b'x."""

    squares: Floats
    gained: Floats


def conjugate_gradients(
    product: Operator,
    precondition: Operator,
    solution: Floats,
    residual: Floats,
    active: Mask | None = None,
    flexible: bool = True,
) -> Iterator[Progress]:
    """Improves `solution` and its `residual` b − A x in place, for as long as the caller iterates.

    Both are vectors, or have a column for each right-hand side. The progress is yielded before each step.
    A column stops when the caller clears its entry in `active`, or when A has no curvature left along it.
    """
    active = np.ones(residual.shape[1:], bool) if active is None else active
    direction, image, scaled = np.zeros((3, *residual.shape))
    curvature = squares = np.ones(active.shape)
    gained = np.zeros(active.shape)

    def ratio(numerator: Floats, denominator: Floats) -> Floats:
        return np.divide(numerator, denominator, out=np.zeros(active.shape), where=active)

    while active.any():
        step = precondition(residual)
        before, squares = squares, _dots(residual, step)
        yield Progress(squares, gained)
        direction *= -ratio(_dots(step, image), curvature) if flexible else ratio(squares, before)
        direction += step
        image = product(direction)
        curvature = _dots(direction, image)
        active &= curvature > 0
        length = ratio(squares, curvature)
        solution += np.multiply(direction, length, out=scaled)
        residual -= np.multiply(image, length, out=scaled)
        gained = length * squares


def _dots(first: Floats, second: Floats) -> Floats:
    # einsum does not wake BLAS's threads, which would compete with those of the product.
    return np.asarray(np.einsum("i...,i...->...", first, second))
