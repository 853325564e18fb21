"""What lsqkit raises and warns, and the wording that the messages share."""

import inspect
import re
import unicodedata
import warnings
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
    """Part of an answer is missing, or rests on something that the user should know."""


def warn(message: str) -> None:
    """Warn at the line of the user's own code."""
    frame = inspect.currentframe()
    level = 1
    while frame and str(frame.f_globals.get("__package__")).partition(".")[0] == "lsqkit":
        frame = frame.f_back
        level += 1
    warnings.warn(message, LsqkitWarning, stacklevel=level)


def listing(names: Iterable[str], most: int = 6) -> str:
    """Join names as "a, b and c", cut short after `most`."""
    shown = list(names)
    if len(shown) > most + 1:
        shown = [*shown[:most], f"{len(shown) - most:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(name: str, choices: Iterable[str], most: int = 12, otherwise: str = "") -> str:
    """A sentence that offers the choice of which `name` is a slip. Else `otherwise`, or else the choices."""
    listed = list(choices)
    letters = _letters(name)
    plain = {_letters(choice): choice for choice in reversed(listed)}
    swapped = (letters[:k] + letters[k + 1] + letters[k] + letters[k + 2 :] for k in range(len(letters) - 1))
    nearest = [word for word in (letters, *swapped) if word in plain] or get_close_matches(
        letters, plain, n=1, cutoff=0.8
    )
    if nearest:
        return f"Did you mean {plain[nearest[0]]!r}?"
    return otherwise or f"The choices are {listing(map(repr, listed), most=most)}."


def _letters(name: str) -> str:
    """A name without what people most often mistype: case, accents, punctuation and doubled letters."""
    return re.sub(r"[\W_]|([a-z])(?=\1)", "", unicodedata.normalize("NFKD", name[:200].casefold()))


def pointing(message: str, source: str, at: int) -> str:
    """The message, then the text around a position with a caret under it."""
    start = max(0, at - 50)
    end = at + 22
    before = ("…" if start else "") + source[start:at]
    line = re.sub(r"\s", " ", before + source[at:end] + ("…" if end < len(source) else ""))
    return f"{message.removesuffix('.')} (character {at + 1})\n  {line}\n  {' ' * len(before)}^"
