"""Room for a few numbers of every row, which only some fits need."""

import math
import tempfile

import numpy as np

from lsqkit import limits
from lsqkit.numerics.extended import Floats


def scratch(*shape: int) -> Floats:
    """An array that lives on disk if it is large."""
    if 8 * math.prod(shape) <= limits.HELD_BYTES:
        return np.empty(shape)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, np.float64, "w+", shape=shape))
