"""The levels of a factor: found batch by batch, merged, and put in order."""

import re
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from lsqkit.batch.labels import Codebook, Labels, LevelOrder
from lsqkit.batch.spelling import Numeral, by_meaning, meaning


@dataclass(frozen=True)
class LevelSet:
    """The levels in use, in order. `listed` is all that the column's type lists, used or not."""

    names: tuple[str, ...]
    order: LevelOrder
    listed: tuple[str, ...] = ()
    codebook: Codebook | None = field(default=None, compare=False)

    @staticmethod
    def of(labels: Labels) -> "LevelSet":
        listed = labels.levels if labels.order == "given" else ()
        order = "text" if labels.order == "time" else labels.order
        return LevelSet(labels.compact().levels, order, listed, labels.codebook)._sorted()

    def __add__(self, other: "LevelSet") -> "LevelSet":
        if self.names == other.names and self.order == other.order:
            return self
        order = min(self.order, other.order, key=("given", "text", "number").index)
        # The longest declared list leads, and the other side's levels follow it.
        first, second = sorted([self, other], key=lambda part: -len(part.listed))
        listed = tuple(dict.fromkeys(first.listed + (second.listed or second.names))) if first.listed else ()
        books = [part.codebook for part in (self, other) if part.codebook]
        codebook = Codebook.joint(books) if len(books) == 2 else None
        return LevelSet(tuple({*self.names, *other.names}), order, listed, codebook)._sorted()

    def _sorted(self) -> "LevelSet":
        names = sorted(self.names)
        if self.codebook:
            names.sort(key=self.codebook.place)
        elif self.order == "number":
            names.sort(key=float)
        elif self.order == "given":
            names.sort(key={name: k for k, name in enumerate(self.listed)}.__getitem__)
        elif all(re.fullmatch(r"-?\d+ nanoseconds", name) for name in names):  # how durations are spelt
            names.sort(key=lambda name: int(name.split()[0]))
        return replace(self, names=tuple(names))

    def index(self, names: tuple[str, ...]) -> NDArray[np.int32]:
        """Where each name is among these levels, or else the only level that means the same, or −1."""
        places = {name: k for k, name in enumerate(self.names)}
        if unknown := [name for name in names if name not in places]:
            others = by_meaning(self.names)
            places |= {name: places.get(others.get(meaning(name)) or name, -1) for name in unknown}
        return np.array([places[name] for name in names], np.int32)

    def named_by(self, level: str) -> int:
        """As `index`, for a level that the user names. In a labelled column, a `Numeral` is a code."""
        if self.codebook and (isinstance(level, Numeral) or level not in self.names):
            met = Labels(np.empty(0, np.int32), self.names, "given", self.codebook).meets([level])
            return int(met.argmax()) if met.sum() == 1 else -1
        return int(self.index((level,))[0])


# By the label of the variable.
Levels: TypeAlias = dict[str, LevelSet]


def united(first: Levels, second: Levels) -> Levels:
    return {name: levels + second[name] for name, levels in first.items()}
