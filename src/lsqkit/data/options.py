"""What a user can say about a file, to override what would be inferred."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral

from lsqkit.errors import OptionError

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
