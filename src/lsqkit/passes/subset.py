"""subset=. A column says which rows are chosen, and the others stay in their places until they are sampled.

So lags still reach them, and results by row line up with the data.
"""

from lsqkit.batch import Batch
from lsqkit.design.reading import holds
from lsqkit.errors import LsqkitError, OptionError
from lsqkit.passes.row_options import SUBSET


def with_subset(condition: str, batch: Batch) -> Batch:
    try:
        return batch.having({SUBSET: holds(condition, batch)})
    except LsqkitError as error:
        raise OptionError(f"subset= cannot be worked out. {error}") from None
