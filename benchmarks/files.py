"""A large CSV file: time beside `polars.read_csv`, and the command's peak memory. Writes 4.5 GB."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from measure import against, peak_megabytes, table, timed

import lsqkit


def write(path: Path, rows: int) -> Path:
    rng, step = np.random.default_rng(0), 100_000
    with path.open("wb") as file:
        for start in range(0, rows, step):
            X = rng.standard_normal((step, 10))
            part = pl.DataFrame(X).with_columns(y=X.sum(axis=1) + rng.standard_normal(step))
            part.write_csv(file, include_header=not start, float_precision=15)
    return path


def command_memory(path: Path) -> float:
    arguments = ["lsqkit", "fit", "y ~ .", str(path), "--se", "hc3"]
    return peak_megabytes(f"import sys, lsqkit.cli; sys.argv = {arguments}; lsqkit.cli.main()")


def run() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = write(Path(folder, "small.csv"), 2_000_000)
        reading, fitting = (
            timed(lambda: pl.read_csv(path).height)[0],
            timed(lambda: lsqkit.fit("y ~ .", path))[0],
        )
        row = [
            f"{path.stat().st_size / 1e6:.0f} MB, 11 columns",
            f"{fitting:.3f}",
            f"{reading:.3f}",
            against(fitting / reading, 1.4),
        ]
        table(["CSV file", "`lsqkit.fit`", "`polars.read_csv`", "Ratio (target)"], [row])
        small, large = command_memory(path), command_memory(write(Path(folder, "large.csv"), 20_000_000))
        row = [
            "`lsqkit fit --se hc3`",
            f"{small:.0f} MB",
            f"{large:.0f} MB (≤ 500)",
            against(large / small, 1.3),
        ]
        table(["Peak memory", "2 million rows", "20 million rows", "Ratio (target)"], [row])
