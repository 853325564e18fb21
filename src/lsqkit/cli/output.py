"""Tables on standard output, for people or for programs."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import polars as pl

from lsqkit.cli.messages import as_flags
from lsqkit.data.paths import check_not_input
from lsqkit.inference import tables
from lsqkit.model import Model
from lsqkit.report.requests import Answer
from lsqkit.report.summary import FULL, SCREEN, summarise, table_section
from lsqkit.report.text import WIDTH, as_text, section_lines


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
            default=str,
        )
    )


def print_fit(model: Model, answers: Sequence[Answer], full: bool, as_json: bool) -> None:
    notes = tuple(map(as_flags, model.notes))
    if as_json:
        asked = {
            option: pl.concat((answer.table for answer in own), how="diagonal")
            for option, own in groupby(answers, lambda answer: answer.option)
        }
        fitted = {"coefficients": tables.coefficients(model, 0.95), "statistics": tables.statistics(model)}
        print_json({**fitted, "notes": notes, **asked})
        return
    summary = summarise(model, FULL if full else replace(SCREEN, advice="; --full shows them all"))
    print(as_text(replace(summary, notes=notes), width()))
    for answer in answers:
        print(
            "", *section_lines(table_section(answer.title, answer.table, [answer.remark]), width()), sep="\n"
        )


def print_models(table: pl.DataFrame, as_json: bool) -> None:
    if as_json:
        print_json({"models": table})
    else:
        print(*section_lines(table_section("", table.drop("estimated", strict=False)), width()), sep="\n")
