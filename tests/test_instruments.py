"""Two-stage least squares against exact arithmetic, and its tests against their own regressions."""

import exact
import numpy as np
import polars as pl
import pytest
from samples import close, noted, same_fit, same_table, table

import lsqkit

FORMULA = "y + y2 ~ x | d + e ~ z1 + z2 + k"


def market(seed=0, rows=150, strength=1.0):
    rng = np.random.default_rng(seed)
    x, z1, z2, u, v, noise = rng.standard_normal((6, rows))
    k, firm = rng.choice(list("rst"), rows), rng.integers(0, 15, rows)
    d, e = strength * (z1 + (k == "s")) + x + u + firm / 5, strength * (z2 - z1) + v
    columns = {"x": x, "z1": z1, "z2": z2, "k": k, "d": d, "e": e, "firm": firm, "t": np.arange(rows)}
    columns |= {"y": 1 + x + 2 * d - e + u * (1 + z1**2) + noise, "y2": d + v + noise + firm}
    return pl.DataFrame(columns | {"w": rng.uniform(0.3, 3, rows), "c": rng.integers(0, 3, rows)})


def matrices(data):
    X = np.column_stack([np.ones(len(data)), data["x", "d", "e"]])
    return X, np.column_stack([X[:, :2], data["z1", "z2"], data["k"] == "s", data["k"] == "t"])


@pytest.mark.parametrize(
    ("unit", "offset", "strength"), [(1, 0, 1), (1e-9, 0, 1), (1, 1e9, 1), (1e6, 1e3, 1e-3)]
)
def test_against_exact_arithmetic(unit, offset, strength, small_batches):
    data = market(rows=50, strength=strength).with_columns(
        pl.col("d", "z1", "y") * unit + offset, pl.col("x") - offset
    )
    X, Z = map(exact.matrix, matrices(data))
    W = exact.matrix(np.diag(data["w"]))
    projected = W * Z * (Z.transpose() * W * Z).solve(Z.transpose() * W * X)
    bread = (projected.transpose() * X).inv()
    fit, robust = (lsqkit.fit(FORMULA, data, weights="w", se=se) for se in ("classical", "hc1"))
    assert fit.terms == ["Intercept", "x", "d", "e"]
    for k, output in enumerate(fit.outputs):
        y = exact.matrix(data[[output]].to_numpy())
        coef = bread * projected.transpose() * y
        residuals = y - X * coef
        errors = np.sqrt(exact.floats(bread * (residuals.transpose() * W * residuals)[0, 0]).diagonal() / 46)
        assert 13 <= fit.digits <= exact.digits(fit.coef[:, k], exact.floats(coef)[:, 0], errors) + 0.1
        close(fit.std_error[:, k], errors, 1e-13)
        scores = exact.floats(projected * bread) * exact.floats(residuals)
        close(robust.std_error[:, k], np.sqrt((scores**2).sum(axis=0) * 50 / 46), 1e-11)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"se": "hc1"},
        {"se": "hc3"},
        {"cluster": "firm"},
        {"se": "hac", "lags": 3, "time": "t"},
        {"counts": "c"},
    ],
)
def test_the_tests_are_those_of_their_regressions(options, small_batches):
    data, options = market(), options | {"weights": "w"}
    fit = lsqkit.fit(FORMULA, data, **options)
    found = fit.instrument_tests().filter(output="y2").head(4)
    assert found["test"].to_list() == ["first_stage", "first_stage", "wu_hausman", "sargan"]
    assert found["term"].to_list() == ["d", "e", None, None]

    first = lsqkit.fit("d + e ~ x + z1 + z2 + k", data, **options)
    left = data.hstack(pl.from_numpy(first.residuals(data), ["left_d", "left_e"]))
    expected = pl.concat(
        [
            first.test(*(f"{term} = 0" for term in first.terms[2:])),
            lsqkit.fit("y2 ~ x + d + e + left_d + left_e", left, **options).test("left_d = 0", "left_e = 0"),
        ]
    )
    close(found["statistic", "df_num", "df_den", "p"][:3], expected["f", "df_num", "df_den", "p"], 1e-9)

    (X, Z), u = matrices(data), fit.residuals(data)[:, 1]
    if options.keys() <= {"weights", "counts"}:
        own = lsqkit.fit("u ~ x + z1 + z2 + k", data.with_columns(u=u), **options)
        close(found["statistic"][3], own.n * own.statistics()["r2"][0])
    elif "lags" not in options:
        # Hansen's J is the least value of the efficient GMM objective.
        Z = Z * data[["w"]].to_numpy()
        scores = Z * u[:, None]
        scores = np.eye(15)[data["firm"]].T @ scores if "cluster" in options else scores
        root = np.linalg.cholesky(scores.T @ scores)
        close(
            found["statistic"][3],
            np.linalg.lstsq(np.linalg.solve(root, Z.T @ X), np.linalg.solve(root, Z.T @ u))[1][0],
        )
    assert found["df_num", "df_den"].row(3) == (2, None)


