"""200M rows of an experiment on a local Dask cluster, beside one process. Writes 0.4 GB."""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from distributed import Client, LocalCluster
from measure import table
from survey.experiments import FORMULA, experiment

import lsqkit

ROWS, FILES, DISTINCT = 10_000_000, 20, 4
FITS = {"terms": FORMULA, "absorbed": "y ~ arm | country + day"}


def run() -> None:
    rows = []
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        # Each distinct file has a seed of its own, and so lacks some of the levels. The rest are links.
        for seed in range(DISTINCT):
            experiment(seed, ROWS).select(pl.exclude("x")).write_parquet(Path(folder, f"{seed}.parquet"))
        for copy in range(DISTINCT, FILES):
            os.link(Path(folder, f"{copy % DISTINCT}.parquet"), Path(folder, f"{copy}.parquet"))
        for name, formula in FITS.items():
            fits, seconds = [], []
            for executor in None, client:
                start = time.perf_counter()
                fits.append(lsqkit.fit(formula, folder, se="hc1", executor=executor))
                seconds.append(f"{time.perf_counter() - start:.0f}")
            here, there = (np.concatenate([fit.coef, fit.std_error]) for fit in fits)
            rows.append([name, f"{fits[1].n:,}", *seconds, f"{np.abs(there / here - 1).max():.0e}"])
            print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    table(
        ["Factors", "Rows", "Seconds in one process", "On the cluster", "Greatest relative difference"], rows
    )
