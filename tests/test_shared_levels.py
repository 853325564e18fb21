"""Rows that share their levels are summed together, and sparse rows are not whitened. No digit is lost."""

from itertools import chain

import exact
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from samples import close, same_fit

import lsqkit
from lsqkit.batch.keys import in_cells
from lsqkit.numerics.extended import Extended
from lsqkit.numerics.moments import accumulate
from lsqkit.numerics.rows import Repeated, Rows

pytestmark = pytest.mark.filterwarnings("ignore::lsqkit.LsqkitWarning")


def rational(array):
    return exact.matrix(array.hi) + exact.matrix(array.low)


@pytest.mark.parametrize("unit", [1.0, 1e-190])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("dense", "numbers"), [(0, 0), (1, 1), (11, 10)])
def test_sums_by_cell_keep_27_digits(dense, numbers, weighted, unit, variant):
    rng, n = np.random.default_rng(0), 300
    X, y = Extended(1000 + rng.normal(size=(n, dense))) / 3.0, Extended(rng.normal(size=(n, 1)))
    entries = [None, *(Extended(rng.normal(size=n) * unit) / 7.0 for _ in range(numbers))]
    entries += entries[:2]
    columns = (2 * np.arange(len(entries)) + rng.integers(0, 2, (5, len(entries)))).astype(np.int32)
    codes, weights = rng.integers(0, 4, n, np.int32), rng.uniform(0.1, 9, n) if weighted else None
    sparse = Repeated.of_entries(columns, entries, 2 * len(entries), codes)
    moments = accumulate(Rows(n, (X,), sparse, y, weights))[0].unshifted()

    written = Extended.zeros(n, 2 * len(entries))
    for k, entry in enumerate(entries):
        written[np.arange(n), columns[codes, k]] = 1.0 if entry is None else entry
    parts = [rational(part).tolist() for part in (Extended(np.ones((n, 1))), X, written, y) if part.hi.size]
    scales = [exact.rational(2.0) ** -int(each) for each in moments.exponent]
    Z = [[a * b for a, b in zip(chain(*row), scales, strict=True)] for row in zip(*parts, strict=True)]
    WZ = [[exact.rational(weights[i] if weighted else 1) * z for z in row] for i, row in enumerate(Z)]
    error = exact.floats(rational(moments.gram) - exact.matrix(WZ).transpose() * exact.matrix(Z))
    norms = np.sqrt(moments.squares.hi)
    assert (np.abs(error) <= 1e-27 * np.outer(norms, norms)).all()


