"""From a file to a table of results."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyfixest
import statsmodels.formula.api as smf
from sklearn.linear_model import Ridge

import lsqkit
from survey import Job, about

TERMS = ["a", "b", "c", "d"]
FORMULA = "y ~ a + b + c + d + region"
PEER_SCRIPT = f"""import pandas, statsmodels.formula.api as smf
print(smf.ols("{FORMULA}", pandas.read_csv("sales.csv")).fit().summary())"""
# How each format is written, how pandas reads it, and how many rows make it large.
FORMATS = {
    "A CSV file": ("sales.csv", pl.DataFrame.write_csv, pd.read_csv, 2_000_000),
    "A gzipped CSV file": (
        "sales.csv.gz",
        partial(pl.DataFrame.write_csv, compression="gzip"),
        pd.read_csv,
        1_000_000,
    ),
    "A workbook": ("sales.xlsx", pl.DataFrame.write_excel, partial(pd.read_excel, engine="calamine"), 50_000),
}


def sales(rng, rows):
    frame = pl.DataFrame(rng.normal(size=(rows, 5)).round(6), schema=["y", *TERMS])
    region = pl.Series(["north", "south", "east", "west"]).gather(rng.integers(4, size=rows))
    return frame.with_columns(region=region, shop=rng.integers(rows // 20, size=rows))


def robust(rng, rows, name, path, write, read):
    write(sales(rng, rows), path)

    def ours():
        return lsqkit.fit(FORMULA, path, se="hc1").coefficients()["std_error"].sort()

    def theirs():
        return smf.ols(FORMULA, read(path)).fit(cov_type="HC1").bse.sort_values()

    return Job(f"{name} to a table with HC1", f"{rows:,} rows", ours, {"pandas, statsmodels": theirs}, 1e-9)


def from_the_shell(rng, rows):
    sales(rng, rows).write_csv("sales.csv")
    run = partial(subprocess.run, check=True, capture_output=True)
    ours = partial(run, [Path(sys.executable).with_name("lsqkit"), "fit", FORMULA, "sales.csv"])
    peers = {"pandas, statsmodels": partial(run, [sys.executable, "-c", PEER_SCRIPT])}
    return Job("A CSV file to a summary, from the shell", f"{rows:,} rows", ours, peers)


def stata(rng, rows):
    """The file has more columns than the fit uses, as a survey's does."""
    others = pl.DataFrame(rng.integers(5, size=(rows, 20), dtype=np.int8))
    frame = sales(rng, rows).hstack(others).to_pandas().astype({"region": "category"})
    frame.to_stata("sales.dta", write_index=False, version=118)
    formula, used = "y ~ a + b + c + d | region", ["y", *TERMS, "region", "shop"]

    def ours():
        return lsqkit.fit(formula, "sales.dta", cluster="shop").std_error

    def theirs():
        return pyfixest.feols(formula, pd.read_stata("sales.dta", columns=used), vcov={"CRV1": "shop"}).se()

    return Job("A Stata file to clustered errors", f"{rows:,} rows", ours, {"pandas, pyfixest": theirs}, 1e-6)


def nightly(rng, rows, days=30):
    """The peer cannot add rows to a fit, so it reads every day again."""
    paths = [f"day {day}.parquet" for day in range(days)]
    for path in paths:
        sales(rng, rows).write_parquet(path)
    lsqkit.fit("y ~ a + b + c + d", paths[:-1]).save("yesterday.json")

    def ours():
        fit = lsqkit.load("yesterday.json").update(paths[-1])
        fit.save("today.json")
        return fit.coef[1:]

    def theirs():
        frame = pl.read_parquet(paths, columns=["y", *TERMS])
        return Ridge(0).fit(frame[TERMS], frame["y"]).coef_

    size = f"{days} days of {rows:,} rows"
    return Job("A nightly load, update and save", size, ours, {"polars, scikit-learn": theirs}, 1e-9)


def jobs(rng):
    for name, (path, write, read, large) in FORMATS.items():
        for rows in 500, large:
            yield robust(rng, about(rng, rows), name, path, write, read)
    for job, *sizes in (from_the_shell, 500, 2_000_000), (stata, 2_000, 1_000_000), (nightly, 1_000, 300_000):
        for rows in sizes:
            yield job(rng, about(rng, rows))
