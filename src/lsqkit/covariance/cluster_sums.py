"""All that CR2, the jackknife and the wild bootstrap need of a cluster: s_g = Q_g'e_g and S_g = Q_g'Q_g.

Rows are scaled by √w. After the terms' r columns, Q has those of any absorbed factors that are not nested in
the clusters, and so R in all. A cluster with fewer than R rows keeps those rows, which are smaller than S_g.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lsqkit import _kernel, limits
from lsqkit.absorbed.dummies import Unnested
from lsqkit.batch import Batch, LabelIndex, Labels
from lsqkit.batch.keys import Codes, in_use
from lsqkit.errors import LimitError, OptionError
from lsqkit.numerics.extended import Floats, Indices
from lsqkit.numerics.influence import Influence
from lsqkit.numerics.levels import by_size, level_sums, level_totals
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.threads import runs
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.row_options import RowOptions

_CELLS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Blocks:
    """`rows` of Q with the code of each one's cluster, and (clusters, R, R) `products` for the `summed`."""

    rows: Floats
    codes: Codes
    products: Floats
    summed: Codes

    @staticmethod
    def of(rows: Floats, codes: Codes, earlier: Sequence["Blocks"] = ()) -> "Blocks":
        """With the products of `earlier` blocks. Each cluster then has rows or products, and not both."""
        rows, width = np.ascontiguousarray(rows), rows.shape[1]
        products = [np.empty((0, width, width)), *(each.products for each in earlier)]
        summed = [codes[:0], *(each.summed for each in earlier)]
        is_new = np.bincount(np.concatenate(summed), minlength=codes.max(initial=0) + 1) == 0
        kept = [np.empty(0, np.intp)]
        for members in by_size(codes):
            small = is_new[codes[members[:, 0]]] & (members.shape[1] < width)
            stack = rows.take(members[~small], axis=0)
            products.append(stack.mT @ stack)
            summed.append(codes[members[~small, 0]])
            kept.append(members[small].ravel())
        distinct, places = np.unique(np.concatenate(summed), return_inverse=True)
        flat = np.concatenate(products).reshape(len(places), width**2)
        total = level_sums([flat], places.astype(np.int32), len(distinct))
        if len(at := np.concatenate(kept)) < len(rows):
            rows, codes = rows[at], codes[at]
        return Blocks(rows, codes, total.reshape(len(distinct), width, width), distinct)

    @staticmethod
    def joined(parts: list["Blocks"]) -> "Blocks":
        """The first part's rows grow in place and the others give theirs up, so that none is held twice."""
        codes = np.concatenate([part.codes for part in parts])
        rows, end = np.require(parts[0].rows, requirements=["C", "O", "W"]), len(parts[0].rows)
        rows.resize((len(codes), rows.shape[1]), refcheck=False)
        for k, part in enumerate(parts[1:], 1):
            rows[end : (end := end + len(part.rows))] = part.rows
            parts[k] = replace(part, rows=np.empty(0))
        return Blocks.of(rows, codes, parts)

    @property
    def size(self) -> int:
        return self.rows.size + self.products.size

    def spectra(self) -> Iterator[tuple[Codes, Floats, Floats]]:
        """For some clusters at a time: their codes, the eigenvalues Λ, and F with F'F = S_g and FF' = Λ."""
        step = _CELLS_AT_ONCE // (self.rows.shape[1] ** 2 + 1) + 1
        for some in runs(len(self.summed), step):
            values, vectors = np.linalg.eigh(self.products[some])
            yield self.summed[some], values, np.sqrt(values.clip(0))[..., None] * vectors.mT
        for alike in by_size(self.codes):
            for members in np.split(alike, range(step, len(alike), step)):
                rows = self.rows.take(members, axis=0)
                values, vectors = np.linalg.eigh(rows @ rows.mT)
                yield self.codes[members[:, 0]], values, vectors.mT @ rows


