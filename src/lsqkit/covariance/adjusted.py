"""Clustered errors that make up for each cluster's leverage, as HC2 and HC3 do for each row's.

    meat = Σ_g D_g s_g s_g' D_g,    D_g = (I − S_g)^(−power)

for the sums s_g and S_g of `cluster_sums.py`. CR2 has the power ½, which makes it unbiased under independent
noise (Bell and McCaffrey, 2002). CR3 has the power 1: D_g s_g is then the step in the effects when cluster g
is left out, so with the correction (G − 1)/G it is the jackknife (MacKinnon, Nielsen and Webb, 2023).

Along a direction that one cluster decides alone, S_g has the eigenvalue 1, and D_g is taken to be 0. The
rest of S_g is C_g, so that CR2 is expected to be Σ C_g. Its degrees of freedom also need T_g = S_g D_g.
"""

from dataclasses import replace

import numpy as np

from lsqkit import limits
from lsqkit.covariance import clustered
from lsqkit.covariance.cluster_sums import cluster_sums
from lsqkit.covariance.sandwich import Meat, triangular_root
from lsqkit.errors import LimitError
from lsqkit.model import Regression
from lsqkit.model.satterthwaite import Satterthwaite, folded
from lsqkit.numerics.extended import Extended, Floats
from lsqkit.numerics.threads import one_blas_thread
from lsqkit.passes.dataset import Dataset

# An eigenvalue this near 1 is 1 but for rounding.
_LOST = 1e-10
# An eigenvalue this near 1 makes T_g so large that sums with it cancel.
_DOMINANT = 1e-3
# An estimate has no jackknife if even this share of its variance is lost with some cluster.
_LEAST_LOSS = 1e-8


# Each cluster takes a few small products, for which BLAS's threads cost more than they save.
@one_blas_thread()
def meat(regression: Regression, dataset: Dataset) -> Meat:
    se, rank = regression.spec["se"], regression.influence.whiten.rank
    if se == "hc0":  # The test of spare instruments makes no correction for leverage.
        return clustered.meat(regression, dataset)
    sums, used, blocks = cluster_sums(dataset, regression.influence, f"se={se!r}")
    count, lost = len(used), np.zeros((rank, rank))
    stacks = _Stacks(count, sums.shape[2], rank) if se == "cr2" else None
    parts = []
    for codes, values, roots in blocks.spectra():
        is_lost, own = values > 1 - _LOST, roots[..., :rank]
        lost += own[is_lost].T @ own[is_lost]
        gains = np.where(is_lost, np.inf, 1 - values) ** (-0.5 if stacks else -1.0)
        # D_g = I + F' diag(steps) F. Each step is (gain − 1)/λ, in a form that does not cancel.
        steps = np.where(is_lost, -1.0, gains**2 / (1 + gains) if stacks else gains)
        scores = sums[codes]
        parts.append(scores[..., :rank] + (scores @ roots.mT * steps[:, None]) @ own)
        if stacks:
            stacks.add(values, roots, gains)

    scores = np.concatenate(parts).swapaxes(0, 1)
    name = "CR2" if stacks else "jackknife (CR3)"
    found = Meat(
        products=scores.mT @ scores,
        correction=1.0 if stacks else (count - 1) / count,
        df=count - 1,
        label=f"{name} clustered errors{dataset.encoder.row_options.origin('cluster')} ({count:,} clusters)",
        roots=lambda: [Extended(triangular_root(each)) for each in scores],
        most_restrictions=count,
        expected=np.eye(rank) - lost / (1.0 if stacks else _LEAST_LOSS),
    )
    return replace(found, satterthwaite=stacks.finished(np.eye(rank) - lost)) if stacks else found


class _Stacks:
    """Gathers a `Satterthwaite`, for matrices T_g of that `height` and `rank`."""

    def __init__(self, count: int, height: int, rank: int) -> None:
        entries = height * rank - rank * (rank - 1) // 2
        if min(count, entries) * entries > limits.CR2_CELLS:
            raise LimitError(
                f"se='cr2' with {count:,} clusters and {height:,} columns is past the limit on what its "
                "degrees of freedom need. Absorb the large factors, or use se='cr3'."
            )
        self.rank, self.apart = rank, list[Floats]()
        self.shown, self.links, self.own_links = (_Mixture() for _ in range(3))

    def add(self, values: Floats, roots: Floats, gains: Floats) -> None:
        own, dominant = roots[..., : self.rank], (gains**2 > 1 / _DOMINANT).any(axis=1)
        links = folded(roots.mT * gains[:, None] @ own)
        self.apart.append(links[dominant])
        self.links.add(links[~dominant])
        self.own_links.add(folded(own.mT * (values * gains**2)[:, None] @ own)[~dominant])
        self.shown.add(folded(own.mT * (gains > 0)[:, None] @ own))

    def finished(self, expected: Floats) -> Satterthwaite:
        links, apart = np.vstack([*self.apart, self.links.mixed()]), sum(map(len, self.apart))
        return Satterthwaite(expected, self.shown.mixed(), links, self.own_links.mixed(), apart)


class _Mixture:
    """Rows, of which only the cross products matter. They are summed once the rows outnumber the columns."""

    def __init__(self) -> None:
        self.parts = list[Floats]()
        self.products: Floats | None = None

    def add(self, rows: Floats) -> None:
        self.parts.append(rows)
        if sum(map(len, self.parts)) > rows.shape[1]:
            held, self.parts = np.vstack(self.parts), [rows[:0]]
            self.products = held.T @ held + (0.0 if self.products is None else self.products)

    def mixed(self) -> Floats:
        """Orthogonal rows with the same cross products, which tell nothing more of the rows added."""
        held = np.vstack(self.parts)
        values, vectors = np.linalg.eigh(
            held @ held.T if self.products is None else held.T @ held + self.products
        )
        kept = values > 1e-15 * values.max(initial=0)
        if self.products is None:
            return np.asarray(vectors.T[kept] @ held)
        return np.asarray(vectors[:, kept] * np.sqrt(values[kept])).T
