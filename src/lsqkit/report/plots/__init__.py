"""Plots, as matplotlib figures that need no display and leave matplotlib's settings alone."""
