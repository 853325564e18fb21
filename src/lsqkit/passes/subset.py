"""subset=. A column says which rows are chosen, and the others stay in their places until they are sampled.

So lags still reach them, and results by row line up with the data.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from lsqkit.batch import Batch, Partition
from lsqkit.design.standalone import holds
from lsqkit.errors import LsqkitError, OptionError
from lsqkit.passes.row_options import SUBSET
from lsqkit.passes.scans import Wrapper


@dataclass(frozen=True)
class Chosen(Wrapper):
    """Adds that column. The `spent` columns were read only to work it out."""

    condition: str
    spent: Collection[str]

    def partitions(self) -> Iterator[Partition]:
        return (_Marked(partition, self.condition, self.spent) for partition in self.scan.partitions())


@dataclass(frozen=True)
class _Marked:
    partition: Partition
    condition: str
    spent: Collection[str]

    @property
    def size(self) -> int | None:
        return self.partition.size

    def read(self) -> Batch:
        batch = self.partition.read()
        try:
            chosen = holds(self.condition, batch)
        except LsqkitError as error:
            raise OptionError(f"subset= cannot be worked out. {error}") from None
        return batch.without(self.spent).having({SUBSET: chosen})
