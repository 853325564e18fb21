"""What weights, robust errors and more outputs cost at 1,000,000 × 30."""

import numpy as np
import truth
from measure import against, table, timed

import lsqkit


def run() -> None:
    X, y = truth.gaussian(1_000_000, 30)
    rng = np.random.default_rng(1)
    weights, outputs = rng.uniform(0.5, 2, len(y)), rng.standard_normal((len(y), 20))
    cases = {
        "Weights": (lambda: lsqkit.fit_arrays(X, y, weights=weights).std_error, 1.5),
        "HC3": (lambda: lsqkit.fit_arrays(X, y, se="hc3").std_error, 4),
        "20 outputs": (lambda: lsqkit.fit_arrays(X, outputs).std_error, 3),
    }
    calls = {"Plain": lambda: lsqkit.fit_arrays(X, y).std_error} | {
        name: case[0] for name, case in cases.items()
    }
    # These take milliseconds, so each gets several turns, in case the machine is busy during one.
    rounds = [{name: timed(call)[0] for name, call in calls.items()} for _ in range(5)]
    times = {name: min(turn[name] for turn in rounds) for name in calls}
    plain = times.pop("Plain")
    rows = [
        [name, f"{seconds:.3f}", against(seconds / plain, cases[name][1])] for name, seconds in times.items()
    ]
    table(["1,000,000 × 30", "Seconds", "Of the plain fit (target)"], [["Plain", f"{plain:.3f}", ""], *rows])
