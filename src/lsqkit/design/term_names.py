"""Find a fit's terms in a hypothesis. Their names hold spaces and signs, so they are matched whole."""

import re
from collections.abc import Sequence

from lsqkit.design.protocol import INTERCEPT
from lsqkit.errors import FormulaError, pointing, suggestion

_IGNORED = re.compile(r"[\s`]")
_GOES_ON = re.compile(r"[\w.\[:(]")
_UNKNOWN = re.compile(r"(?=[^\W\d]|`)(?:\[[^\]]*\]|\([^)]*\)|`[^`]*`|[^-+*/=<>^(),])+")


def squeezed(name: str) -> str:
    """Without spaces and backticks."""
    return _IGNORED.sub("", name)


class TermNames:
    """Spacing and backticks do not matter, unless two terms differ in nothing else."""

    def __init__(self, names: Sequence[str]) -> None:
        self.places = {name: place for place, name in enumerate(names)}
        self._squeezed = {"(Intercept)": INTERCEPT} if INTERCEPT in self.places else {}
        self._squeezed |= {squeezed(name): name for name in names}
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
            if bare in self._squeezed and not written.count("`") % 2 and not _GOES_ON.match(source, end):
                exact = written.strip().strip("`")
                found = (exact if exact in self.places else self._squeezed[bare], end)
                if written.endswith("`"):
                    break
        if found is None and (unknown := _UNKNOWN.match(source, at)):
            word = unknown[0].strip()
            raise FormulaError(
                pointing(f"There is no term {word!r}. {suggestion(word, self.places)}", source, at)
            )
        return found
