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
    @cache
    def data() -> pl.DataFrame:
        rows = about(rng, 1_000_000)
        terms, cluster = rng.standard_normal((len(TERMS), rows)), rng.integers(50, size=rows)
        y = terms[1:].sum(axis=0) + rng.standard_normal(rows) + rng.standard_normal(50)[cluster]
        return pl.DataFrame({"y": y, "g": cluster, **dict(zip(TERMS, terms, strict=True))})

    frame = cache(lambda: data().to_pandas())
    jackknife = {"pyfixest, CR3": lambda: pyfixest.feols(FORMULA, frame(), vcov={"CRV3": "g"}).se()}
    for se in "cr2", "cr3":
        yield Job(
            f"{se}, 50 clusters",
            "polars",
            lambda se=se: lsqkit.fit(FORMULA, data(), cluster="g", se=se).coefficients(),
            jackknife,
            must=0.1,
            goal=0.05,
        )
    yield Job(
        "9,999 wild draws, 50 clusters",
        "polars",
        lambda: lsqkit.fit(FORMULA, data(), cluster="g").bootstrap("x0 = 0", data()),
        {
            "pyfixest": lambda: pyfixest.feols(FORMULA, frame(), vcov={"CRV1": "g"}).wildboottest(
                9999, param="x0", seed=0
            )
        },
        must=0.25,
        goal=0.125,
    )
