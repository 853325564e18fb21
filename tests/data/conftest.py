from dataclasses import dataclass

import numpy as np
import pytest

from lsqkit.batch import Labels
from lsqkit.data import ReadOptions, open_source
from lsqkit.data.text import delimited


@dataclass
class Result:
    values: dict
    notes: str
    batches: list


def as_list(column):
    if isinstance(column, Labels):
        return [column.levels[code] if code >= 0 else None for code in column.codes]
    if column.dtype.kind in "Mm":
        column = column.astype(f"{column.dtype.kind}8[s]")
        return [None if np.isnat(value) else str(value).removesuffix("T00:00:00") for value in column]
    return [None if value != value else value for value in column.tolist()]


@pytest.fixture
def read():
    """Read everything into lists, with None for a gap. `expected` stands for a formula's names."""

    def read(data, roles=None, expected=(), **options):
        source = open_source(data, ReadOptions(**options))
        source.expect(roles or expected)
        roles = dict.fromkeys(source.names, "any") if roles is None else roles
        scan = source.scan(roles)
        batches = [partition.read() for partition in scan.partitions()]
        values = {
            name: [each for batch in batches for each in as_list(batch.columns[name])] for name in roles
        }
        notes = [*scan.notes, *(note for batch in batches for note in batch.notes)]
        return Result(values, " ".join(notes), batches)

    return read


@pytest.fixture
def save(tmp_path, monkeypatch):
    """Write a file in a fresh working folder and give its name."""
    monkeypatch.chdir(tmp_path)

    def save(content, name="a.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return save


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a few hundred rows behave like a big file, most of which the sample does not see."""
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1024)
    monkeypatch.setattr(delimited, "SAMPLE_BYTES", 0)
    monkeypatch.setattr(delimited, "SAMPLE_LINES", 20)
