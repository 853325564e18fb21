"""A polars column as integer codes with its distinct values."""

import numpy as np
import polars as pl

from lsqkit.batch.keys import FIRST_ROWS, Codes, KeyIndex, Keys, example_rows
from lsqkit.batch.labels import Labels, LevelOrder
from lsqkit.data.forks import check_polars_runs

# Up to this many values, as in a dictionary, are numbered sooner in Python than by polars.
_FEW = 500
# Arrow's string views hold text of up to this length in their own 16 bytes, padded with zeros.
_INLINE_BYTES = 12
# Fewer rows do not repay importing pyarrow.
_WORTH_ARROW = 500_000


def encode(values: pl.Series, order: LevelOrder = "text") -> Labels:
    """Label text or integers by their distinct values."""
    check_polars_runs()
    if values.dtype == pl.String and len(values) <= _FEW:
        return Labels.named(np.arange(len(values)), values.to_list(), order)
    present = values.drop_nulls()
    if values.dtype == pl.Categorical:
        codes = KeyIndex().add(present.to_physical().to_numpy())
        labels = Labels(codes, _compactly(present.gather(example_rows(codes)).cast(pl.String)), order)
    elif values.dtype in (pl.String, pl.Int128, pl.UInt128):
        codes, distinct = _numbered(present.cast(pl.String))
        labels = Labels(codes, _compactly(distinct), order)
    else:
        labels = Labels.of(present.to_numpy())
    return labels.among(values.is_not_null().to_numpy()) if values.has_nulls() else labels


def _numbered(text: pl.Series) -> tuple[Codes, pl.Series]:
    """The codes and the distinct values. Hashes are quicker to number than text, unless two collide."""
    recurs = len(text) > _WORTH_ARROW and text.head(FIRST_ROWS).n_unique() < FIRST_ROWS / 2
    if recurs and text.str.len_bytes().max() <= _INLINE_BYTES:  # type: ignore[operator]
        index, chunks = KeyIndex(), text.to_frame().to_arrow(compat_level=pl.CompatLevel.newest())[0].chunks
        views = (np.frombuffer(each.buffers()[1], "V16", len(each), 16 * each.offset) for each in chunks)
        codes = np.concatenate(list(map(index.add, views)))
        return codes, text.gather(example_rows(codes))
    codes = KeyIndex().add(text.hash().to_numpy())
    distinct = text.gather(example_rows(codes))
    if distinct.gather(codes).equals(text):
        return codes, distinct
    codes = (text.rank("dense") - 1).cast(pl.Int32).to_numpy()
    return codes, text.gather(example_rows(codes))


def _compactly(text: pl.Series) -> tuple[str, ...] | Keys:
    """Many values go in an array of bytes, unless padding them to the longest would take more room."""
    lengths = text.str.len_bytes().to_numpy()
    width = int(lengths.max(initial=1))
    if len(text) < 1000 or width > 100 + 2 * lengths.mean() or text.str.contains("\0", literal=True).any():
        return tuple(text)
    padded = np.zeros((len(text), width), np.uint8)
    padded[np.arange(width) < lengths[:, None]] = np.frombuffer(text.str.join("").item().encode(), np.uint8)
    return padded.view(f"S{width}")[:, 0]
