"""How many parameters the absorbed factors have, and which of their effects the rows leave undetermined.

Two factors lose one parameter for each connected set of their levels (Abowd, Creecy and Kramarz, 2002).
Three factors, or slopes, can lose more, as age, period and cohort do. Each loss is a null vector of the Schur
complement S. A few random null vectors, the probes, show how many the connected sets do not explain. If there
may be more than the probes can show, the eigenvalues of S count them, up to a stated limit on its size.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from lsqkit import _kernel, limits
from lsqkit.absorbed.cells import Cells
from lsqkit.absorbed.schur import SchurComplement
from lsqkit.batch import Batch, LabelIndex, Labels
from lsqkit.batch.keys import Codes, renumbering
from lsqkit.design.syntax import Node
from lsqkit.design.within import AbsorbedFactor, ConnectedSets, EffectTables, design_of, sets_between
from lsqkit.numerics.extended import Floats
from lsqkit.numerics.levels import level_sums
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder

_PROBES, _TOLERANCE = 4, 1e-12
# A probe has a size near 1 along each null vector, and only the iteration's error along other directions.
_NULL, _ERROR = 1e-3, 1e-6
# Past this ratio of weights, a link might be too light to see.
_UNEVEN = 1e3


@dataclass(frozen=True)
class Rank:
    """`count` is an upper bound unless it `is_exact`. `split` has the pairs of factors with several sets.

    `null` is a random choice of effects that add up to 0 in every row, if the sets do not explain all such.
    """

    count: int
    split: Sequence[ConnectedSets]
    is_exact: bool = True
    null: EffectTables = ()


def rank_of(factors: Sequence[AbsorbedFactor], cells: Cells, schur: SchurComplement | None = None) -> Rank:
    split = _split_pairs(cells)
    largest = int(np.argmax([factor.basis.inverse.size for factor in factors]))
    links = _links(split, cells.levels, largest)
    count = sum(factor.basis.rank for factor in factors) - sum(int(own.max()) + 1 for _, _, own, _ in links)
    if len(factors) == 1 or (len(factors) == 2 and not any(factor.term.slopes for factor in factors)):
        return Rank(count, split)
    if schur is None or (cells.weights is not None and cells.weights.max() > _UNEVEN * cells.weights.min()):
        cells = replace(cells, weights=None, copies=None)
        schur = SchurComplement(cells, [cells.basis(k, factor.term) for k, factor in enumerate(factors)])
    if schur.probe is not None and _sizes(schur, links, schur.probe).max() < _ERROR:
        return Rank(count, split)

    probes = schur.probes(_PROBES, _TOLERANCE)
    sizes = _sizes(schur, links, probes)
    is_clear = not ((sizes > _ERROR) & (sizes < _NULL)).any()
    lost, is_exact = int((sizes > _NULL).sum()) * is_clear, is_clear and bool((sizes[:, 0] < _NULL).all())
    if not is_exact and len(probes) <= limits.RANK_LEVELS:
        is_exact = True
        lost = count - factors[largest].basis.rank - int(np.count_nonzero(schur.spectrum()[0]))
    null = zip(schur.bases, schur.effects(probes[:, :1].copy()), strict=True) if lost else ()
    return Rank(count - lost, split, is_exact, [basis.along_offsets(effects) for basis, effects in null])


def _split_pairs(cells: Cells) -> list[ConnectedSets]:
    split = []
    for a, b in combinations(sorted(range(len(cells.levels)), key=lambda k: -cells.levels[k]), 2):
        first, second = np.empty(cells.levels[a], np.int32), np.empty(cells.levels[b], np.int32)
        if _kernel.label_components(cells.positions[a].codes, cells.positions[b].codes, first, second) > 1:
            numbers = renumbering(second == np.arange(len(second)))
            split.append(ConnectedSets((a, b), (numbers[first], numbers[second])))
    return split


# A factor, an earlier one, and the connected set of each of their levels.
_Link = tuple[int, int, Codes, Codes]


def _links(split: Sequence[ConnectedSets], levels: Sequence[int], first: int) -> list[_Link]:
    """The tree of pairs that has the most sets in all, by Prim's algorithm."""
    links: list[_Link] = []
    taken = [first]
    while waiting := [k for k in range(len(levels)) if k not in taken]:
        pairs = ((k, other, *sets_between(split, levels, k, other)) for k in waiting for other in taken)
        links.append(max(pairs, key=lambda link: link[2].max()))
        taken.append(links[-1][0])
    return links


