"""Rows that are held in memory, for a search that uses a few of their columns at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lsqkit.numerics.extended import Extended, Floats, Indices, column_norms
from lsqkit.numerics.rows import Rows, Sparse
from lsqkit.numerics.summary import with_dense
from lsqkit.numerics.working_columns import Layout

_CELLS_AT_ONCE = 1 << 18
# The effective degrees of freedom need the inverse of a matrix, up to this size.
_MOST_INVERTED = 2000


@dataclass(frozen=True)
class Block:
    """Weighted columns in float64, as the rows of a dense or sparse matrix.

    They stand for `values` less `overlaps` times the unit vector `constant`, which centres them.
    """

    values: Any
    overlaps: Floats
    constant: Floats

    @property
    def is_dense(self) -> bool:
        return isinstance(self.values, np.ndarray)

    def combined(self, coef: Floats) -> Floats:
        """The columns times a vector or a matrix."""
        return np.asarray(self.values.T @ coef - np.multiply.outer(self.constant, self.overlaps @ coef))

    def products(self, other: "Block") -> Floats:
        """Of each column with each of the other's."""
        products = self.values @ other.values.T
        return np.asarray(
            products if self.is_dense else products.toarray() - np.outer(self.overlaps, other.overlaps)
        )

    def df(self, columns: Indices, ridges: Floats) -> float:
        """The trace of the hat matrix of some of the columns, or NaN if that would cost too much."""
        if not ridges[columns].any():
            return len(columns)
        if min(len(columns), len(self.constant)) > _MOST_INVERTED:
            return np.nan
        factors = np.maximum(ridges[columns], 1e-10) ** -0.5
        values, constant = self.values[columns] * factors[:, None], self.constant
        if len(columns) <= len(constant):
            scaled = Block(values, self.overlaps[columns] * factors, constant)
            products = scaled.products(scaled)
        else:
            # The products of the rows have the same eigenvalues, and are fewer.
            products = values.T @ values if self.is_dense else (values.T @ values).toarray()
            products -= np.outer(products @ constant, constant)
            products -= np.outer(constant, constant @ products)
        return float(len(products) - np.linalg.inv(products + np.eye(len(products))).trace())

    def with_room(self, capacity: int) -> "Block":
        """A dense block is copied to where it can grow to that many columns."""
        if not self.is_dense:
            return self
        values = np.empty((capacity, len(self.constant)))[: len(self.overlaps)]
        values[:] = self.values
        return replace(self, values=values)

    def extended(self, more: "Block") -> "Block":
        """Into the room that it was given."""
        overlaps = np.append(self.overlaps, more.overlaps)
        if not self.is_dense:
            from scipy.sparse import vstack

            return Block(vstack([self.values, more.values], "csr"), overlaps, self.constant)
        values = self.values.base[: len(overlaps)]
        values[len(self.overlaps) :] = more.values
        return Block(values, overlaps, self.constant)


