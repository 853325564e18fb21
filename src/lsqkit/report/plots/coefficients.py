"""Coefficients: a row for each of a few, a profile of many, and a map for many outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
from matplotlib.axes import Axes

from lsqkit.design.calls import factor_source
from lsqkit.design.formula import FormulaDesign
from lsqkit.errors import OptionError
from lsqkit.inference import events
from lsqkit.inference.distributions import critical
from lsqkit.model import Model, Penalised
from lsqkit.numerics.extended import Floats, Indices
from lsqkit.options.values import listed
from lsqkit.report.plots.points import largest
from lsqkit.report.plots.sheet import MOST_OUTPUTS, Panel, Sheet, in_rows
from lsqkit.report.plots.style import BLUE, INK, MUTED, forest, label, name_ticks, shortened, zero_line
from lsqkit.report.side_by_side import terms_matching
from lsqkit.report.summary import number

_MOST_ROWS, _STRONGEST, _MOST_BARS, _MOST_MAPPED = 40, 20, 1000, 400
# Sizes further apart than this cannot be read from one axis.
_MIXED = 20


@dataclass(frozen=True)
class _Estimates:
    """(terms, outputs). Dividing by `unit` makes terms comparable, and `meaning` names the result."""

    names: list[str]
    coef: Floats
    margin: Floats
    unit: Floats
    meaning: str


# The estimates, their course if they have one, and captions.
_Chosen: TypeAlias = "tuple[_Estimates, _Course | None, list[str]]"


def coefficient_sheet(model: Model, level: float = 0.95, terms: str | Sequence[str] | None = None) -> Sheet:
    choose = _of_periods if events.is_event_study(model) else _of_terms
    found, course, captions = choose(model, level, terms)
    p, m = found.coef.shape
    if m > MOST_OUTPUTS:
        if p > _MOST_MAPPED:
            captions.append(f"These are the {_MOST_MAPPED} largest of {p:,} terms.")
        height = float(np.clip(2 + 0.2 * p, 3, 7))
        draw = partial(_map, found, model.outputs)
        return Sheet([[Panel("coefficients", "Coefficients", draw, 8, height)]], captions)

    if isinstance(model, Penalised):
        captions.insert(0, "A penalised fit is biased, so it has no confidence intervals.")
    elif np.isfinite(found.margin).any():
        captions.insert(0, f"Bars are {100 * level:g}% intervals.")
    crowded, profiles, listings = p > _MOST_ROWS and not course, [], []
    if crowded:
        captions.append(f"The largest are chosen by |{found.meaning}|.")
    for k, output in enumerate(model.outputs):
        if course:
            listing = Panel("coefficients", "Coefficients", partial(course.draw, found, k), 6.4)
        else:
            rows, title = np.arange(p), "Coefficients"
            if crowded:
                profile = Panel("profile", f"All {p:,} terms", partial(_profile, found, k), 6.4, 3)
                profiles.append(profile.of(output, model.outputs))
                rows = np.sort(largest(np.nan_to_num(np.abs(found.coef / found.unit)[:, k]), _STRONGEST))
                title = f"The {_STRONGEST} largest"
            listing = Panel(
                "coefficients", title, partial(_listing, found, k, rows), 6.4, 1.1 + 0.24 * len(rows)
            )
        listings.append(listing.of(output, model.outputs))
    return Sheet(in_rows(profiles, 2) + in_rows(listings, 2), captions)


def _of_terms(model: Model, level: float, terms: str | Sequence[str] | None) -> _Chosen:
    """The chosen terms, or else all but the intercept and any that a lasso dropped."""
    names, captions = model.columns.names, []
    if not names:
        raise OptionError("This fit has no terms, and so no coefficients to plot.")
    if terms is None:
        shown = np.arange(int(model.columns.layout.intercept and len(names) > 1), len(names))
        captions += ["The intercept is left out."] if shown[0] else []
        if not model.listed.all():
            captions.append("The smooths are left out.")
            if not (shown := shown[model.listed[shown]]).size:
                raise OptionError("This fit has only smooths, whose coefficients say little. Use plot().")
        if "lasso" in model.spec and 0 < len(kept := shown[model.coef[shown].any(axis=1)]) < len(shown):
            captions.append(f"The lasso set the other {len(shown) - len(kept):,} terms to 0.")
            shown = kept
    else:
        places = {name: k for k, name in enumerate(names)}
        shown = np.array([places[name] for name in terms_matching([model], names, listed(terms)) or names])
    found = _estimates(model, level, shown)
    return found, _Course.of(model, found.names) if len(listed(terms)) == 1 else None, captions


def _of_periods(model: Model, level: float, terms: str | Sequence[str] | None) -> _Chosen:
    """The chosen rows of an event study's summary, or else the average for each period."""
    table, omitted = events.reported(model, level), events.omitted_periods(model)
    periods = {period: events.period_term(period) for period in events.periods(model)}
    names = table["term"].unique(maintain_order=True).to_list()
    chosen = terms_matching([model], names, listed(terms) or [r"^period\[-?\d+]$"])
    places = list(map(names.index, chosen))
    coef, high = (
        table[name].to_numpy().reshape(-1, len(names)).T[places] for name in ("estimate", "conf_high")
    )
    found = _Estimates(chosen, coef, high - coef, np.ones_like(coef), "Estimate")
    if not set(chosen) <= set(periods.values()):
        return found, None, []
    shown = {str(period): name for period, name in periods.items() if name in chosen or period in omitted}
    course = _Course("Periods since treatment", shown, list(map(str, omitted)))
    return found, course, ["Each is an average over the cohorts."]


