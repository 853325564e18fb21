"""An unbalanced factorial experiment: type 3 tests, adjusted means and Tukey's comparisons.

It writes factorial.html here.
"""

import numpy as np
import polars as pl

import lsqkit

# Three varieties, with and without irrigation. Hail took some plots, so the cells differ in size.
rng = np.random.default_rng(11)
cells = {
    ("Aster", "dry"): (11, 5.0),
    ("Aster", "watered"): (4, 6.0),
    ("Brio", "dry"): (5, 5.2),
    ("Brio", "watered"): (12, 6.1),
    ("Corvo", "dry"): (8, 4.9),
    ("Corvo", "watered"): (7, 7.4),
}
rows = []
for (variety, water), (count, mean) in cells.items():
    for nitrogen in rng.normal(40, 8, count):
        rows.append((variety, water, nitrogen, rng.normal(mean + 0.03 * (nitrogen - 40), 0.4)))
plots = pl.DataFrame(rows, ["variety", "water", "nitrogen", "harvest"], orient="row")

fit = lsqkit.fit("harvest ~ variety * water + nitrogen", plots)
pl.Config(float_precision=3, tbl_hide_dataframe_shape=True, tbl_hide_column_data_types=True)

print("Type 3 tests:")
print(fit.anova(3).drop("output"))

# Most Aster plots were dry and most Brio plots were watered, so the raw means flatter Brio.
raw = plots.group_by("variety").agg(raw_mean=pl.col("harvest").mean())
print("\nMeans with both kinds of watering weighing equally, at the mean nitrogen:")
print(fit.means("variety").drop("output").join(raw, on="variety", maintain_order="left"))

print("\nThe varieties respond differently to water, so compare them within each kind:")
print(fit.pairwise("variety", by="water").drop("output", "std_error", "t"))

fit.report(
    plots, "factorial.html", title="Harvest by variety", anova=3, means="variety", pairwise="variety | water"
)
