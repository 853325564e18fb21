"""Fit a CSV file in batches, without loading it. The file is made in a temporary folder."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import lsqkit

SURCHARGES = {"airport": 5.0, "centre": 2.5, "suburb": 0.0}
ROWS_AT_ONCE = 500_000


def write_trips(path, rows):
    """Taxi fares: 3 to start, 1.8 a kilometre, 0.4 a minute, and a surcharge by zone."""
    rng = np.random.default_rng(3)
    with path.open("wb") as file:
        for start in range(0, rows, ROWS_AT_ONCE):
            size = min(ROWS_AT_ONCE, rows - start)
            km = rng.gamma(2, 3, size).round(2)
            minutes = (2 * km + rng.gamma(2, 3, size)).round(1)
            zone = pl.Series(list(SURCHARGES)).gather(rng.integers(0, len(SURCHARGES), size))
            fare = 3 + 1.8 * km + 0.4 * minutes + zone.replace_strict(SURCHARGES).to_numpy()
            trips = {"km": km, "minutes": minutes, "zone": zone, "fare": rng.normal(fare, 1.5).round(2)}
            pl.DataFrame(trips).write_csv(file, include_header=start == 0)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("rows", nargs="?", type=int, default=200_000, help="each takes about 23 bytes on disk")
rows = parser.parse_args().rows

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "trips.csv")
    write_trips(path, rows)
    started = time.perf_counter()
    fit = lsqkit.fit('fare ~ km + minutes + C(zone, ref="suburb")', path)
    print(fit)
    print(f"\nRead and fitted {path.stat().st_size / 1e6:,.0f} MB in {time.perf_counter() - started:.2f} s.")

    # A fit keeps sums rather than rows, so its size does not depend on theirs.
    saved = Path(folder, "fares.json")
    fit.save(saved)
    print(f"The saved model takes {saved.stat().st_size / 1e3:.0f} kB.")
