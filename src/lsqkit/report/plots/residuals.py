"""The four plots of residuals that check a linear model's assumptions."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from lsqkit.model import Model, Unbiased
from lsqkit.report.plots.points import SAMPLED, Cloud, Points
from lsqkit.report.plots.quantiles import normal_scores
from lsqkit.report.plots.scatter import dots, number_rows, trend
from lsqkit.report.plots.sheet import Panel
from lsqkit.report.plots.style import BLUE, MUTED, explain, label, legend

_STANDARD = "Standardised residual"
_ROUNDING = 8 * float(np.finfo(float).eps)


def residual_panels(model: Model, cloud: Cloud) -> list[Panel]:
    drawings = {"Normal quantiles": partial(_quantiles, cloud), "Scale and location": partial(_scale, cloud)}
    if np.isnan(cloud.points.leverage).all():
        drawings["Residuals in row order"] = partial(_in_order, cloud)
    else:
        drawings["Residuals and leverage"] = partial(
            _leverage, cloud, model.rank if isinstance(model, Unbiased) else 0
        )
    reason = _why_no_scale(cloud.points)
    return [
        Panel("Residuals and fitted values", partial(_against_fitted, model, cloud, reason is None)),
        *(
            Panel(title, partial(explain, reason=reason) if reason else draw)
            for title, draw in drawings.items()
        ),
    ]


def _why_no_scale(points: Points) -> str | None:
    if np.abs(points.residual).max() <= _ROUNDING * np.abs(points.fitted).max():
        return "The fit passes through every row,\nso the residuals are only rounding."
    if np.isnan(points.standard).all():
        return "The fit leaves no estimate of the noise\nto standardise the residuals by."
    return None


def _zero_line(axes: Axes) -> None:
    axes.axhline(0, color=MUTED, linewidth=0.8, zorder=1)


def _against_fitted(model: Model, cloud: Cloud, noisy: bool, axes: Axes) -> None:
    points, weighted = cloud.points, cloud.points.weighted
    dots(axes, cloud, points.fitted, weighted)
    _zero_line(axes)
    if noisy:
        trend(axes, cloud, points.fitted, weighted)
        number_rows(axes, cloud, points.fitted, weighted, np.abs(weighted))
    elif reach := 100 * max(np.abs(weighted).max(), _ROUNDING * np.abs(points.fitted).max()):
        # Magnified to fill the panel, rounding would look like a pattern.
        axes.set_ylim(-reach, reach)
    scaling = " × √weight" if model.encoder.weighting.sigma is None else " / sigma"
    label(axes, "Fitted value", "Residual" + (scaling if (points.precision != 1).any() else ""))


def _quantiles(cloud: Cloud, axes: Axes) -> None:
    if cloud.copies <= SAMPLED:
        values = np.repeat(cloud.points.standard, cloud.points.copies.astype(np.intp))
        values = np.sort(values[~np.isnan(values)])
        ranks = np.arange(1.0, len(values) + 1)
    else:
        ranks, values = cloud.ranks.known()
    scores = normal_scores(ranks)
    axes.scatter(scores, values, 20 if len(values) <= 100 else 10, BLUE, alpha=0.8, linewidths=0, zorder=2)
    axes.plot(scores[[0, -1]], scores[[0, -1]], color=MUTED, linewidth=0.9, linestyle="--", zorder=3)
    label(axes, "Standard normal quantile", _STANDARD)


def _scale(cloud: Cloud, axes: Axes) -> None:
    fitted, root = cloud.points.fitted, np.sqrt(np.abs(cloud.points.standard))
    dots(axes, cloud, fitted, root)
    trend(axes, cloud, fitted, root)
    axes.set_ylim(bottom=0)
    number_rows(axes, cloud, fitted, root, root)
    label(axes, "Fitted value", "√|standardised residual|")


def _in_order(cloud: Cloud, axes: Axes) -> None:
    row, standard = cloud.points.row.astype(float), cloud.points.standard
    dots(axes, cloud, row, standard)
    _zero_line(axes)
    trend(axes, cloud, row, standard)
    number_rows(axes, cloud, row, standard, np.abs(standard))
    label(axes, "Row (this fit has no leverages)", _STANDARD)


def _leverage(cloud: Cloud, rank: int, axes: Axes) -> None:
    """Cook's distance is r² h / (rank (1 − h)). A rank of 0 stands for a fit that does not define it."""
    points = cloud.points
    dots(axes, cloud, points.leverage, points.standard)
    _zero_line(axes)
    reach = 1.15 * np.nanmax(np.abs(points.standard))
    right = 1.06 * points.leverage[~np.isnan(points.standard)].max() or 1.0
    axes.set(xlim=(0, right), ylim=(-reach, reach))
    axes.ticklabel_format(axis="x", scilimits=(-3, 3))
    number_rows(axes, cloud, points.leverage, points.standard, points.influence)
    label(axes, "Leverage", _STANDARD)

    leverage, entries = np.linspace(0, min(right, 1.0), 201)[1:], []
    for distance, dashes in (0.5, ":"), (1.0, "--"):
        contour = np.sqrt(distance * rank * (1 - leverage) / leverage)
        if rank and contour[-1] < reach:
            line, _ = axes.plot(leverage, contour, leverage, -contour, color=MUTED, lw=1, linestyle=dashes)
            entries.append((line, f"Cook's distance {distance:g}"))
    if entries:
        # The legend gets a strip of its own, or it might hide the very rows that matter.
        axes.set_ylim(bottom=-1.25 * reach)
        legend(axes, entries, loc="lower left", ncols=2, borderaxespad=0.2)
