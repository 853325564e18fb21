"""A plain fit from each format and container, beside reading it with polars and solving with NumPy."""

import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl
from polars_readstat import scan_readstat, write_readstat

import lsqkit
from survey import Job, about

FORMULA = "y ~ a + b + c + d + g"
# How each format is written and read, and how many rows make it large.
FORMATS = {
    "csv": (pl.DataFrame.write_csv, pl.read_csv, 1_000_000),
    "csv.gz": (partial(pl.DataFrame.write_csv, compression="gzip"), pl.read_csv, 200_000),
    "parquet": (pl.DataFrame.write_parquet, pl.read_parquet, 2_000_000),
    "xlsx": (pl.DataFrame.write_excel, pl.read_excel, 20_000),
    "dta": (write_readstat, lambda path: scan_readstat(path).collect(), 500_000),
}
FRAMES = {"polars": lambda frame: frame, "pandas": pl.DataFrame.to_pandas, "lazy": pl.DataFrame.lazy}
PEER_SCRIPT = """
import sys, pandas, statsmodels.formula.api as smf
print(smf.ols(sys.argv[1], pandas.read_csv(sys.argv[2])).fit().summary())
"""


def _table(seed, rows):
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame(rng.normal(size=(rows, 5)).round(8), schema=list("yabcd"))
    return frame.with_columns(g=pl.Series(["north", "south", "east"]).gather(rng.integers(0, 3, rows)))


def _solve(frame):
    dummies = {level: pl.col("g") == level for level in ("north", "south")}
    X = frame.lazy().select(pl.lit(1.0), *"abcdy", **dummies).collect().cast(pl.Float64).to_numpy()
    products, others = X.T @ X, [0, 1, 2, 3, 4, 6, 7]
    return np.linalg.solve(products[np.ix_(others, others)], products[others, 5])


def _file_jobs(path, rows, seed, write, read):
    @cache
    def written():
        write(_table(seed, rows), path)
        return path

    name = f"{path.name.partition('.')[2]}, {rows:,} rows"
    peers = {"polars, NumPy": lambda: _solve(read(written()))}
    yield Job(name, "file", lambda: lsqkit.fit(FORMULA, written()).std_error, peers)
    if path.suffix == ".csv":

        def run(*arguments):
            subprocess.run(
                [sys.executable, "-c", *arguments, FORMULA, written()], check=True, capture_output=True
            )

        ours = partial(run, "import lsqkit.cli; lsqkit.cli.main()", "fit")
        yield Job(f"command, {rows:,} rows", "command", ours, {"statsmodels": partial(run, PEER_SCRIPT)})


def _frame_job(name, rows, seed):
    data = cache(lambda: FRAMES[name](_table(seed, rows)))
    peers = {"polars, NumPy": lambda: _solve(pl.from_pandas(data()) if name == "pandas" else data())}
    return Job(f"{name} frame, {rows:,} rows", "frame", lambda: lsqkit.fit(FORMULA, data()).std_error, peers)


def jobs(rng):
    seed = rng.integers(1 << 30)
    with tempfile.TemporaryDirectory() as folder:
        for extension, (write, read, large) in FORMATS.items():
            for rows in about(rng, 500), about(rng, large):
                yield from _file_jobs(Path(folder, f"{rows}.{extension}"), rows, seed, write, read)
    for name in FRAMES:
        for rows in about(rng, 500), about(rng, 2_000_000):
            yield _frame_job(name, rows, seed)
