"""The cross-validated errors of automatic fits and of `compare`, against fits without those rows."""

import json

import numpy as np
import polars as pl
import pytest
from samples import close, table
from sklearn.linear_model import Lasso

import lsqkit
from lsqkit.cli.commands import app

DATA = table(rows=83)
X, Y, W = DATA["x", "z", "u", "y2", "y3"].to_numpy(), DATA["y"].to_numpy(), DATA["w"].to_numpy()
pytestmark = pytest.mark.filterwarnings("ignore::lsqkit.LsqkitWarning")


def test_the_one_standard_error_rule(tmp_path):
    lassos, folds = lsqkit.lasso_path(X, Y, weights=W)["lasso"].to_numpy(), np.arange(len(Y)) % 10
    errors = np.empty((10, len(lassos)))
    for fold, k in np.ndindex(errors.shape):
        out = folds == fold
        peer = Lasso(lassos[k] / W.sum(), tol=1e-12).fit(X[~out], Y[~out], W[~out])
        errors[fold, k] = np.average((Y - peer.predict(X))[out] ** 2, weights=W[out])
    mean = np.average(errors, 0, np.bincount(folds, W))
    error = np.sqrt(np.average((errors - mean) ** 2, 0, np.bincount(folds, W)) / 9)
    chosen = np.argmax(mean <= (mean + error)[mean.argmin()])
    assert 0 < chosen < mean.argmin()

    lsqkit.fit_arrays(X, Y, lasso="1se", weights=W).save(tmp_path / "model.json")
    fit = lsqkit.load(tmp_path / "model.json")
    close([fit.lasso, fit.statistics()["cv_mse"][0]], [lassos[chosen], mean[chosen] * W.mean()], 1e-8)
    assert "one standard error" in " ".join(str(fit).split())
    with pytest.raises(lsqkit.OptionError, match="ridge="):
        lsqkit.fit_arrays(X, Y, ridge="1se")
    with pytest.raises(lsqkit.OptionError, match='"auto" or "1se"'):
        lsqkit.fit_arrays(X, Y, lasso="1sd")


def test_the_rule_on_the_command_line(tmp_path, capsys):
    DATA.write_csv(tmp_path / "data.csv")
    app(
        ["fit", "y ~ x + z + u", str(tmp_path / "data.csv"), "--lasso", "1se", "--json"],
        standalone_mode=False,
    )
    found = json.loads(capsys.readouterr().out)["coefficients"]
    close([row["estimate"] for row in found], lsqkit.fit("y ~ x + z + u", DATA, lasso="1se").coef)


@pytest.mark.parametrize("option", ["ridge", "prior_sd", "lasso"])
def test_an_automatic_fit_gives_its_held_out_error(option):
    outputs = np.column_stack([Y, Y + 3 * W])
    fit = lsqkit.fit_arrays(X, outputs, weights=W, **{option: "auto"})
    found, folds = fit.statistics(), np.arange(len(Y)) % (10 if option == "lasso" else len(Y))
    errors = np.empty_like(outputs)
    for out in folds == np.unique(folds)[:, None]:
        penalty = {"ridge": fit.ridge, "lasso": fit.lasso * W[~out].sum() / W.sum()}
        if option == "prior_sd":
            penalty = {"ridge": (found["sigma"] / found["prior_sd"]).to_numpy() ** 2}
        errors[out] = lsqkit.fit_arrays(X[~out], outputs[~out], weights=W[~out], **penalty).residuals(
            X[out], outputs[out]
        )
    # A ridge's least error is interpolated between the penalties that were tried.
    rtol = 1e-5 if option == "ridge" else 1e-8
    close(found["cv_mse"], W @ errors**2 / len(Y), rtol)
    close(found["cv_r2"], 1 - W @ errors**2 / (W @ (outputs - np.average(outputs, 0, W)) ** 2), rtol)
    close(
        lsqkit.fit_arrays(X, outputs * 1e-200, weights=W, **{option: "auto"}).statistics()["cv_r2"],
        found["cv_r2"],
        1e-6,
    )
    assert "cv_mse" not in lsqkit.fit_arrays(X, Y, **{option: 1.0}).statistics()


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y + y2 ~ x + g", {"counts": "c"}),
        ("y ~ x + z + I(x + z)", {}),
        ("y + y2 ~ x + g", {"ridge": [1.0, 30.0]}),
        ("y ~ x * z * u * g * h * k", {"ridge": 2.0}),
        ("y ~ s(x, period=5, penalty=2)", {}),
    ],
)
def test_compare_holds_out_clusters(formula, options, small_batches):
    squares = 0
    for _, out in DATA.group_by("id"):
        fit = lsqkit.fit(formula, DATA.filter(pl.col("id") != out["id"][0]), weights="w", **options)
        squares += (out["w"] * (out["c"] if "counts" in options else 1)).to_numpy() @ fit.residuals(out) ** 2
    found = lsqkit.compare(formula, DATA, weights="w", cluster="id", **options)
    close(found["loo_mse"], squares / found["n"].to_numpy(), 1e-9)


def test_compare_with_large_clusters_and_many_columns():
    rng = np.random.default_rng(0)
    X, y, groups = rng.standard_normal((3000, 150)), rng.standard_normal(3000), np.arange(3000) % 3
    errors = [
        y[out] - X[out] @ np.linalg.lstsq(X[~out], y[~out])[0] for out in groups == np.arange(3)[:, None]
    ]
    data = {f"x{k}": column for k, column in enumerate(X.T)} | {"y": y}
    for options in {}, {"ridge": 1e-9}:
        close(
            lsqkit.compare("y ~ 0 + .", data, cluster=groups, **options)["loo_mse"],
            np.mean(np.square(errors)),
            1e-9,
        )


def test_compare_with_clusters_that_decide_a_term_or_are_absorbed():
    assert np.isnan(lsqkit.compare("y ~ x + C(id)", DATA, cluster="id")["loo_mse"][0])
    data = DATA.filter(pl.len().over("id") > 1)
    within = data.with_columns(pl.col("x", "y") - pl.col("x", "y").mean().over("id"))
    close(
        *(
            lsqkit.compare(*each, cluster="id")["loo_mse"]
            for each in (("y ~ x | id", data), ("y ~ 0 + x", within))
        )
    )
    with pytest.raises(lsqkit.OptionError, match="g absorbed"):
        lsqkit.compare("y ~ x | g", DATA, cluster="id")
    found = lsqkit.compare("y ~ x + z", DATA, cluster="id", ridge="auto")["loo_mse"]
    close(found, lsqkit.fit("y ~ x + z", DATA, cluster="id", ridge="auto").statistics()["cv_mse"])
