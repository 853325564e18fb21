"""R's as.numeric() of labels: text gives the number that it spells, and a factor its levels' positions."""

from dataclasses import dataclass

import numpy as np

from lsqkit.batch import Labels
from lsqkit.design.arguments import BOOLEAN
from lsqkit.design.bases import State
from lsqkit.design.levels import LevelSet
from lsqkit.design.summaries import Learner
from lsqkit.errors import DataError
from lsqkit.numerics.extended import Floats


@dataclass(frozen=True)
class _Found:
    levels: LevelSet

    @staticmethod
    def of(labels: Labels, counts: Floats) -> "_Found":
        return _Found(LevelSet.of(labels))

    def __add__(self, other: "_Found") -> "_Found":
        return _Found(self.levels | other.levels)


def learn(declared: bool, first: str | int | None) -> Learner[State]:
    """The position of each level. Nothing for plain text, unless the formula has `declared` it a factor.

    `first` is the level that ref= names or counts.
    """
    levels = (yield _Found.of).levels
    if not declared and (levels.order != "given" or set(levels.names) <= set(BOOLEAN)):
        return {}
    names = list(levels.names if declared else levels.listed)
    place = levels.index((first,))[0] if isinstance(first, str) else (first or 1) - 1
    if not 0 <= place < len(names):
        raise DataError(f"ref= is {first!r}, but the rows used have no such level.")
    names.insert(0, names.pop(place))
    return {name: [k + 1.0] for k, name in enumerate(names)}


def numbers(labels: Labels, positions: State) -> Floats:
    """NaN for a level that has no position, or for text that is no number."""
    if positions:
        values = [positions.get(level, [np.nan])[0] for level in labels.levels]
    else:
        values = [_spelt(level) for level in labels.levels]
    return np.array([*values, np.nan])[labels.codes]


def _spelt(level: str) -> float:
    try:
        return BOOLEAN.index(level) if level in BOOLEAN else float(level)
    except ValueError:
        return np.nan
