"""The rows of a ridge problem with more columns than rows, weighted, centred and scaled."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lsqkit.linalg.extended import Floats, Indices, column_norms
from lsqkit.linalg.rows import Rows
from lsqkit.linalg.working_columns import Layout

if TYPE_CHECKING:
    from scipy.sparse import csc_array


@dataclass(frozen=True)
class Wide:
    """The penalised columns are [dense, sparse] = W^½ (Z − shift) / scale, at `places` in the layout.

    With a free intercept, `constant` is its column at unit length, and `means` and `level` are the means
    of the working columns and of the outputs. `total` is the outputs' norms, about their means if there
    is an intercept. `parts` are the rows as given.
    """

    dense: Floats
    sparse: "csc_array"
    outputs: Floats
    counts: Floats | None
    constant: Floats | None
    places: Indices
    scale: Floats
    shift: Floats
    means: Floats
    level: Floats
    weights: Floats
    total: Floats
    parts: Sequence[Rows]

    def deflate(self, matrix: Floats) -> Floats:
        """Coordinates in a basis of what is orthogonal to the constant."""
        return matrix if self.constant is None else self._reflect(matrix)[1:]

    def inflate(self, matrix: Floats) -> Floats:
        return matrix if self.constant is None else self._reflect(np.pad(matrix, ((1, 0), (0, 0))))

    def _reflect(self, matrix: Floats) -> Floats:
        assert self.constant is not None
        normal = self.constant.copy()
        normal[0] += 1
        return np.asarray(matrix - np.outer(normal / normal[0], normal @ matrix))

    def times(self, matrix: Floats) -> Floats:
        return np.asarray(
            self.dense @ matrix[: self.dense.shape[1]] + self.sparse @ matrix[self.dense.shape[1] :]
        )

    def transposed_times(self, matrix: Floats) -> Floats:
        return np.vstack([(matrix.T @ self.dense).T, self.sparse.T @ matrix])

    @cached_property
    def norms(self) -> Floats:
        dense = np.einsum("ij,ij->j", self.dense, self.dense)
        return np.asarray(np.sqrt(np.concatenate([dense, self.sparse.power(2).sum(axis=0)])))

    def working(self, penalised: Floats, errors: bool = False) -> Floats:
        """Working coefficients from those of [dense, sparse], with the intercept that centres the fit."""
        coef = np.zeros((len(self.scale), penalised.shape[1]))
        coef[self.places] = penalised / self.scale[self.places, None]
        if self.constant is not None:
            coef[0] = (np.abs(self.means) if errors else -self.means) @ coef
        return coef


def wide_problem(parts: Sequence[Rows], layout: Layout, free_intercept: bool, standardize: bool) -> Wide:
    from scipy.sparse import csc_array, vstack

    free, leading = layout.intercept and free_intercept, parts[0].leading
    weights = np.concatenate([np.ones(part.size) if part.weights is None else part.weights for part in parts])
    shares, roots = weights / weights.sum(), np.sqrt(weights)[:, None]
    in_dense = layout.positions < leading
    places = np.concatenate([np.flatnonzero(in_dense)[int(free) :], np.flatnonzero(~in_dense)])

    # Shifting by the first row is exact where it matters, and the constant is projected out later.
    first = int(free or not layout.intercept)
    shift, dense = np.zeros(layout.width), np.empty((len(weights), leading - first))
    dense[:, : 1 - first], start = 1.0, 0
    for part in parts:
        column = 1
        for block in part.dense:
            values = block.hi.reshape(part.size, -1)
            end = column + values.shape[1]
            if free and not start:
                shift[column:end] = values[0]
            target = dense[start : start + part.size, column - first : end - first]
            np.subtract(values, shift[column:end], out=target)
            if block.lo is not None:
                target += block.lo.reshape(values.shape)
            column = end
        start += part.size
    sparse = csc_array((len(weights), 0))
    if parts[0].sparse is not None:
        stacked = csc_array(vstack([part.sparse.rounded() for part in parts if part.sparse]))
        sparse = stacked[:, layout.positions[~in_dense] - leading]

    means, scale = np.zeros(len(layout.positions)), np.ones(len(layout.positions))
    means[places] = np.concatenate([shares @ dense, sparse.T @ shares])
    if standardize:
        sd = _deviations(dense, sparse, shares, means[places])
        scale[places] = np.where(sd > 1e-14 * np.abs(means[places]), sd, 1.0)
        dense /= scale[places[: dense.shape[1]]]
    if free:
        scale[0] = 0.0
    if parts[0].weights is not None:
        dense *= roots
    sparse = csc_array(sparse.multiply(roots).multiply(1 / scale[places[dense.shape[1] :]]))

    origin = parts[0].observed.hi[0] * free
    outputs = np.concatenate([(part.observed - origin).hi for part in parts])
    counts = None if parts[0].counts is None else np.concatenate([np.asarray(part.counts) for part in parts])
    mean = shares @ outputs
    return Wide(
        dense,
        sparse,
        (outputs - mean * free) * roots,
        counts,
        constant=np.sqrt(shares) if free else None,
        places=places,
        scale=scale,
        shift=shift,
        means=means,
        level=(origin + mean) * free,
        weights=weights,
        parts=parts,
        total=column_norms((outputs - mean * layout.intercept) * roots),
    )


def _deviations(dense: Floats, sparse: "csc_array", shares: Floats, means: Floats) -> Floats:
    """Weighted standard deviations, in two passes, as E[x²] − E[x]² cancels."""
    width, entries = dense.shape[1], sparse.tocoo()
    centre, count = means[width:], sparse.shape[1]
    stored = np.bincount(entries.col, shares[entries.row] * (entries.data - centre[entries.col]) ** 2, count)
    zeros = np.where(
        np.diff(sparse.indptr) < len(shares), 1 - np.bincount(entries.col, shares[entries.row], count), 0
    )
    variances = shares @ (dense - means[:width]) ** 2, stored + np.abs(zeros) * centre**2
    return np.asarray(np.sqrt(np.concatenate(variances)))
