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
            ["Rscript", "-e", _SERVE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=tempfile.gettempdir(),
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
    sizes = [(200, 1, 'gam({}, method = "REML"'), (1_500_000, 5, "bam({}, discrete = TRUE")]
    for typical, count, call in sizes if shutil.which("Rscript") else ():
        rows = about(rng, typical)
        data = cache(partial(_bent, rng, rows, count))
        formula = "y ~ " + " + ".join(f"s(x{k}, k=20)" for k in range(count))
        peer = _in_r(data, call.format(formula.replace(")", ', bs="ps")')) + ", data = d)")
        fit = partial(lambda formula, data: lsqkit.fit(formula, data()), formula, data)
        yield Job("Smooths by REML", f"{rows:,} × {count}", fit, {f"mgcv `{call[:3]}`": peer})

    for rows in about(rng, 500), about(rng, 1_000_000):
        wide = _bent(rng, rows, 50)
        peers = {"one fit of ours": partial(lsqkit.fit, "y ~ .", wide)}
        yield Job(
            "Stepwise selection", f"{rows:,} × 50", partial(lsqkit.stepwise, "y ~ .", wide, "bic"), peers
        )

    for rows in about(rng, 1_000), about(rng, 50_000):
        X = rng.standard_normal((rows, about(rng, 100)))
        y = (X[:, :10] + rng.standard_normal((rows, 10))).argmax(axis=1)
        own, peer = (partial(each.RidgeClassifierCV(cv=5).fit, X, y) for each in (ours, linear_model))
        yield Job("A ridge classifier by five folds", f"{rows:,} × {X.shape[1]}", own, {"scikit-learn": peer})
