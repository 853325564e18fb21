"""How many parameters the absorbed factors have: exactly for two, and from their pairs for more."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations

import numpy as np

from lsqkit import _kernel
from lsqkit.absorbed.cells import Cells
from lsqkit.absorbed.removal import design_of
from lsqkit.absorbed.system import System
from lsqkit.batch import Batch, LabelIndex, Labels
from lsqkit.batch.keys import Codes, renumbering
from lsqkit.design.syntax import Node
from lsqkit.design.within import AbsorbedFactor, Components, WithinDesign
from lsqkit.numerics.extended import Extended, Floats
from lsqkit.numerics.levels import LevelBasis, level_totals
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder

# Past these, the equations of two factors cost too much to form for their rank alone.
_MOST_UNKNOWNS, _MOST_PRODUCTS = 1_000, 10**8


def overlaps(factors: Sequence[AbsorbedFactor], cells: Cells) -> tuple[Floats, list[Components]]:
    """The dimensions that each two factors share, and the components of the pairs that have several."""
    shared, split = np.zeros((len(factors), len(factors))), []
    for a, b in combinations(sorted(range(len(factors)), key=lambda k: -cells.levels[k]), 2):
        first, second = np.empty(cells.levels[a], np.int32), np.empty(cells.levels[b], np.int32)
        count = _kernel.label_components(cells.positions[a].codes, cells.positions[b].codes, first, second)
        numbers = renumbering(second == np.arange(len(second)))
        if count > 1:
            split.append(Components((a, b), (numbers[first], numbers[second])))
        if factors[a].term.slopes or factors[b].term.slopes:
            count = _overlap_with_slopes(factors, cells, (a, b), numbers[second])
        shared[a, b] = shared[b, a] = count
    return shared, split


def _overlap_with_slopes(
    factors: Sequence[AbsorbedFactor], cells: Cells, pair: tuple[int, int], components: Codes
) -> int:
    """From the equations where they are small. Otherwise each component has the slopes that both span."""
    positions, bases = [cells.positions[k] for k in pair], [factors[k].basis for k in pair]
    smaller = min(basis.inverse.size for basis in bases)
    if smaller <= _MOST_UNKNOWNS and smaller * len(cells) <= _MOST_PRODUCTS:
        # Without the weights, which could make a link too light to see.
        both = Cells(positions, [cells.levels[k] for k in pair], None, None)
        even = [LevelBasis.of(*at, None, rows) for at, rows in zip(positions, both.level_rows, strict=True)]
        return sum(basis.rank for basis in bases) - System(both, even).rank()

    def spans(k: int, node: Node, values: Extended) -> bool:
        """As firm[t] spans t, and so do the levels of t."""
        unseen = np.full(cells.levels[k], np.nan)
        return node in factors[k].term.slopes or _follows(values.hi, cells.positions[k].codes, unseen)

    variables = {
        node: own
        for k in pair
        for node, own in zip(factors[k].term.slopes, cells.positions[k].slopes, strict=True)
    }
    common = [own for node, own in variables.items() if all(spans(k, node, own) for k in pair)]
    codes = components[positions[1].codes]
    return LevelBasis.of(codes, common, None, level_totals(None, codes, components.max() + 1)).rank


def _follows(values: np.ndarray, codes: Codes, by_level: Floats) -> bool:
    """Whether each level has one value. `by_level` keeps those seen so far, or NaN."""
    earlier = by_level.take(codes)
    by_level[codes] = values
    return bool((by_level.take(codes) == values).all() and not (np.abs(earlier - values) > 0).any())


def rank_of(factors: Sequence[AbsorbedFactor], shared: Floats, chosen: Sequence[int]) -> int:
    """Each factor adds what it does not share with one before it, in the order that shares the most."""
    if not chosen:
        return 1
    taken, waiting = [chosen[0]], list(chosen[1:])
    rank = sum(factors[k].basis.rank for k in chosen)
    while waiting:
        most = shared[np.ix_(waiting, taken)].max(axis=1)
        rank -= int(most.max())
        taken.append(waiting.pop(int(most.argmax())))
    return rank


def clustered_rank(dataset: Dataset, shared: Floats) -> int:
    """The levels of a factor that is nested in the clusters count as one intercept. Its slopes all count."""
    absorption = design_of(dataset).absorption
    factors, free = absorption.factors, _unnested(dataset)
    slopes = sum(own.basis.rank - len(own.index) for k, own in enumerate(factors) if k not in free)
    return min(rank_of(factors, shared, free) + slopes, absorption.rank)


def _unnested(dataset: Dataset) -> list[int]:
    """The factors that have, for each column of clusters, a level with rows in several clusters."""
    factors, columns = design_of(dataset).absorption.factors, dataset.encoder.row_options.names("cluster")
    names = {Node("name", column) for column in columns}
    others = [k for k, factor in enumerate(factors) if names.isdisjoint(factor.term.keys)]
    # For each factor and column that may yet be nested, each level's cluster.
    nested = {(k, way): np.full(len(factors[k].index), np.nan) for k in others for way in range(len(columns))}
    indexes: list[LabelIndex] = []
    batches = dataset.passes.map(partial(_of_batch, dataset.encoder), "Checking clusters") if nested else ()
    for codes, clusters in batches:
        indexes = indexes or [LabelIndex(labels.values) for labels in clusters]
        found = [index.add(labels) for index, labels in zip(indexes, clusters, strict=True)]
        nested = {(k, way): seen for (k, way), seen in nested.items() if _follows(found[way], codes[k], seen)}
        if not nested:
            break
    return sorted(set(others) - {k for k, _ in nested})


def _of_batch(encoder: Encoder, batch: Batch) -> tuple[list[Codes], list[Labels]]:
    design, sample = encoder.design, encoder.sample(batch)
    assert isinstance(design, WithinDesign)
    positions = design.absorption.locate(design.evaluator(sample.batch))
    return [at.codes for at in positions], encoder.row_options.labels("cluster", sample.batch)
