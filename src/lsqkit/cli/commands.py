"""The commands. Each imports the library when it runs, so that --help is instant."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import lsqkit
from lsqkit.cli import flags
from lsqkit.errors import OptionError
from lsqkit.options import Comparing, Decomposing, Fitting, Option, Reporting, Weights
from lsqkit.options.flags import number_or_name, numbers

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)

Files = Annotated[list[str], typer.Argument(metavar="FILE", help="Paths or globs, or - for standard input.")]
File = Annotated[str, typer.Argument(metavar="FILE", help="A path or a glob, or - for standard input.")]
Formulas = Annotated[list[str], typer.Argument(metavar="FORMULA", help='Such as "y ~ x" "y ~ poly(x, 3)".')]
Saved = Annotated[Path, typer.Argument(metavar="M.json", help="A model that fit --save wrote.")]
Formula = Annotated[str, typer.Argument(metavar="FORMULA", help='In R\'s notation, such as "y ~ x + group".')]
By = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Fit each group apart. It can be repeated.")
]
Out = Annotated[
    Path | None,
    typer.Option("-o", "--output", metavar="OUT", help="A .csv, .tsv, .csv.gz, .parquet or .arrow file."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON at full precision.")]
Full = Annotated[bool, typer.Option("--full", help="Show every term of every output.")]


def _examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  lsqkit {line}" for line in lines)


def _command(
    options: Any, *examples: str, without: tuple[str, ...] = ()
) -> Callable[[Callable[..., None]], Any]:
    """Declare a command that takes a group of the library's options as flags."""
    declare = app.command(cls=flags.Command, epilog=_examples(*examples))
    return lambda command: declare(flags.with_flags(command, options, without))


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


