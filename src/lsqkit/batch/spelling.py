"""How a level is spelt, and when two spellings mean the same or only look alike."""

import datetime as dt
import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import islice

import numpy as np

from lsqkit.batch.keys import Keys, keys_of, spelt
from lsqkit.errors import listing

BOOLEAN = ("False", "True")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+[.,]?[0-9]*|\.[0-9]+)(?:[eE][-+][0-9]{1,3})?")
ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6}0*)?)?(?:Z|[-+][\d:]+)?)?")
_TRUTHS = {"false": Decimal(0), "true": Decimal(1)}
_MOST_LOOK_ALIKES = 10
_END_OF_KEY = 0xFE  # UTF-8 never uses this byte


class Numeral(str):
    """A level that the user gave as a number or a truth value, rather than as text."""


def level_name(value: object) -> str:
    """The one spelling of a level, so that 4 in one table is 4.0 or "4" in another."""
    if isinstance(value, float | np.floating) and float(value).is_integer() and abs(float(value)) < 2**63:
        return str(int(value))
    return str(value)


def meaning(name: str) -> Hashable:
    """What is left of a level once another program has written it in its own way. True is 1."""
    name = unicodedata.normalize("NFC", name.strip().replace("\r\n", "\n").replace("\xa0", " "))
    if ISO_TIME.fullmatch(name):
        with suppress(ValueError):
            moment = dt.datetime.fromisoformat(name)
            return moment if moment.tzinfo else moment.replace(tzinfo=dt.UTC)
    return Decimal(name.replace(",", ".")) if _NUMBER.fullmatch(name) else _TRUTHS.get(name.lower(), name)


def by_meaning(names: Iterable[str]) -> dict[Hashable, str | None]:
    """The one name that has each meaning, or None where several have it."""
    found: dict[Hashable, str | None] = {}
    for name in names:
        key = meaning(name)
        found[key] = None if key in found else name
    return found


def number_in(name: str) -> float:
    """The number that a level spells, or NaN."""
    try:
        return BOOLEAN.index(name) if name in BOOLEAN else float(name)
    except ValueError:
        return np.nan


def look_alikes(name: str, values: tuple[str, ...] | Keys) -> Iterator[str]:
    """A note for each set of distinct levels that are probably one level, typed in several ways."""
    if len(values) < 2 or not (isinstance(values, tuple) or values.dtype.kind == "S"):
        return
    keys = keys_of(values)
    pieces = (_folded(keys[start : start + (1 << 16)]) for start in range(0, len(keys), 1 << 16))
    hashes = np.concatenate([np.fromiter(map(hash, piece), np.int64, len(piece)) for piece in pieces])
    ordered = np.sort(hashes)
    suspects = np.sort(keys[np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]])])
    alike = defaultdict(list)
    for folded, level in zip(_folded(suspects), spelt(suspects), strict=True):
        alike[folded].append(repr(level))
    for spellings in islice((found for found in alike.values() if len(found) > 1), _MOST_LOOK_ALIKES):
        yield (
            f"The levels {listing(spellings)} of {name} differ only in case or spacing, "
            "a final full stop or the width of letters."
        )


def _folded(keys: Keys) -> list[str]:
    """Each key without its case, spaces, width and final full stop. One long string is quickest to fold."""
    rows = np.full((len(keys), keys.itemsize + 1), _END_OF_KEY, np.uint8)
    rows[:, :-1] = np.ascontiguousarray(keys).view(np.uint8).reshape(len(keys), keys.itemsize)
    text = rows.tobytes().translate(bytes.maketrans(bytes([_END_OF_KEY]), b"\0"), b"\0 \t\r\n")
    folded = unicodedata.normalize("NFKC", text.decode(errors="ignore")).casefold().replace(" ", "")
    return folded.replace(".\0", "\0").split("\0")[:-1]
