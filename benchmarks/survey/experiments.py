"""Experiments: millions of rows with a few factors, and a designed trial with its tables."""

from functools import partial

import duckdb
import numpy as np
import polars as pl
import statsmodels.formula.api as smf
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.multicomp import pairwise_tukeyhsd

import lsqkit
from survey import Job, about

FORMULA = "y ~ arm + country + C(day)"
# From these sums of each cell follow the coefficients and their robust errors.
SUMS = "count(*), sum(y), sum(y * y)"
SUMS_WITH_X = f"""{SUMS}, sum(x), sum(x * x), sum(x * x * x), sum(x * x * x * x),
    sum(x * y), sum(x * x * y), sum(x * x * x * y), sum(x * y * y), sum(x * x * y * y)"""
# The formula, the kind of errors, and the peer's sums.
FITS = {
    "An online experiment in Parquet": (FORMULA, "classical", SUMS),
    "The experiment with HC1": (FORMULA, "hc1", SUMS),
    "The experiment with HC1 and a covariate": (f"{FORMULA} + x", "hc1", SUMS_WITH_X),
    "The experiment with HC1, two factors absorbed": ("y ~ arm | country + day", "hc1", SUMS),
}


def experiment(seed, rows):
    rng = np.random.default_rng(seed)
    arm, country, day = (rng.integers(0, about(rng, levels), rows) for levels in (4, 40, 28))
    x = rng.normal(size=rows)
    y = 0.1 * arm + 0.01 * country + 0.02 * day + x + rng.normal(size=rows) * (1 + arm)
    return pl.DataFrame({"arm": arm, "country": country, "day": day, "x": x, "y": y}).with_columns(
        arm=pl.format("arm {}", "arm"), country=pl.format("C{}", "country")
    )


def online(rng, rows):
    experiment(rng, rows).write_parquet(path := "experiment.parquet")

    def errors(formula, data, se):
        return lsqkit.fit(formula, data, se=se).std_error

    def cells(sums):
        relation = duckdb.read_parquet(path)
        return {"DuckDB `GROUP BY`": lambda: relation.aggregate(f"arm, country, day, {sums}").fetchnumpy()}

    for name, (formula, se, sums) in FITS.items():
        yield Job(name, f"{rows:,} rows", partial(errors, formula, path, se), cells(sums))
    ours = partial(errors, FORMULA, duckdb.read_parquet(path), "hc1")
    yield Job("The experiment with HC1, from a DuckDB relation", f"{rows:,} rows", ours, cells(SUMS))


def trial(rng, rows, varieties):
    variety, soil = rng.permutation(rows) % varieties, rng.integers(3, size=rows)
    crop = 0.1 * variety + soil + rng.normal(size=rows)
    frame = pl.DataFrame({"variety": variety, "soil": soil}).cast(pl.String).with_columns(y=crop).to_pandas()

    def ours():
        fit = lsqkit.fit("y ~ variety * soil", frame)
        return fit.anova(2), fit.pairwise("variety")

    def theirs():
        fit = smf.ols("y ~ variety * soil", frame).fit()
        return anova_lm(fit, typ=2), pairwise_tukeyhsd(frame["y"], frame["variety"])

    size = f"{rows:,} rows, {varieties} levels"
    return Job("Two-way ANOVA and Tukey's comparisons", size, ours, {"statsmodels": theirs})


def jobs(rng):
    for rows in 100_000, 20_000_000:
        yield from online(rng, about(rng, rows))
    for rows, varieties in (120, 4), (100_000, 20):
        yield trial(rng, about(rng, rows), varieties)
