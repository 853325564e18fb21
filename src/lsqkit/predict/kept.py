"""The input's own columns, to set beside the results for its rows."""

from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from lsqkit.batch import Labels
from lsqkit.data import Source
from lsqkit.errors import DataError


def as_written(source: Source, names: Sequence[str]) -> Iterator[pl.DataFrame]:
    """As text, so that an ID such as 007 survives."""
    for partition in source.scan(dict.fromkeys(names, "verbatim")).partitions():
        columns = partition.read().columns
        yield pl.DataFrame({name: as_text(Labels.of(column)) for name, column in columns.items()})


def as_text(labels: Labels) -> pl.Series:
    values = labels.values if labels.are_integers else labels.levels
    return pl.Series(values).cast(pl.String).extend_constant(None, 1).gather(labels.codes)


def beside_input(source: Source, results: Iterable[pl.DataFrame], each: int = 1) -> Iterator[pl.DataFrame]:
    """There are `each` results for a row of the source. One that has an input's name gains "_fit"."""
    inputs = as_written(source, source.names)
    waiting = pl.DataFrame(schema=dict.fromkeys(source.names, pl.String))
    for frame in results:
        rows = frame.height // each
        while waiting.height < rows and (more := next(inputs, None)) is not None:
            waiting = pl.concat([waiting, more]) if waiting.height else more
        if waiting.height < rows:
            raise DataError("The data changed between passes: it now has fewer rows.")
        own = waiting[pl.int_range(frame.height, eager=True) // each]
        waiting = waiting[rows:]
        yield own.hstack([column.alias(unused(column.name, own.columns)) for column in frame])


def unused(name: str, taken: Sequence[str]) -> str:
    return unused(f"{name}_fit", taken) if name in taken else name
