"""The report: one web page, with the equation, the summary, the tables asked for and the plots."""

import base64
import datetime as dt
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import lsqkit
from lsqkit.atomic import replacing
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.protocol import INTERCEPT
from lsqkit.errors import LsqkitError, OptionError, counted, listing
from lsqkit.model import Model, Penalised
from lsqkit.passes.dataset import Dataset
from lsqkit.predict.curve import sole_variable
from lsqkit.report.plots.coefficients import coefficient_sheet
from lsqkit.report.plots.curves import added_views, curve_views
from lsqkit.report.plots.fit import Plotted, added_terms, shown_outputs
from lsqkit.report.plots.labels import Ids
from lsqkit.report.plots.means import means_views
from lsqkit.report.plots.penalties import path_panels
from lsqkit.report.plots.sheet import MOST_OUTPUTS, Panel, Sheet
from lsqkit.report.printable import plain, without_advice
from lsqkit.report.requests import Answer
from lsqkit.report.summary import PAGE, in_words, number, summarise, table_section
from lsqkit.report.text import template

# Lettering stays legible on a phone up to this width, in inches.
_WIDEST, _DPI = 5.2, 150
_MOST_TERMS, _MOST_ADDED, _MOST_FOR_PATH = 12, 6, 500


def write_report(
    model: Model,
    dataset: Dataset,
    path: str | os.PathLike[str],
    *,
    tables: Sequence[Answer],
    level: float,
    title: str | None,
    data: Any,
    ids: Ids,
) -> None:
    """One file, with no scripts and nothing to fetch."""
    if Path(path).suffix.lower() not in ("", ".html", ".htm"):
        raise OptionError(f"Cannot write {os.fspath(path)}. The report is a web page: use .html.")
    summary = summarise(model, PAGE, level)
    sections = []
    for answer in tables:
        footer = [answer.remark, *map(without_advice, answer.cautions)]
        sections.append(in_words(table_section(answer.title, answer.table, footer), level))
    with replacing(path) as draft:
        page = template("page.html", plain).render(
            title=title or f"A model of {listing(model.outputs, 3)}",
            byline=[_source_name(data), dt.date.today().isoformat(), f"lsqkit {lsqkit.__version__}"],
            equations=_equations(model),
            summary=replace(summary, notes=tuple(filter(None, map(without_advice, summary.notes)))),
            tables=sections,
            sheets=dict(_sheets(model, dataset, ids)),
            picture=_picture,
        )
        draft.write_text(page, encoding="utf-8")


def _source_name(data: Any) -> str:
    """The names of the files, without the folders that they are in. Empty for a table in memory."""
    paths = data if isinstance(data, list | tuple) else [data]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        return ""
    return listing("standard input" if path == "-" else Path(path).absolute().name for path in paths)


def _equations(model: Model) -> list[list[str]]:
    """For each of a few outputs, the parts between which a line may break."""
    few = model.outputs if len(model.outputs) <= MOST_OUTPUTS else ()
    found = []
    for name, coef in zip(few, model.coef.T, strict=False):
        first, *rest = list(_terms(model, coef)) or ["+ 0"]
        found.append([f"{name} =", first.removeprefix("+ ").replace("− ", "−", 1), *rest])
    return found


def _terms(model: Model, coef: np.ndarray) -> Iterator[str]:
    used = np.flatnonzero(np.nan_to_num(coef) * model.listed)
    shown = used if len(used) <= _MOST_TERMS else used[: _MOST_TERMS - 4]
    for k in shown:
        name = model.columns.names[k]
        yield f"{'−' if coef[k] < 0 else '+'} {number(abs(coef[k]), 6)}" + f" × {name}" * (name != INTERCEPT)
    if len(shown) < len(used):
        yield f"+ … ({counted(len(used) - len(shown), 'more term')})"
    design = model.encoder.design
    if isinstance(design, FormulaDesign):
        yield from (f"+ {variable.name}" for variable, _ in design.structure.smooths.values())
        yield from (f"+ {offset.label()}" for offset in design.formula.offsets)
    if model.absorption:
        yield from (f"+ effect of {factor.term.name}" for factor in model.absorption.factors)


def _sheets(model: Model, dataset: Dataset, ids: Ids) -> Iterator[tuple[str, Sheet]]:
    """With their headings."""
    views, terms = [*curve_views(model), *means_views(model)], added_terms(model)
    is_curve = sole_variable(model) is not None
    is_few = len(model.outputs) == 1 and 1 < len(terms) <= _MOST_ADDED
    added = added_views(model, terms if is_few and not is_curve and model.encoder.design.measured else [])
    rows = Plotted.of(model, dataset, ids, [*views, *added])
    if (sheet := rows.fit(views)).rows:
        yield "The fit", sheet
    yield "Residuals", rows.residuals()
    if model.listed.sum() - model.columns.layout.intercept > 1 and not is_curve:
        yield "Coefficients", coefficient_sheet(model)
    if added:
        yield "Added variables", rows.sheet(added)
    if isinstance(model, Penalised) and "aliased" not in model.spec:
        yield "Penalty", _path_sheet(model, dataset)


def _picture(panel: Panel) -> str:
    """A PNG in base 64. Each panel is a picture of its own, so that a phone can stack them."""
    figure = Sheet([[replace(panel, width=min(panel.width, _WIDEST), captions=())]]).figure()
    return base64.b64encode(figure.png(_DPI)).decode("ascii")


def _path_sheet(model: Penalised, dataset: Dataset) -> Sheet:
    outputs = shown_outputs(model)
    chosen = (model.lasso if "lasso" in model.spec else model.ridge)[outputs]
    if not model.spec.automatic and min(model.row_counts.n, len(model.columns.names)) > _MOST_FOR_PATH:
        return Sheet([], ["The path is left out, as for so large a model it costs many times the fit."])
    try:
        traces = list(model.path(dataset).traces(outputs, None, also=chosen))
    except LsqkitError as error:
        return Sheet([], [f"The path cannot be drawn. {error}"])
    rows, captions, scale = [], [], model.scale if model.spec["standardize"] else None
    for trace, penalty in zip(traces, chosen, strict=True):
        rows.append(path_panels(trace, penalty, scale, model.outputs))
        if np.isfinite(mse := trace.errors[np.abs(trace.penalties - penalty).argmin()]):
            captions.append(f"The cross-validated mean squared error of {trace.output} is {number(mse, 4)}.")
    return Sheet(rows, captions)