def _mixed(sizes: Floats) -> bool:
    sizes = sizes[sizes > 0]
    return bool(sizes.size and sizes.max() / _MIXED > sizes.min())


def _estimates(model: Model, level: float, shown: Indices) -> _Estimates:
    coef, error = model.coef[shown], model.std_error[shown]
    margin = np.where(model.testable[shown], critical(level, model.coef_df[shown]) * error, np.nan)
    unit, meaning = np.ones_like(coef), "Estimate"
    if isinstance(model, Penalised) and model.spec["standardize"]:
        unit, meaning = unit / model.scale[shown, None], "Estimate × SD of its column"
    elif _mixed(error[:, 0]):
        unit, meaning = np.where(error > 0, error, np.nan), "Estimate / standard error"
    return _Estimates([model.columns.names[k] for k in shown], coef, margin, unit, meaning)


@dataclass(frozen=True)
class _Course:
    """Terms that differ only in the level of one factor, as in an event study: `names` by level."""

    factor: str
    names: dict[str, str]
    baselines: list[str]

    @staticmethod
    def of(model: Model, chosen: list[str]) -> "_Course | None":
        """Found by putting each other level in the place of the one that the first name has."""
        design, levels = model.encoder.design, model.encoder.levels
        for factor in design.variables if isinstance(design, FormulaDesign) and len(chosen) > 1 else ():
            marks = {k: f"{factor.name}[{k}]" for k in levels[factor.name].names} if factor.is_factor else {}
            for first in (mark for mark in marks.values() if mark in chosen[0]):
                names = {level: chosen[0].replace(first, mark) for level, mark in marks.items()}
                if set(chosen) <= set(names.values()):
                    baseline = list(marks)[factor.place(factor.reference, levels)]
                    wanted = {*chosen, *({names[baseline]} - set(model.columns.names))}
                    shown = {level: name for level, name in names.items() if name in wanted}
                    return _Course(factor_source(factor.node).title(), shown, [baseline])
        return None

    def draw(self, found: _Estimates, output: int, axes: Axes) -> None:
        known = {name: (found.coef[k, output], found.margin[k, output]) for k, name in enumerate(found.names)}
        coef, margin = np.array([known.get(name, (np.nan, np.nan)) for name in self.names.values()]).T
        is_baseline = np.isnan(coef) & np.isin(list(self.names), self.baselines)
        coef[is_baseline], places = 0, np.arange(len(coef))
        zero_line(axes)
        axes.vlines(places, coef - margin, coef + margin, BLUE, linewidth=1.8)
        axes.scatter(places, coef, 24, np.where(is_baseline, "white", BLUE), edgecolors=BLUE, zorder=3)
        name_ticks(axes.xaxis, list(self.names), 15, slanted=max(map(len, self.names)) > 4)
        label(axes, shortened(self.factor), "Estimate")


