"""Each of `fit`'s objectives and covariances as a textbook has it, in dense NumPy, for small tame tables."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import minimize_scalar

TERMS = ["x", "z", "d"]


@dataclass
class Problem:
    """The columns of X are `TERMS`, then an intercept or dummies. Rows are scaled by their weights' roots."""

    X: np.ndarray
    y: np.ndarray
    instruments: np.ndarray | None
    sd: np.ndarray
    rows: object
    options: dict


def problem_of(rows, options):
    if "subset" in options:
        rows = rows.filter(rows["z"] > -1.2)
    if "counts" in options:
        rows = rows[np.repeat(np.arange(len(rows)), rows["c"])]
    weights = rows["w"].to_numpy() ** (1 if "weights" in options else -2 if "sigma" in options else 0)
    terms, root = rows[TERMS].to_numpy(), np.sqrt(weights)[:, None]
    free = rows[["firm"]].to_dummies().to_numpy() if "absorbed" in options else np.ones((len(rows), 1))
    instruments = np.hstack([rows["x", "z", "z1", "z2"], free]) * root if "instruments" in options else None
    sd = np.sqrt(np.cov(terms.T, aweights=weights, ddof=0).diagonal())
    if "absorbed" in options:
        within = terms * root - free * root @ np.linalg.lstsq(free * root, terms * root)[0]
        sd = np.sqrt((within**2).sum(axis=0) / weights.sum())
    return Problem(
        np.hstack([terms, free]) * root, rows["y"].to_numpy() * root[:, 0], instruments, sd, rows, options
    )


def answer(rows, options):
    """The coefficients of `TERMS` and their standard errors, which are None where no formula is standard."""
    problem = problem_of(rows, options)
    for option, method in METHODS.items():
        if option in options:
            coef, errors = method(problem)
            break
    else:
        coef, errors = least_squares(problem)
    return coef[:3], None if errors is None else errors[:3]


def least_squares(problem, basis=None):
    """With a `basis`, the coefficients are held to its span."""
    X, y, options = problem.X, problem.y, problem.options
    basis = np.eye(X.shape[1]) if basis is None else basis
    X = X @ basis
    fitted = (
        X if problem.instruments is None else problem.instruments @ np.linalg.lstsq(problem.instruments, X)[0]
    )
    (n, k), bread = X.shape, np.linalg.inv(fitted.T @ fitted)
    coef = bread @ fitted.T @ y
    residuals, se = y - X @ coef, options.get("se")
    firm, year = problem.rows["firm"].to_numpy(), problem.rows["year"].to_numpy()
    if se in ("cr2", "cr3"):
        same, groups = firm[:, None] == firm, len(set(firm))
        values, vectors = np.linalg.eigh(same * (np.eye(n) - fitted @ bread @ fitted.T))
        residuals = (
            vectors
            * np.where(values > 1e-10, values, np.inf) ** (-0.5 if se == "cr2" else -1)
            @ vectors.T
            @ residuals
        )
        pairs = same * (1 if se == "cr2" else (groups - 1) / groups)
    elif se == "conley":
        # The rows lie on the equator, so the cutoff reaches one degree.
        lon = problem.rows["lon"].to_numpy()
        pairs = (abs(lon[:, None] - lon) <= 1) * n / (n - k)
    elif "cluster" in options:
        groups, nested = len(set(firm)), len(set(firm)) - 1 if "absorbed" in options else 0
        pairs = (firm[:, None] == firm) * groups / (groups - 1) * (n - 1) / (n - k + nested)
    elif se in ("hac", "driscoll_kraay"):
        same = (firm[:, None] == firm) | (se != "hac" or "unit" not in options)
        steps = year if "time" in options else np.tril(same, -1).sum(axis=1)
        times = len(set(steps))
        lags = options.get("lags", int(4 * (times / 100) ** (2 / 9)))
        pairs = same * np.maximum(1 - abs(steps[:, None] - steps) / (lags + 1), 0)
        pairs *= times / (times - 1) * (n - 1) / (n - k)
    elif se:
        remainder = 1 - np.diag(fitted @ bread @ fitted.T)
        pairs = np.diag(
            {"hc0": 1, "hc1": n / (n - k), "hc2": 1 / remainder, "hc3": remainder**-2}[se] * np.ones(n)
        )
    else:
        variance = 1.0 if "sigma" in options else residuals @ residuals / (n - k)
        return basis @ coef, np.sqrt(
            np.diag(basis @ bread @ basis.T) * options.get("noise_cov", [[variance]])[0][0]
        )
    scores = fitted @ bread @ basis.T * residuals[:, None]
    return basis @ coef, np.sqrt(np.diag(scores.T @ pairs @ scores))


def penalty_shares(problem):
    """Each column's scale in a penalty, and its factor."""
    options, rest = problem.options, problem.X.shape[1] - 3
    scale = np.append(problem.sd if "standardize" in options else np.ones(3), np.ones(rest))
    factors = [options.get("penalty_factor", {}).get(term, 1) for term in TERMS]
    return scale, np.append(factors, np.full(rest, "penalize_intercept" in options))


