import formulaic
import numpy as np
import polars as pl
import pytest
from samples import close, noted, same_fit, table
from scipy.interpolate import CubicSpline

import lsqkit

DATA = table()
X, Y = DATA["x"].to_numpy(), DATA["y"].to_numpy()
pytestmark = pytest.mark.filterwarnings("ignore:Extrapolating")


def least_squares(columns):
    return np.linalg.lstsq(np.c_[np.ones(len(Y)), columns], Y)[0]


@pytest.mark.parametrize("term", ["poly(x, 4)", "bs(x, df=7)", "bs(x, knots=[2, 3.5], degree=2)", "bs(x)"])
def test_coefficients_and_new_rows_match_formulaic(term, small_batches):
    matrices = formulaic.model_matrix(f"y ~ {term}", DATA.to_pandas())
    coef, new = np.linalg.lstsq(matrices.rhs, Y)[0], pl.DataFrame({"x": [1.5, 4.25]})
    fit = lsqkit.fit(f"y ~ {term}", DATA)
    close(fit.coef, coef)
    close(fit.predict(new), matrices.rhs.model_spec.get_model_matrix(new.to_pandas()) @ coef)


def test_natural_splines_are_straight_beyond_the_data():
    knots = np.quantile(X, np.linspace(0, 1, 5))
    splines = CubicSpline(knots, np.eye(5), bc_type="natural")
    coef, fit = np.linalg.lstsq(splines(X), Y)[0], lsqkit.fit("y ~ ns(x, 4)", DATA)
    close(fit.predict(DATA), splines(X) @ coef)
    close(fit.predict({"x": [9.0]}), (splines(knots[-1]) + (9 - knots[-1]) * splines(knots[-1], 1)) @ coef)


def test_several_variables_go_by_total_degree():
    z = DATA["z"].to_numpy()
    raw = lsqkit.fit("y ~ poly(x, z, degree=2, raw=TRUE)", DATA)
    assert [term[-5:] for term in raw.terms[1:]] == ["[1.0]", "[2.0]", "[0.1]", "[1.1]", "[0.2]"]
    close(raw.coef, least_squares(np.c_[X, X**2, z, X * z, z**2]))
    close(lsqkit.fit("y ~ poly(x, z, 2)", DATA).predict(DATA), raw.predict(DATA))


def test_radial_and_fourier_bases():
    centres = np.linspace(X.min(), X.max(), 5)
    bumps = np.exp(-0.5 * ((X[:, None] - centres) / (centres[1] - centres[0])) ** 2)
    close(lsqkit.fit("y ~ rbf(x, 5)", DATA).coef, least_squares(bumps), 1e-9)
    close(
        lsqkit.fit("y ~ rbf(x, centers=c(2, 4), width=0.5)", DATA).coef,
        least_squares(np.exp(-2 * (X[:, None] - [2, 4]) ** 2)),
    )
    waves = np.c_[np.sin(X), np.cos(X), np.sin(2 * X), np.cos(2 * X)]
    close(lsqkit.fit("y ~ fourier(x, 2, period=2*pi)", DATA).coef, least_squares(waves))


def test_a_wave_that_the_samples_cannot_see_is_aliased():
    fit = lsqkit.fit("y ~ fourier(month, 6, period=12)", {"month": np.arange(120), "y": Y})
    assert fit.rank == 12 and noted(fit, "[sin6] is aliased")


def test_knots_are_exact_quantiles_when_the_values_outnumber_the_histogram(monkeypatch, small_batches):
    monkeypatch.setattr("lsqkit.design.summaries._BUCKETS", 200)
    rng = np.random.default_rng(0)
    x, counts = np.r_[1e9 + rng.standard_normal(700), -rng.exponential(size=300)], rng.integers(1, 4, 1000)
    fit = lsqkit.fit("y ~ ns(x, 6)", {"x": x, "y": rng.standard_normal(1000)}, counts=counts)
    (state,) = fit._model.encoder.design.learned["ns(x, 6)"]
    close(state["knots"], np.quantile(np.repeat(x, counts), np.arange(1, 6) / 6), 1e-15)


