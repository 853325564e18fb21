"""What one pass in float64 can say of each column of a dense matrix."""

import numpy as np

from lsqkit import _kernel
from lsqkit.linalg.extended import Floats
from lsqkit.linalg.parallel import Share, in_parallel, part_of


def column_summary(matrix: Floats, weights: Floats | None = None) -> Floats:
    """(4, width): each column's Σ w x and Σ w x², and its least and greatest value."""
    rows, width = matrix.shape
    summary = np.full((4, width), [[0.0], [0.0], [np.inf], [-np.inf]])
    weights = np.ones(rows) if weights is None else np.ascontiguousarray(weights)

    def of_share(share: Share) -> None:
        some = part_of(width, share)
        _kernel.summarise(matrix[:, some], weights, summary[:, some])

    in_parallel(of_share, matrix.size)
    return summary
