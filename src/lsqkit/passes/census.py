"""What only all of a column's labels can show: levels that look alike, and constants that name no level.

The labels are collected as a fit's first pass reads them, so they cost no pass of their own.
"""

import re
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from lsqkit.batch import Batch, Column, LabelIndex, Labels, Part, Partition, batches_of
from lsqkit.batch.spelling import Numeral, look_alikes, meaning
from lsqkit.design.arguments import level_of
from lsqkit.design.calls import factor_source
from lsqkit.design.parser import parse_expression
from lsqkit.design.reading import named_levels
from lsqkit.design.syntax import Node, Parts
from lsqkit.design.terms import absorbed_factors
from lsqkit.passes.executors import Passes
from lsqkit.passes.row_options import KEYS, OPTIONS, SUBSET, RowOptions
from lsqkit.passes.scans import Wrapper


class Comparison(NamedTuple):
    """A column, and a constant that a condition looks for in it."""

    column: str
    constant: Node


def with_census(passes: Passes, formulas: Sequence[Parts], row_options: RowOptions) -> Passes:
    """Adds the notes on absorbed factors, clusters, units and groups, and on every condition."""
    absorbed = (factor for parts in formulas for factor in absorbed_factors(parts.absorbed))
    keys = [factor_source(key).text for factor in absorbed for key in factor.keys]
    keys += [name for option in (*KEYS, "by") for name in row_options.names(option)]
    nodes = [parse_expression(text) for text in map(row_options.expression, OPTIONS) if text]
    nodes += [side for parts in formulas for side in parts if side and re.search("==|!=|%in%", side.source)]
    first = passes.first() if keys or nodes else None
    if first is None:
        return passes

    columns = {name: column for name, column in first.columns.items() if isinstance(column, Labels)}
    # With an executor, collecting the labels takes a pass of its own.
    keys = [name for name in columns if name in keys and (not passes.executor or _is_text(columns[name]))]
    comparisons = [Comparison(*each) for each in named_levels(nodes, first.columns) if each[0] in columns]
    _refuse_numbers_for_text(passes, comparisons)
    return replace(passes, scan=_Census(passes, keys, comparisons)) if keys or comparisons else passes


def _refuse_numbers_for_text(passes: Passes, comparisons: Sequence[Comparison]) -> None:
    """As in g != 1, which would hold in every row. The first batch nearly always settles it."""
    doubts = [each for each in comparisons if isinstance(level_of(each.constant), Numeral)]
    for batch in batches_of(passes.scan) if doubts else ():
        doubts = [each for each in doubts if _has_only_words(batch.columns[each.column])]
        if not doubts:
            return
    for column, constant in doubts:
        raise constant.error(
            f"{column} holds text, so it never equals {constant.label()}. Put a level in quotes"
        )


def _is_text(column: Column | None) -> bool:
    return isinstance(column, Labels) and column.order in ("text", "given")


def _has_only_words(column: Any) -> bool:
    if not _is_text(column):
        return False
    stored = map(column.codebook.code, column.levels) if column.codebook else column.levels
    return all(isinstance(meaning(name), str) for name in stored)


def _in_use(labels: Labels) -> Labels:
    """One row for each label that any row has."""
    used = np.zeros(len(labels.values) + 1, bool)
    used[labels.codes] = True
    return replace(labels, codes=np.flatnonzero(used[:-1]).astype(np.int32))


def _found(
    keys: Sequence[str], comparisons: Sequence[Comparison], batch: Batch
) -> tuple[dict[str, Labels], list[Comparison]]:
    """The identifiers of the rows that are chosen, and the comparisons that need no note."""
    columns: Any = batch.columns
    chosen = columns.get(SUBSET, slice(None))
    met = []
    for each in comparisons:
        labels, level = _in_use(Labels.of(columns[each.column])), level_of(each.constant)
        # That a number is not among numbers is no surprise.
        is_number = isinstance(level, Numeral) and (labels.codebook or not _is_text(labels))
        if is_number or labels.meets([level])[labels.codes].any():
            met.append(each)
    return {name: _in_use(columns[name][chosen]) for name in keys if _is_text(columns[name])}, met


class _Census(Wrapper):
    """A scan that takes note of each partition the first time that it is read in this process."""

    def __init__(self, passes: Passes, keys: Sequence[str], comparisons: Sequence[Comparison]) -> None:
        super().__init__(passes.scan)
        self._passes = passes
        self._keys = keys
        self._unmet = list(comparisons)
        self._labels: dict[str, tuple[LabelIndex, Any]] = {}
        self._seen: set[int] = set()
        self._partitions: int | None = None
        self._lock = threading.Lock()

    def partitions(self) -> Iterator[Partition]:
        number = -1
        for number, partition in enumerate(self.scan.partitions()):
            is_new = number not in self._seen and self._passes.executor is None
            yield Part(partial(self._read, partition, number), partition.size) if is_new else partition
        self._partitions = number + 1

    def _read(self, partition: Partition, number: int) -> Batch:
        batch = partition.read()
        self._add(*_found(self._keys, self._unmet, batch))
        self._seen.add(number)
        return batch

    def _add(self, identifiers: dict[str, Labels], met: list[Comparison]) -> None:
        with self._lock:
            self._unmet = [each for each in self._unmet if each not in met]
            for name, labels in identifiers.items():
                index, used = self._labels.setdefault(name, (LabelIndex(labels.values), np.zeros(0, bool)))
                codes = index.add(labels)
                used.resize(len(index), refcheck=False)
                used[codes] = True

    @cached_property
    def notes(self) -> tuple[str, ...]:
        if len(self._seen) != self._partitions:
            for found in self._passes.map(partial(_found, self._keys, self._unmet), "Checking the labels"):
                self._add(*found)
                if not (self._keys or self._unmet):
                    break
        notes = list(self.scan.notes)
        for name in filter(self._labels.__contains__, self._keys):
            index, used = self._labels[name]
            notes += look_alikes(name.removesuffix("="), index.keys[used])
        for column, constant in dict.fromkeys(self._unmet):
            notes.append(
                f"Nothing matched {constant.label()}: no row has that level of {column}. "
                "A level must be spelt exactly."
            )
        return tuple(notes)
