"""Plots, as matplotlib figures that need no display and leave matplotlib's settings alone."""

from lsqkit.report.plots.coefficients import coefficient_sheet
from lsqkit.report.plots.fit import plot_added_variables, plot_fit
from lsqkit.report.plots.labels import plotted_rows
from lsqkit.report.plots.path import plot_path
from lsqkit.report.plots.tradeoff import plot_bias_variance

__all__ = [
    "coefficient_sheet",
    "plot_added_variables",
    "plot_bias_variance",
    "plot_fit",
    "plot_path",
    "plotted_rows",
]