def _sizes(schur: SchurComplement, links: Sequence[_Link], probes: Floats) -> Floats:
    """The probes' singular values in ascending order, once the parts that only shift connected sets are gone.

    The connected sets of two factors have null vectors of their own, and so each gets a row.
    """
    probes = probes.copy()
    intercepts = {k: probes[place][:: schur.bases[k].inverse.shape[1]] for k, place in schur.places.items()}
    for k, other, own, theirs in reversed(links):
        sums = level_sums([intercepts[k], np.ones(1)], own, own.max() + 1, 1 / schur.bases[k].inverse[:, 0])
        means = sums[:, :-1] / sums[:, -1:]
        intercepts[k] -= means[own]
        if other in intercepts:
            intercepts[other] += means[theirs]
    probes /= np.sqrt(np.where(schur.scaling > 0, schur.scaling, np.inf))
    sets = links[0][2] if len(links) == 1 else np.zeros(1, np.int32)
    sets = sets.repeat(len(probes) // len(sets))
    products = [level_sums([probes], sets, sets.max() + 1, column) for column in probes.T]
    return np.asarray(np.sqrt(np.linalg.eigvalsh(np.stack(products, axis=1)).clip(0)))


def clustered_rank(dataset: Dataset, cells: Cells) -> int:
    """As in fixest, the levels of a factor nested in the clusters count as one. Its slopes all count."""
    absorption, free = design_of(dataset.encoder.design).absorption, unnested(dataset)
    factors = absorption.factors
    if len(free) == len(factors):
        return absorption.rank
    count = rank_of([factors[k] for k in free], cells.of_factors(free)).count if free else 1
    slopes = sum(own.basis.rank - len(own.index) for k, own in enumerate(factors) if k not in free)
    return min(count + slopes, absorption.rank)


def unnested(dataset: Dataset) -> list[int]:
    """The factors that have, for each way of clustering, a level with rows in several clusters."""
    factors = design_of(dataset.encoder.design).absorption.factors
    ways = [{Node("name", name) for name in way} for way in dataset.encoder.row_options.ways("cluster")]
    others = [k for k, factor in enumerate(factors) if not any(way <= {*factor.term.keys} for way in ways)]
    # For each factor and way that may yet be nested, each level's cluster.
    nested = {(k, way): np.full(len(factors[k].index), np.nan) for k in others for way in range(len(ways))}
    indexes: list[LabelIndex] = []
    batches = dataset.passes.map(partial(_of_batch, dataset.encoder), "Checking clusters") if nested else ()
    for codes, clusters in batches:
        indexes = indexes or [LabelIndex(labels.values) for labels in clusters]
        found = [index.add(labels) for index, labels in zip(indexes, clusters, strict=True)]
        nested = {(k, way): seen for (k, way), seen in nested.items() if _follows(found[way], codes[k], seen)}
        if not nested:
            break
    return sorted(set(others) - {k for k, _ in nested})


def _follows(clusters: Codes, codes: Codes, by_level: Floats) -> bool:
    """Whether each level has one cluster. `by_level` keeps the clusters seen so far, or NaN."""
    earlier = by_level.take(codes)
    by_level[codes] = clusters
    return bool((by_level.take(codes) == clusters).all() and not (np.abs(earlier - clusters) > 0).any())


def _of_batch(encoder: Encoder, batch: Batch) -> tuple[list[Codes], list[Labels]]:
    design, sample = design_of(encoder.design), encoder.sample(batch)
    positions = design.absorption.locate(design.evaluator(sample.batch))
    return [at.codes for at in positions], encoder.row_options.labels("cluster", sample.batch)
