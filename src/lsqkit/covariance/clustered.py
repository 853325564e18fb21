"""Errors that allow any dependence among the rows of a cluster, in one way or in several."""

from itertools import combinations

import numpy as np

from lsqkit.batch.keys import Codes, joint_codes
from lsqkit.errors import OptionError, listing
from lsqkit.model import Sandwich, Unbiased
from lsqkit.numerics.extended import Extended, Floats
from lsqkit.numerics.factorization import Factorization
from lsqkit.numerics.levels import level_sums
from lsqkit.numerics.roots import triangular_root
from lsqkit.passes.clusters import cluster_scores
from lsqkit.passes.dataset import Dataset

_FEW_CLUSTERS = 30
# What is left of a score that is 0, over its usual size of 1/√n. Scores are summed in float64.
NOISE = 1e-10
# Eigenvalues this far below 0, beside the largest, are more than rounding.
_NEGATIVE = 1e-12


def estimate(model: Unbiased, dataset: Dataset) -> Sandwich:
    scores, ways = cluster_scores(dataset, model.influence)
    counts = [int(np.count_nonzero(np.bincount(codes))) for codes in ways]
    clusters = min(counts)
    n = model.row_counts.n
    notes = []
    if clusters < 2:
        raise OptionError("cluster= needs at least 2 clusters, but the rows used have 1.")
    if clusters < _FEW_CLUSTERS:
        notes.append(f"There are few clusters ({clusters}), so the clustered errors may be too small.")

    if len(ways) == 1:
        roots = list(map(triangular_root, scores))
    else:
        meats = _meats(scores, ways)
        if (negative := _has_negative(meats)).any():
            notes.append(
                "Clustering in several ways gave a covariance with negative eigenvalues. They are now 0."
            )
            meats[negative] = [meat + _negative_part(meat, model.factorization) for meat in meats[negative]]
        values, vectors = np.linalg.eigh(meats)
        roots = list(np.sqrt(values.clip(0))[:, :, None] * vectors.mT)

    df = n - model.rank - (model.absorption.clustered_rank if model.absorption else 0)
    correction = clusters / (clusters - 1) * (n - 1) / df if model.df_resid[0] else np.nan
    sizes = listing(f"{count:,}" for count in counts)
    return Sandwich(
        scale=model.solution.residuals.norm * np.sqrt(correction),
        df=clusters - 1,
        label=f"clustered errors{model.encoder.row_options.origin('cluster')} ({sizes} clusters)",
        notes=tuple(notes),
        roots=list(map(Extended, roots)),
        noise=NOISE / np.sqrt(n),
        most_restrictions=clusters - 1 if len(ways) == 1 else sum(counts),
    )


def _meats(scores: Floats, ways: list[Codes]) -> Floats:
    """(m, r, r). Each pair of rows that shares a cluster counts once, by inclusion and exclusion."""
    meats = np.zeros((len(scores), scores.shape[2], scores.shape[2]))
    for size in range(1, len(ways) + 1):
        for chosen in combinations(ways, size):
            codes = joint_codes(chosen) if size < len(ways) else None
            for meat, own in zip(meats, scores, strict=True):
                sums = own if codes is None else level_sums([own], codes, codes.max() + 1)
                meat += (-1) ** (size + 1) * (sums.T @ sums)
    return meats


def _has_negative(meats: Floats) -> np.ndarray:
    values = np.linalg.eigvalsh(meats)
    return np.asarray(values.min(axis=1, initial=0) < -_NEGATIVE * values.max(axis=1, initial=0))


def _negative_part(meat: Floats, factorization: Factorization) -> Floats:
    """What must join the meat to raise the negative eigenvalues of the coefficients' covariance to 0."""
    # With the largest variances first, LAPACK also finds the small eigenvalues of columns in other units.
    order = np.argsort(-np.abs(factorization.sensitivity.hi).max(axis=1))
    sensitivity = factorization.sensitivity.hi[order]
    values, vectors = np.linalg.eigh(sensitivity @ meat @ sensitivity.T)
    root = factorization.working_columns.user_columns(factorization.cholesky.root).hi[:, order]
    part = root @ (vectors * np.sqrt(-values.clip(max=0)))
    return np.asarray(part @ part.T)
