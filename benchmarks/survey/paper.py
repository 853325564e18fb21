"""A paper's forty specifications: 10 outputs on 4 nested sets of terms, with two absorbed factors."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import pyfixest

import lsqkit
from survey import Job, about

OUTPUTS = [f"y{k}" for k in range(10)]
STEPS = ["x0", "x1 + x2", "x3 + x4", "x5 + x6 + x7"]
FORMULAS = [f"{y} ~ {' + '.join(STEPS[:k])} | firm + year" for y in OUTPUTS for k in range(1, 5)]
MULTIPLE = f"{' + '.join(OUTPUTS)} ~ csw({', '.join(STEPS)}) | firm + year"


def _job(rng: np.random.Generator, rows: int) -> Job:
    firm, year = np.divmod(np.arange(rows - rows % 20), 20)
    effects = rng.standard_normal(rows)[firm] + year / 20
    columns = {f"x{k}": rng.standard_normal(len(firm)) + effects / 2 for k in range(8)}
    columns |= {y: columns["x0"] + effects + rng.standard_normal(len(firm)) for y in OUTPUTS}
    data = pl.DataFrame({**columns, "firm": firm, "year": year})
    frame = data.to_pandas()

    def ours() -> list[float]:
        return sorted(fit.std_error[0] for fit in lsqkit.fit_each(FORMULAS, data, cluster="firm"))

    def theirs() -> list[float]:
        fits = pyfixest.feols(MULTIPLE, frame, vcov={"CRV1": "firm"}, store_data=False, lean=True)
        return sorted(fit.se()["x0"] for fit in fits.to_list())

    return Job("40 specifications, clustered", f"{len(data):,} rows", ours, {"pyfixest": theirs}, 1e-6)


def jobs(rng: np.random.Generator) -> Iterator[Job]:
    for rows in 5_000, 250_000:
        yield _job(rng, about(rng, rows))
