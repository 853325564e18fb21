"""Questions to a fit of about 1,000 terms. None should cost more than the fit did."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np
import polars as pl

import lsqkit
from survey import Job, about


def jobs(rng: np.random.Generator) -> Iterator[Job]:
    rows, levels = about(rng, 50_000), about(rng, 1_000)
    sizes = {"a": levels // 25, "b": 25, "g": levels, "h": 5}
    numbers = [f"x{k}" for k in range(levels)]

    @cache
    def data(wide: bool) -> pl.DataFrame:
        size = rows // 5 if wide else rows
        columns = {name: rng.standard_normal(size) for name in ["y", "x", *(numbers if wide else [])]}
        factors = {name: rng.integers(count, size=size) for name, count in sizes.items()}
        return pl.DataFrame(columns | factors).cast(dict.fromkeys(factors, pl.String))

    for shape, formula, factor, wide in [
        ("two crossed factors", "y ~ a * b + x", "a", False),
        ("one factor", "y ~ g + x", "g", False),
        ("numeric columns", f"y ~ h + x + {' + '.join(numbers)}", "h", True),
    ]:
        fit = partial(lambda formula, wide: lsqkit.fit(formula, data(wide)), formula, wide)
        questions = {
            "means": lambda fitted, _, factor=factor: fitted.means(factor),
            "pairwise": lambda fitted, _, factor=factor: fitted.pairwise(factor),
            "slopes": lambda fitted, table, factor=factor: fitted.slopes(["x", factor], table),
            "anova(2)": lambda fitted, _: fitted.anova(2),
            "anova(3)": lambda fitted, _: fitted.anova(3),
        }
        fitted = cache(fit)
        for name, ask in questions.items():
            ours = partial(lambda ask, fitted, wide: ask(fitted(), data(wide)), ask, fitted, wide)
            yield Job(f"{name}, {shape}", "formula", ours, {"the fit": fit}, must=1.0)
