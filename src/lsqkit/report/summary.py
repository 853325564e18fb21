"""What a summary says, as strings that the terminal and the page lay out in their own ways."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import numpy as np
import polars as pl

from lsqkit.design.formula import FormulaDesign
from lsqkit.errors import counted, listing
from lsqkit.estimators.smooth import Smoothed
from lsqkit.inference import events, tables
from lsqkit.model import Model, Penalised, Unbiased

_MOST_CORRELATED, _MOST_LISTED_OUTPUTS = 4, 60
_IN_WORDS = {
    "df_num": "df",
    "df_den": "Error df",
    "sum_sq": "Sum of squares",
    "mean_sq": "Mean square",
    "std_error": "Std. error",
    "gvif": "GVIF",
    "f": "F",
}
_PLAIN_WORDS = "output", "term", "contrast", "test", "statistic", "estimate", "hypothesis", "draws"
_IN_WORDS |= {name: name.capitalize() for name in _PLAIN_WORDS}
_IN_WORDS |= {name: f"{name.capitalize()} limit" for name in ("decision", "detection", "quantification")}


@dataclass(frozen=True)
class Room:
    """How many terms a summary lists, for up to how many outputs, and what it says of seeing the rest."""

    terms: float
    outputs: float
    advice: str = ""


SCREEN = Room(40, 4, "; summary(full=True) or --full shows them all")
PAGE, FULL = Room(500, 4), Room(math.inf, math.inf)


@dataclass(frozen=True)
class Section:
    """A table that starts with `names` columns of text and goes on with numbers, and lines under it."""

    title: str
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]
    footer: list[str]
    names: int = 1


@dataclass(frozen=True)
class Summary:
    title: str
    method: str
    sections: list[Section]
    notes: tuple[str, ...]


def number(value: float | None, digits: int = 5) -> str:
    """At least `digits` significant digits, without an exponent where that is no longer."""
    if value is None or math.isnan(value):
        return "NA"
    if value == 0 or math.isinf(value):
        return f"{value + 0.0:g}"
    if not 1e-3 <= abs(value) < 1e8:
        mantissa, exponent = f"{value:.{max(digits - 2, 1)}e}".split("e")
        return f"{mantissa}e{int(exponent)}"
    return f"{value:.{max(digits - 1 - int(f'{value:.{digits - 1}e}'.split('e')[1]), 0)}f}"


def p_value(p: float | None) -> str:
    if p is None or math.isnan(p):
        return "NA"
    return "<1e-300" if p < 1e-300 else f"{p:.3f}" if p >= 1e-3 else number(p, 3)


def _p_is(p: float | None) -> str:
    return f"p = {p_value(p)}".replace("= <", "< ")


def _percentiles(level: float) -> dict[str, str]:
    return {"conf_low": f"{50 - 50 * level:.8g}%", "conf_high": f"{50 + 50 * level:.8g}%"}


def in_words(section: Section, level: float) -> Section:
    """With headings for a reader, in place of the names of a table's columns."""
    words = _IN_WORDS | _percentiles(level)
    return replace(section, header=tuple(words.get(name, name) for name in section.header))


def table_section(title: str, table: pl.DataFrame, footer: Sequence[str] = ()) -> Section:
    """Any table of results, without its column of outputs if there is only one."""

    def cell(name: str, value: Any) -> str:
        if not isinstance(value, float):
            return "" if value is None else str(value)
        if name in ("ridge", "df_num", "df_den"):
            return f"{value:.7g}"
        return p_value(value) if name == "p" else number(value)

    if table.columns[0] == "output" and table["output"].n_unique() == 1:
        table = table.drop("output")
    rows = [tuple(map(cell, table.columns, row)) for row in table.iter_rows()]
    names = len(list(takewhile(lambda dtype: not dtype.is_numeric(), table.dtypes)))
    return Section(title, tuple(table.columns), rows, list(filter(None, footer)), names)


