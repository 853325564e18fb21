"""Tables on standard output, for people or for programs."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from lsqkit.cli.messages import as_flags
from lsqkit.data.paths import check_not_input
from lsqkit.report.summary import number, p_value, summarise
from lsqkit.report.text import WIDTH, as_text, table_lines
from lsqkit.result import Fit


def destination(out: Path | None, inputs: Sequence[str]) -> Path | None:
    """The file that -o names, or None for standard output. Ask before any input is read."""
    if out is None or str(out) in ("-", "/dev/stdout"):
        return None
    check_not_input(out, inputs)
    return out


def width() -> int:
    return max(shutil.get_terminal_size((WIDTH, 24)).columns, 60)


def print_json(parts: Mapping[str, pl.DataFrame | Sequence[str]]) -> None:
    """At full precision, with null for what is not finite."""

    def rows(table: pl.DataFrame) -> list[dict[str, Any]]:
        floats = [pl.col(name) for name, dtype in table.schema.items() if dtype.is_float()]
        return table.with_columns(pl.when(column.is_finite()).then(column) for column in floats).to_dicts()

    print(
        json.dumps(
            {name: rows(part) if isinstance(part, pl.DataFrame) else part for name, part in parts.items()},
            indent=2,
        )
    )


def print_summary(fit: Fit, full: bool) -> None:
    summary = summarise(fit._model, full)
    print(as_text(replace(summary, notes=tuple(map(as_flags, summary.notes))), width()))


def print_models(table: pl.DataFrame, as_json: bool) -> None:
    if as_json:
        print_json({"models": table})
    else:
        print_table(table.drop("estimated", strict=False))


def print_table(table: pl.DataFrame, title: str = "") -> None:
    def cell(name: str, value: Any) -> str:
        if isinstance(value, float):
            exact = name in ("ridge", "df_num", "df_den")
            return f"{value:.7g}" if exact else p_value(value) if name == "p" else number(value)
        return "" if value is None else str(value)

    rows = [[cell(name, value) for name, value in row.items()] for row in table.iter_rows(named=True)]
    print(*(["", title] if title else []), *table_lines(table.columns, rows, width()), sep="\n")
