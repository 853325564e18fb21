"""Tables on standard output, for people or for programs."""

import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from lsqkit.data.paths import check_not_input
from lsqkit.data.write import table_format
from lsqkit.report.summary import Section, table_section
from lsqkit.report.text import WIDTH, section_lines


def destination(out: Path | None, inputs: Sequence[str], is_table: bool = True) -> Path | None:
    """The file that -o names, or None for standard output. Ask before any input is read."""
    if out is None or str(out) in ("-", "/dev/stdout"):
        return None
    check_not_input(out, inputs)
    if is_table:
        table_format(out)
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
            default=str,
        )
    )


def print_section(section: Section) -> None:
    print(*section_lines(section, width()), sep="\n")


def print_models(table: pl.DataFrame, as_json: bool) -> None:
    if as_json:
        print_json({"models": table})
    else:
        print_section(table_section("", table.drop("estimated", strict=False)))
