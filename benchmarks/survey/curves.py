"""Smooths beside mgcv, where Rscript is on the path; stepwise selection; and the ridge classifiers."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl
from sklearn import linear_model

import lsqkit
from lsqkit import sklearn as ours
from survey import Job, about

_SERVE = """suppressMessages(library(mgcv)); calls <- file("stdin", "r")
while (length(call <- readLines(calls, 1))) { eval(parse(text = call)); cat("\\n"); flush(stdout()) }"""


def _in_r(data: Callable[[], pl.DataFrame], code: str) -> Callable[[], None]:
    """A call that runs the code on the table d, in one R process that has read the table already."""

    def run(process: subprocess.Popen, line: str) -> None:
        print(line, file=process.stdin, flush=True)
        assert process.stdout.readline(), "R stopped."

    @cache
    def started() -> subprocess.Popen:
        process = subprocess.Popen(
            ["Rscript", "-e", _SERVE], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        with tempfile.TemporaryDirectory() as folder:
            data().write_csv(path := Path(folder) / "d.csv")
            run(process, f'd <- read.csv("{path.as_posix()}", colClasses = "numeric")')
        return process

    return lambda: run(started(), code)


def _bent(rng: np.random.Generator, rows: int, columns: int) -> pl.DataFrame:
    """The first column's effect is straight, and each later one bends more."""
    X = rng.uniform(size=(columns, rows))
    y = sum(np.sin(3 * k * x) + x for k, x in enumerate(X, columns == 1)) + rng.standard_normal(rows)
    return pl.DataFrame({f"x{k}": x for k, x in enumerate(X)} | {"y": y})


def jobs(rng: np.random.Generator) -> Iterator[Job]:
    sizes = [
        (200, 1, 'gam({}, method = "REML"', 1.0, 0.5),
        (1_500_000, 5, "bam({}, discrete = TRUE", 0.25, 0.1),
    ]
    for rows, count, call, must, goal in sizes if shutil.which("Rscript") else ():
        data = cache(partial(_bent, rng, about(rng, rows), count))
        formula = "y ~ " + " + ".join(f"s(x{k}, k=20)" for k in range(count))
        peer = _in_r(data, call.format(formula.replace(")", ', bs="ps")')) + ", data = d)")
        fit = partial(lambda formula, data: lsqkit.fit(formula, data()), formula, data)
        yield Job(f"{count} smooths, {rows:,} rows", "formula", fit, {f"mgcv {call[:3]}": peer}, must, goal)

    wide = cache(partial(_bent, rng, about(rng, 1_000_000), 50))
    peers = {"one fit": lambda: lsqkit.fit("y ~ .", wide())}
    yield Job(
        "stepwise, 50 terms", "formula", lambda: lsqkit.stepwise("y ~ .", wide(), "bic"), peers, 2.0, 1.5
    )

    X = rng.standard_normal((about(rng, 50_000), about(rng, 100)))
    y = (X[:, :10] + rng.standard_normal((len(X), 10))).argmax(axis=1)
    for name, parameters in (
        ("RidgeClassifier", {}),
        ("RidgeClassifierCV", {}),
        ("RidgeClassifierCV", {"cv": 5}),
    ):
        own, peer = (partial(getattr(each, name)(**parameters).fit, X, y) for each in (ours, linear_model))
        yield Job(
            f"{name}, 10 classes" + ", 5 folds" * bool(parameters), "estimator", own, {"scikit-learn": peer}
        )
