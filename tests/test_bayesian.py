"""The posterior and the evidence against their closed forms."""

import exact
import numpy as np
import pytest
from samples import close, noted, same_fit, table
from scipy.stats import multivariate_normal, norm
from sklearn.linear_model import BayesianRidge

import lsqkit


def log_evidence(X, y, prior_sd, noise_sd):
    """y is normal given the intercept, which is then integrated out."""
    covariance = prior_sd**2 * X @ X.T + np.diag(np.broadcast_to(noise_sd**2, len(y)))
    weights = np.linalg.solve(covariance, np.ones(len(y)))
    at_best = multivariate_normal.logpdf(y - weights @ y / weights.sum(), cov=covariance)
    return at_best + np.log(2 * np.pi / weights.sum()) / 2


@pytest.mark.parametrize("prior_sd", [0.3, "auto"])
@pytest.mark.parametrize("option", ["weights", "sigma"])
@pytest.mark.parametrize("shape", [(40, 4), (25, 30)])
def test_the_posterior_and_the_evidence(shape, option, prior_sd, small_batches):
    rng = np.random.default_rng(3)
    X, spread = rng.standard_normal(shape) + 5, rng.choice([0.5, 1, 2], shape[0])
    Y = (
        X @ rng.standard_normal((shape[1], 2)) * [0.3, 0.1]
        + rng.standard_normal((shape[0], 2)) * spread[:, None]
    )
    given = {option: spread if option == "sigma" else spread**-2}
    fit = lsqkit.fit_arrays(X, Y, prior_sd=prior_sd, **given)
    intervals = fit.intervals(X[:3], **{option: given[option][:3]})
    for k, (s, sigma, evidence) in enumerate(fit.statistics()["prior_sd", "sigma", "log_evidence"].rows()):
        sigma = 1.0 if option == "sigma" else sigma
        design = exact.matrix(exact.with_intercept(X))
        weighted = exact.matrix(np.diag(spread**-2)) * design / exact.rational(sigma) ** 2
        prior = exact.matrix(np.diag([0.0] + [1.0] * shape[1])) / exact.rational(s) ** 2
        covariance = (design.transpose() * weighted + prior).inv()
        mean = covariance * weighted.transpose() * exact.matrix(Y[:, k : k + 1])
        assert (
            11
            <= fit.digits
            <= exact.digits(fit.coef[:, k], exact.floats(mean)[:, 0], fit.std_error[:, k]) + 0.5
        )
        close(fit.coef_cov[k], exact.floats(covariance), 1e-9, 1e-14)
        of_mean = exact.floats(design * covariance * design.transpose()).diagonal()[:3]
        margin = norm.ppf(0.975) * np.sqrt(of_mean + (sigma * spread[:3]) ** 2)
        close((intervals["pred_high"] - intervals["fit"])[k::2], margin)

        close(evidence, log_evidence(X, Y[:, k], s, sigma * spread))
        for step in 0.999, 1.001:
            assert prior_sd != "auto" or log_evidence(X, Y[:, k], s * step, sigma * spread) < evidence + 1e-9
            assert option == "sigma" or log_evidence(X, Y[:, k], s, sigma * step * spread) < evidence + 1e-9


def test_agrees_with_scikit_learn_without_an_intercept():
    data = table()
    X, y = data["x", "z", "u"].to_numpy(), data["y"].to_numpy()
    flat = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    peer = BayesianRidge(fit_intercept=False, tol=1e-14, compute_score=True, **flat).fit(X, y)
    fit = lsqkit.fit_arrays(X, y, intercept=False, prior_sd="auto")
    close(fit.coef, peer.coef_)
    close(fit.coef_cov, peer.sigma_)
    close(
        fit.statistics()["prior_sd", "sigma", "log_evidence"].row(0),
        [peer.lambda_**-0.5, peer.alpha_**-0.5, peer.scores_[-1]],
    )


def test_the_evidence_chooses_the_degree():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 80)
    data = {"x": x, "y": 2 * x**3 - x + 0.1 * rng.standard_normal(80)}
    formulas = [f"y ~ poly(x, {degree})" for degree in range(1, 9)]
    assert lsqkit.compare(formulas, data, prior_sd="auto")["log_evidence"].arg_max() == 2


def test_counts_questions_saving_and_the_report(tmp_path):
    data = table()
    fit = lsqkit.fit("y + y2 ~ x + z + g", data, prior_sd="auto", counts="c")
    same_fit(
        fit, lsqkit.fit("y + y2 ~ x + z + g", data[np.repeat(np.arange(120), data["c"])], prior_sd="auto")
    )
    close(fit.estimate("x")["std_error"], fit.std_error[1])
    fit.save(tmp_path / "fit.json")
    same_fit(lsqkit.load(tmp_path / "fit.json"), fit)
    fit.report(data, tmp_path / "page.html")
    assert "Log evidence" in (tmp_path / "page.html").read_text()
    with pytest.raises(lsqkit.OptionError, match="log_evidence"):
        fit.anova()


def test_terms_with_no_effect_get_a_prior_of_nearly_zero():
    fit = lsqkit.fit("y ~ x", {"x": [-1.0, 1, -1, 1, 0], "y": [1.0, 1.1, 3, 3, 2]}, prior_sd="auto")
    assert noted(fit, "nearly 0")
    # What is left is the mean of y.
    close(fit.coef, [2.02, 0], atol=1e-9)


@pytest.mark.parametrize("options", [{"prior_sd": 0}, {"prior_sd": -1}, {"prior_sd": 1, "ridge": 1}])
def test_refusals(options):
    with pytest.raises(lsqkit.OptionError, match="prior_sd="):
        lsqkit.fit("y ~ x", table(), **options)


@pytest.mark.parametrize("unit", [1e-170, 1e140])
def test_units_play_no_part(unit):
    data = table()
    X, y = data["x", "z"].to_numpy(), data["y"].to_numpy()
    plain, scaled = (lsqkit.fit_arrays(X * each, y * each, prior_sd="auto") for each in (1, unit))
    close(scaled.coef / [unit, 1, 1], plain.coef)
    close(scaled.statistics()["log_evidence"] + 119 * np.log(unit), plain.statistics()["log_evidence"])