@dataclass(frozen=True)
class Held:
    """`rows` has one dense matrix, and `given` is the `summary_of` them.

    Columns are in the layout's order, and `centred` by a free intercept.
    """

    rows: Rows
    given: Floats
    layout: Layout
    centred: bool

    @cached_property
    def weights(self) -> Floats:
        return np.ones(self.rows.size) if self.rows.weights is None else self.rows.weights

    @cached_property
    def _shift(self) -> Floats:
        """Digits beyond float64 show once a row is taken off the dense columns."""
        dense = self.rows.dense[0]
        return np.asarray(dense.hi[0] * (self.centred and dense.lo is not None))

    @cached_property
    def _dense(self) -> Floats:
        dense = self.rows.dense[0]
        return dense.hi if dense.lo is None else dense.hi - self._shift + dense.lo

    @cached_property
    def _sparse(self) -> list[Any]:
        """The transpose of the sparse columns, and of their low parts if they have any."""
        sparse = self.rows.sparse
        if sparse is None:
            return []
        low = None if sparse.values is None else sparse.values.lo
        parts = [sparse] if low is None else [sparse, replace(sparse, values=Extended(low))]
        return [part.rounded().T.tocsr() for part in parts]

    def _in_order(self, parts: Sequence[Floats]) -> Floats:
        """From numbers for the constant, the dense and the sparse columns, along the last axis."""
        return np.concatenate(parts, axis=-1)[..., self.layout.places]

    def products(self, vectors: Floats) -> Floats:
        """(k, p): of k vectors with every column, in float64. If `centred`, each must sum to 0."""
        sparse = [(by_column @ vectors.T).T for by_column in self._sparse[:1]]
        return self._in_order([vectors.sum(axis=1)[:, None], vectors @ self._dense, *sparse])

    @cached_property
    def summary(self) -> Floats:
        """(3, p): each column's mean if it is centred, its norm about that, and its norm about 0."""
        (means, norms), rest = self._means_and_norms, np.zeros(self.layout.width - self.rows.leading)
        means = means + self._in_order([np.zeros(1), self._shift, rest])
        return np.array([means, norms, np.hypot(norms, means * np.sqrt(self.weights.sum()))])

    @cached_property
    def _means_and_norms(self) -> tuple[Floats, Floats]:
        summary, total = self.given, self.weights.sum()
        if self.rows.dense[0].lo is not None:
            summary = with_dense(summary, self._dense, self.rows.weights)
        sums, whole, least, greatest = summary[:, self.layout.places]
        with np.errstate(over="ignore", invalid="ignore"):
            means = sums / total if self.centred else np.zeros(len(sums))
            about = whole - total * means**2
            norms = np.sqrt(about)
        constant = (least == greatest) & (self.centred | (least == 0))
        norms[constant] = 0.0
        doubtful = self.sorted(
            np.flatnonzero(~((about > 0.01 * whole + 1e-200) & (whole < 1e200) | constant))
        )
        step = _CELLS_AT_ONCE // self.rows.size + 1
        for some in np.split(doubtful, range(step, len(doubtful), step)):
            values = self._values(some)
            values = values if isinstance(values, np.ndarray) else values.toarray()
            if self.centred:
                values -= values[:, :1]
                values -= (values @ self.weights / total)[:, None]
            norms[some] = column_norms((values * np.sqrt(self.weights)).T)
        return means, norms

    def sorted(self, columns: Indices) -> Indices:
        """In the order that `block` needs."""
        return columns[np.argsort(self.layout.positions[columns])]

    def _split(self, positions: Indices) -> tuple[Indices, Indices]:
        """Their places among the dense columns, and among the sparse ones."""
        leading = self.rows.leading
        return positions[(positions > 0) & (positions < leading)] - 1, positions[
            positions >= leading
        ] - leading

    def _values(self, columns: Indices) -> Any:
        dense, sparse = self._split(self.layout.positions[columns])
        values = np.ascontiguousarray(self._dense.T[dense])
        if len(dense) + len(sparse) < len(columns):
            values = np.vstack([np.ones(self.rows.size), values])
        if not self._sparse:
            return values
        from scipy.sparse import csr_array, vstack

        return vstack([csr_array(values), self._sparse[0][sparse]], "csr")

    def block(self, columns: Indices, weights: Floats, units: Floats) -> Block:
        """The columns over their `units`, centred under these weights and multiplied by their roots."""
        values, roots, shares = self._values(columns), np.sqrt(weights), weights / weights.sum()
        constant, means = np.sqrt(shares) * self.centred, self._means_and_norms[0][columns]
        constants = self.summary[1, columns] == 0
        factors = np.where(constants, 0.0, 1 / units)
        if isinstance(values, np.ndarray):
            values -= means[:, None]
            values -= (values @ shares * self.centred)[:, None]
            values *= factors[:, None]
            values *= roots
            return Block(values, np.zeros(len(columns)), constant)
        # Only a column without zeros can have a mean that dwarfs its deviation.
        lengths = np.diff(values.indptr)
        values.data -= np.repeat(means * (lengths == self.rows.size), lengths)
        values.data *= np.repeat(factors, lengths) * roots[values.indices]
        return Block(values, values @ constant, constant)

    def select(self, columns: Indices, output: int, weights: Floats) -> tuple[Rows, Layout]:
        """The exact rows of a smaller problem."""
        positions = self.layout.positions[columns]
        kept = np.union1d(positions, [0])
        (dense, sparse), chosen = self._split(kept), None
        if sparse.size:
            parts = [by_column[sparse].T.tocsr() for by_column in self._sparse]
            chosen = replace(Sparse.of(parts[0]), values=Extended(*(part.data for part in parts)))
        rows = Rows(
            self.rows.size, (self.rows.dense[0][:, dense],), chosen, self.rows.observed[:, [output]], weights
        )
        return rows, Layout(np.searchsorted(kept, positions), len(kept), self.layout.rounding[columns])
