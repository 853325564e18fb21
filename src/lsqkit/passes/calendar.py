"""What a step in time is. Lags, errors over time, AR(1) and rolling windows all count in these steps.

The step is found from the gaps between each unit's successive times, so units may keep different dates. Times
that lie on a grid step along it, and a longer gap has holes. A gap need only be near a whole number of
steps, which allows for months of unequal length, daylight saving, rounding and a clock's jitter. Trading
days follow each other, except across a long absence. So do times on no grid.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from lsqkit.errors import DataError, OptionError, counted
from lsqkit.numerics.extended import Floats, Indices, Mask
from lsqkit.options.values import is_number
from lsqkit.passes.times import CODES, ISO_WEEKS, SECOND, Duration, Times, Whole, decoded, instants

# Rows this many steps apart are unrelated, as are those of different units.
FAR = 2**31
# A gap is on the grid within this part of a step. A long one is a hole whatever its length.
_SLACK, _LONG_GAP = 0.25, 10
# On a grid, at least this share of the gaps are one step, and at most this share are off it.
_SINGLE_GAPS, _STRAY_GAPS = 0.2, 0.1
# Trading days follow each other across up to this many days, which allows for a closure of two weeks.
_CLOSURE = 21
_DAY = 86_400.0
_MONTH = 365.2425 / 12 * _DAY
_MONDAY = np.datetime64("1970-01-05")
# Of the readings that put the times on a grid, the one with the fewest holes is taken, or else the first.
_READINGS = (*list(CODES)[:5], "", *list(CODES)[5:])
_IN_SECONDS = {"week": 7 * _DAY, "day": _DAY, "hour": 3600, "minute": 60}


@dataclass(frozen=True)
class Step:
    """`size` numbers, seconds or months, for times that may be written in a `code` such as yyyymm.

    Or else the next trading day, which is `size` long; the next "distinct" time in the data; or the unit's
    "own" next time. A step is `given` if the user chose it.
    """

    kind: Literal["number", "second", "month", "trading day", "distinct", "own"]
    size: float = 1.0
    code: str = ""
    given: bool = False

    @staticmethod
    def of(value: Any) -> "Step":
        """From the option step=."""
        if isinstance(value, Step):
            return value
        if isinstance(value, str) and value == "distinct":
            return Step("distinct", given=True)
        duration = Duration.of("step", value)
        if duration is None and is_number(value) and 1e-100 < value < 1e100:
            return Step("number", float(value), given=True)
        if duration is None or (duration.months and duration.nanoseconds):
            raise OptionError(
                f'step= must be a positive number, a duration such as "1mo", or "distinct", not {value!r}.'
            )
        if duration.months:
            return Step("month", min(duration.months, FAR), given=True)
        if duration.count:
            return Step("number", duration.count, given=True)
        return Step("second", duration.nanoseconds / SECOND, given=True)

    @property
    def length(self) -> float:
        """In the times' own numbers, or in seconds."""
        return self.size * _MONTH if self.kind == "month" else self.size

    def __str__(self) -> str:
        if self.kind == "number":
            return f"{self.size:.4g}" if self.size % 1 and self.size < 1000 else f"{self.size:,.0f}"
        units = {"year": 12, "quarter": 3} if self.kind == "month" else _IN_SECONDS
        for name, size in units.items():
            if (count := round(self.size / size)) and abs(self.size / size - count) < 0.01:
                return counted(count, name)
        name = "day" if self.kind == "trading day" else self.kind
        return f"{self.size:.4g} {name}{'' if self.size == 1 else 's'}"


