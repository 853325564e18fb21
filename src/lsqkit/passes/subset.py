"""subset=. A column says which rows are chosen, and the others stay in their places until they are sampled.

So lags still reach them, and results by row line up with the data.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial

from lsqkit.batch import Batch, Partition, read_with
from lsqkit.design.reading import holds
from lsqkit.errors import LsqkitError, OptionError
from lsqkit.passes.row_options import SUBSET
from lsqkit.passes.scans import Wrapper


@dataclass(frozen=True)
class Chosen(Wrapper):
    """Adds that column. The `spent` columns were read only to work it out."""

    condition: str
    spent: Collection[str]

    def partitions(self) -> Iterator[Partition]:
        mark = partial(_marked, self.condition, self.spent)
        return (read_with(partition, mark) for partition in self.scan.partitions())


def _marked(condition: str, spent: Collection[str], batch: Batch) -> Batch:
    try:
        return batch.having({SUBSET: holds(condition, batch)}, without=spent)
    except LsqkitError as error:
        raise OptionError(f"subset= cannot be worked out. {error}") from None
