"""Collect the rows themselves, when there are fewer of them than columns."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from lsqkit import limits
from lsqkit.design.levels import united
from lsqkit.engine.census import Census
from lsqkit.engine.executors import Passes
from lsqkit.engine.recipe import Recipe, Sample
from lsqkit.engine.tally import check_width, settled
from lsqkit.linalg.extended import Indices
from lsqkit.linalg.rows import Rows


@dataclass(frozen=True)
class Gathered:
    recipe: Recipe
    census: Census
    parts: list[Rows]
    clusters: Indices | None


def gather(recipe: Recipe, passes: Passes) -> Gathered | None:
    """None as soon as the rows are seen to outnumber the columns, which is usually in the first batch."""
    design, checked = recipe.design, replace(recipe, trusting=False)
    samples: list[Sample] = []
    censuses, levels, size = [], None, 0
    for partition in passes.scan.partitions():
        batch = partition.read()
        sample = checked.sample(batch)
        size += sample.batch.size
        if size > limits.WIDE_ROWS:
            return None
        if sample.batch.size:
            found = design.levels_in(sample.batch)
            levels = found if levels is None else united(levels, found)
            if size >= check_width(design, levels, limits.WIDE_COLUMNS):
                return None
            samples.append(sample)
        censuses.append(Census.of(batch, sample, design.extent(sample.batch) if sample.batch.size else None))
    if levels is None:
        return None

    census = reduce(add, censuses)
    recipe = settled(recipe, census, levels)
    if size >= len(recipe.columns.names):
        return None
    clusters = None
    if recipe.weighting.cluster is not None:
        names = [np.array(labels.levels)[labels.codes] for labels in map(recipe.clusters, samples)]
        clusters = np.unique(np.concatenate(names), return_inverse=True)[1]
    return Gathered(recipe, census, [recipe.rows(sample) for sample in samples], clusters)