def _method(model: Model) -> str:
    row_options = model.encoder.row_options
    meanings = {"weights": "precision weights", "sigma": "known sigma", "counts": "frequency counts"}
    weights = [
        meanings[option] + row_options.origin(option) for option in row_options.given() if option in meanings
    ]
    factors = model.absorption.factors if model.absorption else ()
    absorbed = [f"{factor.term.name} ({counted(len(factor.index), 'level')})" for factor in factors]
    weights += [f"absorbing {listing(absorbed)}"] if absorbed else []
    return "; ".join(
        [f"{model.title} on {counted(model.row_counts.n, 'row')}", *weights, *model.description()]
    )


def _fixed(value: float | None, decimals: int) -> str:
    return "NA" if value is None or math.isnan(value) else f"{value:z.{decimals}f}"


def _statistics(model: Model, output: int, row: Mapping[str, Any]) -> Iterator[str]:
    df = f"{row['df_resid']:,}" if model.has_whole_df else number(row["df_resid"], 4)
    # Enough decimals to tell a close fit from a perfect one.
    r2_digits = 4 if not 1e-12 < 1 - row["r2"] < 1e-3 else 2 - math.floor(math.log10(1 - row["r2"]))
    r2, adjusted = (_fixed(row[name], r2_digits) for name in ("r2", "adj_r2"))
    name = "R²" if model.is_centred else "Uncentred R²"
    if df == "NA":
        yield f"{name} {r2}"
    else:
        yield f"Residual SD {number(row['sigma'], 4)} on {df} df    {name} {r2} (adjusted {adjusted})"
    if "r2_within" in row:
        yield f"Within R² {row['r2_within']:z.4f}"
    if figures := model.figures():
        yield "    ".join(f"{label} {values[output]:.5g}" for label, values in figures.items())
    if "chi2" in row:
        yield f"χ² = {number(row['chi2'], 4)} on {df} df, {_p_is(row['chi2_pvalue'])}"
    parts = []
    if isinstance(model, Unbiased) and row["f_statistic"] is not None:
        _, slopes, df_den = tables.overall_test(model)
        limit = f"{float(np.max(df_den)):.{2 if model.df_differ else 0}f}".replace("inf", "∞")
        parts.append(f"F({slopes}, {limit}) = {number(row['f_statistic'], 4)}, {_p_is(row['f_pvalue'])}")
    parts += [f"{name.upper()} {row[name]:.1f}" for name in ("aic", "bic") if _fixed(row[name], 1) != "NA"]
    if parts:
        yield "    ".join(parts)


def _coefficient(model: Model, row: Mapping[str, Any]) -> tuple[str, ...]:
    if math.isnan(row["estimate"]):
        return row["term"], "aliased"
    estimate = row["term"], number(row["estimate"]), number(row["std_error"], 4)
    if row["t"] is None:
        return estimate
    t = f"{row['t']:z.2f}" if abs(row["t"]) < 1e4 else number(row["t"], 3)
    limits = number(row["conf_low"]), number(row["conf_high"])
    df = [f"{row['df']:.1f}"] if "df" in row else []
    return *estimate, *df, t, p_value(row["p"]), *limits


def _cut(count: int, most: float, noun: str, room: Room) -> tuple[int, list[str]]:
    """How many rows to show, and lines that count the rest."""
    if count <= most:
        return count, []
    shown = int(most) - 10
    return shown, [f"… and {count - shown:,} more {noun}{room.advice}.", ""]


