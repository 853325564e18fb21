"""No window of `rolling` may depend on a later row: not through its terms, its baselines or its step."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lsqkit.batch import Batch
from lsqkit.design.calls import FACTORS, inputs_of, learner_of
from lsqkit.design.lags import shifts_among
from lsqkit.errors import OptionError
from lsqkit.passes.calendar import Calendar
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.timeline import Dated, Timeline
from lsqkit.passes.times import Times, times_of

# So many of the first rows settle the baselines, and so many of the first times the step.
_SETTLING = 20
_INSTEAD = {
    "center": "Subtract a number of your own, as in I(x - 10)",
    "scale": "Use numbers of your own, as in I((x - 10) / 2), or for a ridge give standardize=True",
    "poly": "Give raw=TRUE",
    "bs": "Give knots= and boundary_knots=",
    "ns": "Give knots= and boundary_knots=",
    "rbf": "Give centers= and width=",
    "fourier": "Give period=",
    "cut": "Give the breaks",
}


def check_formula(encoder: Encoder) -> None:
    design = encoder.formula_design
    if any(lag < 0 for _, lag in shifts_among(design.kinds).values()):
        raise OptionError("lead() would let a window see later rows. Write lag() on the other side instead.")
    for call in design.structure.learners:
        learn = learner_of(call, design.kinds)
        # as.numeric() reads the rows, but only a factor made in the formula takes its numbers from them.
        is_fixed = call.is_call("as.numeric") and not inputs_of(call)[0].is_call(*FACTORS)
        if learn and not is_fixed and next(learn(), None):
            cause = f"{call.label()} learns from all the rows, so a window would see later ones"
            raise OptionError(f"{cause}. {_INSTEAD.get(call.text, 'Work it out in the data')}.")


def check_lags(encoder: Encoder, batch: Batch) -> None:
    step = encoder.row_options.step
    if step and not step.given:
        calendar = Timeline.of(Dated.of(batch, encoder.row_options), step).calendar
        check_step(calendar, lambda own: own.steps(own.settled(None)))


def check_step(calendar: Calendar, gaps: Callable[[Calendar], Times]) -> None:
    """Refuse times whose earlier `gaps` would be counted otherwise without the later times."""
    whole, count = gaps(calendar), _SETTLING
    while count < len(calendar.times):
        if not np.array_equal(gaps(calendar.first(count)), whole[calendar.later < count]):
            raise OptionError(
                f"The first {count:,} times show another step than all of them do, "
                "so a window would depend on later rows. Give step=."
            )
        count *= 2


def with_early_baselines(encoder: Encoder, usable: Batch, min_rows: int | None) -> tuple[Encoder, list[str]]:
    """Each factor's baseline is the one that the first rows give it. A note tells of any that this moves."""
    design, count, time = encoder.formula_design, max(min_rows or 0, _SETTLING), encoder.row_options.time
    if not encoder.levels or usable.size <= count:
        return encoder, []
    times = np.arange(usable.size) if time is None else times_of(usable.columns[time])
    early = design.levels_in(usable.take(np.flatnonzero(times <= np.partition(times, count - 1)[count - 1])))
    levels, notes = dict(encoder.levels), []
    for variable in design.structure.factors:
        if isinstance(variable.reference, str):
            continue
        place = variable.place(variable.reference, early)
        names, baseline = list(levels[variable.name].names), early[variable.name].names[place]
        if names[place] != baseline:
            notes.append(
                f"The baseline of {variable.name} is {baseline!r}, as the first rows lack {names[place]!r}."
            )
            names.insert(place, names.pop(names.index(baseline)))
            levels[variable.name] = replace(levels[variable.name], names=tuple(names))
    return replace(encoder, levels=levels), notes
