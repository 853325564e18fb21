"""Triangular roots of cross products, in float64."""

import numpy as np

from lsqkit.numerics.extended import Floats

# Products whose eigenvalues are within this ratio leave 10 digits in every variance.
_SAFE_TO_SQUARE = 1e-6


def safe_root(products: Floats) -> Floats | None:
    """R with R'R equal to each matrix of products, or None if forming them lost too many digits."""
    variances = np.linalg.eigvalsh(products)
    if products.size and not (variances[..., 0] > _SAFE_TO_SQUARE * variances[..., -1]).all():
        return None
    return np.array(np.linalg.cholesky(products).mT, np.float64, order="C")


def triangular_root(rows: Floats) -> Floats:
    """A square R with R'R equal to the cross products of the rows."""
    root = safe_root(rows.T @ rows)
    return (
        np.asarray(np.linalg.qr(np.pad(rows, ((0, rows.shape[1]), (0, 0))), mode="r"))
        if root is None
        else root
    )