def _by_term(model: Model, room: Room, level: float) -> Iterator[Section]:
    header: tuple[str, ...] = ("Term", "Estimate", "Std. error")
    if model.testable.any():
        header += ("df",) * model.df_differ
        header += ("t" if np.isfinite(model.df_limits).all() else "z", "p", *_percentiles(level).values())
    elif np.isnan(model.std_error).all():
        header = header[:2]
    coefficients = events.reported(model, level)
    p = len(coefficients) // len(model.outputs)
    for k, row in enumerate(tables.statistics(model).iter_rows(named=True)):
        listed, zeros = coefficients.slice(k * p, p), []
        if "lasso" in model.spec and room != FULL and (dropped := int((model.coef[:, k] == 0).sum())):
            listed = listed.filter(pl.col("estimate") != 0)
            zeros = [f"Not shown: {counted(dropped, 'term')} of {p:,} that the lasso set to 0.", ""]
        if events.is_event_study(model):
            zeros = ["Each period averages the cohorts. coefficients() has the cohorts' own terms.", ""]
        shown, more = _cut(listed.height, room.terms, "terms", room)
        terms = listed.head(shown).iter_rows(named=True)
        rows = [(*_coefficient(model, term), *[""] * len(header))[: len(header)] for term in terms]
        sections = [Section("", header, rows, [*more, *zeros])] if rows or model.listed.all() else []
        sections += [_smooths(model, k, room)] if isinstance(model, Smoothed) else []
        sections[-1].footer.extend(_statistics(model, k, row))
        yield replace(sections[0], title=row["output"] if len(model.outputs) > 1 else "")
        yield from sections[1:]


def _smooths(model: Smoothed, output: int, room: Room) -> Section:
    shown, more = _cut(len(model.splines), room.terms, "smooths", room)
    each = zip(model.splines[:shown], model.edf[:, output], model.penalties[:, output], strict=False)
    rows: list[tuple[str, ...]] = [
        (spline.name, f"{edf:.2f}", number(penalty, 4)) for spline, edf, penalty in each
    ]
    return Section("", ("Smooth", "Effective df", "Penalty"), rows, more)


def _by_output(model: Model, room: Room) -> Section:
    shown, more = _cut(len(model.outputs), _MOST_LISTED_OUTPUTS, "outputs", room)
    rows: list[tuple[str, ...]] = []
    for k, row in enumerate(tables.statistics(model).head(shown).iter_rows(named=True)):
        last = number(row["f_statistic"], 4), p_value(row["f_pvalue"])
        if isinstance(model, Penalised):
            last = number(model.lasso[k] or model.ridge[k], 4), number(model.df_model[k], 4)
        elif isinstance(model, Smoothed):
            last = _fixed(row["aic"], 1), number(model.df_model[k], 4)
        rows.append(
            (row["output"], number(row["sigma"], 4), _fixed(row["r2"], 4), _fixed(row["adj_r2"], 4), *last)
        )
    names = ("Penalty", "df") if isinstance(model, Penalised) else ("F", "p")
    names = ("AIC", "df") if isinstance(model, Smoothed) else names
    header = "Output", "Residual SD", "R²" if model.is_centred else "Uncentred R²", "Adjusted", *names
    terms = counted(len(model.columns.names), "term")
    return Section("", header, rows, [*more, f"Each output has {terms}{room.advice}."])


def _correlations(model: Model) -> Section:
    rows = [
        (name, *(f"{r:z.3f}" for r in row))
        for name, row in zip(model.outputs, model.residual_correlation, strict=True)
    ]
    return Section("Residual correlation", ("", *model.outputs), rows, [])


def summarise(model: Model, room: Room = SCREEN, level: float = 0.95) -> Summary:
    """Without the room, long lists of terms are cut short, and many outputs get a row each."""
    design, m = model.encoder.design, len(model.outputs)
    if isinstance(design, FormulaDesign):
        title = " ".join(design.text.split())
    else:
        outputs = model.outputs[0] if m == 1 else counted(m, "output")
        title = f"{outputs} on {counted(len(design.measured), 'column')}"
    sections = list(_by_term(model, room, level)) if m <= room.outputs else [_by_output(model, room)]
    if 1 < m <= _MOST_CORRELATED:
        sections.append(_correlations(model))
    digits = int(model.digits)
    sections[-1].footer.append(f"Rounding leaves at least {digits} correct digits in every coefficient.")
    return Summary(title if len(title) <= 240 else title[:239] + "…", _method(model), sections, model.notes)
