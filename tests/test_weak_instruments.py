"""The statistics of weak instruments, against the regressions that define them."""

import numpy as np
import polars as pl
import pytest
from samples import close, same_table, table
from scipy import linalg

import lsqkit

ERRORS = [
    {},
    {"se": "hc3", "weights": "w"},
    {"cluster": "id", "counts": "c"},
    {"cluster": "id", "se": "cr2"},
    {"se": "hac", "lags": 2},
    {"se": "conley", "location": ["x", "u"], "cutoff": 15},
]
pytestmark = pytest.mark.filterwarnings("ignore::lsqkit.LsqkitWarning")


def rows(strength=1.0, invalid=0.0, seed=0):
    v1, v2, v3, shared, own = np.random.default_rng(seed + 100).standard_normal((5, 240))
    d = strength * (v1 + v2 / 2) + shared
    columns = {"v1": v1 + 50, "v2": v2, "v3": v3, "d": d + 1000, "d2": v3 + v2 + own}
    return table(2, 240).with_columns(**columns).with_columns(pl.col("y", "y2") + d + shared + invalid * v2)


@pytest.mark.parametrize("options", ERRORS)
@pytest.mark.parametrize("absorbed", ["", " | k"])
def test_the_first_stage_and_the_reduced_form(options, absorbed, tmp_path):
    data = rows()
    lsqkit.fit(f"y + y2 ~ x + g{absorbed} | d + d2 ~ v1 + v2 + v3", data, **options).save(
        tmp_path / "fit.json"
    )
    fit = lsqkit.load(tmp_path / "fit.json")
    first, reduced = (
        lsqkit.fit(f"{left} ~ x + g + v1 + v2 + v3{absorbed}", data, **options)
        for left in ("d + d2", "y + y2")
    )
    same_table(fit.first_stage(0.9), first.coefficients(0.9), 1e-8)
    found = fit.instrument_tests()
    assert found["test"].to_list()[:6] == ["first_stage"] * 2 + [
        "wu_hausman",
        "sargan",
        "cragg_donald",
        "anderson_rubin",
    ]
    close(
        found.filter(test="anderson_rubin")["statistic", "df_den", "p"],
        reduced.test("v1", "v2", "v3")["f", "df_den", "p"],
        1e-8,
    )
    short = lsqkit.fit(f"d + d2 ~ x + g{absorbed}", data, **options)
    explained = short.residual_cov * short.df_resid - first.residual_cov * first.df_resid
    close(
        found.filter(test="cragg_donald")["statistic"], linalg.eigvalsh(explained, first.residual_cov)[0] / 3
    )


@pytest.mark.parametrize("options", ERRORS)
def test_the_effective_f(options):
    data = rows()
    first = lsqkit.fit("d ~ x + v1 + v2", data, **options)
    products, coef = lsqkit.fit("v1 + v2 ~ x", data, **options).residual_cov, first.coef[-2:]
    found = lsqkit.fit("y ~ x | d ~ v1 + v2", data, **options).instrument_tests().filter(test="effective_f")
    close(found["statistic"], coef @ products @ coef / np.trace(first.coef_cov[-2:, -2:] @ products), 1e-9)
    assert found["term", "p"].row(0) == ("d", None)


@pytest.mark.parametrize("options", ERRORS)
@pytest.mark.parametrize("absorbed", ["", " | k"])
def test_the_set_ends_where_the_test_rejects(options, absorbed):
    data = rows()
    found = lsqkit.fit(f"y + y2 ~ x{absorbed} | d ~ v1 + v2", data, **options).anderson_rubin(data, 0.99)
    assert found["output", "term"].rows() == [("y", "d"), ("y2", "d")]
    for output, _, *ends in found.rows():
        for end in ends:
            reduced = lsqkit.fit(f"I({output} - ({end!r}) * d) ~ x + v1 + v2{absorbed}", data, **options)
            close(reduced.test("v1", "v2")["p"], 0.01, 1e-7)


def test_the_set_may_be_unbounded_or_empty():
    shapes, values = set(), np.tan(np.linspace(-1.57, 1.57, 150))
    for data in rows(invalid=5), *(rows(0.07, seed=seed) for seed in range(12)):
        ends = lsqkit.fit("y ~ x | d ~ v1 + v2", data, se="hc1").anderson_rubin(data)[:, 2:].to_numpy()
        outputs = {f"at{k}": data["y"] - value * data["d"] for k, value in enumerate(values)}
        p = lsqkit.fit(f"{' + '.join(outputs)} ~ x + v1 + v2", data.with_columns(**outputs), se="hc1").test(
            "v1", "v2"
        )["p"]
        assert (
            ((ends[:, :1] <= values) & (values <= ends[:, 1:])).any(axis=0) == (p > 0.05).to_numpy()
        ).all()
        shapes.add((len(ends), int(np.isinf(ends).sum())))
    assert shapes >= {(0, 0), (1, 2), (2, 2)}


def test_refusals():
    data = rows()
    with pytest.raises(lsqkit.OptionError, match="no instruments"):
        lsqkit.fit("y ~ x", data).first_stage()
    with pytest.raises(lsqkit.OptionError, match="one instrumented term"):
        lsqkit.fit("y ~ x | d + d2 ~ v1 + v2", data).anderson_rubin(data)
    with pytest.raises(lsqkit.DataError, match="rows that were fitted"):
        lsqkit.fit("y ~ x | d ~ v1", data).anderson_rubin(data.with_columns(v1="v2"))
