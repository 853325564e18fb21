"""Exact leave-one-out errors of ridge, for every penalty at once, by rows or by whole clusters."""

from dataclasses import dataclass

import numpy as np

from lsqkit.linalg.extended import Floats, Indices

_CELLS = 1 << 17


@dataclass(frozen=True)
class Components:
    """Rows in a spectrum's terms, one copy of each, times the root of its precision.

    `left` (n, r) are their rows of U. Without a penalty, `residuals` (n, m) are their residuals and
    `remainder` (n,) is 1 − h.
    """

    left: Floats
    residuals: Floats
    remainder: Floats
    counts: Floats | None


def row_errors(rows: Components, shares: Floats, effects: Floats) -> Floats:
    """(2, penalties, m): Σ e² and Σ e² (1 − h) for the leave-one-out errors e = r / (1 − h)."""
    (rank, penalties), (n, m) = shares.shape, rows.residuals.shape
    remainder = rows.left**2 @ shares
    remainder += rows.remainder[:, None]
    with np.errstate(divide="ignore"):
        inverse = np.where(remainder > 0, 1 / remainder, np.nan) if remainder.min() <= 0 else 1 / remainder
    once = inverse if rows.counts is None else inverse * rows.counts[:, None]

    sums = np.empty((2, penalties, m))
    step = max(1, 8 * _CELLS // (max(n, rank) * penalties))
    for start in range(0, m, step):
        outputs = slice(start, start + step)
        removed = effects[:, outputs, None] * shares[:, None, :]
        squares = (rows.left @ removed.reshape(rank, removed.shape[1] * penalties)).reshape(n, -1, penalties)
        squares += rows.residuals[:, outputs, None]
        squares *= squares
        sums[1, :, outputs] = np.einsum("imk,ik->km", squares, once)
        sums[0, :, outputs] = np.einsum("imk,ik->km", squares, once * inverse)
    return sums


def _by_size(groups: Indices) -> list[Indices]:
    """The rows of each group, as one (groups, size) array for each size."""
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
    starts = np.cumsum(sizes) - sizes
    return [order[starts[sizes == size, None] + np.arange(size)] for size in np.unique(sizes[sizes > 0])]


def compressed(rows: Floats, groups: Indices) -> tuple[Floats, Indices]:
    """Replace each group that has more rows than columns by its QR factor, which has the same products."""
    parts, labels, width = [], [], rows.shape[1]
    for members in _by_size(groups):
        block = (
            np.asarray(np.linalg.qr(rows[members], mode="r")) if members.shape[1] > width else rows[members]
        )
        parts.append(block.reshape(-1, width))
        labels.append(np.repeat(groups[members[:, 0]], block.shape[1]))
    return np.concatenate(parts), np.concatenate(labels)


def cluster_errors(rows: Floats, groups: Indices, shares: Floats, effects: Floats) -> Floats:
    """As `row_errors`, holding out each group in turn: e = (I − H)⁻¹ r on the group's block of H.

    `rows` is [U, unpenalised residuals], times the roots of the whole weights.
    """
    rank = len(shares)
    sums = np.zeros((shares.shape[1], effects.shape[1]))
    for members in _by_size(groups):
        size = members.shape[1]
        for chunk in np.array_split(members, -(-members.size * rows.shape[1] // (8 * _CELLS))):
            left, residuals = rows[chunk, :rank], rows[chunk, rank:]
            # Directions that a group alone determines have an eigenvalue of exactly 0, not of 1e-16.
            values, vectors = np.linalg.eigh(np.eye(size) - left @ left.mT)
            seen = values > 1e-12
            left, residuals = vectors.mT @ left, vectors.mT @ residuals * seen[..., None]
            for k, share in enumerate(shares.T):
                system = (left * share) @ left.mT + np.eye(size) * (values * seen)[:, None]
                try:
                    errors = np.linalg.solve(system, residuals + left @ (share[:, None] * effects))
                except np.linalg.LinAlgError:
                    errors = np.full_like(residuals, np.nan)
                sums[k] += (errors**2).sum(axis=(0, 1))
    return np.stack([sums, sums])
