"""What lsqkit raises and warns, and the wording that the messages share."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


class LsqkitError(ValueError):
    """A fault in the input. The message names the cause."""


class DataError(LsqkitError):
    """A file, table or value that cannot be used."""


class FormulaError(LsqkitError):
    """A formula, hypothesis or expression that cannot be read."""


class OptionError(LsqkitError):
    """A bad option, or a request that this kind of fit cannot answer."""


class LimitError(LsqkitError):
    """Input past one of the stated limits."""


class SolveError(LsqkitError):
    """A problem whose answer the arithmetic cannot vouch for."""


class ModelFileError(LsqkitError):
    """A saved model that is damaged, edited or too new."""


class LsqkitWarning(UserWarning):
    """Some predictions are NaN or are extrapolations."""


def listing(names: Iterable[str], most: int = 6) -> str:
    """Join names as "a, b and c", cut short after `most`."""
    shown = list(names)
    if len(shown) > most + 1:
        shown = [*shown[:most], f"{len(shown) - most:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or lists them when none is near."""
    folded = {choice.casefold(): choice for choice in choices}
    nearest = get_close_matches(name.casefold(), folded, n=1)
    if nearest:
        return f"Did you mean {folded[nearest[0]]!r}?"
    return f"The choices are {listing(map(repr, folded.values()), most=12)}."


def pointing(message: str, source: str, at: int) -> str:
    """The message, then the text around a position with a caret under it."""
    start, end = max(0, at - 50), at + 22
    before = ("…" if start else "") + source[start:at]
    line = re.sub(r"\s", " ", before + source[at:end] + ("…" if end < len(source) else ""))
    return f"{message.removesuffix('.')} (character {at + 1})\n  {line}\n  {' ' * len(before)}^"
