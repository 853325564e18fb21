"""Many formulas on one reading of the data, in groups that have the same rows.

Each formula's dataset has just the columns, the notes and the rows that it would have by itself.
"""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from hashlib import blake2b
from typing import Any, TypeVar

import numpy as np

from lsqkit import limits
from lsqkit.batch import Batch, Labels, Role, joint_roles
from lsqkit.data.source import Selection, Source
from lsqkit.design.expressions import is_missing
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.lags import shifts_among
from lsqkit.design.parser import parse_formula
from lsqkit.design.reading import named_levels, read_formula
from lsqkit.inputs.datasets import from_formulas
from lsqkit.inputs.lags import stored_roles
from lsqkit.inputs.row_options import row_options_of, with_expressions
from lsqkit.inputs.tables import columns_read
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.executors import Passes
from lsqkit.passes.row_options import SUBSET
from lsqkit.passes.scans import Changed
from lsqkit.spec import Spec

T = TypeVar("T")


@dataclass(frozen=True)
class Asked:
    """One formula. `missing` counts its own missing values by column, unless all share the incomplete rows.

    `whole` has the columns of all its group. Its own passes lack the `foreign` ones, and any notes on the
    stored columns that it leaves `unread`.
    """

    dataset: Dataset
    spec: Spec
    whole: Passes
    foreign: frozenset[str] = frozenset()
    unread: frozenset[str] = frozenset()
    missing: Mapping[str, int] | None = None

    @property
    def design(self) -> FormulaDesign:
        return self.dataset.encoder.formula_design


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    found: dict[Hashable, list[T]] = {}
    for item in items:
        found.setdefault(key(item), []).append(item)
    return list(found.values())


def on_own_rows(
    formulas: Sequence[str], source: Source, options: Mapping[str, Any]
) -> Iterator[dict[int, Asked]]:
    """Groups of formulas that have the same complete rows, each formula under its place in the list."""
    sides = [[side for side in parse_formula(text) if side] for text in formulas]
    source.expect(name for own in sides for side in own for name in side.names())
    row_options = with_expressions(row_options_of(options, source.index)[0], source)
    of_options = row_options.expression_roles(source)
    wanted = [read_formula(text, source, [*row_options.roles()], outputs=True)[1] for text in formulas]
    read = []
    for roles in wanted:
        needed, tested = columns_read(
            source, stored_roles(joint_roles([*of_options.items(), *roles.items()])), row_options
        )
        read.append(tested | needed)
    source.also_needed = [name for roles in read for name in roles]
    always = {*of_options, *row_options.column_names()}

    def kind_of_reading(k: int) -> Hashable:
        """Formulas that agree in these get the same notes on their labels and their times."""
        tests = tuple(dict.fromkeys(named_levels(sides[k], shared.labelled(read[k]))))
        return parse_formula(formulas[k]).absorbed, tests, bool(shifts_among(wanted[k]))

    def asked(group: Sequence[int], missing: Mapping[int, Mapping[str, int]]) -> dict[int, Asked]:
        found = {}
        made = from_formulas([formulas[k] for k in group], shared, options, instruments=True)
        every, stored = ({name for k in group for name in each[k]} for each in (wanted, read))
        for k, (dataset, spec) in zip(group, made, strict=True):
            foreign, design = frozenset(every - wanted[k].keys() - always), dataset.encoder.formula_design
            unread = frozenset(stored - read[k].keys())
            assert design.marks is not None
            marks = {name: mark for name, mark in design.marks.items() if name in read[k]}
            encoder = replace(dataset.encoder, design=replace(design, marks=marks, peers=()))
            scan = _Own(
                dataset.passes.scan, partial(_without, foreign, unread), partial(shared.notes, read[k])
            )
            own = replace(dataset, encoder=encoder, passes=replace(dataset.passes, scan=scan))
            found[k] = Asked(own, spec, dataset.passes, foreign, unread, missing.get(k))
        return found

    for places, roles in _readings(read):
        shared = _Shared(source, roles, options.get("executor"))
        for alike in grouped(places, kind_of_reading):
            found = asked(alike, {})
            digests, missing = _incomplete_rows(found)
            for group in grouped(alike, digests.get):
                if group == alike:
                    yield {k: replace(own, missing=missing[k]) for k, own in found.items()}
                else:
                    yield asked(group, missing)


def _readings(read: Sequence[Mapping[str, Role]]) -> list[tuple[list[int], dict[str, Role]]]:
    """Formulas that read a column in two ways, as numbers and as labels say, cannot share a reading."""
    found: list[tuple[list[int], dict[str, Role]]] = []
    for k, roles in enumerate(read):
        for places, joint in found:
            if all(joint.get(name, role) == role for name, role in roles.items()):
                places.append(k)
                joint.update(roles)
                break
        else:
            found.append(([k], dict(roles)))
    return found


