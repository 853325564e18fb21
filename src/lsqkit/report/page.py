"""A fit as HTML: the summary for a notebook, and a page that holds the plots too."""

import datetime as dt
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

import lsqkit
from lsqkit.atomic import replacing
from lsqkit.errors import OptionError, listing
from lsqkit.model import Model
from lsqkit.passes.dataset import Dataset
from lsqkit.report.equation import equations
from lsqkit.report.printable import plain, printable, without_advice
from lsqkit.report.requests import Answer
from lsqkit.report.summary import PAGE, Summary, summarise, table_section


@cache
def _template(name: str, shown: Callable[[str], str]) -> Template:
    return Environment(
        loader=PackageLoader("lsqkit.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: shown(value) if type(value) is str else value,
    ).get_template(name)


def as_html(summary: Summary) -> str:
    """A fragment whose styles reach nothing outside it."""
    return _template("summary.html", printable).render(summary=summary)


def _source_name(data: Any) -> str:
    """The names of the files, without the folders that they are in. Empty for a table in memory."""
    paths = data if isinstance(data, list | tuple) else [data]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        return ""
    return listing("standard input" if path == "-" else Path(path).absolute().name for path in paths)


def write_report(
    model: Model,
    dataset: Dataset,
    path: str | os.PathLike[str],
    *,
    tables: Sequence[Answer],
    title: str | None,
    data: Any,
    ids: Iterable[pl.Series] | None,
) -> None:
    """One file, with no scripts and nothing to fetch."""
    # Imported here so that showing a fit in a notebook never waits for matplotlib.
    from lsqkit.report.galleries import galleries

    if Path(path).suffix.lower() not in ("", ".html", ".htm"):
        raise OptionError(f"Cannot write {os.fspath(path)}. The report is a web page: use .html.")
    summary = summarise(model, PAGE)
    sections = [
        table_section(
            each.title, each.table, [each.remark, *map(without_advice, each.cautions)], in_words=True
        )
        for each in tables
    ]
    with replacing(path) as draft:
        page = _template("page.html", plain).render(
            title=title or f"A model of {listing(model.outputs, 3)}",
            byline=[_source_name(data), dt.date.today().isoformat(), f"lsqkit {lsqkit.__version__}"],
            equations=equations(model),
            summary=replace(summary, notes=tuple(filter(None, map(without_advice, summary.notes)))),
            tables=sections,
            galleries=list(galleries(model, dataset, ids)),
        )
        draft.write_text(page, encoding="utf-8")
