"""Stata, SPSS and SAS files, in which codes may have labels."""

import datetime as dt
import re
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import count
from typing import Any

import polars as pl

from lsqkit.batch import Batch, Role, RowNames, level_name
from lsqkit.batch.labels import Codebook
from lsqkit.data.paths import File
from lsqkit.data.source import Selection, Source
from lsqkit.data.store import Store, StoredPart
from lsqkit.data.tables import Wanted, kinds_in, rows_per_batch, to_batch
from lsqkit.errors import DataError

READERS = {"Stata": "read_dta", "SPSS": "read_sav", "SAS": "read_sas7bdat", "SAS transport": "read_xport"}
_SECOND, _DAY = 10**6, 86_400 * 10**6
_FROM_1960, _FROM_1582 = dt.datetime(1960, 1, 1), dt.datetime(1582, 10, 14)
# Only its display format shows that a number is a time. For each family of formats: the microseconds in
# one unit, the origin (none for a duration), and whether the format shows days.
_TIMES: dict[str, dict[str, tuple[int, dt.datetime | None, bool]]] = {
    "Stata": {r"%-?t?d": (_DAY, _FROM_1960, True), r"%-?t[cC]": (1000, _FROM_1960, False)},
    "SPSS": {
        r"DATETIME|YMDHMS": (_SECOND, _FROM_1582, False),
        r"[AEJS]?DATE|QYR|MOYR|WKYR": (_SECOND, _FROM_1582, True),
        r"[DM]?TIME": (_SECOND, None, False),
    },
    "SAS": {
        r"(DATETIME|DATEAMPM|DTDATE|MDYAMPM|([BE]|IS)8601D[NTZ])[\d.]*$": (_SECOND, _FROM_1960, False),
        r"(TIME|TIMEAMPM|HHMM|MMSS|TOD|([BE]|IS)8601TM)[\d.]*$": (_SECOND, None, False),
        r"(DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQ)[BCDNPS]?|(WEEK|WORD)DAT[EX]|MONYY|YYMON|JULIAN"
        r"|([BE]|IS)8601DA)[\d.]*$": (_DAY, _FROM_1960, True),
    },
}


class LabelledFile(Source):
    """Decoding is slow, so it is done once, into the `store`. A labelled column gives its codes."""

    def __init__(self, file: File, encoding: str | None, store: Store) -> None:
        try:
            import pyreadstat
        except ImportError:
            raise DataError(f"To read {file.title}, run: pip install pyreadstat") from None
        self._reader = partial(getattr(pyreadstat, READERS[file.format]), file.path, encoding=encoding)
        self._reading = partial(file.reading, pyreadstat.ReadstatError, pyreadstat.PyreadstatError)
        self._times = _TIMES[file.format.split()[0]]
        self._store = store
        _, self._about = self._read(metadataonly=True)
        super().__init__(self._about.column_names, file.title)
        self.variable_labels = {
            name: text for name, text in self._about.column_names_to_labels.items() if text
        }

    def _read(self, **options: Any) -> Any:
        with self._reading():
            return self._reader(output_format="dict", disable_datetime_conversion=True, **options)

    def _frames(self, keys: list[str]) -> Iterator[pl.DataFrame]:
        rows = rows_per_batch(len(keys))
        for start in count(0, rows):
            columns, _ = self._read(usecols=keys, row_offset=start, row_limit=rows)
            frame = pl.DataFrame([self._series(key, columns.pop(key)) for key in keys])
            yield frame
            if len(frame) < rows or start + rows == self._about.number_rows:
                return

    def _series(self, key: str, values: list[Any]) -> pl.Series:
        stored = self._about.readstat_variable_types[key]
        if stored == "string":
            return pl.Series(key, values, pl.String).replace("", None)
        return pl.Series(key, values, pl.Float32 if stored == "float" else pl.Float64).fill_nan(None)

    def scan(self, roles: Mapping[str, Role]) -> Selection:
        wanted = {name: Wanted(self.resolve(name), role) for name, role in roles.items()}
        keys = list(dict.fromkeys(want.key for want in wanted.values())) or [self.header[0]]
        times = {key: time for key in keys if (time := self._time_of(key))}
        labels = {key: found for key in keys if key not in times and (found := self._labels_of(key))}

        # What a column is depends on all its rows: whether each code has a label, and each date is whole.
        tests = {key: pl.col(key) % (_DAY // unit) == 0 for key, (unit, _, days) in times.items() if days}
        passed = {*tests, *labels}
        loaders, starts = [], [0]
        for frame in self._frames(keys):
            passed -= {key for key in tests if not frame.select(tests[key].all()).item()}
            for key in passed & labels.keys():
                if not frame[key].is_in(pl.Series(list(labels[key])).cast(frame[key].dtype).implode()).all():
                    passed.remove(key)
            loaders.append(self._store.add(frame))
            starts.append(starts[-1] + len(frame))

        typed = [_as_time(key, unit, origin, key in passed) for key, (unit, origin, _) in times.items()]
        parts = [
            StoredPart(load, partial(_converted, typed, wanted, RowNames(start, self.title)), stop - start)
            for load, start, stop in zip(loaders, starts, starts[1:], strict=False)
        ]
        codebooks = {
            name: Codebook(
                {level_name(code): label or level_name(code) for code, label in labels[key].items()},
                numeric=frame[key].dtype.is_numeric(),
                complete=key in passed or frame[key].dtype == pl.String,
            )
            for name, (key, _, _) in wanted.items()
            if key in labels
        }
        kinds = kinds_in(wanted, frame.clear().with_columns(typed))
        return Selection(parts.__iter__, len(parts), kinds=kinds, codebooks=codebooks)

    def _time_of(self, key: str) -> tuple[int, dt.datetime | None, bool] | None:
        shown = self._about.original_variable_types.get(key) or ""
        is_number = self._about.readstat_variable_types[key] != "string"
        return next(
            (time for family, time in self._times.items() if is_number and re.match(family, shown)), None
        )

    def _labels_of(self, key: str) -> dict[float | str, str]:
        """Stata also labels its missing values, .a to .z."""
        is_text = self._about.readstat_variable_types[key] == "string"
        labels = self._about.variable_value_labels.get(key, {})
        return {
            code if is_text else float(code): labels[code]
            for code in labels
            if isinstance(code, str) == is_text
        }


def _as_time(key: str, unit: int, origin: dt.datetime | None, is_date: bool) -> pl.Expr:
    elapsed = (
        (pl.col(key).cast(pl.Float64) * unit).round().cast(pl.Int64, strict=False).cast(pl.Duration("us"))
    )
    times = elapsed if origin is None else elapsed + origin
    return times.dt.date() if is_date else times


def _converted(
    times: list[pl.Expr], wanted: Mapping[str, Wanted], rows: RowNames, frame: pl.DataFrame
) -> Batch:
    return to_batch(wanted, rows, frame.with_columns(times))
