"""Errors that hold whatever each row's variance is (White, 1980; MacKinnon and White, 1985).

    meat = Σᵢ sᵢ sᵢ' / (1 − hᵢ)^power

for the scores s and the leverages h. HC1 is HC0 times n / df_resid.
"""

from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np
from numpy.typing import NDArray

from lsqkit.covariance.sandwich import Meat, PerFit, over
from lsqkit.model import Regression
from lsqkit.numerics.cholesky import factorize
from lsqkit.numerics.extended import Extended, Floats
from lsqkit.numerics.factorization import NEAR_ONE
from lsqkit.numerics.influence import Influence
from lsqkit.numerics.moments import design_moments
from lsqkit.numerics.rows import Rows
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.row_options import RowOptions

POWERS = {"hc0": 0, "hc1": 0, "hc2": 1, "hc3": 2}
# What is left of a score that is exactly 0, beside the norm of them all, over the error of the moments.
NOISE = 1e3


def meat(regression: Regression, dataset: Dataset) -> Meat:
    influence, power = regression.influence, POWERS[regression.spec["se"]]
    total = dataset.total(partial(_summed, influence, power), "Robust errors")
    return replace(
        described(total.products, regression, dataset.encoder.row_options),
        roots=partial(_precise_roots, dataset, influence, power),
        # Dividing by 1 − h makes up for all that the leverages take.
        leverage=0.0 if power else total.leverage,
    )


def described(products: Floats, regression: Regression, row_options: RowOptions) -> Meat:
    se, df_resid = regression.spec["se"], regression.df_resid
    correction, df = scaling(se, regression.n, df_resid, row_options)
    return Meat(
        products=products,
        correction=float(correction),
        df=float(df),
        label=f"robust {se.upper()} errors",
        notes=(about_undefined(se),) if df_resid and np.isnan(products).any() else (),
        noise=NOISE * regression.factorization.error,
        groups=0,
    )


def scaling(se: str, n: PerFit, df_resid: PerFit, row_options: RowOptions) -> tuple[PerFit, PerFit]:
    """The correction, and the degrees of freedom of t."""
    df = df_resid if row_options.sigma is None else df_resid + np.inf
    return over(n, df_resid) if se == "hc1" else 1.0, df


def about_undefined(se: str) -> str:
    return (
        f"A row has leverage 1 (it alone determines a coefficient), so the {se} errors are NaN. "
        'se="hc1" does not divide by 1 − h.'
    )


@dataclass(frozen=True)
class _Total:
    """The meat of some rows, and the greatest leverage that the terms give one of them."""

    products: Floats
    leverage: float

    def __add__(self, other: "_Total") -> "_Total":
        return _Total(self.products + other.products, max(self.leverage, other.leverage))


def _summed(influence: Influence, power: int, rows: Rows) -> _Total:
    def of(piece: Rows) -> _Total:
        whitened, residuals = influence.to_square(piece)
        leverage = 0.0
        if not power:
            squares = np.einsum("ij,ij->i", whitened, whitened)
            leverage = (squares if piece.precision is None else squares * piece.precision).max()
        factors = _factors(influence, power, piece, whitened, residuals).T
        scores = (
            np.multiply(whitened, each[:, None], whitened if len(factors) == 1 else None) for each in factors
        )
        return _Total(np.array([each.T @ each for each in scores]), leverage)

    return reduce(add, (of(piece) for _, piece in rows.pieces(influence.whiten.rank)))


def _factors(influence: Influence, power: int, rows: Rows, whitened: Floats, residuals: Floats) -> Floats:
    remainder = influence.whiten.leverage(rows, whitened)[1] if power else None
    if remainder is not None and (close := np.flatnonzero(remainder < NEAR_ONE)).size:
        residuals[close] = influence.residuals(rows.take(close))
    return score_factors(rows, residuals, remainder, power)


def score_factors(rows: Rows, residuals: Floats, remainder: Floats | None, power: int) -> Floats:
    """(n, m): w e √(copies / (1 − h)^power) in place of the residuals e, and NaN if that divides by 0."""
    factors = residuals
    if remainder is not None:
        remainder[remainder <= 0] = np.nan
        factors /= (remainder if power == 2 else np.sqrt(remainder))[:, None]
    if rows.precision is not None:
        factors *= rows.precision[:, None]
    if rows.counts is not None:
        factors *= np.sqrt(rows.counts)[:, None]
    return factors


def _precise_roots(dataset: Dataset, influence: Influence, power: int) -> list[Extended]:
    """A meat that a few rows dominate is summed again, and factored, in extended precision."""
    rank, roots = influence.whiten.rank, []
    for moments in dataset.total(partial(_precisely_summed, influence, power), "Robust errors"):
        cholesky = factorize(moments)
        roots.append(Extended.zeros(rank, rank))
        roots[-1][: cholesky.rank] = cholesky.root
    return roots


def _precisely_summed(influence: Influence, power: int, rows: Rows) -> NDArray[np.object_]:
    """The `Moments` of the scores, for each output."""

    def of(piece: Rows) -> NDArray[np.object_]:
        whitened = influence.whiten.projection(piece)
        factors = _factors(influence, power, piece, whitened.hi, influence.residuals(piece)).T
        return np.array([design_moments(whitened * factor[:, None]) for factor in factors])

    return reduce(add, (of(piece) for _, piece in rows.pieces(influence.whiten.rank)))
