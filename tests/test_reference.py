"""Against NIST's certified values and R's answers, where that data is present.

test_classic_problems.py and test_every_statistic.py cover the same ground without it.
"""

import json
import warnings
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import lsqkit

LINEAR = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *(f"Wampler{k}" for k in range(1, 6))]
ANOVA = ["SiRstv", "AtmWtAg", *(f"SmLs0{k}" for k in range(1, 10))]
R_CASES = [
    *("aliased", "bs", "cluster", "empty_cell", "frequency_weights", "interaction", "log_offset"),
    *("missing", "multi_output", "no_intercept", "plain", "poly", "precision_weights"),
]


def certified_digits(found, certified):
    pairs = [(Decimal(float(a)), Decimal(b)) for a, b in zip(found, certified, strict=True) if Decimal(b)]
    return -np.log10(max([1e-15, *(float(abs((a - b) / b)) for a, b in pairs)]))


def nist(reference, name):
    case, ceiling = (
        json.loads((reference / "nist" / f"{file}.json").read_text())[name]
        for file in ("certified", "ceiling")
    )
    terms = f"poly(x, {case['degree']}, raw=True)" if "degree" in case else " + ".join(case["columns"])
    formula = f"y ~ {int(case['intercept'])} + {terms.replace('group', 'C(group)')}"
    return lsqkit.fit(formula, reference / "nist" / f"{name}.csv"), case, ceiling


@pytest.mark.parametrize("name", LINEAR)
def test_nist_linear_reaches_the_ceiling(reference, name):
    fit, case, ceiling = nist(reference, name)
    assert certified_digits(fit.coef, case["coef"]) >= ceiling["coef"] - 0.5
    assert certified_digits(fit.std_error, case["std_error"]) >= ceiling["std_error"] - 0.5


@pytest.mark.parametrize("name", ANOVA)
def test_nist_anova_reaches_the_ceiling(reference, name):
    fit, case, ceiling = nist(reference, name)
    row = fit.statistics().row(0, named=True)
    for ours, theirs in ("f_statistic", "f_statistic"), ("r2", "r_squared"), ("sigma", "residual_sd"):
        assert certified_digits([row[ours]], [case[theirs]]) >= ceiling[theirs] - 0.5
    assert certified_digits([fit.anova()["f"][0]], [case["f_statistic"]]) >= ceiling["f_statistic"] - 0.5


class Case:
    """Each `take` ticks off one of R's keys."""

    def __init__(self, folder):
        self.expected = json.loads((folder / "expected.json").read_text())
        self.left = set(self.expected) - {
            "source",
            "formula",
            "options",
            "notes",
            "r_4_2_2_summary_with_offset",
        }
        self.data, self.new = folder / "data.csv", folder / "new.csv"
        self.options = {name: value for name, value in self.expected["options"].items() if name != "cluster"}

    def fit(self, **more):
        return lsqkit.fit(self.expected["formula"], self.data, **self.options, **more)

    def take(self, key):
        self.left.discard(key)
        return self.expected.get(key)

    def agree(self, key, found):
        if (expected := self.take(key)) is not None:
            close(found() if callable(found) else found, expected, key)


def close(found, expected, label=""):
    expected = np.array(expected, float)
    np.testing.assert_allclose(
        np.asarray(found, float).reshape(expected.shape), expected, rtol=1e-8, err_msg=label
    )


@pytest.mark.parametrize("name", R_CASES)
def test_every_key_agrees_with_r(reference, name):
    case = Case(reference / "r" / name)
    fit, m = case.fit(), len(case.take("outputs") or [1])
    assert len(fit.terms) == len(case.take("terms"))
    assert [list(found.names) for found in fit._model.encoder.levels.values()] == [
        list(map(str, levels)) for levels in case.take("levels").values()
    ]
    coefficients, statistics, rows = fit.coefficients(), fit.statistics(), fit.diagnostics(case.data)
    for key in ("coef", "std_error", "n", "rank", "df_resid", "residual_cov", "loglik"):
        case.agree(key, getattr(fit, key))
    for key in ("t", "p", "conf_low", "conf_high"):
        case.agree(key, coefficients[key].to_numpy().reshape(m, -1).T)
    for key in ("sigma", "rss", "r2", "adj_r2", "f_statistic", "f_pvalue", "aic", "bic"):
        case.agree(key, statistics[key])
    for key in ("fitted", "cooks_distance", "rstudent"):
        case.agree(key, rows[key])
    case.agree("leverage", rows["leverage"][::m])
    case.agree("n_rows", len(rows) / m)
    case.agree("aliased", np.isnan(fit.coef))
    case.agree("f_df", [fit.rank - ("Intercept" in fit.terms), fit.df_resid])
    case.agree(
        "press",
        lambda: lsqkit.compare([case.expected["formula"]], case.data, **case.options)["loo_mse"] * fit.n,
    )
    for se in ("hc0", "hc1", "hc2", "hc3"):
        case.agree(f"se_{se}", case.fit(se=se).std_error)
    if cluster := case.expected["options"].get("cluster"):
        case.agree("se_cluster", case.fit(cluster=cluster).std_error)
        assert f"({case.take('n_clusters')} clusters)" in str(case.fit(cluster=cluster))

    tables = {"anova_type1": lambda: fit.anova(1), "anova_type2": fit.anova, "vif": fit.vif}
    for key, table in tables.items():
        for column, expected in (case.take(key) or {}).items():
            if column != "term":
                close(table()[column], expected, f"{key} {column}")
    for term in case.take("manova_type2") or []:
        for test, *found in fit.manova().filter(term=term["term"]).drop("term").iter_rows():
            close(found, [term[test][key] for key in ("stat", "f", "df_num", "df_den", "p")], test)

    with warnings.catch_warnings(action="ignore", category=lsqkit.LsqkitWarning):
        own = fit.intervals(case.new).rename(lambda name: f"{name}_weighted")
        unit = fit.intervals(case.new, weights=1.0)
        close(fit.predict(case.new), case.expected["predictions"]["fit"])
    for key, expected in case.take("predictions").items():
        close(pl.concat([unit, own], how="horizontal")[key], expected, key)
    assert not case.left
