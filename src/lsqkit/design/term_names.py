"""Find a fit's terms in a hypothesis. Their names hold spaces and signs, so they are matched whole."""

import re
from collections.abc import Iterable, Sequence

from lsqkit.design.functions import FUNCTIONS
from lsqkit.design.protocol import INTERCEPT
from lsqkit.errors import FormulaError, pointing, suggestion

_IGNORED = re.compile(r"[\s`]")
_GOES_ON = re.compile(r"[\w.\[:(]")
_COLON = re.compile(r":(?![^\[]*\])")
_FACTOR_CALL = re.compile(r"(?:C|factor|as\.factor|relevel)\((.*)\)")
_UNKNOWN = re.compile(r"(?=[^\W\d]|`)(?:\[[^\]]*\]|\([^)]*\)|`[^`]*`|[^-+*/=<>^(),])+")


def squeezed(name: str) -> str:
    """Without spaces and backticks."""
    return _IGNORED.sub("", name)


def _in_order(name: str) -> str:
    """One spelling for a:b and b:a."""
    return ":".join(sorted(_COLON.split(name)))


def whole_term(text: str, terms: Iterable[str]) -> str | None:
    """The factor, basis or interaction that a hypothesis such as "g" or "year:g = 0" names."""

    def bare(name: str) -> list[str]:
        return sorted(_FACTOR_CALL.sub(r"\1", part) for part in _COLON.split(squeezed(name)))

    wanted = bare(re.sub(r"==?\s*0\s*$", "", text))
    return next((term for term in terms if bare(term) == wanted), None)


class TermNames:
    """Spacing, backticks and the order in an interaction do not matter, unless nothing else differs."""

    def __init__(self, names: Sequence[str]) -> None:
        self.places = {name: place for place, name in enumerate(names)}
        self._squeezed = {"(Intercept)": INTERCEPT} if INTERCEPT in self.places else {}
        self._squeezed |= {_in_order(squeezed(name)): name for name in names}
        self._longest = max(map(len, self._squeezed))

    def find(self, source: str, at: int) -> tuple[str, int] | None:
        """The longest name that starts at a position, and where it ends."""
        found = None
        bare = ""
        for end in range(at + 1, len(source) + 1):
            bare += squeezed(source[end - 1])
            if len(bare) > self._longest:
                break
            written = source[at:end]
            name = self._squeezed.get(_in_order(bare))
            if name is not None and not written.count("`") % 2 and not _GOES_ON.match(source, end):
                exact = written.strip().strip("`")
                found = (exact if exact in self.places else name, end)
                if written.endswith("`"):
                    break
        if found is None and (unknown := _UNKNOWN.match(source, at)):
            word = unknown[0].strip()
            if "(" in word and word.partition("(")[0].strip() in FUNCTIONS:
                return None
            raise FormulaError(
                pointing(f"There is no term {word!r}. {suggestion(word, self.places)}", source, at)
            )
        return found
