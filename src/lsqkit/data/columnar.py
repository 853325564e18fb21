"""Parquet and Arrow files, read a range of rows at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from lsqkit.batch import Batch, Partition, Role
from lsqkit.data.columns import gaps, kind_of, to_column
from lsqkit.data.paths import File
from lsqkit.data.source import FileScan, Header
from lsqkit.data.tables import RowNames, rows_per_batch


def _query(file: File) -> pl.LazyFrame:
    if file.format == "arrow stream":
        return pl.read_ipc_stream(file.path.read_bytes()).lazy()
    scan = pl.scan_parquet if file.format == "parquet" else pl.scan_ipc
    return scan(file.path, glob=False, hive_partitioning=False)


@dataclass(frozen=True)
class RowRange:
    file: File
    start: int
    size: int
    wanted: Mapping[str, tuple[int, Role]]
    borrowed_kinds: Mapping[str, str]  # for columns that have no type in this file

    def read(self) -> Batch:
        locate = RowNames(self.start, f" of {self.file.title}")
        positions = sorted({position for position, _ in self.wanted.values()})
        series: dict[int, pl.Series] = {}
        # polars holds whole row groups of the columns it reads, so it is given a few at a time.
        step = max(1, len(positions) if self.size < 10_000 else len(positions) // 4)
        with self.file.reading():
            rows = _query(self.file).slice(self.start, self.size)
            for first in range(0, len(positions), step):
                some = positions[first : first + step]
                series.update(zip(some, rows.select(pl.nth(some)).collect().rechunk(), strict=True))
        columns = {
            name: gaps(self.borrowed_kinds[name], self.size)
            if name in self.borrowed_kinds
            else to_column(series[position], role, name, locate)
            for name, (position, role) in self.wanted.items()
        }
        return Batch(columns, self.size, locate)


class ColumnarFile(Header):
    def __init__(self, file: File) -> None:
        with file.reading():
            query = _query(file)
            schema = query.collect_schema()
            self._height: int = query.select(pl.len()).collect().item()
        super().__init__(schema, file.title)
        self._file, self._dtypes = file, schema.dtypes()

    def scan(self, roles: Mapping[str, Role]) -> FileScan:
        wanted = {name: (self.position(name), role) for name, role in roles.items()}
        untyped = [name for name, (position, _) in wanted.items() if self._dtypes[position] == pl.Null]
        kinds = {
            name: kind_of(to_column(pl.Series(dtype=self._dtypes[position]), role, name, str))
            for name, (position, role) in wanted.items()
            if name not in untyped
        }
        step = rows_per_batch(len(roles))
        starts = range(0, max(self._height, 1), step)

        def partitions(shared: Mapping[str, str]) -> Iterator[Partition]:
            borrowed = {name: shared[name] for name in untyped if name in shared}
            for start in starts:
                yield RowRange(self._file, start, min(step, self._height - start), wanted, borrowed)

        unnamed = len(self.names) < len(self.header)
        notes = (f"The unnamed index column of {self.title} was left out.",) if unnamed else ()
        return FileScan(notes, len(starts), kinds, partitions)
