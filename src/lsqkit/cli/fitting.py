"""What `lsqkit fit` does, for one model or for one in each group, and what `lsqkit update` does."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations, groupby
from pathlib import Path
from typing import Any

import polars as pl

import lsqkit
from lsqkit.cli import output
from lsqkit.cli.messages import as_flags, complain
from lsqkit.data import write_table
from lsqkit.errors import OptionError
from lsqkit.fitting import fit_model
from lsqkit.inputs.datasets import from_formulas
from lsqkit.inputs.tables import opened
from lsqkit.options import OPTIONS
from lsqkit.report import requests
from lsqkit.report.summary import FULL, SCREEN, summarise, table_section
from lsqkit.report.text import as_text
from lsqkit.result import model_of

_OF_ONE_FIT = ("full", "report", "effects")


def fit(formula: str, files: Sequence[str], asked: Mapping[str, Any], options: Mapping[str, Any]) -> None:
    """`asked` has the command's own flags that were used, and `options` those of the library."""
    written = {flag: asked[flag] for flag in ("save", "report", "output", "effects") if flag in asked}
    for first, second in combinations(written, 2):
        if written[first].expanduser().resolve() == written[second].expanduser().resolve():
            raise OptionError(f"--{first} and --{second} name the same file.")
    paths = {
        flag: output.destination(path, files, is_table=flag in ("output", "effects"))
        for flag, path in written.items()
    }
    if "output" in asked and "json" in asked:
        raise OptionError("Give -o or --json, not both.")
    if "report" not in asked and options.keys() & {"title", "label"}:
        raise OptionError("--title and --label have no meaning without --report.")
    level = requests.level_of(options)

    result: lsqkit.Fit | lsqkit.GroupFits
    answers: list[requests.Answer] = []
    if "by" in asked:
        of_fit = {name: value for name, value in options.items() if name != "level"}
        if refused := asked.keys() & _OF_ONE_FIT | of_fit.keys() - OPTIONS.keys():
            raise OptionError(f"--{min(refused).replace('_', '-')} cannot be used with --by.")
        result = lsqkit.fit_by(formula, files, asked["by"], **of_fit)
    else:
        result, answers = _fit_one(formula, files, asked.get("report"), options)
        if "effects" in asked:
            write_table([result.effects()], paths["effects"])
    if "save" in asked:
        result.save(asked["save"])

    if "json" in asked:
        _print_json(result, answers, level)
        return
    if "output" in asked:
        write_table([result.coefficients(level)], paths["output"])
        for note in result.notes:
            complain("Note", note)
    elif isinstance(result, lsqkit.Fit):
        _print_summary(result, "full" in asked, level)
    else:
        print(result.summary(output.width()))
    for answer in answers:
        print()
        output.print_section(table_section(answer.title, answer.table, [answer.remark]))


def update(
    path: Path, files: Sequence[str], save: Path, as_json: bool, full: bool, options: Mapping[str, Any]
) -> None:
    """`save` may be `path` itself, which is replaced only once the new model is whole."""
    output.destination(save, files, is_table=False)
    earlier = lsqkit.load(path)
    if not isinstance(earlier, lsqkit.Fit):
        raise OptionError("update cannot be used with a model that was fitted with --by.")
    result = earlier.update(files, **options)
    result.save(save)
    if as_json:
        _print_json(result, [], 0.95)
    else:
        _print_summary(result, full, 0.95)


def _print_summary(result: "lsqkit.Fit", full: bool, level: float) -> None:
    summary = summarise(model_of(result), FULL if full else SCREEN, level)
    print(as_text(replace(summary, notes=tuple(map(as_flags, summary.notes))), output.width()))


def _print_json(
    result: "lsqkit.Fit | lsqkit.GroupFits", answers: Sequence[requests.Answer], level: float
) -> None:
    fitted = {"coefficients": result.coefficients(level), "statistics": result.statistics()}
    if isinstance(result, lsqkit.Fit) and model_of(result).encoder.has_smooths:
        fitted["smooths"] = result.smooths()
    tables = {
        option: pl.concat((answer.table for answer in own), how="diagonal")
        for option, own in groupby(answers, lambda answer: answer.option)
    }
    output.print_json({**fitted, "notes": list(map(as_flags, result.notes)), **tables})


def _fit_one(
    formula: str, files: Sequence[str], report: Path | None, options: Mapping[str, Any]
) -> tuple["lsqkit.Fit", list[requests.Answer]]:
    """The tables and the report reuse the source, because standard input cannot be opened twice."""
    source, of_fit = opened(files, options), {name: options[name] for name in options if name in OPTIONS}
    ((dataset, spec),) = from_formulas([formula], source, of_fit, instruments=True)
    model = fit_model(dataset, spec)
    rows = replace(dataset, encoder=replace(model.encoder, trusting=False))
    answers = requests.answers(model, rows, options)
    if report:
        from lsqkit.report import page
        from lsqkit.report.plots.labels import row_ids

        ids = row_ids(source, options.get("label"))
        level, title = requests.level_of(options), options.get("title")
        page.write_report(model, rows, report, tables=answers, level=level, title=title, data=files, ids=ids)
    return lsqkit.Fit(model), answers