def _incomplete_rows(found: Mapping[int, Asked]) -> tuple[dict[int, bytes], dict[int, Counter[str]]]:
    """For each formula, a digest of which rows are incomplete, and its counts of missing values."""
    hashes, counts = {k: blake2b() for k in found}, {k: Counter[str]() for k in found}
    task = partial(_gaps, [(own.dataset.encoder, own.foreign) for own in found.values()])
    passes = next(iter(found.values())).whole
    for part in passes.map(task, "Finding missing values") if len(found) > 1 else ():
        for k, (digest, missing) in zip(found, part, strict=True):
            hashes[k].update(digest)
            counts[k] += missing
    return {k: own.digest() for k, own in hashes.items()}, counts


def _gaps(each: Sequence[tuple[Encoder, frozenset[str]]], batch: Batch) -> list[tuple[bytes, Counter[str]]]:
    if SUBSET in batch.columns:
        batch = batch.take(np.flatnonzero(np.asarray(batch.columns[SUBSET])))
    absent = {name: is_missing(column) for name, column in batch.columns.items()}
    absent = {name: rows for name, rows in absent.items() if rows.any()}
    found = []
    for encoder, foreign in each:
        own = {name: rows for name, rows in absent.items() if name not in foreign}
        gaps = encoder.gaps(batch.having({}, foreign), own)
        digest = blake2b(np.packbits(np.logical_or.reduce([*gaps.values()])).tobytes() if gaps else b"")
        counts = Counter({name: int(np.count_nonzero(rows)) for name, rows in gaps.items()})
        found.append((digest.digest(), counts))
    return found


def notes_without(notes: Iterable[str], names: Collection[str]) -> tuple[str, ...]:
    """A note on how a column was read quotes its name."""
    return tuple(note for note in notes if not any(_quotes(note, name) for name in names))


def _quotes(note: str, name: str) -> bool:
    return any(f"{word} {name!r}" in note for word in ("Column", "column", " of"))


def _without(columns: Collection[str], noted: Collection[str], batch: Batch) -> Batch:
    return replace(batch.having({}, columns), notes=notes_without(batch.notes, noted))


def narrowed(passes: Passes, foreign: Collection[str]) -> Passes:
    return replace(passes, scan=Changed(passes.scan, partial(_without, foreign, ()))) if foreign else passes


@dataclass(frozen=True)
class _Own(Changed):
    """One formula's columns, with the notes on how those were read."""

    of_source: Callable[[], tuple[str, ...]]

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self.of_source(), *self.scan.notes)


class _Shared(Source):
    """Columns that are read once and held. Past the limit, or on a cluster, each scan is its own."""

    def __init__(self, source: Source, roles: Mapping[str, Role], executor: Any) -> None:
        self._source, self._roles, self._scan = source, roles, source.scan(roles)
        self._marks, self.codebooks = source.marks, source.codebooks
        self.index, self.names, self.variable_labels = source.index, source.names, source.variable_labels
        self._held = None if executor else _held(self._scan)
        self.is_in_memory = self._held is not None

    def resolve(self, name: str) -> str:
        return self._source.resolve(name)

    def keeps_order(self, names: Iterable[str]) -> bool:
        return self._source.keeps_order(names)

    def labelled(self, names: Collection[str]) -> Collection[str]:
        """Those of the columns that may hold labels."""
        return [name for name in names if not self._held or isinstance(self._held[0].columns[name], Labels)]

    def notes(self, roles: Mapping[str, Role]) -> tuple[str, ...]:
        """What is said of a text file as a whole, such as its decimal mark, depends on the columns used."""
        if not self._source.is_typed:
            return self._source.scan(roles).notes
        return notes_without(self._scan.notes, self._roles.keys() - roles.keys())

    def scan(self, roles: Mapping[str, Role]) -> Selection:
        self.marks = {name: mark for name, mark in self._marks.items() if name in roles}
        if self._held is None:
            return replace(self._scan if roles == self._roles else self._source.scan(roles), notes=())
        others = self._roles.keys() - roles.keys()
        batches = [_without(others, others, batch) for batch in self._held]
        return Selection(batches.__iter__, len(batches))


def _held(scan: Selection) -> list[Batch] | None:
    batches, size = [], 0
    for batch in Passes(scan).map(Batch.read, "Reading"):
        batches.append(batch)
        size += 8 * batch.size * len(batch.columns)
        if size > limits.HELD_BYTES:
            return None
    return batches
