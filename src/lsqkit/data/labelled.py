"""Stata, SPSS and SAS files, in which codes may have labels."""

import re
from collections.abc import Iterator, Mapping
from functools import partial

import polars as pl

from lsqkit.batch import LABEL_ROLES, Partition, Role, level_name
from lsqkit.data.paths import File
from lsqkit.data.source import Selection, Source
from lsqkit.data.tables import Wanted, in_turn, kinds_in, rows_per_batch
from lsqkit.errors import DataError

# Stata counts from 1960, and polars from 1970.
_DAYS_TO_1970 = 3653


class LabelledFile(Source):
    """The calling process reads it, from its start in each pass."""

    def __init__(self, file: File) -> None:
        try:
            from polars_readstat import ScanReadstat
        except ImportError:
            raise DataError(f"To read {file.title}, run: pip install polars-readstat") from None
        self._file = file
        self._reading = partial(file.reading, RuntimeError)
        with self._reading():
            reader = ScanReadstat(str(file.path), missing_string_as_null=True, preserve_order=True)
            self._frame, self._schema = reader.df, reader.schema
            self._described = reader.metadata_df.rows_by_key("name", named=True, unique=True)
        super().__init__(self._schema, file.title)

    def scan(self, roles: Mapping[str, Role]) -> Selection:
        notes: list[str] = []
        columns = {name: self._column(self.resolve(name), role, notes) for name, role in roles.items()}
        query = self._frame.select(**columns or {"first": pl.nth(0)})
        wanted = {name: Wanted(name, role) for name, role in roles.items()}

        def split() -> Iterator[Partition]:
            with self._reading():
                frames = query.collect_batches(chunk_size=rows_per_batch(len(roles)))
                yield from in_turn(wanted, frames, self.title)

        return Selection(split, None, tuple(notes), kinds_in(wanted, query.collect_schema().to_frame()))

    def _column(self, name: str, role: Role, notes: list[str]) -> pl.Expr:
        """A column is a factor if every code in use has a label, with its levels in the codes' order."""
        column = pl.col(name)
        dtype = self._schema[name]
        described = self._described[name]
        # polars-readstat takes a count of weeks, months, quarters or years for one of days.
        if dtype == pl.Date and re.match("%-?t[wmqhybg]", described["format"] or ""):
            return column.cast(pl.Int32) + _DAYS_TO_1970
        if role == "number" or not described["value_label_codes"]:
            return column
        codes = pl.Series(described["value_label_codes"]).cast(dtype, strict=False)
        labels = dict(zip(codes, described["value_label_labels"], strict=True))
        with self._reading():
            used = set(self._frame.select(column.drop_nulls().unique()).collect().to_series())
        if role not in LABEL_ROLES and dtype.is_numeric() and not used <= labels.keys():
            notes.append(
                f"Only some values of {name!r} in {self.title} have labels, so it was read as numbers."
            )
            return column
        levels = {code: labels.get(code) or level_name(code) for code in sorted({*used, *codes.drop_nulls()})}
        if len({levels[code] for code in used}) < len(used):
            levels = {code: f"{label} ({level_name(code)})" for code, label in levels.items()}
        return column.replace_strict(levels, return_dtype=pl.Enum(list(dict.fromkeys(levels.values()))))
