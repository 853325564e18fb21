"""Errors that hold whatever each row's variance is: HC0 to HC3."""

from functools import partial

import numpy as np

from lsqkit.covariance import classical
from lsqkit.model import Sandwich, Unbiased
from lsqkit.numerics.cholesky import factorize
from lsqkit.numerics.extended import Extended
from lsqkit.numerics.influence import Influence
from lsqkit.numerics.roots import safe_root
from lsqkit.passes.dataset import Dataset

# Each squared residual is divided by this power of 1 − h.
POWERS = {"hc0": 0, "hc1": 0, "hc2": 1, "hc3": 2}
# What is left of a score that is exactly 0, beside the norm of them all, over the error of the moments.
NOISE = 1e3


def estimate(model: Unbiased, dataset: Dataset) -> Sandwich:
    se = model.spec["se"]
    df = model.df_resid[0]
    roots = _roots(dataset, model.influence, POWERS[se])
    notes: tuple[str, ...] = ()
    if df and np.isnan(roots[0].hi).any():
        notes = (
            f"A row has leverage 1 (it alone determines a coefficient), so the {se} errors are NaN. "
            'se="hc1" does not divide by 1 − h.',
        )
    scale = model.solution.residuals.norm
    if se == "hc1" or not df:
        scale = model.estimated_sd * np.sqrt(model.row_counts.n)
    label = f"robust {se.upper()} errors"
    noise = NOISE * model.factorization.error
    return Sandwich(scale, classical.estimate(model).df, label, notes, roots=roots, noise=noise)


def _roots(dataset: Dataset, influence: Influence, power: int) -> list[Extended]:
    """For each output, F with F'F = the meat. If a few rows dominate that, it is summed again precisely."""
    meat = dataset.total(partial(influence.meat, power), "Robust errors")
    rank = influence.whiten.rank
    if not rank or np.isnan(meat).any():
        return list(map(Extended, meat))
    if (safe := safe_root(meat)) is not None:
        return list(map(Extended, safe))
    roots = []
    for moments in dataset.total(partial(influence.precise_meat, power), "Robust errors"):
        cholesky = factorize(moments)
        roots.append(Extended.zeros(rank, rank))
        roots[-1][: cholesky.rank] = cholesky.root
    return roots
