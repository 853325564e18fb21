"""How people spell numbers, missing values and truth values in a cell of text."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from lsqkit.batch import level_name
from lsqkit.batch.spelling import ISO_TIME
from lsqkit.data.text.dates import TIME

# Words for a missing number, date or truth value, in lower case. In text they may be real levels.
MISSING_WORDS = frozenset({"na", "n/a", "#n/a", "nan", "null", "<na>", "n.a.", "#na", "\\n", "nat"})
MISSING = MISSING_WORDS | {"", "none", "."}
TRUTHS = {"true": "True", "false": "False"}

UNIT = r"[$€£¥₹%]"
_DIGITS = {
    mark: (
        rf"(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}\s'’]\d{{3}})+|[1-9]\d?(?:[{other}]\d\d)+[{other}]\d{{3}})"
        rf"(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+−]?\d+)?|inf|infinity"
    ).replace(r"\d", "[0-9]")
    for mark, other in (".,", ",.")
}
# A trimmed cell such as -$1,234.50 or 12 %, for each decimal mark. The patterns suit Python and polars.
NUMBER = {
    mark: rf"(?i)^(?:(?:[-+−]?(?:{UNIT}\s?)?|{UNIT}\s?[-+−])(?:{digits})|[-+−]?(?:{digits})\s?{UNIT})$"
    for mark, digits in _DIGITS.items()
}
# What a number is the same without: its unit mark, and whatever groups its digits.
UNIT_OR_GROUPING = {".": rf"{UNIT}|[,\s'’]", ",": rf"{UNIT}|[.\s'’]"}
_NUMBER = {mark: re.compile(pattern) for mark, pattern in NUMBER.items()}
_WITH_UNIT = re.compile(r"[-+−]?\d[\d.,]*\s?([^\d\s.,+:-]\S{0,9})")
# A figure with the flags that statistical offices add, such as "15 b" for a break in the series.
_FLAGGED = re.compile(r"[-+−]?\d[\d.,]*(?: ([bcdefnprsuz]{1,3})| ?(\*+|†|\([a-z]\)))")
# Codes such as 007 or 12e3 are not respelt: 7 or 12000 may be another code.
_LEVEL_NUMBER = re.compile(r"([-+]?(?:0|[1-9][0-9]{0,99}))(\.[0-9]+)?([eE][-+][0-9]+)?")


def read_number(cell: str, decimal: str) -> float | None:
    if not _NUMBER[decimal].match(cell):
        return None
    return float(re.sub(UNIT_OR_GROUPING[decimal], "", cell).replace("−", "-").replace(",", "."))


def is_number(cell: str) -> bool:
    return bool(_NUMBER["."].match(cell) or _NUMBER[","].match(cell))


def is_value(cell: str) -> bool:
    """Whether a cell is a number, a time or a word for a missing value, and so not a column's name."""
    cell = cell.strip()
    return is_number(cell) or cell.lower() in MISSING_WORDS or bool(TIME.fullmatch(cell))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark of the first cell that can be read only one way: 1,5 shows it, but 1,234 does not."""
    for cell in cells:
        if "." in cell or "," in cell:
            point, comma = _NUMBER["."].match(cell), _NUMBER[","].match(cell)
            if bool(point) != bool(comma):
                return "." if point else ","
    return None


def shows_grouping(cells: Iterable[str], decimal: str) -> bool:
    """Whether the other mark surely groups thousands in some cell, as in 1.234,5 or 1.234.567."""
    other = "," if decimal == "." else "."
    return any(other in cell and decimal_mark([cell]) == decimal for cell in cells)


def flags(cells: Collection[str]) -> dict[str, str]:
    """The flag of each flagged figure. One letter beside at most one bare number is a unit: 0, 7 d, 14 d."""
    found = {cell: match[1] or match[2] for cell in cells if (match := _FLAGGED.fullmatch(cell))}
    return found if len(set(found.values())) > 1 or (found and sum(map(is_number, cells)) > 1) else {}


def mostly_numbers(counts: Mapping[str, int]) -> bool:
    """Whether most cells, or most distinct values, are numbers. Such a column is never a factor unasked."""
    numbers = [count for cell, count in counts.items() if is_number(cell)]
    numbers += [counts[cell] for cell in flags(counts)]
    return 2 * len(numbers) > len(counts) or 2 * sum(numbers) > sum(counts.values())


def shared_unit(levels: Sequence[str], rows: int) -> str | None:
    """The unit, if these are measurements such as "39.1 mm". A few that recur, as doses do, are levels."""
    units = Counter(match[1] for level in levels if (match := _WITH_UNIT.fullmatch(level.strip())))
    unit, count = units.most_common(1)[0] if units else (None, 0)
    return unit if 2 * count > len(levels) and count > max(min(12, rows // 2), 2) else None


def is_value_level(level: str) -> bool:
    """Whether a level is a number, a truth value or a time, as the reader would spell it."""
    return (
        level in TRUTHS.values()
        or bool(ISO_TIME.fullmatch(level))
        or spell_level(level, ".") == (level, True)
    )


def spell_level(cell: str, decimal: str) -> tuple[str, bool]:
    """The level that a trimmed cell stands for among numbers or truth values, and whether it is a number."""
    pointed = cell.replace("−", "-").replace(decimal, ".")
    match = _LEVEL_NUMBER.fullmatch(pointed)
    if match is None or (decimal == "," and "." in cell):
        return TRUTHS.get(cell.lower()) or cell, cell.isascii() and cell.isdigit()
    whole, fraction, exponent = match.groups("")
    exact = not exponent and not fraction.strip(".0")
    return level_name(int(whole) if exact else float(pointed)), True
