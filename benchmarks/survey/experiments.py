"""An experiment's millions of rows and few factors, beside DuckDB's sums over its cells."""

import tempfile
from functools import cache, partial
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow.parquet

import lsqkit
from survey import Job, about

FORMULA = "y ~ arm + country + C(day)"
# From these sums of each cell follow the coefficients and their robust errors.
SUMS = "count(*), sum(y), sum(y * y)"
SUMS_WITH_X = f"""{SUMS}, sum(x), sum(x * x), sum(x * x * x), sum(x * x * x * x),
    sum(x * y), sum(x * x * y), sum(x * x * x * y), sum(x * y * y), sum(x * x * y * y)"""
# The formula, its options, the peer's sums, and the limit and the goal for our time over the peer's.
FITS = {
    "three factors": (FORMULA, {}, SUMS, 2, 0.8),
    "with HC1": (FORMULA, {"se": "hc1"}, SUMS, 4, 1.5),
    "with HC1 and a covariate": (f"{FORMULA} + x", {"se": "hc1"}, SUMS_WITH_X, 4, 1.5),
    "with HC1 and a slope for each arm": (f"{FORMULA} + arm * x", {"se": "hc1"}, SUMS_WITH_X, None, 1.5),
    "with HC3": (FORMULA, {"se": "hc3"}, SUMS, None, 1.5),
    "with HC1, absorbing two factors": ("y ~ arm | country + day", {"se": "hc1"}, SUMS, 6, 2),
}
WRITERS = {
    "polars": pl.DataFrame.write_parquet,
    "pyarrow": lambda frame, path: pyarrow.parquet.write_table(frame.to_arrow(), path),
}


def experiment(seed, rows):
    rng = np.random.default_rng(seed)
    arm, country, day = (rng.integers(0, about(rng, levels), rows) for levels in (4, 40, 28))
    x = rng.normal(size=rows)
    y = 0.1 * arm + 0.01 * country + 0.02 * day + x + rng.normal(size=rows) * (1 + arm)
    return pl.DataFrame({"arm": arm, "country": country, "day": day, "x": x, "y": y}).with_columns(
        arm=pl.format("arm {}", "arm"), country=pl.format("C{}", "country")
    )


def _errors(formula, data, **options):
    return lsqkit.fit(formula, data(), **options).std_error


def _cells(path, sums):
    return duckdb.read_parquet(str(path())).aggregate(f"arm, country, day, {sums}").fetchnumpy()


def _file(path, write, seed, rows):
    @cache
    def written():
        write(experiment(seed, rows), path)
        return path

    return written


def jobs(rng):
    seed, rows = rng.integers(1 << 30), about(rng, 20_000_000)
    with tempfile.TemporaryDirectory() as folder:
        for writer, write in WRITERS.items():
            path = _file(Path(folder, f"{writer}.parquet"), write, seed, rows)
            for name, (formula, options, sums, must, goal) in FITS.items():
                ours, peers = (
                    partial(_errors, formula, path, **options),
                    {"DuckDB": partial(_cells, path, sums)},
                )
                yield Job(f"{rows:,} rows, {name}", f"Parquet by {writer}", ours, peers, must, goal)
        ours = partial(_errors, FORMULA, lambda: duckdb.read_parquet(str(path())), se="hc1")
        yield Job(
            f"{rows:,} rows, with HC1", "DuckDB relation", ours, {"DuckDB": partial(_cells, path, SUMS)}
        )

        for name, write, rows in (
            ("csv.gz", partial(pl.DataFrame.write_csv, compression="gzip"), about(rng, 1_000_000)),
            ("csv", pl.DataFrame.write_csv, about(rng, 2_000_000)),
            ("xlsx", pl.DataFrame.write_excel, about(rng, 30_000)),
        ):
            plain = partial(_errors, f"{FORMULA} + x", _file(Path(folder, f"a.{name}"), write, seed, rows))
            yield Job(
                f"{rows:,} rows, with HC1", name, partial(plain, se="hc1"), {"our plain fit": plain}, 1.3, 1.1
            )
