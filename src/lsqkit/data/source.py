"""What every source shares: its column names, and how a requested name finds its column."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from lsqkit.batch import Partition, Role
from lsqkit.batch.labels import Codebook
from lsqkit.errors import DataError, listing, suggestion


@lru_cache(maxsize=1 << 16)
def folded(name: str) -> str:
    # A leading # may or may not be part of a header's first name, so both spellings find it.
    return unicodedata.normalize("NFC", " ".join(name.lstrip("# ").split()).casefold())


@dataclass(frozen=True)
class Selection:
    """Chosen columns, as a `Scan`. `kinds` says what each holds in a file, unless it is empty there."""

    partitions: Callable[[], Iterator[Partition]]
    count: int | None
    notes: tuple[str, ...] = ()
    kinds: Mapping[str, str] = field(default_factory=dict)
    codebooks: Mapping[str, Codebook] = field(default_factory=dict)
    fits_date_format: bool = False


class Source:
    """Named columns that can be scanned. `advice` ends the message for an unknown name.

    `index_names` are those of a frame's index. One that is stored as a column is used only if it is named.
    """

    index: Any = None  # of a pandas frame
    marks: Mapping[str, str] = {}  # the sign, such as % or none, on each column scanned from files
    codebooks: Mapping[str, Codebook] = {}  # the labels of each column scanned, where all files agree on them
    is_typed = True  # False if numbers are told from text only by their spelling

    def __init__(
        self, header: Iterable[object], title: str = "the data", advice: str = "", index_names: Any = ()
    ) -> None:
        self.header = tuple(map(str, header))
        self.title = title
        self._advice = advice
        self._index_names = {str(name) for name in index_names if name is not None}
        self._positions = {
            name: position
            for position, name in enumerate(self.header)
            if name and not name.startswith(("__index_level_", "__null_dask_index__"))
        }
        self._repeats = Counter(self.header) if len(self._positions) < len(self.header) else {}

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The columns that `.` stands for in a formula."""
        return tuple([name for name in self._positions if name not in self._index_names])

    def resolve(self, name: str) -> str:
        """The column `name` itself, or else the same but for case, spaces and Unicode form."""
        if name in self._positions:
            return name
        matches = [each for each in self._positions if folded(each) == folded(name)]
        if len(matches) > 1:
            choices = listing(map(repr, matches))
            raise DataError(f"{name!r} matches the columns {choices} of {self.title}. Spell it exactly.")
        if not matches and folded(name) in map(folded, self._index_names):
            raise DataError(
                f"{name!r} is in the index of {self.title}, not a column. Call reset_index() first."
            )
        if not matches:
            nearest = suggestion(name, self.names) if self.names else "It has no named columns."
            raise DataError(f"There is no column {name!r} in {self.title}. {nearest}{self._advice}")
        return matches[0]

    def position(self, name: str) -> int:
        """Where the one column of that name is."""
        own = name if name in self._positions else self.resolve(name)
        if self._repeats and self._repeats[own] > 1:
            raise DataError(f"{self._repeats[own]} columns of {self.title} are named {name!r}. Rename them.")
        return self._positions[own]

    def expect(self, names: Iterable[str], every_row: bool = False) -> None:
        """Say, before anything else is asked, which names to look for in a file's header.

        With `every_row`, a row that could be data is never taken for a comment or a footnote.
        """

    def keeps_order(self, names: Iterable[str]) -> bool:
        """Whether these columns come in one order, so that an array can be matched with their rows."""
        return True

    def scan(self, roles: Mapping[str, Role]) -> Selection:
        """The columns that `roles` names, keyed as it spells them."""
        raise NotImplementedError
