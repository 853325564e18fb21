"""How people spell numbers, gaps and truth values in a cell of text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from lsqkit.batch import level_name

# Gaps in a column of numbers, dates or truth values, in lower case. In text they may be real levels.
GAP_WORDS = frozenset({"na", "n/a", "#n/a", "nan", "null", "<na>", "n.a.", "#na", "\\n", "nat"})
GAPS = GAP_WORDS | {"", "none", "."}
TRUTHS = {"true": "True", "false": "False"}

_UNIT = r"[$€£¥₹%]"
_DRESSED = re.compile(rf"([-+]?)({_UNIT}?)\s?([-+]?)(.*?)\s?({_UNIT}?)", re.DOTALL)
_NUMBER = {
    mark: re.compile(
        rf"(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}\s'’]\d{{3}})+|[1-9]\d?(?:{re.escape(other)}\d\d)+[{other}]\d{{3}})"
        rf"(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?|inf|infinity",
        re.IGNORECASE,
    )
    for mark, other in (".,", ",.")
}
_WITH_UNIT = re.compile(r"[-+−]?\d[\d.,]*\s?([^\d\s.,+:-]\S{0,9})")
_GROUPING = {".": re.compile(r"[,\s'’]"), ",": re.compile(r"[.\s'’]")}
# Codes such as 007 or 12e3 are not respelt: 7 or 12000 may be another code.
_LEVEL_NUMBER = re.compile(r"([-+]?(?:0|[1-9][0-9]{0,99}))(\.[0-9]+)?([eE][-+][0-9]+)?")


def read_number(cell: str, decimal: str) -> tuple[float, str] | None:
    """The value of a trimmed cell such as "-$1,234.50", and its currency or percent sign."""
    dressed = _DRESSED.fullmatch(cell.replace("−", "-"))
    assert dressed is not None
    sign, prefix, inner_sign, digits, suffix = dressed.groups()
    if (sign and inner_sign) or (prefix and suffix) or not _NUMBER[decimal].fullmatch(digits):
        return None
    return float(sign + inner_sign + _GROUPING[decimal].sub("", digits).replace(",", ".")), prefix + suffix


def is_number(cell: str) -> bool:
    return bool(_NUMBER["."].fullmatch(cell) or read_number(cell, ".") or read_number(cell, ","))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark of the first cell that can be read only one way: 1,5 shows it, but 1,234 does not."""
    for cell in cells:
        if "." in cell or "," in cell:
            point, comma = read_number(cell, "."), read_number(cell, ",")
            if bool(point) != bool(comma):
                return "." if point else ","
    return None


def shows_grouping(cells: Iterable[str], decimal: str) -> bool:
    """Whether the other mark surely groups thousands in some cell, as in 1.234,5 or 1.234.567."""
    other = "," if decimal == "." else "."
    return any(other in cell and decimal_mark([cell]) == decimal for cell in cells)


def mostly_numbers(counts: Mapping[str, int]) -> bool:
    """Whether most cells, or most distinct values, are numbers. Such a column is never a factor unasked."""
    numbers = [count for cell, count in counts.items() if is_number(cell)]
    return 2 * len(numbers) > len(counts) or 2 * sum(numbers) > sum(counts.values())


def shared_unit(levels: Sequence[str], rows: int) -> str | None:
    """The unit, if these are measurements such as "39.1 mm". A few that recur, as doses do, are levels."""
    units = Counter(match[1] for level in levels if (match := _WITH_UNIT.fullmatch(level.strip())))
    unit, count = units.most_common(1)[0] if units else (None, 0)
    return unit if 2 * count > len(levels) and count > max(min(12, rows // 2), 2) else None


def tidy_level(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.replace("\r\n", "\n"))


def is_value_level(level: str) -> bool:
    """Whether a level is a number or a truth value, as `spell_level` writes it."""
    return level in TRUTHS.values() or spell_level(level, ".") == (level, True)


def spell_level(cell: str, decimal: str) -> tuple[str, bool]:
    """The level that a trimmed cell stands for among numbers or truth values, and whether it is a number."""
    pointed = cell.replace("−", "-").replace(decimal, ".")
    match = _LEVEL_NUMBER.fullmatch(pointed)
    if match is None or (decimal == "," and "." in cell):
        return TRUTHS.get(cell.lower()) or tidy_level(cell), cell.isascii() and cell.isdigit()
    whole, fraction, exponent = match.groups("")
    exact = not exponent and not fraction.strip(".0")
    return level_name(int(whole) if exact else float(pointed)), True