@dataclass(frozen=True)
class Calendar:
    """The distinct `times` in order. In some unit, times[later[i]] is the next after times[earlier[i]]."""

    times: Times
    earlier: Indices
    later: Indices

    @staticmethod
    def of(times: Times) -> "Calendar":
        """Of one series that has each of these distinct times."""
        return Calendar(times, np.arange(len(times) - 1), np.arange(1, len(times)))

    def first(self, count: int) -> "Calendar":
        """As it would be without the later times."""
        kept = self.later < count
        return Calendar(self.times[:count], self.earlier[kept], self.later[kept])

    def read_as(self, code: str) -> "Calendar | None":
        """With dates for numbers in that code, or None if they are not."""
        if not code or self._has_dates or not len(self.times):
            return self
        dates = decoded(self.times, code)
        return None if dates is None else replace(self, times=dates)

    def code(self, step: Step | None = None) -> str:
        """The code in which numbers must be read, where dates are needed. Empty if there is none.

        A duration as the step chooses between codes: 199001 to 199004 may be months or quarters.
        """
        found = self._found().code or next((code for code in CODES if self.read_as(code)), "")
        if step is None or step.kind not in ("second", "month"):
            return found
        for code in found, *CODES:
            own = self.read_as(code)
            if own and not own._strays(step.length).any() and 1 in own._nearest(step.length):
                return code
        return found

    def settled(self, step: Step | None) -> Step:
        """The step that the times show, or else the user's or a fit's, once it is seen to suit them."""
        if step is None:
            return self._found()
        if step.kind in ("distinct", "own") or not len(self.times):
            return step
        if step.kind in ("second", "month") and not (self._has_dates or step.code):
            step = replace(step, code=self.code(step))
        own = self.read_as(step.code)
        whose = "step= is" if step.given else "The times of the fit step by"
        if own is None:
            raise DataError(f"The times of the fit are written as {step.code}, but these are not.")
        if step.kind != "trading day" and own._has_dates == (step.kind == "number"):
            held = 'dates, which step by a duration such as "1d"' if own._has_dates else "plain numbers"
            raise OptionError(f"{whose} {step}, but time= holds {held}.")
        strays = own._strays(step.length)
        # Dates that are off a given grid still fall in its periods.
        allowed = _STRAY_GAPS if not step.given else own._has_dates
        if strays.sum() > allowed * len(strays):
            first, second = (self.times[each[strays.argmax()]] for each in (self.earlier, self.later))
            raise DataError(
                f"{whose} {step}, but these times do not: {shown(second)} follows {shown(first)}."
            )
        return step

    def steps(self, step: Step) -> Whole:
        """How many lie between the times of each pair, up to `FAR`."""
        own = self._read(step)
        if step.kind == "own":
            return np.ones(len(self.later), np.int64)
        if step.kind in ("distinct", "trading day") or (step.given and own._strays(step.length).any()):
            periods = self.periods(step)
            return (periods[self.later] - periods[self.earlier]).clip(step.kind == "trading day", FAR)
        return own._nearest(step.length)

    def periods(self, step: Step) -> Whole:
        """For each time, the number of the period that it falls in, the same for every unit."""
        if step.kind in ("distinct", "own"):
            return np.arange(len(self.times))
        cut = self._read(step)._cut(step)
        apart = _trading_steps(cut) if step.kind == "trading day" else np.diff(cut)
        return np.append(0, apart.clip(0, FAR).astype(np.int64).cumsum())

    def notes(self, step: Step, gaps: Whole) -> tuple[str, ...]:
        """On the step, and the holes in these gaps. Plain times without holes need none."""
        if not len(gaps) or (step.given and step.kind == "distinct"):
            return ()
        if step.kind in ("distinct", "own"):
            along = "each unit's own" if step.kind == "own" else f"the {len(self.times):,} distinct"
            kind = "dates" if self._has_dates else "times"
            return (f"Time steps along {along} {kind}, however far apart, as they lie on no grid.",)
        own = self._read(step)
        sentence = f"Time is read as {step.code}, and steps by" if step.code else "Time steps by"
        sentence += " trading days, since none is on a weekend" if step.kind == "trading day" else f" {step}"
        remarks = []
        if holes := int((gaps[gaps > 1] - 1).sum()):
            remarks.append(f"There {'is' if holes == 1 else 'are'} {counted(holes, 'hole')}.")
        if step.code == "yyyyqq" and not step.given:
            remarks.append('If the times are months, give step="1mo".')
        if not step.given and (strays := int(own._strays(step.length).sum())):
            remarks.append(f"Off that grid, {counted(strays, 'gap')} must count as the nearest whole steps.")
        staggered = not step.given and np.diff(own._elapsed).min() < (1 - _SLACK) * step.length
        plain = not (remarks or step.code or staggered or step.kind == "trading day")
        return () if plain else (" ".join([f"{sentence}.", *remarks]),)

    def _found(self) -> Step:
        # If the units' own gaps show no grid, the times of all the units together may.
        for together in False, True:
            calendar = Calendar.of(self.times) if together else self
            grids = [step for code in _READINGS if (step := calendar._grid(code)) and self._follows(step)]
            if any(step.code == ISO_WEEKS for step in grids):
                # Only a week 53 shows that the weeks are ISO's.
                other = "yyyyww" if (self.times % 100 == 53).any() else ISO_WEEKS
                grids = [step for step in grids if step.code != other]
            if len(grids) > 1:
                grids.sort(key=lambda step: calendar.steps(step).sum())
            if grids:
                return self._trading(grids[0]) or grids[0]
        # Where the units share few of their times, another unit's time is no hole.
        adjacent = self.later - self.earlier == 1
        is_shared = adjacent.sum() >= _SINGLE_GAPS * len(adjacent) and len(adjacent) > 1.5 * len(self.times)
        return Step("distinct" if is_shared or adjacent.all() else "own")

    def _grid(self, code: str) -> Step | None:
        """The grid that the times lie on when they are read in that code, if any."""
        own = self.read_as(code) if not (code and self._has_dates) else None
        if own is None or not len(gaps := own._gaps):
            return None
        # Two digits are quarters only if a fourth quarter occurs.
        if code == "yyyyqq" and 3 not in own.times.view(np.int64) % 4:
            return None
        size = float(gaps.min())
        if gaps.max() > size:
            # The lowest decile is a single step, or near one. Each mean then averages out more jitter.
            size = np.quantile(gaps, _STRAY_GAPS, method="lower")
            size = gaps.mean(where=(gaps > 0.6 * size) & (gaps < 1.6 * size))
            steps = own._nearest(size)
            measured = ~own._strays(size) & (steps < _LONG_GAP)
            if np.count_nonzero(measured & (steps == 1)) < _SINGLE_GAPS * len(gaps):
                return None
            size = float(gaps.sum(where=measured) / steps.sum(where=measured))
        if not own._has_dates:
            return Step("number", size)
        months = round(size / _MONTH)
        is_monthly = abs(size / _MONTH - months) < 0.03 * months and (gaps % size).any()
        return Step("month", months, code) if is_monthly else Step("second", size, code)

    def _follows(self, step: Step) -> bool:
        strays = self._read(step)._strays(step.length)
        return bool(np.count_nonzero(strays) <= _STRAY_GAPS * len(strays))

    def _trading(self, step: Step) -> Step | None:
        """For a step of one day, if the days pass over every weekend."""
        own = self._read(step)
        # Numbers may count days, or seconds since 1970, or thousandths of those, and so on.
        lengths = [_DAY] if own._has_dates else [1.0, *(_DAY * 1000**k for k in range(4))]
        if not (day := next((each for each in lengths if abs(step.length / each - 1) < 0.05), None)):
            return None
        # Seven days in a row leave no room for a weekend.
        if (np.diff(own._between(0, slice(7))) == day).all():
            return None
        trading = Step("trading day", day, step.code)
        days = np.unique(own._cut(trading))
        weekdays, span = set(np.unique(days % 7).tolist()), days[-1] - days[0]
        # In UTC, and in some countries, the weekend is a day earlier or later. That takes more evidence.
        weekends = [{5, 6}] * int(span > 4) + [{4, 5}, {6, 0}] * int(span > 18) if day > 1 else []
        # So does a weekend of one day, and one in a count of days, which may start on any weekday.
        if span > 18 and np.mean(np.diff(days) == 1) > 2 / 3:
            weekends += [{5}, {6}] if day > 1 else [{k, (k + 1) % 7} for k in range(7)]
        return trading if any(map(weekdays.isdisjoint, weekends)) else None

    def _read(self, step: Step) -> "Calendar":
        own = self.read_as(step.code)
        assert own is not None
        return own

    @property
    def _has_dates(self) -> bool:
        return self.times.dtype.kind in "mM"

    @cached_property
    def _elapsed(self) -> Floats:
        """Since the first time, in numbers or seconds."""
        return self._between(0, slice(None))

    @cached_property
    def _gaps(self) -> Floats:
        return self._between(self.earlier, self.later)

    def _between(self, earlier: Any, later: Any) -> Floats:
        """Whole numbers and instants are subtracted before they are rounded."""
        if self._has_dates:
            times = instants(self.times)
            return np.asarray((times[later] - times[earlier]) / np.timedelta64(1, "s"))
        wide = np.float64 if self.times.dtype.kind == "f" else np.uint64
        apart = np.subtract(self.times[later], self.times[earlier], dtype=wide, casting="unsafe")
        return np.asarray(apart, np.float64)

    def _nearest(self, length: float) -> Whole:
        """Each gap as a whole number of steps of that length."""
        return np.ceil(self._gaps / length - 0.5).clip(1, FAR).astype(np.int64)

    def _strays(self, length: float) -> Mask:
        """The gaps that are off the grid."""
        multiples = np.minimum(self._gaps / length, _LONG_GAP)
        return np.asarray(np.abs(multiples - multiples.round().clip(1)) > _SLACK)

    def _cut(self, step: Step) -> Floats:
        """Each time's period, as a whole number. Days count from a Monday.

        Where the times straddle the periods' natural edges, as midnights do in UTC, the edges move by the
        part of a step that keeps the most gaps at their length.
        """
        if step.kind == "month":
            shifted = (instants(self.times) + np.timedelta64(7 * k, "D") for k in range(4))
            cuts = (each.astype("M8[M]").view(np.int64) // step.size for each in shifted)
        else:
            if self._has_dates:
                start = (instants(self.times[:1])[0] - _MONDAY) / np.timedelta64(1, "s") / step.size
            else:
                start = float(self.times[0]) / step.size - 4 * (step.kind == "trading day")
            places = self._elapsed / step.size + start % 7
            cuts = (np.floor(places + k / 4) for k in range(4))
        steps, found = self._nearest(step.length), []
        for cut in cuts:
            found.append((np.count_nonzero((cut[self.later] - cut[self.earlier]).clip(0, FAR) != steps), cut))
            if not found[-1][0] or (step.given and self._strays(step.length).any()):
                break
        return np.asarray(min(found, key=lambda each: each[0])[1], np.float64)


def _trading_steps(days: Floats) -> Floats:
    """Between days that count from a Monday. In a long absence, each working day is a hole."""
    seen = np.isin(np.arange(7), days % 7)
    passed = (seen if seen.sum() >= 5 else np.arange(7) < 5).cumsum()
    working = days // 7 * passed[-1] + passed[(days % 7).astype(np.intp)]
    return np.where(np.diff(days) > _CLOSURE, np.diff(working), np.diff(days) > 0)


def shown(time: Any) -> str:
    return f"{time:.15g}" if isinstance(time, np.floating) else str(time)