@pytest.mark.parametrize("options", [{}, {"se": "hc1"}, {"se": "driscoll_kraay", "time": "t", "lags": 2}])
def test_absorbed_factors_are_as_dummies(options, small_batches):
    data = market()
    absorbed = lsqkit.fit("y + y2 ~ x | firm | d + e ~ z1 + z2 + k", data, **options)
    dummies = lsqkit.fit("y + y2 ~ C(firm) + x | d + e ~ z1 + z2 + k", data, **options)
    close(absorbed.coef, dummies.coef[-3:])
    close(absorbed.std_error, dummies.std_error[-3:])
    same_table(absorbed.instrument_tests(), dummies.instrument_tests(), 1e-9)
    close(absorbed.predict(data.drop("z1", "z2", "k")), dummies.predict(data))


def test_predicting_needs_no_instruments_and_saving_keeps_the_tests(tmp_path):
    data = market()
    fit = lsqkit.fit(FORMULA, data, cluster="firm")
    fit.save(tmp_path / "fit.json")
    loaded = lsqkit.load(tmp_path / "fit.json")
    same_fit(loaded, fit)
    same_table(loaded.instrument_tests(), fit.instrument_tests())
    close(loaded.predict(data["x", "d", "e"]), matrices(data)[0] @ fit.coef)
    close(loaded.estimate("d - e")["estimate"], fit.coef[2] - fit.coef[3])
    loaded.report(data, tmp_path / "page.html")
    assert "First-stage F of d" in (tmp_path / "page.html").read_text()


def test_a_dot_leaves_out_the_other_parts_and_aliased_terms_stay_aliased():
    data = market().select("y", "x", "d", "z1", twice=2 * pl.col("x"))
    fit = lsqkit.fit("y ~ . | d ~ z1", data)
    assert fit.terms == ["Intercept", "x", "twice", "d"]
    close(fit.coef, np.insert(lsqkit.fit("y ~ x | d ~ z1", data).coef, 2, np.nan))
    assert fit.instrument_tests()["test"].to_list()[:3] == ["first_stage", "wu_hausman", "cragg_donald"]


def test_weak_instruments_get_a_note():
    assert noted(lsqkit.fit("y ~ x | d ~ z1", market(strength=0.01)), "weak", "for d")
    assert not noted(lsqkit.fit(FORMULA, market(rows=500)), "weak")
    alike = market(rows=500).with_columns(e=pl.col("d") + pl.col("w"))
    assert noted(lsqkit.fit("y ~ x | d + e ~ z1 + k", alike), "tell the terms apart")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x | d + e ~ z1", {}, "Too few instruments to identify e: 1 instrument for 2"),
        ("y ~ x | d ~ x", {}, "Too few instruments"),
        ("y ~ x | d ~ I(2 * x + 1e9)", {}, "Too few instruments"),
        ("y ~ 0 | d ~ 0", {}, "Too few instruments"),
        ("y ~ x | firm | d ~ I(firm^2)", {}, "Too few instruments"),
        ("y ~ x + d | d ~ z1", {}, "d is instrumented"),
        ("y ~ x | d ~ z1", {"ridge": 1}, "ridge= cannot be used with instruments"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(lsqkit.LsqkitError, match=message):
        lsqkit.fit(formula, market(), **options)


def test_a_fit_without_instruments_has_no_tests():
    with pytest.raises(lsqkit.OptionError, match="no instruments"):
        lsqkit.fit("y ~ x", market()).instrument_tests()


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ g + x:g | x ~ z",
        "y ~ I(2 * x) | x + u ~ z + w",
        "y ~ u | id | sin(id) ~ z",
        "y ~ g:h | g ~ z + u",
    ],
)
def test_a_term_that_the_exogenous_terms_span_cannot_be_instrumented(formula):
    with pytest.raises(lsqkit.FormulaError, match="already span"):
        lsqkit.fit(formula, table())


def test_instruments_that_add_nothing_or_everything_are_named():
    assert noted(lsqkit.fit("y ~ u | x ~ z + I(2 * u)", table()), "Left out of the instruments", "I(2 * u)")
    assert noted(lsqkit.fit("y ~ u | x ~ I(x + u)", table()), "explain x exactly")
