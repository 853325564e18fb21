"""The levels of a factor: found batch by batch, merged, and put in order."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from lsqkit.batch.labels import Labels, LevelOrder

_NUMBER = re.compile(r"[-+]?(?:[0-9]+[.,]?[0-9]*|\.[0-9]+)(?:[eE][-+][0-9]{1,3})?")


def _meaning(name: str) -> str | Decimal:
    """What is left of a level once another program has written it in its own way."""
    name = unicodedata.normalize("NFC", name.strip().replace("\r\n", "\n"))
    if _NUMBER.fullmatch(name):
        return Decimal(name.replace(",", "."))
    return name.lower() if name.lower() in ("true", "false") else name


@dataclass(frozen=True)
class LevelSet:
    """The levels in use, in order. `listed` is all that the column's type lists, used or not."""

    names: tuple[str, ...]
    order: LevelOrder
    listed: tuple[str, ...] = ()

    @staticmethod
    def of(labels: Labels) -> "LevelSet":
        listed = labels.levels if labels.order == "given" else ()
        order = "text" if labels.order == "time" else labels.order
        return LevelSet(labels.compact().levels, order, listed)._sorted()

    def __or__(self, other: "LevelSet") -> "LevelSet":
        if self.names == other.names and self.order == other.order:
            return self
        order = min(self.order, other.order, key=("given", "text", "number").index)
        # The longest declared list leads, and the other side's levels follow it.
        first, second = sorted([self, other], key=lambda part: -len(part.listed))
        listed = tuple(dict.fromkeys(first.listed + (second.listed or second.names))) if first.listed else ()
        return LevelSet(tuple({*self.names, *other.names}), order, listed)._sorted()

    def _sorted(self) -> "LevelSet":
        names = sorted(self.names)
        if self.order == "number":
            names.sort(key=float)
        elif self.order == "given":
            names.sort(key={name: k for k, name in enumerate(self.listed)}.__getitem__)
        return LevelSet(tuple(names), self.order, self.listed)

    def index(self, names: tuple[str, ...]) -> NDArray[np.int32]:
        """Where each name is among these levels, or else the only level that means the same, or −1."""
        places = {name: k for k, name in enumerate(self.names)}
        if unknown := [name for name in names if name not in places]:
            loosely: dict[str | Decimal, int] = {}
            for k, meaning in enumerate(map(_meaning, self.names)):
                loosely[meaning] = -1 if meaning in loosely else k
            places |= {name: loosely.get(_meaning(name), -1) for name in unknown}
        return np.array([places[name] for name in names], np.int32)


# By the label of the variable.
Levels: TypeAlias = dict[str, LevelSet]


def united(first: Levels, second: Levels) -> Levels:
    return {name: levels | second[name] for name, levels in first.items()}