@pytest.mark.parametrize("nested", [False, True])
def test_cells_give_back_each_rows_codes(nested):
    rng = np.random.default_rng(0)
    city = rng.integers(0, 900 if nested else 9, 20_000, np.int32)
    parts = [city, city // 3, rng.integers(0, 2, 20_000, np.int32)]
    cells, by_cell = in_cells(parts, [part.max() + 1 for part in parts], entries=3)
    assert len(by_cell[0]) <= 1800
    np.testing.assert_array_equal([own[cells] for own in by_cell], parts)


def experiment(rows, seed=0):
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame(
        {
            "arm": rng.choice(["a", "b", "c"], rows),
            "site": rng.choice(list("pqrst"), rows, p=[0.1, 0.1, 0.2, 0.2, 0.4]),
            "day": rng.integers(0, 2, rows),
            "x": 50 + rng.normal(size=rows),
            "w": rng.uniform(0.2, 5, rows),
            "user": rng.integers(0, 12, rows),
        }
    )
    return frame.with_columns(y=1000 + pl.col("x") + pl.col("w") * rng.normal(size=rows))


def dummies(frame, terms):
    """The design whose columns have these names."""

    def column(part):
        name, _, level = part.removesuffix("]").partition("[")
        name = name.removeprefix("C(").removesuffix(")")
        return pl.col(name).cast(pl.String) == level if level else pl.col(name)

    columns = [np.prod([frame.select(column(p)).to_series() for p in t.split(":")], 0) for t in terms[1:]]
    return exact.with_intercept(np.column_stack(columns).astype(float))


@pytest.mark.parametrize("rows", [90, 700])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("terms", ["arm", "arm + x", "arm * x"])
def test_an_experiment_against_exact_arithmetic(terms, weights, rows):
    frame, formula = experiment(rows, seed=3), f"y ~ {terms} + site + C(day)"
    names = lsqkit.fit(formula, frame).terms
    truth = exact.solve(dummies(frame, names), frame["y"].to_numpy(), weights and frame["w"].to_numpy())
    for power, se in enumerate(["hc0", "hc2", "hc3"]):
        errors = truth.robust_error(power)
        fit = lsqkit.fit(formula, frame, weights=weights, se=se)
        assert exact.digits(fit.coef, truth.coef) > 14.5 and exact.digits(fit.std_error, errors) > 13
        within = lsqkit.fit(f"y ~ {terms} | site + day", frame, weights=weights, se=se)
        places = [names.index(term) for term in within.terms]
        assert exact.digits(within.coef, truth.coef[places], 0.01) > 13
        assert exact.digits(within.std_error, errors[places]) > 12


@pytest.mark.parametrize("options", [{"se": "hc1"}, {"se": "hc3"}, {"cluster": "user"}, {"cluster": "site"}])
@pytest.mark.parametrize("rows", [400, 6000])
@pytest.mark.parametrize("odd", ["nothing", "a lone level", "a lone baseline", "an outlier"])
def test_factors_give_what_their_dummies_give(odd, rows, options):
    frame = experiment(rows).with_columns(y2=pl.col("x") ** 2)
    if "lone" in odd:
        frame[0, "site"] = "z" if "level" in odd else "a"
    elif odd == "an outlier":
        frame[0, "y"] = 1e12
    fit = lsqkit.fit("y + y2 ~ arm + x + site + C(day)", frame, weights="w", **options)
    X = np.array(dummies(frame, fit.terms), float)[:, 1:]
    options = {"cluster": frame[options["cluster"]]} if "cluster" in options else options
    dense = lsqkit.fit_arrays(X, frame["y", "y2"].to_numpy(), weights=frame["w"], **options)
    close(fit.coef, dense.coef, 1e-13)
    close(fit.std_error, dense.std_error, 1e-11)


def test_only_the_rows_of_an_unseen_level_are_not_predicted():
    frame = experiment(2000)
    fit = lsqkit.fit("y ~ arm * x + site", frame.filter(pl.col("site") != "q"))
    predicted = fit.predict(frame)
    np.testing.assert_array_equal(np.isnan(predicted), frame["site"] == "q")
    close(predicted[:5], [fit.predict(frame[k])[0] for k in range(5)], 1e-14)


@pytest.mark.parametrize("group", [70, 400, 5000])
@pytest.mark.parametrize("writer", ["polars", "pyarrow", "no dictionary"])
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(list("tsrqp"))], ids=str)
def test_parquet_in_row_groups_of_any_size(dtype, writer, group, tmp_path, monkeypatch):
    frame, path = experiment(3000).sort("site"), tmp_path / "a.parquet"
    frame = frame.with_columns(
        pl.when(pl.col("user") != k).then(name) for k, name in enumerate(["site", "arm", "day", "y"])
    ).cast({"site": dtype})
    if writer == "polars":
        frame.write_parquet(path, row_group_size=group)
    else:
        pyarrow.parquet.write_table(frame.to_arrow(), path, group, use_dictionary=writer == "pyarrow")
    expected = lsqkit.fit("y ~ arm + site + C(day)", frame, se="hc1")
    monkeypatch.setattr("lsqkit.batch.BATCH_CELLS", 2000)
    same_fit(lsqkit.fit("y ~ arm + site + C(day)", path, se="hc1"), expected)


@pytest.mark.parametrize("longest", ["é" * 6, "é" * 7])
def test_text_is_numbered_by_all_its_bytes(longest, monkeypatch):
    monkeypatch.setattr("lsqkit.data.labels._WORTH_ARROW", 0)
    levels = ["", "a", "a\0", "abcdefghijk", "abcdefghijl", longest]
    table = pa.table({"g": ["unused", *levels, None], "y": np.arange(8.0)})[1:]
    fit = lsqkit.fit("y ~ 0 + g", pl.concat([pl.DataFrame(table)] * 3, rechunk=False)[7:])
    assert fit.coef.tolist() == [1, 2, 3, 4, 5, 6]
