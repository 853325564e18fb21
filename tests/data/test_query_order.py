"""A result by row is given or refused by what a query promises, at any size."""

import dask.dataframe as dd
import duckdb
import numpy as np
import polars as pl
import pytest

import lsqkit

ROWS = np.random.default_rng(0).permutation(60)
FRAME = pl.DataFrame({"id": ROWS, "g": ROWS % 7, "x": np.sin(ROWS), "sort_join": ROWS**2})
OTHER = pl.DataFrame({"id": np.arange(60), "y": np.cos(np.arange(60))})
FIT = lsqkit.fit("y ~ x", FRAME.join(OTHER, on="id"))
a, b = FRAME.lazy(), OTHER.lazy()
joined, means = a.join(b, on="id", how="left"), a.group_by("g").agg(m=pl.col("x").mean())
d, e = dd.from_pandas(FRAME.to_pandas(), 3), dd.from_pandas(OTHER.to_pandas(), 2)
connection = duckdb.connect()
connection.from_arrow(FRAME.to_arrow()).create("t")

ORDERED = {
    "filter": a.filter(pl.col("g").is_in(pl.col("g").unique().implode())).head(9),
    "window": a.with_columns(pl.col("x").mean().over("g")).with_row_index(),
    "sort": joined.sort("g", "id"),
    "sort with a dropped key": joined.sort("g", "id").drop("g"),
    "stable sort": a.sort("g", maintain_order=True).select("x"),
    "join": a.join(means, on="g", maintain_order="left"),
    "right join": means.join(a, on="g", maintain_order="right"),
    "as of": a.sort("id").join_asof(b, on="id"),
    "group_by": a.group_by("g", maintain_order=True).mean(),
    "unique": a.unique("g", keep="first", maintain_order=True),
    "sorted values": a.select(pl.col("x").unique()).sort("x"),
    "concat": pl.concat([a, a]),
    "dask filter": d[d.x > d.x.mean()],
    "dask sort": d.merge(e, on="id").sort_values("id"),
    "dask index": d.set_index("id"),
    "duckdb sort": connection.sql("SELECT x, id AS k FROM t ORDER BY g, k DESC"),
    "duckdb top": connection.sql("FROM t ORDER BY id LIMIT 9"),
    "duckdb offset": connection.sql("FROM t LIMIT 9 OFFSET 3"),
}
UNORDERED = {
    "join": joined,
    "semi join": a.join(b, on="id", how="semi"),
    "join after a sort": a.sort("id").join(b, on="id"),
    "join that keeps no order": joined.join(means, on="g", maintain_order="left"),
    "ties": joined.sort("g"),
    "stable sort of no order": joined.sort("g", maintain_order=True),
    "dropped key": joined.sort("g").drop("g"),
    "numbered by chance": joined.with_row_index().sort("index"),
    "chosen by chance": joined.head(9).sort("id"),
    "sample": a.filter(pl.col("g").shuffle() > 2).sort("id"),
    "values": a.select(pl.col("x").unique()),
    "union": pl.union([a, a]),
    "function": a.map_batches(lambda frame: frame),
    "dask merge": d.merge(e, on="id"),
    "dask shuffle": d.shuffle("g"),
    "dask groupby": d.groupby("g").mean(),
    "dask ties": d.sort_values("g"),
    "dask index with ties": d.set_index("g"),
    "duckdb ties": connection.sql("FROM t ORDER BY g"),
    "duckdb dropped key": connection.sql("SELECT x FROM t ORDER BY g"),
    "duckdb sample": connection.sql("FROM t USING SAMPLE 9 ORDER BY id"),
    "duckdb random": connection.sql("FROM t WHERE random() < 0.9"),
}


@pytest.mark.parametrize("name", ORDERED)
def test_a_query_that_promises_an_order(name):
    query = ORDERED[name]
    rows = getattr(query, {"dask": "compute", "duckdb": "pl"}.get(name.split()[0], "collect"))()
    assert FIT.predict(query) == pytest.approx(FIT.coef[0] + FIT.coef[1] * rows["x"].to_numpy(), abs=1e-14)


@pytest.mark.parametrize("name", UNORDERED)
def test_a_query_that_promises_none(name):
    with pytest.raises(lsqkit.OptionError, match="promises no order"):
        FIT.predict(UNORDERED[name])


@pytest.mark.parametrize("options", [{"weights": np.ones(60)}, {"se": "hac"}, {"correlation": "ar1"}])
def test_options_that_need_an_order(options):
    with pytest.raises(lsqkit.OptionError, match="promises no order"):
        lsqkit.fit("y ~ x", joined, **options)
    assert lsqkit.fit("y ~ x", joined.sort("id"), **options).n == 60