def _listing(found: _Estimates, output: int, terms: Indices, axes: Axes) -> None:
    coef, margin = found.coef[terms, output], found.margin[terms, output]
    reach = np.abs(coef) + np.nan_to_num(margin)
    # A dot without a bar says nothing on a scale of its own.
    bare = bool(np.isnan(margin).all())
    apart = not bare and _mixed(reach)
    unit = found.unit[terms, output] if bare else np.where(apart & (reach > 0), reach, 1.0)
    axes.axvline(0, color=MUTED, linewidth=0.8)
    forest(axes, [found.names[k] for k in terms], coef / unit, (coef - margin) / unit, (coef + margin) / unit)
    label(axes, "Each row to its own scale" if apart else found.meaning if bare else "Estimate", "")
    if apart:
        axes.set(xticks=[0], xlim=(-1.08, 1.08))
    for row, text in enumerate(map(_spelled, coef, margin)):
        axes.text(1.02, row, text, transform=axes.get_yaxis_transform(), va="center", fontsize=8.5, color=INK)


def _spelled(estimate: float, margin: float) -> str:
    """To about the last digit of the margin."""
    if np.isnan(estimate):
        return "aliased"
    if not 0 < margin < np.inf:
        return number(estimate, 3)
    last = np.floor(np.log10(float(f"{margin:.1e}"))) - 1
    if last >= -5 and abs(estimate) + margin < 1e8:
        return "{0:z.{2}f} ± {1:.{2}f}".format(estimate, margin, int(max(-last, 0)))
    digits = 1 + np.floor(np.log10(abs(estimate) or margin)) - last
    return f"{number(estimate, int(np.clip(digits, 1, 6)))} ± {number(margin, 2)}"


def _profile(found: _Estimates, output: int, axes: Axes) -> None:
    coef, margin = (values[:, output] / found.unit[:, output] for values in (found.coef, found.margin))
    terms = np.arange(len(coef))
    zero_line(axes)
    if len(terms) <= _MOST_BARS:
        axes.vlines(terms, coef - margin, coef + margin, BLUE, alpha=0.35, linewidth=1)
    axes.plot(terms, coef, ".", color=BLUE, markersize=4 if len(terms) <= _MOST_BARS else 1.5)
    name_ticks(axes.xaxis, found.names, 8, slanted=True)
    label(axes, "", found.meaning)


def _map(found: _Estimates, outputs: tuple[str, ...], axes: Axes) -> None:
    values, meaning = found.coef / found.unit, found.meaning
    if _mixed(peaks := np.nan_to_num(np.abs(values)).max(axis=0)):
        values, meaning = (
            values / np.where(peaks > 0, peaks, 1.0),
            f"{meaning}, relative to the output's largest",
        )
    # More terms than pixels would blur to nothing.
    terms = np.sort(largest(np.nan_to_num(np.abs(values)).max(axis=1), _MOST_MAPPED))
    reach = np.nan_to_num(np.abs(values)).max() or 1.0
    image = axes.imshow(
        values[terms], "RdBu_r", vmin=-reach, vmax=reach, aspect="auto", interpolation="nearest"
    )
    bar = axes.figure.colorbar(image, ax=axes, label=meaning, aspect=30)
    bar.ax.tick_params(labelsize=8.5)
    name_ticks(axes.xaxis, outputs, 13, slanted=True)
    name_ticks(axes.yaxis, [found.names[term] for term in terms], 25)
    label(axes, "Output", "Term")
