"""R's as.numeric() of labels: text gives the number that it spells, and a factor its levels' positions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lsqkit.batch import Labels
from lsqkit.batch.spelling import number_in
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


def learn(declared: bool, is_column: bool, first: str | int | None) -> Learner[State]:
    """The position of each level of a factor that the formula has `declared`, or of a categorical column.

    Nothing for plain text, or for categories that are all numbers. `first` is the level that ref= gives.
    """
    levels = (yield _Found.of).levels
    names = list(levels.names if declared else levels.listed)
    are_numbers = is_column and not np.isnan(list(map(number_in, names))).any()
    if not declared and (levels.order != "given" or are_numbers):
        return {}
    place = levels.named_by(first) if isinstance(first, str) else (first or 1) - 1
    if not 0 <= place < len(names):
        raise DataError(f"ref= is {first!r}, but the rows used have no such level.")
    names.insert(0, names.pop(place))
    return {name: [k + 1.0] for k, name in enumerate(names)}


def numbers(labels: Labels, positions: State) -> Any:
    """NaN for a level that has no position, or for text that is no number."""
    if not positions:
        return labels.numbers()
    return np.array([*(positions.get(level, [np.nan])[0] for level in labels.levels), np.nan])[labels.codes]