def test_batches_do_not_change_what_is_learned(request):
    data = table(rows=2000).sort("x").with_columns(pl.col("u") + 1e9)
    formula = "y ~ poly(x, 6) + g * ns(z, 3) + poly(u, 2) + bs(scale(w), 5)"
    whole = lsqkit.fit(formula, data)
    request.getfixturevalue("small_batches")
    same_fit(lsqkit.fit(formula, data), whole)


def test_training_error_never_rises_with_the_degree():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 2, 30)
    data = {"x": x, "y": np.sin(np.pi * x) + 0.3 * rng.standard_normal(30)}
    fits = [lsqkit.fit(f"y ~ poly(x, {degree})", data) for degree in range(1, 21)]
    assert [fit.rank for fit in fits] == list(range(2, 22))
    assert (np.diff([((data["y"] - fit.predict(data)) ** 2).sum() for fit in fits]) <= 0).all()


@pytest.mark.parametrize("term", ["poly(c, 4)", "scale(one)", "bs(one, 5)", "rbf(one, 3)"])
def test_too_few_distinct_values(term):
    with pytest.raises(lsqkit.DataError, match="distinct values"):
        lsqkit.fit(f"y ~ {term}", DATA.with_columns(one=0.1))


@pytest.mark.parametrize("term", ["poly(., 2)", "rbf(.)"])
def test_the_column_with_too_few_values_is_named(term):
    with pytest.raises(lsqkit.DataError, match=r"distinct values.*The column is one"):
        lsqkit.fit(f"y ~ {term}", DATA["y", "x", "z"].with_columns(one=0.1))


def test_bell_curves_in_several_columns():
    data = table(rows=400).with_columns(y=pl.col("x").sin() * (2 * pl.col("u")).cos())
    fit = lsqkit.fit("y ~ rbf(x, u)", data)
    scaled = np.column_stack(
        [(data[name] - data[name].min()) / np.ptp(data[name].to_numpy()) for name in "xu"]
    )
    centres = np.outer(np.arange(40) + 0.5, [1 / 40, 2**0.5]) % 1
    design = np.column_stack([np.ones(400), np.exp(-20 * ((scaled[:, None] - centres) ** 2).sum(axis=2))])
    close(fit.coef, np.linalg.lstsq(design, data["y"])[0], 1e-8)
    assert fit.loglik > lsqkit.fit("y ~ poly(x, u, degree=4)", data).loglik

    moved = data.reverse().with_columns(x=1e6 * pl.col("x") - 5)
    close(lsqkit.fit("y ~ rbf(x, u, df=40)", moved).coef, fit.coef, 1e-8)
    above, below = (fit.predict(data.with_columns(pl.col("u") + step)) for step in (1e-5, -1e-5))
    close(fit.slopes("u", data)["estimate"], np.mean(above - below) / 2e-5, 1e-6)


@pytest.mark.parametrize("basis", ["poly({}, degree=2)", "poly({}, 3, raw=True)", "rbf({}, df=9)"])
def test_a_basis_of_every_column(basis, tmp_path):
    data = DATA["x", "z", "u", "w", "g", "y"]
    expected = lsqkit.fit(f"y ~ {basis.format('x, z, u')}", data, weights="w")
    lsqkit.fit(f"y ~ {basis.format('.')}", data.drop("g"), weights="w").save(tmp_path / "model.json")
    for fit in (
        lsqkit.load(tmp_path / "model.json"),
        lsqkit.fit(f"y ~ {basis.format('. - g')}", data, weights="w"),
    ):
        close(fit.coef, expected.coef)
        close(fit.predict(data["x", "z", "u"]), expected.predict(data))
        close(fit.slopes("z", data)["estimate"], expected.slopes("z", data)["estimate"])
    with pytest.raises(lsqkit.DataError, match="'g' holds text"):
        lsqkit.fit(f"y ~ {basis.format('.')}", data)
