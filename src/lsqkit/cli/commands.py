"""The commands. Each imports the library when it runs, so that --help is instant."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

import lsqkit
from lsqkit.cli import flags
from lsqkit.cli.messages import complain
from lsqkit.errors import OptionError
from lsqkit.option_values import number_or_name, numbers
from lsqkit.options import OPTIONS, Comparing, Fitting, Option, PenaltyForm, Reporting, Weights

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)

Files = Annotated[list[str], typer.Argument(metavar="FILE", help="Paths or globs, or - for standard input.")]
File = Annotated[str, typer.Argument(metavar="FILE", help="A path or a glob, or - for standard input.")]
Formulas = Annotated[list[str], typer.Argument(metavar="FORMULA", help='Such as "y ~ x" "y ~ poly(x, 3)".')]
Saved = Annotated[Path, typer.Argument(metavar="M.json", help="A model that fit --save wrote.")]
Level = Annotated[float | None, typer.Option(metavar="P", help="Of the limits; 0.95 by default.")]
Formula = Annotated[str, typer.Argument(metavar="FORMULA", help='In R\'s notation, such as "y ~ x + group".')]
By = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Fit each group apart. It can be repeated.")
]
Out = Annotated[
    Path | None,
    typer.Option("-o", "--output", metavar="OUT", help="A .csv, .tsv, .csv.gz, .parquet or .arrow file."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON at full precision.")]


def _examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  lsqkit {line}" for line in lines)


def _version(asked: bool) -> None:
    if asked:
        print(f"lsqkit {lsqkit.__version__}")
        raise typer.Exit


@app.callback(
    epilog=_examples(
        'fit "body_mass_g ~ flipper_length_mm + species" penguins.csv',
        'fit "y ~ ." "parts/*.parquet" --ridge auto --save model.json',
        "predict model.json new.csv --intervals",
        'compare data.csv "y ~ x" "y ~ poly(x, 3)"',
    )
)
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Linear least squares to every digit, at any number of rows."""


class _FitOptions(Fitting, Reporting, total=False):
    pass


