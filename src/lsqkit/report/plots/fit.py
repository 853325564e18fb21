"""The plots of a fit against its rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lsqkit.errors import OptionError
from lsqkit.estimators.ordinary import Ordinary
from lsqkit.inference import tables
from lsqkit.model import Model
from lsqkit.numerics.extended import Floats
from lsqkit.options import Texts
from lsqkit.options.values import listed
from lsqkit.passes.dataset import Dataset
from lsqkit.report.plots.clouds import clouds
from lsqkit.report.plots.curves import View, added_views, curve_views
from lsqkit.report.plots.labels import Ids
from lsqkit.report.plots.means import means_views
from lsqkit.report.plots.points import SAMPLED, Cloud
from lsqkit.report.plots.residuals import residual_panels
from lsqkit.report.plots.sheet import MOST_OUTPUTS, MOST_PANELS, Panel, Sheet, in_rows
from lsqkit.report.plots.style import BLUE, INK, explain, label, legend
from lsqkit.report.side_by_side import terms_matching


def plot_fit(model: Model, dataset: Dataset, ids: Ids, which: Texts, ax: Axes | None) -> Figure:
    """The curve or the means, above the plots of the residuals."""
    views = [*curve_views(model), *means_views(model)]
    rows = Plotted.of(model, dataset, ids, views, which)
    residuals = rows.residuals()
    return replace(residuals, rows=[*rows.fit(views).rows, *residuals.rows]).shown(which, ax)


def plot_added_variables(
    model: Model, dataset: Dataset, ids: Ids, *, terms: Texts, which: Texts, ax: Axes | None
) -> Figure:
    if not (places := {model.columns.names[k]: k for k in added_terms(model)}):
        raise OptionError("Added-variable plots need a term of a plain or weighted least-squares fit.")
    names = terms_matching([model], list(places), listed(terms)) or _asked(which, places) or list(places)
    views = added_views(model, [places[name] for name in names[:MOST_PANELS]])
    sheet = Plotted.of(model, dataset, ids, views, which).sheet(views, across=2 if len(views) < 5 else 3)
    omitted = f" These are the first {len(views)} of {len(names):,} terms." * (len(views) < len(names))
    return replace(sheet, omitted=sheet.omitted + omitted).shown(which, ax)


def added_terms(model: Model) -> list[int]:
    """The terms whose coefficient is the slope between two sets of residuals (Frisch-Waugh-Lovell)."""
    if not isinstance(model, Ordinary) or ("aliased" in model.spec and model.rank < len(model.coef)):
        return []
    return [k for k in range(model.columns.layout.intercept, len(model.coef)) if not model.aliased[k]]


def _asked(which: Texts, names: Iterable[str]) -> list[str]:
    """Of many outputs or terms, those in the name of a panel that is asked for, such as "y2: qq"."""
    parts = {part for each in map(str, listed(which)) for part in (each, *each.split(": ", 1))}
    return [name for name in names if name in parts]


def shown_outputs(model: Model, which: Texts = None) -> list[int]:
    """All of a few. Of many, those that `which` names, or else with the lowest, median and highest R²."""
    if len(model.outputs) <= MOST_OUTPUTS:
        return list(range(len(model.outputs)))
    order = np.argsort(np.nan_to_num(tables.statistics(model)["r2"].to_numpy(), nan=1.0), kind="stable")
    named = list(map(model.outputs.index, _asked(which, model.outputs)))
    return named or [int(order[k]) for k in (0, len(order) // 2, -1)]


@dataclass(frozen=True)
class Plotted:
    """What one pass over the rows gives: a cloud for each output shown, and the held-out R² of all."""

    model: Model
    clouds: dict[int, Cloud]
    r2: Floats

    @staticmethod
    def of(model: Model, dataset: Dataset, ids: Ids, views: Sequence[View], which: Texts = None) -> "Plotted":
        inputs = list(dict.fromkeys(each for view in views for each in view.inputs))
        return Plotted(model, *clouds(model, dataset, ids, shown_outputs(model, which), inputs))

    def fit(self, views: Sequence[View]) -> Sheet:
        """What the model says, which may be no panels at all."""
        sheet = self.sheet(views) if views else Sheet([])
        if len(self.model.outputs) <= MOST_OUTPUTS:
            return sheet
        were_fitted = all(cloud.were_fitted for cloud in self.clouds.values())
        return replace(sheet, rows=[[_r2_panel(self.model, self.r2, were_fitted)], *sheet.rows])

    def residuals(self) -> Sheet:
        return self._arranged({k: residual_panels(self.model, cloud) for k, cloud in self.clouds.items()}, 2)

    def sheet(self, views: Sequence[View], across: int = 2) -> Sheet:
        panels = {k: [view.panel(k, cloud) for view in views] for k, cloud in self.clouds.items()}
        if len(views) == len(panels) == 1:
            panels = {k: [replace(alone, width=7, height=4.2)] for k, (alone,) in panels.items()}
        return self._arranged(panels, across)

    def _arranged(self, panels: dict[int, list[Panel]], across: int) -> Sheet:
        """Several outputs have a column each."""
        outputs = self.model.outputs
        columns = [[panel.of(outputs[k], outputs) for panel in own] for k, own in panels.items()]
        rows = in_rows(columns[0], across) if len(columns) == 1 else list(zip(*columns, strict=False))
        omitted = f"Of {len(outputs):,} outputs, these have the lowest, the median and the highest R²."
        captions = list(_captions(next(iter(self.clouds.values()))))
        return Sheet(rows, captions, omitted * (len(columns) < len(outputs)))


def _r2_panel(model: Model, r2: Floats, were_fitted: bool) -> Panel:
    """A fit that chose its penalty has its own held-out errors, which respect its folds and clusters."""
    title, meaning = "Held-out R²", "R², leaving out one row at a time" if were_fitted else "R² on these rows"
    if were_fitted and "cv_r2" in model.statistics():
        r2, meaning = model.statistics()["cv_r2"], "Cross-validated R²"
    elif np.isnan(r2).all():
        r2, title, meaning = tables.statistics(model)["r2"].to_numpy(), "R²", "R² on the fitted rows"
    return Panel("r2", f"{title} of {len(r2):,} outputs", partial(_histogram, r2, meaning), 7, 3)


def _histogram(r2: Floats, meaning: str, axes: Axes) -> None:
    if not (known := r2[np.isfinite(r2)]).size:
        return explain(axes, "No output varies.")
    ends = np.clip(known.min(), -1, 0), max(known.max(), 0.01)
    bins = int(np.clip(2 * len(known) ** 0.5, 10, 60))
    axes.hist(known.clip(-1), bins, range=ends, color=BLUE, edgecolor="white", linewidth=0.5)
    median = axes.axvline(max(float(np.median(known)), -1), color=INK, linewidth=1, linestyle="--")
    legend(axes, [(median, f"Median {np.median(known):z.3f}")], loc="best")
    axes.locator_params(axis="y", integer=True)
    return label(axes, meaning + " (any below −1 is at −1)" * bool(known.min() < -1), "Outputs")


def _captions(cloud: Cloud) -> Iterator[str]:
    if not cloud.were_fitted:
        yield "These are not the rows that were fitted, so they have no leverages."
    if cloud.rows > SAMPLED:
        yield (
            f"Dots are a fixed random sample of {SAMPLED:,} of the {cloud.rows:,} rows, "
            "and rings the most extreme and influential of the rest."
        )
    if np.ptp(cloud.points.copies):
        yield "Larger dots stand for more copies."
    yield cloud.naming
