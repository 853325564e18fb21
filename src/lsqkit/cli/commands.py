"""The commands. Each imports the library when it runs, so that --help is instant."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

import lsqkit
from lsqkit.cli import flags
from lsqkit.errors import OptionError
from lsqkit.option_values import numbers
from lsqkit.options import Comparing, Fitting, PenaltyForm, Weights

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)

Files = Annotated[list[str], typer.Argument(metavar="FILE", help="Paths or globs, or - for standard input.")]
File = Annotated[str, typer.Argument(metavar="FILE", help="A path or a glob, or - for standard input.")]
Formulas = Annotated[list[str], typer.Argument(metavar="FORMULA", help='Such as "y ~ x" "y ~ poly(x, 3)".')]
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


@app.command(
    cls=flags.Command,
    epilog=_examples(
        'fit "body_mass_g ~ flipper_length_mm + species" penguins.csv',
        'fit "signal ~ poly(dose, 2)" standards.xlsx --sigma sd --json',
        'fit "y ~ x * group" "parts/*.parquet" --se hc3 --anova 2',
        'fit "y1 + y2 ~ ." spectra.csv --ridge auto --save model.json',
    ),
)
@flags.with_flags(Fitting)
def fit(
    formula: Annotated[
        str, typer.Argument(metavar="FORMULA", help='In R\'s notation, such as "y ~ x + group".')
    ],
    files: Files,
    as_json: AsJson = False,
    full: Annotated[bool, typer.Option("--full", help="Show every term of every output.")] = False,
    anova: Annotated[int | None, typer.Option(metavar="1|2", help="Add the analysis of variance.")] = None,
    manova: Annotated[bool, typer.Option("--manova", help="Add the multivariate tests.")] = False,
    vif: Annotated[bool, typer.Option("--vif", help="Add the variance inflation factors.")] = False,
    test: Annotated[
        list[str] | None,
        typer.Option(metavar="HYPOTHESIS", help='Such as "a = b". Repeat it for a joint test.'),
    ] = None,
    save: Annotated[Path | None, typer.Option(metavar="M.json", help="Save the model.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="R.html", help="Write a page with plots.")] = None,
    **options: Any,
) -> None:
    """Fit a model and print its summary."""
    from lsqkit import fitting
    from lsqkit.cli import output
    from lsqkit.cli.messages import as_flags
    from lsqkit.inputs import datasets

    if save and report and save.expanduser().resolve() == report.expanduser().resolve():
        raise OptionError("--save and --report name the same file.")
    # The report passes over the same source again, which standard input would not allow if reopened.
    ((dataset, spec),) = datasets.from_formulas([formula], datasets.opened(files, options), options)
    model = fitting.fit_model(dataset, spec)
    result = lsqkit.Fit(model)
    asked = {
        "anova": None if anova is None else result.anova(anova),
        "manova": result.manova() if manova else None,
        "vif": result.vif() if vif else None,
        "test": result.test(*test) if test else None,
    }
    tables = {name: table for name, table in asked.items() if table is not None}
    if save:
        result.save(save)
    if report:
        from lsqkit.report import page

        page.write_report(model, replace(dataset, encoder=replace(model.encoder, trusting=False)), report)
    if as_json:
        notes = list(map(as_flags, result.notes))
        output.print_json(
            {
                "coefficients": result.coefficients(),
                "statistics": result.statistics(),
                "notes": notes,
                **tables,
            }
        )
        return
    output.print_summary(result, full)
    for name, table in tables.items():
        output.print_table(
            table.drop("output", strict=False) if len(result.outputs) == 1 else table, name.upper()
        )


@app.command(
    cls=flags.Command,
    epilog=_examples("predict model.json new.csv", "predict model.json new.parquet --intervals -o out.csv"),
)
@flags.with_flags(Weights, without=("counts",))
def predict(
    model: Annotated[Path, typer.Argument(metavar="M.json", help="A model that fit --save wrote.")],
    files: Files,
    intervals: Annotated[
        bool, typer.Option("--intervals", help="Add confidence and prediction limits.")
    ] = False,
    level: Annotated[
        float | None, typer.Option(metavar="P", help="Of the intervals; 0.95 by default.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="OUT", help="A .csv, .tsv, .csv.gz, .parquet or .arrow file."),
    ] = None,
    **options: Any,
) -> None:
    """Predict one row for each row in, as CSV on standard output."""
    import polars as pl

    from lsqkit import storage
    from lsqkit.cli import output
    from lsqkit.cli.messages import complain
    from lsqkit.data import write_table
    from lsqkit.predict import new_data, streams

    if not intervals and (level is not None or {"weights", "sigma"} & options.keys()):
        raise OptionError("level=, weights= and sigma= have no meaning without --intervals.")
    out = output.destination(out, [*files, str(model)])
    saved = storage.load(model)
    rows = new_data.new_rows(
        saved.encoder, files, None, options, new_data.INTERVALS if intervals else new_data.PREDICTING
    )
    for note in rows.passes.scan.notes:
        complain("Note", note)
    if intervals:
        parts = streams.intervals(saved, rows, 0.95 if level is None else level)
        frames = (streams.as_table(saved, part) for part in parts)
    else:
        frames = (
            pl.from_numpy(part["fit"], list(saved.outputs), orient="row")
            for part in streams.predictions(saved, rows)
        )
    write_table(frames, out)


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

    ridges = None if ridge is None else flags.converted("ridge", ridge, numbers)
    table = lsqkit.bias_variance(formulas, file, truth, sigma, at, ridges, **options)
    output.print_models(table, as_json)
