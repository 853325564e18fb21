"""What every source shares: the options for reading, its column names, and how a name finds its column."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from numbers import Integral
from typing import Any

from lsqkit.batch import Partition, Role
from lsqkit.batch.labels import Codebook
from lsqkit.data.columns import as_factor
from lsqkit.errors import DataError, OptionError, listing, suggestion

SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "whitespace": " ", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """None leaves a choice to be inferred. A space as `separator` means any run of spaces and tabs."""

    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    sheet: str | int | None = None
    date_format: str | None = None
    na_values: Sequence[str] | None = None
    skip_footer: int | None = None
    units_row: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.separator, str):
            object.__setattr__(self, "separator", SEPARATOR_NAMES.get(self.separator, self.separator))
        if self.na_values is not None:
            given: object = self.na_values
            spellings = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
            object.__setattr__(self, "na_values", tuple(str(each).strip() for each in spellings))
        checks = {
            "encoding": (_is_encoding(self.encoding), "a text encoding such as 'cp1252' or 'utf-16'"),
            "separator": (_is_separator(self.separator), "one punctuation mark, 'tab' or 'whitespace'"),
            "decimal": (self.decimal in (".", ","), "'.' or ','"),
            "skip_rows": (_is_count(self.skip_rows, 0), "a whole number, 0 or more"),
            "sheet": (isinstance(self.sheet, str) or _is_count(self.sheet, 1), "a name or a number from 1"),
            "date_format": ("%" in str(self.date_format), "a strptime format such as '%d/%m/%Y'"),
            "skip_footer": (_is_count(self.skip_footer, 0), "a whole number, 0 or more"),
            "units_row": (
                isinstance(self.units_row, bool) or _is_count(self.units_row, 0),
                "True, or a number of rows",
            ),
        }
        for name, (valid, expected) in checks.items():
            if getattr(self, name) is not None and not valid:
                raise OptionError(f"{name}= must be {expected}, not {getattr(self, name)!r}.")

    def allow_only(self, allowed: Collection[str], source: str) -> None:
        for name, value in vars(self).items():
            # That no row is a total can be said of any source.
            if value is not None and name not in allowed and (name, value) != ("skip_footer", 0):
                raise OptionError(f"{name}= does not apply to {source}.")


def _is_count(value: object, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def _is_separator(value: object) -> bool:
    if not isinstance(value, str) or len(value) != 1:
        return False
    return value.isascii() and not value.isalnum() and value not in '"\r\n'


def _is_encoding(value: str | None) -> bool:
    try:
        "a".encode(value or "")
    except (LookupError, TypeError, ValueError):
        return False
    return True


@lru_cache(maxsize=1 << 16)
def folded(name: str) -> str:
    # A leading # may or may not be part of a header's first name, so both spellings find it.
    return unicodedata.normalize("NFC", " ".join(name.lstrip("# ").split()).casefold())


@dataclass(frozen=True)
class Selection:
    """Chosen columns, as a `Scan`. The other fields let several files be read alike.

    `kinds` says what each column holds, in the words of a message. A column with no values has none.
    `codebooks` has the labels of the columns that have any.
    """

    partitions: Callable[[], Iterator[Partition]]
    count: int | None
    notes: tuple[str, ...] = ()
    kinds: Mapping[str, str] = field(default_factory=dict)
    codebooks: Mapping[str, Codebook] = field(default_factory=dict)
    fits_date_format: bool = False


def shared_kinds(parts: Iterable[tuple[str, Mapping[str, str]]]) -> dict[str, str]:
    """What each column holds, from the title and the `kinds` of each part of the data. They must agree."""
    first: dict[str, tuple[str, str]] = {}
    for title, kinds in parts:
        for name, kind in kinds.items():
            expected, earlier = first.setdefault(name, (kind, title))
            if kind != expected:
                raise DataError(
                    f"Column {name!r} holds {expected} in {earlier} but {kind} in {title}. "
                    f"Correct it, or write {as_factor(name)} if it is categorical."
                )
    return {name: kind for name, (kind, _) in first.items()}


class Source:
    """Named columns that can be scanned. `advice` ends the message for an unknown name.

    `index_names` are those of a frame's index. An index stored as a column is used only if it is named.
    """

    index: Any = None  # of a pandas frame
    marks: Mapping[str, str] = {}  # the sign, such as % or none, on each column scanned from files
    codebooks: Mapping[str, Codebook] = {}  # the labels of each column scanned, where all files agree on them
    variable_labels: Mapping[str, str] = {}  # what a Stata, SPSS or SAS file calls each of its columns
    is_typed = True  # False if numbers are told from text only by their spelling
    is_in_memory = False  # True if a scan decodes nothing
    also_needed: Collection[str] = ()  # what later scans will want, since a stream is read only once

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
