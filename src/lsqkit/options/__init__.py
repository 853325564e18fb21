"""Every option, declared once. Signatures, docstrings, checks and the command's flags all come from here."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import wraps
from typing import Annotated, Any, Literal, ParamSpec, TypeAlias, TypedDict, TypeVar, get_args

from numpy.typing import ArrayLike

from lsqkit import habits
from lsqkit.errors import OptionError, suggestion
from lsqkit.options import flags, values

P = ParamSpec("P")
T = TypeVar("T")
ColumnOption: TypeAlias = str | ArrayLike | None
Columns: TypeAlias = ColumnOption | Sequence[ColumnOption]
Texts: TypeAlias = str | Sequence[str] | None
Penalty: TypeAlias = ArrayLike | Literal["auto"] | None
Ends: TypeAlias = tuple[float | None, float | None]
_ERRORS = ("classical", "hc0", "hc1", "hc2", "hc3", "cr2", "cr3", "hac", "driscoll_kraay", "conley")


@dataclass(frozen=True)
class Option:
    """`metavar` stands for the flag's value; without one, the option is True or False.

    `from_text` reads the flag's value, or the list of them if it is `repeatable`. `check` takes the
    option's name, its value and the number of outputs, and gives the value that `Spec` keeps.
    """

    text: str
    metavar: str = ""
    from_text: Callable[[Any], Any] = str
    check: Callable[[str, Any, int], Any] | None = None
    default: Any = None
    repeatable: bool = False
    flag: bool = True


def _switch(text: str) -> Option:
    return Option(text, check=values.switch, default=False)


def _choice(text: str, *choices: str) -> Option:
    return Option(text, "|".join(choices), check=values.one_of(choices), default=choices[0])


def _penalty(text: str) -> Option:
    return Option(text, "N|auto", flags.numbers_or_auto, values.penalty)


def _repeatable(text: str, metavar: str) -> Option:
    return Option(text, metavar, list, repeatable=True)


def _column(text: str) -> Option:
    return Option(text, "COLUMN", flags.number_or_name)


def _columns(text: str) -> Option:
    return Option(text, "COLUMN", lambda names: names[0] if len(names) == 1 else list(names), repeatable=True)


class Reading(TypedDict, total=False):
    encoding: Annotated[str | None, Option("The encoding of a text file, if it is not UTF-8.", "NAME")]
    separator: Annotated[str | None, Option("Between fields: one character, tab or whitespace.", "CHAR")]
    decimal: Annotated[str | None, Option("The decimal mark: a point or a comma.", "CHAR")]
    skip_rows: Annotated[int | None, Option("The number of lines above the header.", "N", int)]
    skip_footer: Annotated[int | None, Option("Rows to leave off the end; 0 if all are data.", "N", int)]
    units_row: Annotated[int | None, Option("Rows of units or labels to skip under the header.", "[N]", int)]
    sheet: Annotated[str | int | None, Option("A sheet's name, or its number from 1.", "NAME")]
    date_format: Annotated[str | None, Option("How dates are written, such as %d/%m/%Y.", "FORMAT")]
    na_values: Annotated[
        Sequence[str] | None, Option("More spellings of a missing value.", "TEXT", list, repeatable=True)
    ]


class Running(Reading, total=False):
    executor: Annotated[Any, Option("A Dask Client or any concurrent.futures.Executor.", flag=False)]


class Panel(Running, total=False):
    unit: Annotated[Columns, _columns("Names each series, such as a firm in a panel.")]
    step: Annotated[
        float | str | timedelta | None,
        Option("One step of time, if the times do not show it.", "N|1mo|distinct", flags.number_or_name),
    ]


class Ordering(Panel, total=False):
    time: Annotated[ColumnOption, Option("Orders the rows, for lags and dependent errors.", "COLUMN")]


class Choosing(Running, total=False):
    subset: Annotated[ColumnOption, Option("Use only the rows where this holds: year > 2020.", "CONDITION")]


class Precisions(Choosing, total=False):
    weights: Annotated[ColumnOption, _column("Relative precisions: a column, or an expression like 1/x^2.")]


class Weighing(Precisions, total=False):
    sigma: Annotated[ColumnOption, _column("Each row's known standard deviation.")]
    counts: Annotated[ColumnOption, Option("How many times each row occurred.", "COLUMN")]


class Weights(Ordering, Weighing, total=False):
    """Everything that can be said of a row."""


class PenaltyForm(Choosing, total=False):
    standardize: Annotated[bool, _switch("Penalise columns as if each had a standard deviation of 1.")]
    penalize_intercept: Annotated[bool, _switch("Shrink the intercept too.")]
    penalty_factor: Annotated[
        Mapping[str, float] | ArrayLike | None,
        Option(
            "Multiplies a term's ridge and lasso penalty.",
            "TERM=N",
            flags.numbers_by_term,
            values.penalty_factors,
            repeatable=True,
        ),
    ]


class Decomposing(Precisions, PenaltyForm, total=False):
    """Without sigma=, which `bias_variance` takes as an argument of its own."""


class Clustering(Weights, total=False):
    cluster: Annotated[Columns, _columns("Groups for clustered errors, or to hold out whole.")]


class Refitting(Clustering, total=False):
    """All that decides which rows a fit uses."""

    location: Annotated[
        Columns, _columns("The latitude and then the longitude, in degrees, for conley errors.")
    ]


class Penalising(Clustering, PenaltyForm, total=False):
    pass


class RidgeOption(TypedDict, total=False):
    ridge: Annotated[Penalty, _penalty("The ridge penalty: a number, one for each output, or auto.")]


class Rolling(Panel, Weighing, PenaltyForm, RidgeOption, total=False):
    """Without time=, which `rolling` takes as an argument of its own."""


class Comparing(Penalising, RidgeOption, total=False):
    prior_sd: Annotated[
        Penalty,
        Option(
            "The prior deviation of each coefficient, or auto.",
            "N|auto",
            flags.numbers_or_auto,
            values.deviations,
        ),
    ]


class LassoPaths(Penalising, RidgeOption, total=False):
    bounds: Annotated[
        Ends | Mapping[str, Ends] | None,
        Option(
            "The least and greatest value of every term but the intercept, or of those named.",
            "[TERM=]LOW,HIGH",
            flags.pairs_by_term,
            values.bounds,
            repeatable=True,
        ),
    ]


class Grouping(Penalising, RidgeOption, total=False):
    se: Annotated[str, _choice("The kind of standard errors.", *_ERRORS)]


class Fitting(Grouping, LassoPaths, Comparing, Refitting, total=False):
    lasso: Annotated[
        Penalty | Literal["1se"],
        Option(
            "The lasso penalty, given as for ridge or as 1se. Both are the elastic net.",
            "N|auto|1se",
            flags.numbers_or_auto,
            values.lasso_penalty,
        ),
    ]
    constraints: Annotated[
        str | Sequence[str] | None,
        Option(
            "Linear rules, such as a + b = 1 or a >= 2*b.", "TEXT", list, values.constraints, repeatable=True
        ),
    ]
    loss: Annotated[str, _choice("Square every residual, or let outliers pull less.", "squared", "huber")]
    correlation: Annotated[str, _choice("Between a unit's errors along time.", "none", "ar1")]
    row_cov: Annotated[
        ArrayLike | None,
        Option(
            "The covariance between rows, known up to σ².",
            "FILE",
            flags.matrix_file,
            values.row_covariance,
        ),
    ]
    lags: Annotated[
        int | None, Option("How far hac and driscoll_kraay errors reach.", "N", int, values.count)
    ]
    cutoff: Annotated[float | None, Option("How far conley errors reach.", "KM", float, values.distance)]
    noise_cov: Annotated[
        ArrayLike | None,
        Option("The known covariance between outputs.", "4,1;1,2", flags.matrix, values.noise_covariance),
    ]
    updatable: Annotated[bool, _switch("Keep the sums that update() needs, which may reveal rows.")]
    residual_cov: Annotated[bool, _switch("Keep the covariance of 200 or more outputs.")]
    aliased: Annotated[str, _choice("Drop aliased terms, or take the least norm.", "drop", "min_norm")]


class Tables(TypedDict, total=False):
    anova: Annotated[int | None, Option("Add the analysis of variance, of this type.", "1|2|3", int)]
    manova: Annotated[bool, _switch("Add the multivariate tests.")]
    vif: Annotated[bool, _switch("Add the variance inflation factors.")]
    test: Annotated[Texts, _repeatable("Add a joint test of these, such as a = b.", "HYPOTHESIS")]
    means: Annotated[Texts, _repeatable("Add the adjusted means by a factor, or by a:b.", "FACTOR")]
    pairwise: Annotated[Texts, _repeatable("Add the comparisons of its levels; a|b is within b.", "FACTOR")]
    trends: Annotated[Texts, _repeatable("Add the linear and quadratic trends over its levels.", "FACTOR")]
    bootstrap: Annotated[
        Texts, _repeatable("Add the wild cluster bootstrap of this, such as x = 0.", "HYPOTHESIS")
    ]
    event_study: Annotated[str | None, Option("Add the averages of sunab, by this.", "period|cohort|all")]
    instrument_tests: Annotated[bool, _switch("Add the tests of the instruments.")]
    first_stage: Annotated[bool, _switch("Add the first stage's coefficients.")]
    anderson_rubin: Annotated[bool, _switch("Add the confidence set that holds under weak instruments.")]
    residual_tests: Annotated[
        int | None, Option("Add the tests of the residuals, with 1 or so many lags.", "[LAGS]", int)
    ]
    lack_of_fit: Annotated[bool, _switch("Add the test of the model's shape against repeated rows.")]
    detection_limits: Annotated[bool, _switch("Add the detection limits of a calibration.")]


class Tabulating(Tables, total=False):
    level: Annotated[
        float, Option("The confidence level of the limits in the tables.", "P", float, default=0.95)
    ]
    against: Annotated[
        Any, Option("The level that pairwise compares the others with.", "LEVEL", flags.number_or_name)
    ]
    degree: Annotated[int | None, Option("The highest degree of the trends.", "N", int)]
    draws: Annotated[int | None, Option("The bootstrap's draws; 9,999 by default.", "N", int)]
    seed: Annotated[int | None, Option("The bootstrap's seed.", "N", int)]
    distribution: Annotated[str | None, Option("The bootstrap's signs.", "rademacher|webb")]


class Plotting(Weights, total=False):
    label: Annotated[ColumnOption, Option("The IDs by which plots label the rows that stand out.", "COLUMN")]


class Reporting(Tabulating, Plotting, Refitting, total=False):
    title: Annotated[str | None, Option("The report's title.", "TEXT")]


def declared(group: Any) -> dict[str, Option]:
    """The options in one of the groups above, with those of the model first."""
    names = sorted(group.__annotations__, key=lambda name: name in Running.__annotations__)
    return {name: group.__annotations__[name].__metadata__[0] for name in names}


OPTIONS = declared(Fitting)
READING = tuple(declared(Reading))


def _advice(name: str, offered: Sequence[str]) -> str:
    if name in habits.OPTIONS and "se" in offered:
        return f" {habits.OPTIONS[name]}."
    return "" if name in OPTIONS else f" {suggestion(name, offered, otherwise='help() lists its options.')}"


def with_options(function: Callable[P, T]) -> Callable[P, T]:
    """Spell out a function's `**options: Unpack[Group]` in its signature and docstring, and refuse others."""
    signature = inspect.signature(function)
    *own, rest = signature.parameters.values()
    (group,) = get_args(rest.annotation)
    lines = [inspect.getdoc(function) or "", "", "Options:"]
    for name, option in declared(group).items():
        if name in signature.parameters:
            continue
        kind = group.__annotations__[name].__origin__
        own.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option.default, annotation=kind)
        )
        choices = f" One of {option.metavar.replace('|', ', ')}." if isinstance(option.default, str) else ""
        lines.append(f"    {name}: {option.text}{choices}")
    known = {parameter.name for parameter in own} - {"self"}
    offered = [parameter.name for parameter in own if parameter.default is not parameter.empty]

    @wraps(function)
    def checked(*args: P.args, **keywords: P.kwargs) -> T:
        for name in keywords:
            if name not in known:
                raise OptionError(f"{function.__name__}() has no option {name}=.{_advice(name, offered)}")
        return function(*args, **keywords)

    checked.__signature__ = signature.replace(parameters=own)  # type: ignore[attr-defined]
    checked.__doc__ = "\n".join(lines)
    return checked
