"""Errors that allow any dependence among the rows of a cluster (Liang and Zeger, 1986).

    meat = Σ_g s_g s_g',  with the correction G/(G − 1) · (n − 1)/(n − K)

where s_g sums the scores of cluster g, and K counts the parameters. With clusters in several ways, each pair
of rows that shares any cluster counts once, by inclusion and exclusion (Cameron, Gelbach and Miller, 2011),
and G is the fewest clusters of any way.
"""

from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np

from lsqkit import _kernel
from lsqkit.batch import Batch, LabelIndex, Labels
from lsqkit.batch.keys import Codes, KeyIndex, combined_keys, example_rows, in_use, joint_codes, key_columns
from lsqkit.covariance.sandwich import Meat, PerFit, over, triangular_root
from lsqkit.design.within import WithinDesign
from lsqkit.errors import OptionError, listing
from lsqkit.model import Regression
from lsqkit.numerics.extended import Extended, Floats, Mask
from lsqkit.numerics.influence import Influence
from lsqkit.numerics.levels import level_sums, level_totals
from lsqkit.numerics.rows import Rows
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.row_options import RowOptions

FEW_CLUSTERS = 30


def meat(regression: Regression, dataset: Dataset) -> Meat:
    scores, leverages, ways = cluster_scores(dataset, regression.influence)
    counts = [int(np.count_nonzero(np.bincount(codes))) for codes in ways]
    if min(counts) < 2:
        raise OptionError("cluster= needs at least 2 clusters, but the rows used have 1.")
    one_way = replace(
        described(
            scores.mT @ scores, regression, dataset.encoder.row_options, counts, nested_effects(dataset)
        ),
        roots=lambda: [Extended(triangular_root(each)) for each in scores],
        groups=len(leverages),
        leverage=leverages.max(),
    )
    if len(ways) == 1:
        return one_way

    products = one_way.products * (-1) ** (len(ways) + 1)
    for size in range(1, len(ways)):
        for codes in map(joint_codes, combinations(ways, size)):
            for total, own in zip(products, scores, strict=True):
                sums = level_sums([own], codes, codes.max() + 1)
                total += (-1) ** (size + 1) * (sums.T @ sums)
    leverage = sum(level_totals(leverages, codes, codes.max() + 1).max() for codes in ways)
    return replace(one_way, products=products, roots=None, most_restrictions=sum(counts), leverage=leverage)


def nested_effects(dataset: Dataset) -> int:
    """How many absorbed effects are nested in the clusters."""
    design = dataset.encoder.design
    if not isinstance(design, WithinDesign):
        return 0
    return design.absorption.rank - design.absorption.clustered_rank


def described(
    products: Floats, regression: Regression, row_options: RowOptions, counts: list[int], nested: int = 0
) -> Meat:
    """For so many clusters in each way. K leaves out the `nested` absorbed effects."""
    clusters, sizes = min(counts), listing(f"{count:,}" for count in counts)
    correction, df = scaling(regression.n, regression.df_resid + nested, clusters)
    return Meat(
        products=products,
        correction=float(correction),
        df=df,
        label=f"clustered errors{row_options.origin('cluster')} ({sizes} clusters)",
        notes=(about_few(clusters),) if clusters < FEW_CLUSTERS else (),
        most_restrictions=df,
    )


def scaling(n: PerFit, df_resid: PerFit, clusters: PerFit) -> tuple[PerFit, PerFit]:
    """The correction, and the degrees of freedom of t, which also bound the meat's rank."""
    return over(clusters, clusters - 1) * over(n - 1, df_resid), clusters - 1


def about_few(least: int, most: int = 0) -> str:
    count = f"{least} to {most}" if most > least else least
    return (
        f"There are few clusters ({count}), so the clustered errors may be too small. "
        'Consider se="cr2", with one column of clusters.'
    )


def cluster_scores(dataset: Dataset, influence: Influence) -> tuple[Floats, Floats, list[Codes]]:
    """The (m, groups, r) scores and the leverages, summed over the rows that share all their clusters.

    With them come the groups' clusters, in each way of clustering. A group without rows has none.
    Only one total is held, however many batches there are.
    """
    indexes: list[LabelIndex] = []
    groups = KeyIndex()
    shape = len(influence.unit), influence.whiten.rank
    total = np.zeros((0, shape[0] * shape[1] + 1))
    used = np.zeros(0, bool)
    task = partial(_of_batch, influence, dataset.encoder.row_options)
    for ways, sums, leverages, present in dataset.encoded_by(dataset.encoder.for_sums).each(task, "Clusters"):
        indexes = indexes or [LabelIndex(labels.values) for labels in ways]
        found = [index.add(labels) for index, labels in zip(indexes, ways, strict=True)]
        codes = found[0] if len(ways) == 1 else groups.add(combined_keys(found))
        count = len(groups) or len(indexes[0])
        total.resize((count, total.shape[1]), refcheck=False)
        used.resize(count, refcheck=False)
        used[codes[present]] = True
        _kernel.add_by_code([(part, None) for part in (*sums, leverages)], codes, None, total)
    scores = total[:, :-1].reshape(len(total), *shape).transpose(1, 0, 2)
    if len(indexes) == 1:
        return scores, total[:, -1], [np.flatnonzero(used).astype(np.int32)]
    return scores, total[:, -1], list(map(np.ascontiguousarray, key_columns(groups.keys)))


def _of_batch(
    influence: Influence, row_options: RowOptions, rows: Rows, batch: Batch
) -> tuple[list[Labels], Floats, Floats, Mask]:
    ways = row_options.labels("cluster", batch)
    if len(ways) == 1:
        codes, clusters = in_use(ways[0].codes, len(ways[0].values))
        ways = [replace(ways[0], codes=clusters)]
    else:
        codes = joint_codes([labels.codes for labels in ways])
        examples = example_rows(codes)
        ways = [labels[examples] for labels in ways]
    present = np.zeros(len(ways[0]), bool)
    present[codes] = True
    return ways, *influence.summed_scores(rows, codes, len(present)), present
