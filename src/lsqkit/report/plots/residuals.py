"""The plots of residuals that check a linear model's assumptions."""

from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from lsqkit.model import Model, Unbiased
from lsqkit.numerics.extended import ROUNDING, Floats
from lsqkit.passes.row_options import array_key
from lsqkit.report.plots.points import SAMPLED, Cloud, Points, dots, name_rows
from lsqkit.report.plots.sheet import Panel
from lsqkit.report.plots.style import (
    BLUE,
    MUTED,
    RED,
    explain,
    label,
    legend,
    placed_along,
    shortened,
    zero_line,
)

_STANDARD = "Standardised residual"
_ALL = "The normal quantiles are those of all the rows."
_LONE = "Rows of leverage 1 have no standardised residual, and are left out where one is needed."
_DURBIN_WATSON = "Durbin-Watson is near 2 for independent errors, and lower if each resembles the one before."
_MOST_JOINED, _FEWEST_FOR_TREND = 500, 20
_ROUNDING = 16 * ROUNDING


def residual_panels(model: Model, cloud: Cloud) -> list[Panel]:
    reason, lone = _why_no_scale(cloud.points), np.isnan(cloud.points.standard).any()
    panels = [
        Panel("qq", "Normal quantiles", partial(_quantiles, cloud), captions=[_ALL] * (cloud.rows > SAMPLED)),
        Panel(
            "scale",
            "Scale and location",
            partial(_scale, cloud),
            captions=[_LONE] * bool(lone and not reason),
        ),
    ]
    if has_leverages := not np.isnan(cloud.points.leverage).all():
        rank = float(model.df_used[0]) if isinstance(model, Unbiased) else 0
        panels.append(Panel("leverage", "Residuals and leverage", partial(_leverage, cloud, rank)))
    if cloud.time is not None or not has_leverages:
        title, captions = "Residuals in time" if cloud.time else "Residuals in row order", []
        if np.isfinite(cloud.durbin_watson):
            title, captions = f"{title} (Durbin-Watson {cloud.durbin_watson:.2f})", [_DURBIN_WATSON]
        panels.append(Panel("order", title, partial(_in_order, cloud), captions=captions))
    if reason:
        panels = [replace(panel, draw=partial(explain, reason=reason)) for panel in panels]
    draw = partial(_against_fitted, model, cloud, reason is None)
    return [Panel("residuals", "Residuals and fitted values", draw), *panels]


def _why_no_scale(points: Points) -> str | None:
    if np.abs(points.residual).max() <= _ROUNDING * np.abs(points.fitted).max():
        return "The fit passes through every row,\nso the residuals are only rounding."
    if np.isnan(points.standard).all():
        return "The fit leaves no estimate of the noise\nto standardise the residuals by."
    return None


def _against_fitted(model: Model, cloud: Cloud, noisy: bool, axes: Axes) -> None:
    points, weighted = cloud.points, cloud.points.weighted
    dots(axes, cloud, points.fitted, weighted)
    zero_line(axes)
    if noisy:
        _trend(axes, cloud, points.fitted, weighted)
        name_rows(axes, cloud, points.fitted, weighted, np.abs(weighted))
    elif reach := 100 * max(np.abs(weighted).max(), _ROUNDING * np.abs(points.fitted).max()):
        # Magnified to fill the panel, rounding would look like a pattern.
        axes.set_ylim(-reach, reach)
    scaling = " × √weight" if model.encoder.row_options.sigma is None else " / sigma"
    label(axes, "Fitted value", "Residual" + (scaling if (points.precision != 1).any() else ""))


def _quantiles(cloud: Cloud, axes: Axes) -> None:
    if cloud.copies <= SAMPLED:
        values = np.repeat(cloud.points.standard, cloud.points.copies.astype(np.intp))
        values = np.sort(values[~np.isnan(values)])
        ranks = np.arange(1.0, len(values) + 1)
    else:
        ranks, values = cloud.ranks.known()
    # The plotting positions of R's ppoints.
    shift = 3 / 8 if ranks[-1] <= 10 else 1 / 2
    scores = ndtri((ranks - shift) / (ranks[-1] + 1 - 2 * shift))
    axes.scatter(scores, values, 20 if len(values) <= 100 else 10, BLUE, alpha=0.8, linewidths=0, zorder=2)
    axes.plot(scores[[0, -1]], scores[[0, -1]], color=MUTED, linewidth=0.9, linestyle="--", zorder=3)
    label(axes, "Standard normal quantile", _STANDARD)


def _scale(cloud: Cloud, axes: Axes) -> None:
    fitted, root = cloud.points.fitted, np.sqrt(np.abs(cloud.points.standard))
    dots(axes, cloud, fitted, root)
    _trend(axes, cloud, fitted, root)
    axes.set_ylim(bottom=0)
    name_rows(axes, cloud, fitted, root, np.abs(cloud.points.standard))
    label(axes, "Fitted value", "√|standardised residual|")


def _in_order(cloud: Cloud, axes: Axes) -> None:
    time, standard = placed_along(axes, cloud.points.time), cloud.points.standard
    dots(axes, cloud, time, standard)
    zero_line(axes)
    if cloud.time is not None and len(np.unique(time)) == cloud.rows <= _MOST_JOINED:
        axes.plot(np.sort(time), standard[np.argsort(time)], color=BLUE, linewidth=0.6, alpha=0.6)
    else:
        _trend(axes, cloud, time, standard)
    name_rows(axes, cloud, time, standard, np.abs(standard))
    name = cloud.time or "Row"
    label(axes, "Time" if name == array_key("time") else shortened(name), _STANDARD)


def _leverage(cloud: Cloud, rank: float, axes: Axes) -> None:
    """Cook's distance is r² h / (rank (1 − h)). A rank of 0 stands for a fit that does not define it."""
    points = cloud.points
    dots(axes, cloud, points.leverage, points.standard)
    zero_line(axes)
    reach = 1.15 * np.nanmax(np.abs(points.standard))
    right = 1.06 * points.leverage[~np.isnan(points.standard)].max() or 1.0
    axes.set(xlim=(0, right), ylim=(-reach, reach))
    axes.ticklabel_format(axis="x", scilimits=(-3, 3))
    name_rows(axes, cloud, points.leverage, points.standard, points.influence)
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


def _trend(axes: Axes, cloud: Cloud, x: Floats, y: Floats) -> None:
    """Local lines with tricube weights over the nearest two thirds of the sample, as in lowess."""
    usable = cloud.sampled & ~np.isnan(y)
    x, y, copies = x[usable], y[usable], cloud.points.copies[usable]
    if len(x) < _FEWEST_FOR_TREND or not np.ptp(x):
        return
    grid = np.unique(np.quantile(x, np.linspace(0.01, 0.99, 50), method="nearest"))
    gap = (x - grid[:, None]) / np.ptp(x)
    gap /= np.maximum(np.quantile(np.abs(gap), 2 / 3, axis=1, keepdims=True), 1e-9)
    weights = copies * np.maximum(1 - np.abs(gap) ** 3, 0) ** 3
    weights /= weights.sum(axis=1, keepdims=True)
    centre = (weights * gap).sum(axis=1)
    gap -= centre[:, None]
    slope = (weights * gap) @ y / np.maximum((weights * gap**2).sum(axis=1), 1e-9)
    axes.plot(grid, weights @ y - slope * centre, color=RED, linewidth=1.4, zorder=3)
