"""The keywords of the public functions, for type checkers and for refusing unknown ones."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

from numpy.typing import ArrayLike

from lsqkit.errors import OptionError, suggestion

ColumnOption: TypeAlias = str | ArrayLike | None


class Reading(TypedDict, total=False):
    encoding: str | None
    separator: str | None
    decimal: str | None
    skip_rows: int | None
    skip_footer: int | None
    units_row: bool | None
    sheet: str | int | None
    date_format: str | None
    na_values: Sequence[str] | None
    executor: Any


class Weighing(Reading, total=False):
    weights: ColumnOption
    sigma: ColumnOption
    counts: ColumnOption


class Penalising(Weighing, total=False):
    cluster: ColumnOption
    penalize_intercept: bool
    standardize: bool


class Fitting(Penalising, total=False):
    se: Literal["classical", "hc0", "hc1", "hc2", "hc3"]
    noise_cov: ArrayLike | None
    residual_cov: bool
    ridge: ArrayLike | Literal["auto"] | None
    lasso: ArrayLike | Literal["auto"] | None
    aliased: Literal["drop", "min_norm"]


READING = tuple(name for name in Reading.__annotations__ if name != "executor")


def check_known(options: Mapping[str, Any], known: Collection[str], caller: str) -> None:
    for name in options:
        if name not in known:
            hint = "" if name in Fitting.__annotations__ else f" {suggestion(name, known)}"
            raise OptionError(f"{caller}() has no option {name}=.{hint}")