@app.command(
    cls=flags.Command,
    epilog=_examples(
        'fit "body_mass_g ~ flipper_length_mm + species" penguins.csv',
        'fit "area ~ dose" standards.xlsx --weights "1/dose^2" --report r.html',
        'fit "y ~ x * group" "parts/*.parquet" --se hc3 --anova 2 --means group',
        'fit "sales ~ price" sales.parquet --by product -o coefficients.csv',
        'fit "y1 + y2 ~ ." spectra.csv --ridge auto --save model.json',
    ),
)
@flags.with_flags(_FitOptions)
def fit(
    formula: Formula,
    files: Files,
    as_json: AsJson = False,
    full: Annotated[bool, typer.Option("--full", help="Show every term of every output.")] = False,
    save: Annotated[Path | None, typer.Option(metavar="M.json", help="Save the model.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="R.html", help="Write a page with plots.")] = None,
    by: By = None,
    out: Out = None,
    **options: Any,
) -> None:
    """Fit a model and print its summary."""
    from lsqkit import fitting, storage
    from lsqkit.cli import output
    from lsqkit.inputs import datasets
    from lsqkit.report import requests

    if by:
        from lsqkit.cli import groups

        of_one = {"full": full, "report": report} | {name: True for name in options if name not in OPTIONS}
        if refused := [name for name, value in of_one.items() if value]:
            raise OptionError(f"--{refused[0].replace('_', '-')} cannot be used with --by.")
        groups.fit(formula, files, by, options, out=out, save=save, as_json=as_json)
        return
    if out:
        raise OptionError("-o writes the coefficients of each group, and has no meaning without --by.")
    if save and report and save.expanduser().resolve() == report.expanduser().resolve():
        raise OptionError("--save and --report name the same file.")
    if not report and options.keys() & {"title", "label"}:
        raise OptionError("--title and --label have no meaning without --report.")
    source = datasets.opened(files, options)
    of_fit = {name: value for name, value in options.items() if name in OPTIONS}
    ((dataset, spec),) = datasets.from_formulas([formula], source, of_fit)
    model = fitting.fit_model(dataset, spec)
    rows = replace(dataset, encoder=replace(model.encoder, trusting=False))
    tables = requests.answers(model, rows, options)
    if report:
        from lsqkit.report import page
        from lsqkit.report.plots.labels import row_ids

        ids = row_ids(source, options.get("label"))
        page.write_report(model, rows, report, tables=tables, title=options.get("title"), data=files, ids=ids)
    if save:
        storage.save(model, save)
    output.print_fit(model, tables, full, as_json)


@app.command(
    cls=flags.Command,
    epilog=_examples(
        "predict model.json new.csv --keep", "predict model.json new.parquet --intervals -o out.csv"
    ),
)
@flags.with_flags(Weights, without=("counts",))
def predict(
    model: Saved,
    files: Files,
    intervals: Annotated[
        bool, typer.Option("--intervals", help="Add confidence and prediction limits.")
    ] = False,
    level: Level = None,
    keep: Annotated[bool, typer.Option("--keep", help="Put the input's columns first.")] = False,
    out: Out = None,
    **options: Any,
) -> None:
    """Predict one row for each row in, as CSV on standard output."""
    import polars as pl

    from lsqkit.cli import output
    from lsqkit.data import write_table
    from lsqkit.inputs.datasets import opened
    from lsqkit.many import group_rows
    from lsqkit.many.group_model import GroupModel
    from lsqkit.predict import kept, new_data, streams

    if not intervals and (level is not None or {"weights", "sigma"} & options.keys()):
        raise OptionError("level=, weights= and sigma= have no meaning without --intervals.")
    out = output.destination(out, [*files, str(model)])
    saved, source = lsqkit.load(model)._model, opened(files, options)
    needs = new_data.INTERVALS if intervals else new_data.PREDICTING
    rows = new_data.new_rows(saved.encoder, source, None, options, needs)
    for note in rows.passes.scan.notes:
        complain("Note", note)
    frames: Iterator[pl.DataFrame]
    if intervals:
        if isinstance(saved, GroupModel):
            raise OptionError("--intervals cannot be used with a model that was fitted with --by.")
        parts = streams.intervals(saved, rows, 0.95 if level is None else level)
        frames = (streams.as_table(saved, part) for part in parts)
    else:
        parts = (
            group_rows.predictions(saved, rows)
            if isinstance(saved, GroupModel)
            else streams.predictions(saved, rows)
        )
        frames = (pl.from_numpy(part["fit"], list(saved.outputs), orient="row") for part in parts)
    each = len(saved.outputs) if intervals else 1
    write_table(kept.beside_input(source, frames, each) if keep else frames, out)


@app.command(
    cls=flags.Command,
    epilog=_examples(
        "invert curve.json samples.csv", "invert curve.json samples.xlsx --replicates 3 -o x.csv"
    ),
)
@flags.with_flags(Weights, without=("counts", "time", "unit", "subset"))
def invert(
    model: Saved,
    files: Files,
    level: Level = None,
    replicates: Annotated[int, typer.Option(metavar="N", help="How many readings each is the mean of.")] = 1,
    out: Out = None,
    **options: Any,
) -> None:
    """Read x off a calibration curve for each row in, and add it and its limits to the row."""
    from lsqkit.cli import output
    from lsqkit.data import write_table
    from lsqkit.inputs.datasets import opened
    from lsqkit.predict import calibration, kept

    out = output.destination(out, [*files, str(model)])
    if not isinstance(saved := lsqkit.load(model), lsqkit.Fit):
        raise OptionError("invert cannot use a model that was fitted with --by.")
    source, level = opened(files, options), 0.95 if level is None else level
    frames = calibration.invert_rows(saved._model, source, level, {**options, "replicates": replicates})
    write_table(kept.beside_input(source, frames), out)


@app.command(
    cls=flags.Command,
    epilog=_examples(
        'rolling "y ~ x" data.csv --window 250',
        'rolling "stock ~ market" returns.parquet --window 90d --time date --by ticker -o betas.parquet',
    ),
)
@flags.with_flags(Comparing)
def rolling(
    formula: Formula,
    files: Files,
    window: Annotated[
        str | None, typer.Option(metavar="N|30d", help="Rows, or a duration. By default all rows so far.")
    ] = None,
    by: By = None,
    min_rows: Annotated[
        int | None, typer.Option(metavar="N", help="The fewest rows to give a result.")
    ] = None,
    half_life: Annotated[
        str | None, typer.Option(metavar="N|7d", help="Fade the older rows' weights.")
    ] = None,
    out: Out = None,
    **options: Any,
) -> None:
    """Fit the window that ends at each row, as CSV on standard output."""
    from lsqkit.cli import output
    from lsqkit.data import write_table

    out = output.destination(out, files)
    length, fading = (None if text is None else number_or_name(text) for text in (window, half_life))
    write_table(
        [lsqkit.rolling(formula, files, length, by=by, min_rows=min_rows, half_life=fading, **options)], out
    )


@app.command(
    cls=flags.Command, epilog=_examples('compare data.csv "y ~ x" "y ~ poly(x, 3)" "y ~ ns(x, df=5)"')
)
@flags.with_flags(Comparing)
def compare(file: File, formulas: Formulas, as_json: AsJson = False, **options: Any) -> None:
    """Compare formulas on the rows that all of them can use."""
    from lsqkit.cli import output

    table = lsqkit.compare(formulas, file, **options)
    output.print_models(table, as_json)


@app.command(
    "bias-variance",
    cls=flags.Command,
    epilog=_examples('bias-variance x.csv "y ~ x" "y ~ poly(x, 3)" --truth "x^3 - 2*x" --sigma 1'),
)
@flags.with_flags(PenaltyForm)
def bias_variance(
    file: File,
    formulas: Formulas,
    truth: Annotated[
        str | None, typer.Option(metavar="EXPRESSION", help="The true mean. By default the richest model.")
    ] = None,
    sigma: Annotated[float | None, typer.Option(metavar="N", help="The noise's standard deviation.")] = None,
    at: Annotated[
        str | None, typer.Option(metavar="FILE", help="Rows to average over. By default the design's.")
    ] = None,
    ridge: Annotated[str | None, typer.Option(metavar="N,N...", help="Penalties to try.")] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Split the expected error into bias², variance and noise."""
    from lsqkit.cli import output

    ridges = None if ridge is None else flags.converted("ridge", ridge, Option("", "N,N...", numbers))
    table = lsqkit.bias_variance(formulas, file, truth, sigma, at, ridges, **options)
    output.print_models(table, as_json)
