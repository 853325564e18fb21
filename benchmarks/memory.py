"""The peak memory of a whole process that fits with HC3 errors, at ten times the rows. Writes 1 GB."""

import contextlib
import tempfile

from measure import peak_megabytes, table
from survey.experiments import FORMULA, experiment

SOURCES = {
    "CSV": "'rows.csv'",
    "Parquet": "'rows.parquet'",
    "A DuckDB relation": "__import__('duckdb').read_parquet('rows.parquet')",
}
SIZES = 3_000_000, 30_000_000


def measured(rows: int) -> list[str]:
    frame = experiment(0, rows)
    frame.write_csv("rows.csv", float_precision=6)
    frame.write_parquet("rows.parquet")
    calls = (f"lsqkit.fit('{FORMULA} + x', {source}, se='hc3')" for source in SOURCES.values())
    return [f"{rows:,} rows", *(f"{peak_megabytes(f'import lsqkit; {call}'):.0f} MB" for call in calls)]


def run() -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        table(["Peak memory", *SOURCES], list(map(measured, SIZES)))
