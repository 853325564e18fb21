"""The remedies for few clusters, each as a whole fit. Conley's errors have no quick peer in Python."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import polars as pl
import pyfixest

import lsqkit
from survey import Job, about

TERMS = [f"x{k}" for k in range(8)]
FORMULA = f"y ~ {' + '.join(TERMS)}"


def jobs(rng: np.random.Generator) -> Iterator[Job]:
    for size in 10_000, 1_000_000:
        yield from _few_clusters(rng, about(rng, size))


def _few_clusters(rng: np.random.Generator, rows: int) -> Iterator[Job]:
    @cache
    def data() -> pl.DataFrame:
        terms, cluster = rng.standard_normal((len(TERMS), rows)), rng.integers(50, size=rows)
        y = terms[1:].sum(axis=0) + rng.standard_normal(rows) + rng.standard_normal(50)[cluster]
        return pl.DataFrame({"y": y, "g": cluster, **dict(zip(TERMS, terms, strict=True))})

    frame, size = cache(lambda: data().to_pandas()), f"{rows:,} rows, 50 clusters"
    jackknife = {"pyfixest, CR3": lambda: pyfixest.feols(FORMULA, frame(), vcov={"CRV3": "g"}).se()}
    for se in "cr2", "cr3":
        yield Job(
            f"Fit with {se.upper()} errors",
            size,
            lambda se=se: lsqkit.fit(FORMULA, data(), cluster="g", se=se).coefficients(),
            jackknife,
        )
    yield Job(
        "Fit, and a wild bootstrap of 9,999 draws",
        size,
        lambda: lsqkit.fit(FORMULA, data(), cluster="g").bootstrap("x0 = 0", data()),
        {
            "pyfixest": lambda: pyfixest.feols(FORMULA, frame(), vcov={"CRV1": "g"}).wildboottest(
                9999, param="x0", seed=0
            )
        },
    )
