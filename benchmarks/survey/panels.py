"""Absorbed factors and clusters. People are seen for 10 years, and there is a firm for every 23 of them.

In `simple` each row's firm is random, and in `ring` row r has firm r mod the number of firms. In `market`
firm sizes are Pareto, and 15% of people move each year, nearly all to a nearby firm.
"""

from collections.abc import Iterator
from functools import cache, partial

import fereg
import numpy as np
import polars as pl
import within

import lsqkit
from survey import Job, about

YEARS = 10
FACTORS = ["person", "firm", "year"]


def _market(rng: np.random.Generator, people: int, firms: int) -> np.ndarray:
    sizes = 1 + rng.pareto(1.2, firms)
    draw = partial(rng.choice, firms, people, p=sizes / sizes.sum())
    years = [draw()]
    for _ in range(YEARS - 1):
        near = (years[-1] + rng.integers(1, 11, people) * rng.choice([-1, 1], people)) % firms
        moved = np.where(rng.random(people) < 0.98, near, draw())
        years.append(np.where(rng.random(people) < 0.15, moved, years[-1]))
    return np.column_stack(years).ravel()


def panel(rng: np.random.Generator, design: str, rows: int, terms: int = 1) -> pl.DataFrame:
    people = rows // YEARS
    rows, firms = people * YEARS, people // 23
    person, year = np.divmod(np.arange(rows), YEARS)
    if design == "market":
        firm = _market(rng, people, firms)
    else:
        firm = rng.integers(firms, size=rows) if design == "simple" else np.arange(rows) % firms
    effects = rng.standard_normal(people)[person] + rng.standard_normal(firms)[firm] + year / YEARS
    columns = {f"x{k}": rng.standard_normal(rows) + effects / 2 for k in range(terms)}
    y = columns["x0"] + effects + rng.standard_normal(rows)
    return pl.DataFrame({"y": y, **columns, "person": person, "firm": firm, "year": year})


def _by_within(data: pl.DataFrame, terms: list[str]) -> np.ndarray:
    codes = data.select(pl.col(FACTORS).cast(pl.UInt32)).to_numpy()
    left = np.asarray(within.solve_batch(codes, data.select("y", *terms).to_numpy()).demeaned)
    return np.linalg.solve(left[:, 1:].T @ left[:, 1:], left[:, 1:].T @ left[:, 0])


def jobs(rng: np.random.Generator) -> Iterator[Job]:
    def job(name, make, must=None, goal=0.5, terms=1, formula="y ~ {} | person + firm + year", cluster=None):
        data, names = cache(make), [f"x{k}" for k in range(terms)]
        formula, errors = formula.format(" + ".join(names)), {"CRV1": "+".join(cluster)} if cluster else "iid"
        peers = {"fereg": lambda: fereg.feols(formula, data(), vcov=errors).se()}
        if formula.endswith(" + ".join(FACTORS)) and not cluster and "text" not in name:
            peers["within"] = lambda: _by_within(data(), names)
        return Job(
            name, "polars", lambda: lsqkit.fit(formula, data(), cluster=cluster).std_error, peers, must, goal
        )

    def shuffled(design: str, rows: int) -> pl.DataFrame:
        return panel(rng, design, rows).sample(fraction=1, shuffle=True, seed=0)

    rows = about(rng, 5_000_000)
    for design in "simple", "ring", "market":
        yield job(f"{design}, sorted", partial(panel, rng, design, rows), must=0.67, goal=0.4)
        yield job(f"{design}, shuffled", partial(shuffled, design, rows), must=1.0)
        yield job(f"{design}, 10,000 rows", partial(panel, rng, design, about(rng, 10_000)))
        yield job(f"{design}, 10 terms", partial(panel, rng, design, rows // 2, 10), terms=10)

    simple, text = partial(panel, rng, "simple", rows), pl.col("person", "firm").cast(pl.String)
    yield job("text keys", lambda: simple().with_columns(text))
    yield job("one factor", simple, formula="y ~ {} | firm")
    yield job("combined factors", simple, formula="y ~ {} | person + firm^year")
    yield job("a slope for each person", simple, formula="y ~ {} | firm + person[year]")
    yield job("clustered by firm", simple, cluster=["firm"])
    yield job("clustered in two ways", simple, cluster=["person", "firm"])
    instrumented = "y ~ {} | person + firm + year | x1 ~ x2"
    yield job(
        "instruments", lambda: simple(3).with_columns(x1=pl.col("x1") + pl.col("x2")), formula=instrumented
    )

    def clusters() -> pl.DataFrame:
        data = panel(rng, "simple", about(rng, 2_000_000), 3)
        return data.with_columns(person=rng.integers(len(data) // 5, size=len(data)))

    yield job("400,000 clusters", clusters, must=0.5, terms=3, formula="y ~ {}", cluster=["person"])
