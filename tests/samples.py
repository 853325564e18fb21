"""Seeded tables, and comparisons of fits."""

from dataclasses import replace

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

from lsqkit.solvers.choice import Method, choose_solver


def table(seed=0, rows=120):
    """Numbers x, z and u; factors g, h and k; outputs y, y2 and y3; weights w, counts c and clusters id."""
    rng = np.random.default_rng(seed)
    x, z, u = rng.uniform(1, 5, rows), rng.standard_normal(rows), rng.uniform(-1, 1, rows)
    g, h, k = (rng.permutation(np.resize(list(levels), rows)) for levels in ("abc", "pq", "rst"))
    noise = rng.standard_normal((3, rows))
    y = 1 + 2 * x - z + (g == "b") + noise[0] * (1 + u**2)
    columns = {
        "x": x,
        "z": z,
        "u": u,
        "g": g,
        "h": h,
        "k": k,
        "y": y,
        "y2": z + noise[1] + noise[0],
        "y3": x * z + noise[2],
    }
    return pl.DataFrame(
        columns
        | {"w": rng.uniform(0.2, 5, rows), "c": rng.integers(0, 4, rows), "id": rng.integers(0, 12, rows)}
    )


def on_dummies(data, absorbed, weighted=False):
    """The columns of x + z + g, then an intercept and the absorbed factors' dummies; and the rows.

    If `weighted`, the rows are repeated by c, and the columns scaled by √w. Singletons are dropped.
    """
    rows = data[np.arange(len(data)).repeat(data["c"])] if weighted else data
    factors = [term.rstrip("]").split("[") for term in absorbed.split(" + ") if term]
    for name, *_ in factors * 3:
        rows = rows.filter(pl.len().over(name.split("^")) > 1)
    columns = [rows["x", "z"], rows["g"] == "b", rows["g"] == "c", np.ones(len(rows))]
    for name, *slopes in factors:
        dummies = rows.select(pl.concat_str(name.split("^"), separator=" ")).to_dummies().to_numpy()
        columns += [dummies, *(dummies * rows[[slope]].to_numpy() for slope in slopes)]
    return np.column_stack(columns) * (np.sqrt(rows[["w"]].to_numpy()) if weighted else 1.0), rows


def close(found, expected, rtol=1e-10, atol=0.0):
    np.testing.assert_allclose(np.asarray(found, float), np.asarray(expected, float), rtol=rtol, atol=atol)


def same_table(found, expected, rtol=1e-10):
    assert_frame_equal(found, expected, rel_tol=rtol, abs_tol=1e-14)


def same_fit(found, expected, rtol=1e-11):
    assert found.terms == expected.terms
    close(found.coef, expected.coef, rtol)
    close(found.std_error, expected.std_error, rtol)
    same_table(found.statistics(), expected.statistics(), 100 * rtol)


def noted(fit, *words):
    return any(all(word in note for word in words) for note in fit.notes)


def forced(method=None, **fields):
    """A stand-in for `choose_solver`. Float64 sums still fall back on exact ones."""

    def choose(shape, spec):
        plan = choose_solver(shape, spec)
        if method is not None:
            plan = replace(
                plan, method=method, fallback=Method.EXACT_SUMS if method is Method.FLOAT64_SUMS else None
            )
        return replace(plan, **fields)

    return choose


class OnlyArrow:
    """A table of some library that lsqkit does not know."""

    def __init__(self, table):
        self._table = table

    def __arrow_c_stream__(self, requested_schema=None):
        return self._table.__arrow_c_stream__(requested_schema)
