"""sunab(cohort, time): a level for each cohort in each period since its treatment (Sun and Abraham, 2021).

A cohort is the time at which a unit is first treated. The rows that are never treated, and those of period
−1, share the level `REFERENCE`, which has no term. Each other level is named as in "2007, -3".
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from lsqkit import limits
from lsqkit.batch import Labels, level_name
from lsqkit.batch.keys import example_rows
from lsqkit.design.arguments import Arguments
from lsqkit.design.summaries import Learner, State
from lsqkit.design.syntax import Node
from lsqkit.errors import listing
from lsqkit.numerics.extended import Floats

REFERENCE = "reference"
TIME_TYPES = {"date": "M8[D]", "datetime": "M8[s]"}


def arguments_of(call: Node) -> Arguments:
    if sum(child.kind != "keyword" for child in call.children) < 2:
        raise call.error("sunab() needs the time of each unit's first treatment, and then each row's time")
    arguments = Arguments.of(call, ("ref", "ref_p"), inputs=2)
    arguments.one_of("ref", "ref_p")
    return arguments


def reference_periods(call: Node) -> list[float]:
    arguments = arguments_of(call)
    return arguments.numbers("ref") or arguments.numbers("ref_p") or [-1.0]


@dataclass(frozen=True)
class _Pairs:
    """The distinct pairs of a cohort and a time, as two columns."""

    call: Node
    pairs: Floats

    @staticmethod
    def of(call: Node, cohort: Floats, time: Floats) -> "_Pairs":
        cohort = np.where(np.isnan(cohort), np.inf, cohort)
        rows = example_rows(Labels.combined([cohort, time]).codes)
        if len(rows) > limits.TERMS:
            raise call.past_limit(f"The cohorts and times make more than {limits.TERMS:,} pairs")
        return _Pairs(call, np.column_stack([cohort[rows], time[rows]]))

    def __add__(self, other: "_Pairs") -> "_Pairs":
        return _Pairs.of(self.call, *np.vstack([self.pairs, other.pairs]).T)


def _summarised(call: Node, columns: tuple[Floats, Floats], counts: Floats) -> _Pairs:
    return _Pairs.of(call, *columns)


def learn(call: Node) -> Learner[State]:
    """The `times`, and the cohorts by kind. `passes/learning.py` adds the times' `places`, in steps.

    A `treated` cohort has rows before its treatment and from then on. One that is `always` treated has
    none before, and so no effect can be measured. The `controls` are never treated.
    """
    found = yield partial(_summarised, call)
    cohort, time = found.pairs.T
    times = np.unique(time)
    reached = np.unique(cohort[(time >= cohort) & (cohort >= times[0])])
    treated = np.intersect1d(reached, cohort[time < cohort])
    if not treated.size:
        raise call.error("No cohort has rows both before its treatment and after. Is it in the times' units?")
    if len(treated) * len(times) > limits.TERMS:
        raise call.past_limit(f"The cohorts and times make more than {limits.TERMS:,} pairs")
    kinds = {
        "times": times,
        "treated": treated,
        "always": np.setdiff1d(reached, treated),
        "controls": np.setdiff1d(cohort[np.isfinite(cohort)], reached),
    }
    return {name: values.tolist() for name, values in kinds.items()}


def time_kind(call: Node, kinds: Mapping[str, str]) -> str | None:
    time = arguments_of(call).inputs[1]
    return kinds.get(time.text) if time.kind == "name" else None


def _name(cohort: float, kind: str | None) -> str:
    return str(np.array(int(cohort), TIME_TYPES[kind])) if kind in TIME_TYPES else level_name(cohort)


def cells(call: Node, state: State, cohort: Floats, time: Floats, kind: str | None) -> Labels:
    """Missing for a treated row whose cohort or time the fit has not seen. `kind` is that of the times."""
    times, places, treated = (np.array(state[name]) for name in ("times", "places", "treated"))
    # A cohort between two times is first seen treated at the later one.
    periods = (places - np.ceil(np.interp(treated, times, places))[:, None]).astype(int).tolist()
    omitted = reference_periods(call)
    names = [
        REFERENCE if period in omitted else f"{name}, {period}"
        for name, own in zip((_name(each, kind) for each in state["treated"]), periods, strict=True)
        for period in own
    ]
    row, column = np.searchsorted(treated[:-1], cohort), np.searchsorted(times[:-1], time)
    codes = np.where((treated[row] == cohort) & (times[column] == time), 1 + row * len(times) + column, -1)
    codes[~((cohort >= times[0]) & (cohort <= times[-1])) | np.isin(cohort, state["controls"])] = 0
    return Labels.named(codes, [REFERENCE, *names], "given")


def cohort_and_period(level: str) -> tuple[str, int]:
    cohort, _, period = level.rpartition(", ")
    return cohort, int(period)


def about(call: Node, state: State, kind: str | None) -> Iterator[str]:
    times, (_, time) = np.array(state["times"]), arguments_of(call).inputs
    if always := listing(_name(each, kind) for each in state["always"]):
        yield f"{call.label()} is missing for the cohorts {always}, which have no row before their treatment."
    # 0 is a common code for a unit that is never treated.
    if early := listing(_name(each, kind) for each in state["controls"] if 0 != each < times[0]):
        yield (
            f"The cohorts {early} come before the first time, and count as never treated. "
            "If they were always treated, leave them out with subset=."
        )
    if kind not in TIME_TYPES and not np.array_equal(times - times[0], state["places"]):
        first, second = map(level_name, state["times"][:2])
        yield f"The periods count steps of {time.label()}, such as that from {first} to {second}."
