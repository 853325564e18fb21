"""Errors that allow any dependence among the rows of a cluster."""

import numpy as np

from lsqkit.errors import OptionError
from lsqkit.linalg.extended import Extended
from lsqkit.model import Sandwich, Unbiased
from lsqkit.passes.clusters import cluster_scores
from lsqkit.passes.dataset import Dataset

_FEW_CLUSTERS = 30


def estimate(model: Unbiased, dataset: Dataset) -> Sandwich:
    scores = cluster_scores(dataset, model.influence).transpose(1, 0, 2)
    clusters, n = scores.shape[1], model.row_counts.n
    if clusters < 2:
        raise OptionError("cluster= needs at least 2 clusters, but the rows used have 1.")
    roots = np.linalg.qr(np.pad(scores, ((0, 0), (0, model.rank), (0, 0))), mode="r")
    few = f"There are few clusters ({clusters}), so the clustered errors may be too small."
    return Sandwich(
        scale=model.estimated_sd * np.sqrt(clusters / (clusters - 1) * (n - 1)),
        df=clusters - 1,
        label=f"clustered errors{model.encoder.weighting.origin('cluster')} ({clusters:,} clusters)",
        notes=(few,) if clusters < _FEW_CLUSTERS else (),
        roots=list(map(Extended, roots)),
        # Scores are about 1/√n, and are summed in float64.
        noise=1e-10 / np.sqrt(n),
        most_restrictions=clusters - 1,
    )