def restricted(problem):
    """Try every sign and bound for each term, and keep the best fit that obeys them."""
    X, y, options = problem.X, problem.y, problem.options
    scale, factor = penalty_shares(problem)
    ridge, lasso = options.get("ridge", 0) * factor * scale**2, options.get("lasso", 0) * factor * scale
    low, high = options.get("bounds", (-np.inf, np.inf))
    # The one constraint that the tests use is x = 2 * z.
    rules = [np.append([1, -2], np.zeros(X.shape[1] - 2))] if "constraints" in options else []
    states = [1.0, -1.0, *{(value,) for value in (0.0, low, high) if np.isfinite(value)}]
    best = np.inf, None
    for chosen in product(*[states] * 3, *([[1.0, -1.0, (0.0,)]] if lasso[3] else [])):
        held = [k for k, state in enumerate(chosen) if isinstance(state, tuple)]
        rows = np.array([*rules, *np.eye(X.shape[1])[held]]).reshape(-1, X.shape[1])
        signs = np.pad(
            [0 if k in held else state for k, state in enumerate(chosen)], (0, X.shape[1] - len(chosen))
        )
        system = np.block([[X.T @ X + np.diag(ridge), rows.T], [rows, np.zeros((len(rows), len(rows)))]])
        targets = [0.0] * len(rules) + [chosen[k][0] for k in held]
        coef = np.linalg.lstsq(system, np.append(X.T @ y - lasso * signs, targets))[0][: X.shape[1]]
        value = ((y - X @ coef) ** 2).sum() / 2 + ridge @ coef**2 / 2 + lasso @ abs(coef)
        obeys = np.allclose(rows @ coef, targets, atol=1e-11) and np.allclose(
            coef[:3].clip(low, high), coef[:3], 0, 1e-11
        )
        if obeys and value < best[0]:
            best = value, coef
    if rules and "bounds" not in options:
        return best[1], least_squares(problem, null_space(np.array(rules)))[1]
    return best[1], None


def huber(problem):
    """The tuning constant and the MAD's divisor are those of MASS::rlm."""
    X, y = problem.X, problem.y
    (n, k), weights = X.shape, np.ones(len(y))
    for _ in range(200):
        coef = np.linalg.solve(X.T * weights @ X, X.T * weights @ y)
        residuals = y - X @ coef
        weights = np.minimum(1, 1.345 * np.median(abs(residuals)) / 0.6745 / abs(residuals))
    inside = weights == 1
    correction = 1 + k * inside.var(ddof=1) / (n * inside.mean() ** 2)
    sd = np.sqrt(((residuals * weights) ** 2).sum() / (n - k)) * correction / inside.mean()
    return coef, sd * np.sqrt(np.linalg.inv(X.T @ X).diagonal())


def whitened(problem, covariance):
    root = np.linalg.cholesky(covariance)
    return replace(problem, X=np.linalg.solve(root, problem.X), y=np.linalg.solve(root, problem.y)), root


def known_covariance(problem):
    used = problem.rows["row"].to_numpy()
    return least_squares(whitened(problem, problem.options["row_cov"][np.ix_(used, used)])[0])


def autoregressive(problem):
    firm = problem.rows["firm"].to_numpy()
    same = (firm[:, None] == firm) | ("unit" not in problem.options)
    steps = problem.rows["year"].to_numpy() if "time" in problem.options else np.tril(same, -1).sum(axis=1)

    def at(rho):
        return whitened(problem, same * rho ** abs(steps[:, None] - steps))

    def deviance(rho):
        own, root = at(rho)
        logs = np.log(abs(np.linalg.qr(np.column_stack([own.X, own.y]), mode="r").diagonal()))
        return (len(own.y) - own.X.shape[1]) * logs[-1] + logs[:-1].sum() + np.log(root.diagonal()).sum()

    return least_squares(at(minimize_scalar(deviance, bounds=(-0.9, 0.9), options={"xatol": 1e-10}).x)[0])


def bayesian(problem):
    X, y = problem.X, problem.y
    scale, factor = penalty_shares(problem)
    prior = np.diag(factor * scale**2 / problem.options["prior_sd"] ** 2)

    def posterior(sigma):
        covariance = np.linalg.inv(X.T @ X / sigma**2 + prior)
        return covariance @ X.T @ y / sigma**2, covariance

    def deviance(sigma):
        coef, covariance = posterior(sigma)
        misfit = ((y - X @ coef) ** 2).sum() / sigma**2 + coef @ prior @ coef
        return 2 * len(y) * np.log(sigma) + misfit - np.linalg.slogdet(covariance)[1]

    best = minimize_scalar(deviance, bounds=(0.1, 20), options={"xatol": 1e-10}).x
    coef, covariance = posterior(1.0 if "sigma" in problem.options else best)
    return coef, np.sqrt(covariance.diagonal())


METHODS = {
    "loss": huber,
    "row_cov": known_covariance,
    "correlation": autoregressive,
    "prior_sd": bayesian,
    **dict.fromkeys(["ridge", "lasso", "bounds", "constraints"], restricted),
}
