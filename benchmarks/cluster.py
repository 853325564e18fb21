"""200M rows of an experiment on a local Dask cluster, beside one process. Writes 1.7 GB."""

import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from distributed import Client, LocalCluster
from measure import table
from survey.experiments import FORMULA, experiment

import lsqkit

ROWS, FILES = 10_000_000, 20
FITS = {"terms": FORMULA, "absorbed": "y ~ arm | country + day"}


def run() -> None:
    rows = []
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        # Each file has a seed of its own, and so lacks some of the levels.
        for seed in range(FILES):
            experiment(seed, ROWS).select(pl.exclude("x")).write_parquet(Path(folder, f"{seed}.parquet"))
        for name, formula in FITS.items():
            fits, seconds = [], []
            for executor in None, client:
                start = time.perf_counter()
                fits.append(lsqkit.fit(formula, folder, se="hc1", executor=executor))
                seconds.append(f"{time.perf_counter() - start:.0f}")
            here, there = (np.concatenate([fit.coef, fit.std_error]) for fit in fits)
            rows.append([name, f"{fits[1].n:,}", *seconds, f"{np.abs(there / here - 1).max():.0e}"])
    table(
        ["Factors", "Rows", "Seconds in one process", "On the cluster", "Greatest relative difference"], rows
    )