@_command(
    _FitOptions,
    'fit "body_mass_g ~ flipper_length_mm + species" penguins.csv',
    'fit "area ~ dose" standards.xlsx --weights "1/dose^2" --report r.html',
    'fit "y ~ x * group" "parts/*.parquet" --se hc3 --anova 2 --means group',
    'fit "sales ~ price" sales.parquet --by product -o coefficients.csv',
    'fit "y1 + y2 ~ ." spectra.csv --ridge auto --save model.json',
)
def fit(
    formula: Formula,
    files: Files,
    as_json: AsJson = False,
    full: Full = False,
    save: Annotated[Path | None, typer.Option(metavar="M.json", help="Save the model.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="R.html", help="Write a page with plots.")] = None,
    effects: Annotated[Path | None, typer.Option(metavar="OUT", help="Write the absorbed effects.")] = None,
    by: By = None,
    out: Out = None,
    **options: Any,
) -> None:
    """Fit a model and print its summary. With -o, write its coefficients instead."""
    from lsqkit.cli import fitting

    own = {
        "json": as_json,
        "full": full,
        "save": save,
        "report": report,
        "effects": effects,
        "by": by,
        "output": out,
    }
    fitting.fit(formula, files, {flag: value for flag, value in own.items() if value}, options)


@_command(
    Weights,
    "update model.json june.csv --save model.json",
    'update 2023.json "2024/*.parquet" --save 2024.json',
    without=("time", "unit", "step"),
)
def update(
    model: Saved,
    files: Files,
    save: Annotated[Path, typer.Option(metavar="NEW.json", help="Where to save. It can be M.json itself.")],
    as_json: AsJson = False,
    full: Full = False,
    **options: Any,
) -> None:
    """Add new rows to a saved model. The summary is of the old and the new rows together."""
    from lsqkit.cli import fitting

    fitting.update(model, files, save, as_json, full, options)


@_command(
    Weights,
    "predict model.json new.csv --keep",
    "predict model.json new.parquet --intervals -o out.csv",
    without=("counts",),
)
def predict(
    model: Saved,
    files: Files,
    intervals: Annotated[
        bool, typer.Option("--intervals", help="Add confidence and prediction limits.")
    ] = False,
    level: Annotated[float | None, typer.Option(metavar="P", help="Of the limits; 0.95 by default.")] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Put the input's columns first.")] = False,
    out: Out = None,
    **options: Any,
) -> None:
    """Predict each row from a saved model. The result is CSV on standard output, or goes to -o."""
    from lsqkit.cli import applying, output
    from lsqkit.data import write_table
    from lsqkit.inputs.tables import opened

    if not intervals and (level is not None or {"weights", "sigma"} & options.keys()):
        raise OptionError("level=, weights= and sigma= have no meaning without --intervals.")
    if intervals and level is None:
        level = 0.95
    out = output.destination(out, [*files, str(model)])
    write_table(applying.predictions(model, opened(files, options), level, keep, options), out)


@_command(
    Weights,
    "invert curve.json samples.csv",
    "invert curve.json samples.xlsx --replicates 3 -o x.csv",
    without=("counts", "time", "unit", "step", "subset"),
)
def invert(
    model: Saved,
    files: Files,
    level: Annotated[float, typer.Option(metavar="P", help="Of the limits.")] = 0.95,
    replicates: Annotated[int, typer.Option(metavar="N", help="How many readings each is the mean of.")] = 1,
    out: Out = None,
    **options: Any,
) -> None:
    """Read x off a saved calibration curve. Each row gains its x and the limits of that x."""
    from lsqkit.cli import applying, output
    from lsqkit.data import write_table
    from lsqkit.inputs.tables import opened

    out = output.destination(out, [*files, str(model)])
    options["replicates"] = replicates
    write_table(applying.inversions(model, opened(files, options), level, options), out)


@_command(
    Comparing,
    'rolling "y ~ x" data.csv --window 250',
    'rolling "stock ~ market" returns.parquet --window 90d --time date --by ticker -o betas.parquet',
    without=("cluster", "prior_sd"),
)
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
    """Fit the window that ends at each row. The result is CSV on standard output, or goes to -o."""
    from lsqkit.cli import output
    from lsqkit.data import write_table

    out = output.destination(out, files)
    length, fading = (None if text is None else number_or_name(text) for text in (window, half_life))
    write_table(
        [lsqkit.rolling(formula, files, length, by=by, min_rows=min_rows, half_life=fading, **options)], out
    )


@_command(Comparing, 'compare data.csv "y ~ x" "y ~ poly(x, 3)" "y ~ ns(x, df=5)"')
def compare(
    file: File,
    formulas: Formulas,
    test: Annotated[str | None, typer.Option(metavar="FILE", help="Other rows to score on.")] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Compare formulas on the rows that all of them can use."""
    from lsqkit.cli import output

    table = lsqkit.compare(formulas, file, test, **options)
    output.print_models(table, as_json)


def _repeated(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=f"{text} It can be repeated.")


@_command(
    Fitting,
    'table data.csv "y ~ x" "y ~ x + z | firm" --cluster firm -o t.tex',
    'table survey.dta "y ~ x" --by region --keep x --labels "x=Years of school" -o t.docx',
)
def table(
    file: File,
    formulas: Formulas,
    out: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="OUT", help="A .tex, .docx, .html, .md or .csv file."),
    ] = None,
    by: By = None,
    keep: Annotated[
        list[str] | None, _repeated("TERM", "Show only these terms, factors or patterns.")
    ] = None,
    drop: Annotated[list[str] | None, _repeated("TERM", "Leave these out.")] = None,
    labels: Annotated[list[str] | None, _repeated("NAME=TEXT", "A new name for a term or a column.")] = None,
    digits: Annotated[int | None, typer.Option(metavar="N", help="Decimal places.")] = None,
    stars: Annotated[
        str | None, typer.Option(metavar="P,P...|none", help="The levels that earn a star.")
    ] = None,
    statistics: Annotated[
        str | None, typer.Option(metavar="NAME,NAME...", help="The rows at the foot.")
    ] = None,
    rows: Annotated[
        list[str] | None, _repeated("HEADING=A,B...", "A row of your own, with a cell for each column.")
    ] = None,
    **options: Any,
) -> None:
    """Fit each formula, and print the fits side by side. With -o, write them to a file instead."""
    from lsqkit.cli import tabulating

    looks = {"keep": keep, "drop": drop, "labels": labels, "digits": digits, "stars": stars}
    tabulating.table(file, formulas, out, by, looks | {"statistics": statistics, "rows": rows}, options)


@_command(Weights, 'stepwise "y ~ (a + b + c)^2" data.csv --criterion bic')
def stepwise(
    formula: Formula,
    files: Files,
    criterion: Annotated[str, typer.Option(metavar="aic|bic", help="What each step lowers.")] = "aic",
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Drop and add terms of a formula, for as long as that helps."""
    from lsqkit.cli import output
    from lsqkit.report.text import wrapped

    table = lsqkit.stepwise(formula, files, criterion, **options)
    output.print_models(table if as_json else table.select("change", "rank", "aic", "bic"), as_json)
    if not as_json:
        print("", *wrapped(table["formula"][-1], output.width()), sep="\n")


@_command(Decomposing, 'bias-variance x.csv "y ~ x" "y ~ poly(x, 3)" --truth "x^3 - 2*x" --sigma 1')
def bias_variance(
    file: File,
    formulas: Formulas,
    truth: Annotated[
        str | None, typer.Option(metavar="EXPRESSION", help="The true mean. By default the richest model.")
    ] = None,
    sigma: Annotated[
        str | None, typer.Option(metavar="N|EXPRESSION", help="The noise's standard deviation.")
    ] = None,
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
    table = lsqkit.bias_variance(
        formulas, file, truth, None if sigma is None else number_or_name(sigma), at, ridges, **options
    )
    output.print_models(table, as_json)
