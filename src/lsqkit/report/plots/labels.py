"""Names for the few rows that stand out: their IDs, or else their lines in the file."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from pathlib import PurePath
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from lsqkit.batch import Scan
from lsqkit.data import Source
from lsqkit.design.formula import FormulaDesign
from lsqkit.errors import OptionError
from lsqkit.inputs.tables import opened
from lsqkit.model import Model
from lsqkit.passes.dataset import Dataset
from lsqkit.predict.kept import as_written
from lsqkit.predict.new_data import DIAGNOSING, new_rows

# The rows' IDs a batch at a time, if the user gave any.
Ids: TypeAlias = Iterable[pl.Series] | None


def plotted_rows(model: Model, data: Any, y: Any, options: Mapping[str, Any]) -> tuple[Dataset, Ids]:
    data = opened(data, options) if isinstance(model.encoder.design, FormulaDesign) else data
    if isinstance(data, Source) and isinstance(options.get("label"), str):
        data.also_needed = [options["label"]]
    return new_rows(model.encoder, data, y, options, DIAGNOSING), row_ids(data, options.get("label"))


def row_ids(data: Any, label: Any) -> Ids:
    if label is None:
        return None
    if isinstance(label, str) and isinstance(data, Source):
        if not data.keeps_order([data.resolve(label)]):
            raise OptionError(
                "label= needs rows in a fixed order, and this query promises none. Collect it first."
            )
        return (frame[label] for frame in as_written(data, [label]))
    if np.ndim(label) != 1:
        raise OptionError("label= must be a column of the formula's data, or one value for each row.")
    return [pl.Series("their IDs", np.asarray(label).astype(str))]


def by_id(rows: Sequence[int], ids: Iterable[pl.Series], total: int) -> tuple[dict[int, str], str]:
    """The name of each row, and a sentence that explains the names."""
    names: dict[int, str] = {}
    start, column = 0, ""
    for part in ids:
        names |= {row: str(part[row - start] or "no ID") for row in rows if start <= row < start + len(part)}
        start, column = start + len(part), part.name
    if start != total:
        raise OptionError(f"label= has {start:,} values, but the data has {total:,} rows.")
    return names, f"Rows that stand out are labelled by {column}."


def by_place(rows: Sequence[int], scan: Scan, sizes: Sequence[int]) -> tuple[dict[int, str], str]:
    """As `by_id`. Only the batches that hold the rows are read again."""
    numbers, files, noun = {}, {}, "row"
    for row, place in _places(rows, scan, sizes):
        noun, numbers[row], *of_file = place.split(" ", 3)
        files[row] = PurePath("".join(of_file[1:])).name
    if len(set(files.values())) != 1:
        return {row: f"{files[row]}:{numbers[row]}" for row in numbers}, ""
    return numbers, f"Any numbers beside dots are {noun}s of {files[rows[0]] or 'the data, counted from 0'}."


def _places(rows: Sequence[int], scan: Scan, sizes: Sequence[int]) -> Iterator[tuple[int, str]]:
    """Such as "line 9 of a.csv" and "row 7"."""
    spans = [span for span in pairwise(accumulate(sizes, initial=0)) if span[0] <= max(rows, default=-1)]
    for (start, stop), partition in zip(spans, scan.partitions(), strict=False):
        if own := [row for row in rows if start <= row < stop]:
            locate = partition.read().locate
            yield from ((row, locate(row - start)) for row in own)
