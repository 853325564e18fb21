"""The flags that several commands share, and their conversion to the library's options."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import wraps
from inspect import Parameter, signature
from typing import Annotated, Any

import typer

from lsqkit.errors import OptionError


def _flag(name: str, kind: Any, metavar: str | None, text: str) -> Parameter:
    option = typer.Option("--" + name.replace("_", "-"), metavar=metavar, help=text)
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option])


READING = [
    _flag("separator", str, "CHAR", "Between fields: one character, tab or whitespace."),
    _flag("decimal", str, "CHAR", "The decimal mark: . or ,"),
    _flag("encoding", str, "NAME", "Of a text file, if it is not UTF-8."),
    _flag("skip_rows", int, "N", "Lines above the header."),
    _flag("skip_footer", int, "N", "Rows to leave off the end; 0 if all are data."),
    _flag("units_row", bool, None, "Skip a row of units under the header."),
    _flag("sheet", str, "NAME", "Of a workbook: its name, or its number from 1."),
    _flag("date_format", str, "FORMAT", "Such as %d/%m/%Y."),
    _flag("na_values", list[str], "TEXT", "Another spelling of a gap. Repeat it for more."),
    _flag("workers", int, "N", "Threads to use. The default is every core."),
    _flag("scheduler", str, "ADDRESS", "Run on this Dask cluster."),
]
PRECISION = [
    _flag("weights", str, "COLUMN", "Relative precisions: a row's variance is σ²/w."),
    _flag("sigma", str, "COLUMN", "Known standard deviations, or one number for all."),
]
COUNTS = [_flag("counts", str, "COLUMN", "How many times each row occurred.")]
PENALTY_FORM = [
    _flag("standardize", bool, None, "Penalise columns as if each had a standard deviation of 1."),
    _flag("penalize_intercept", bool, None, "Shrink the intercept too."),
]
RIDGE = [_flag("ridge", str, "N|auto", "A number, one for each output (1,10), or auto.")]
ESTIMATING = [
    _flag("lasso", str, "N|auto", "As --ridge. With both, it is the elastic net."),
    _flag("se", str, "KIND", "classical, hc0, hc1, hc2 or hc3."),
    _flag("cluster", str, "COLUMN", "Groups for clustered errors, or for auto to hold out."),
    _flag("noise_cov", str, "MATRIX", "The known covariance of the outputs: 4,1;1,2"),
    _flag("residual_cov", bool, None, "Keep the covariance of 200 or more outputs."),
    _flag("aliased", str, "HOW", "drop or min_norm."),
]


def with_flags(*groups: list[Parameter]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these flags. It receives those that were used as `**options`, in the library's form."""
    shared = [flag for group in groups for flag in group]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def run(**arguments: Any) -> None:
            used = {
                flag.name: value for flag in shared if (value := arguments.pop(flag.name)) not in (None, [])
            }
            with _executor(used.pop("workers", None), used.pop("scheduler", None)) as executor:
                command(
                    **arguments,
                    **{name: _converted(name, value) for name, value in used.items()},
                    executor=executor,
                )

        own = [
            parameter for parameter in signature(command).parameters.values() if parameter.name != "options"
        ]
        run.__signature__ = signature(command).replace(parameters=[*own, *shared])  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *shared)}
        return run

    return decorate


def numbers(name: str, text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise OptionError(f"{name}= takes numbers with commas between them, not {text!r}.") from None


def _converted(name: str, value: Any) -> Any:
    if name in ("ridge", "lasso") and value != "auto":
        return numbers(name, value)
    if name == "noise_cov":
        rows = value.replace(" ", "").replace("],[", ";").strip("[]").split(";")
        return [numbers(name, row) for row in rows]
    if name == "sheet" and value.isdecimal():
        return int(value)
    if name in ("sigma", "weights"):
        try:
            return float(value)
        except ValueError:
            return value
    return value


@contextmanager
def _executor(workers: int | None, scheduler: str | None) -> Iterator[Any]:
    if workers is not None and (workers < 1 or scheduler):
        raise OptionError("--workers takes a number from 1, and a cluster named by --scheduler has its own.")
    if scheduler is None:
        yield None if workers is None else ThreadPoolExecutor(workers)
        return
    try:
        from distributed import Client

        client = Client(scheduler, timeout=10)  # type: ignore[no-untyped-call]
    except ImportError:
        raise OptionError("--scheduler needs Dask. Install lsqkit with its dask extra.") from None
    except (OSError, ValueError) as error:
        raise OptionError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        yield client
