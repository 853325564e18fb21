"""A billion rows of Parquet, as 200 links to one file, so that the answer is known. Writes 0.4 GB."""

import os
import tempfile
import time
from pathlib import Path

import polars as pl
import truth
from measure import peak_megabytes, table

import lsqkit

ROWS, COPIES = 5_000_000, 200


def run() -> None:
    X, y = truth.gaussian(ROWS, 10)
    exact, rows = truth.gridded(X, y), []
    with tempfile.TemporaryDirectory() as folder:
        first, model = Path(folder, "0.parquet"), str(Path(folder, "model"))
        pl.DataFrame(X).with_columns(y=y).write_parquet(first)
        for copy in range(1, COPIES):
            os.link(first, Path(folder, f"{copy}.parquet"))
        for se in ("classical", "hc3"):
            start = time.perf_counter()
            code = f"import lsqkit; lsqkit.fit('y ~ .', '{folder}/*.parquet', se='{se}').save('{model}')"
            memory, seconds = peak_megabytes(code), time.perf_counter() - start
            fit = lsqkit.load(model)
            digits = truth.digits(fit.coef, exact)
            count = fit.statistics()["n"][0]
            rows.append([se, f"{count:,.0f}", f"{seconds:.0f}", f"{memory:.0f} MB", f"{digits:.1f}"])
    table(["Errors", "Rows", "Seconds", "Peak memory", "Digits"], rows)