def cluster_sums(
    dataset: Dataset, influence: Influence, request: str, along: Floats | None = None
) -> tuple[Floats, Indices, Blocks]:
    """The (codes, m, R) scores in each output's unit, the codes that have rows, and their blocks.

    Given directions u `along` the terms' effects, each S_g u follows the outputs' scores, and the blocks are
    left empty. Without cluster=, each copy of a row is a cluster.
    """
    others, width = Unnested.of(dataset, request), influence.whiten.rank
    if others:
        width += others.tables[0].shape[1]
        dataset = replace(dataset, passes=dataset.passes.by_row(width // 4 + 1))
    index, parts, settled = None, list[Blocks](), 0
    shape = len(influence.unit) + (0 if along is None else len(along)), width
    # Each cluster has its scores, and then its count of rows.
    total = np.zeros((0, shape[0] * shape[1] + 1))
    task = partial(_of_batch, influence, others, along, dataset.encoder.row_options)
    for labels, sums, blocks in dataset.each(task, "Clusters"):
        if labels is None:
            codes = np.arange(len(total), len(total) + len(sums[0]), dtype=np.int32)
        else:
            index = LabelIndex(labels.values) if index is None else index
            codes = index.add(labels)
        total.resize((max(len(total), codes.max() + 1), total.shape[1]), refcheck=False)
        _kernel.add_by_code([(each, None) for each in sums], codes, None, total)
        parts.append(replace(blocks, codes=codes[blocks.codes], summed=codes[blocks.summed]))
        # Joining the blocks whenever they have doubled keeps them near their least size.
        if sum(part.size for part in parts) > max(2 * settled, 8 * _CELLS_AT_ONCE):
            parts = [Blocks.joined(parts)]
            settled = parts[0].size
        check_size(settled + total.size, request)
    if len(used := np.flatnonzero(total[:, -1])) < 2:
        raise OptionError(f"{request} needs at least 2 clusters, but the rows used have 1.")
    return total[:, :-1].reshape(len(total), *shape), used, Blocks.joined(parts)


def check_size(cells: float, request: str) -> None:
    if cells > limits.CLUSTER_CELLS:
        raise LimitError(
            f"{request} would hold more than the limit of {limits.CLUSTER_CELLS:,} numbers for the clusters. "
            "With so many clusters, the default errors need no correction."
        )


def _of_batch(
    influence: Influence,
    others: Unnested | None,
    along: Floats | None,
    row_options: RowOptions,
    rows: Rows,
    batch: Batch,
) -> tuple[Labels | None, list[Floats], Blocks]:
    """The clusters that the batch's own codes stand for, their sums, and their blocks."""
    columns, residuals = (np.empty((rows.size, k)) for k in (influence.whiten.rank, len(influence.unit)))
    for at, piece in rows.pieces(columns.shape[1]):
        columns[at], residuals[at] = influence.measured(piece)
    factors = [*residuals.T, *(() if along is None else along @ columns.T)]
    columns = np.hstack([columns, others(batch)]) if others else columns
    if row_options.cluster is None:
        each = np.arange(rows.size).repeat(1 if rows.counts is None else rows.counts.astype(np.intp))
        columns = columns[each]
        factors = [own[each] for own in factors]
        weights = rows.relative_sd[each, 0] ** -2
        labels, codes, count = None, np.arange(len(each), dtype=np.int32), len(each)
    else:
        (labels,), weights = row_options.labels("cluster", batch), rows.weights
        codes, clusters = in_use(labels.codes, len(labels.values))
        labels, count = replace(labels, codes=clusters), len(clusters)
    sums = [level_sums([columns], codes, count, own if weights is None else own * weights) for own in factors]
    held = slice(None if along is None else 0)
    scaled = columns[held] if weights is None else columns[held] * np.sqrt(weights[held])[:, None]
    return labels, [*sums, level_totals(None, codes, count)], Blocks.of(scaled, codes[held])
