"""Each statistic of R's lm, from its definition in exact arithmetic, on designs that are written out here."""

from dataclasses import dataclass

import exact
import numpy as np
import polars as pl
import pytest
from samples import close, table
from scipy import stats

import lsqkit

DATA = table(rows=36)
X, Z, U, W = (DATA[name].to_numpy() for name in "xzuw")
ONE = np.ones(len(DATA))
A, B, C, Q = (DATA[name].to_numpy() == level for name, level in ("ga", "gb", "gc", "hq"))


@dataclass
class Case:
    """`design` has the columns that are not aliased, and `used` the rows that are fitted."""

    terms: str
    design: list
    used: np.ndarray | None = None
    offset: np.ndarray | float = 0.0
    weights: str | None = None
    counts: str | None = None


CASES = {
    "plain": Case("x + z + u", [ONE, X, Z, U]),
    "interaction": Case("g * h + h:x", [ONE, B, C, Q, B & Q, C & Q, ~Q * X, Q * X]),
    "no intercept": Case("0 + g + x + I(x^2)", [A, B, C, X, X**2]),
    "offset": Case("log(x) + z + offset(u)", [ONE, np.log(X), Z], offset=U),
    "aliased": Case("x + z + I(x + z) + u", [ONE, X, Z, U]),
    "empty cell": Case("g * h", [ONE, B, C, Q, B & Q], used=~(C & Q)),
    "missing values": Case("x + g", [ONE, X, B, C], used=Z < 1),
    "weights": Case("x + g", [ONE, X, B, C], weights="w"),
    "counts": Case("x + z", [ONE, X, Z], counts="c"),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_every_statistic(case):
    used = np.full(len(DATA), True) if case.used is None else case.used
    data = DATA.with_columns(y=pl.when(pl.Series(used)).then("y"))
    rows = np.repeat(np.arange(len(DATA)), used * (DATA["c"].to_numpy() if case.counts else 1))
    design, y = np.array(case.design, float).T[rows], (DATA["y"].to_numpy() - case.offset)[rows]
    w, (n, rank) = (W if case.weights else ONE)[rows], design.shape
    truth = exact.solve(design, y, w)
    e, h = (np.array([float(value) for value in each]) for each in (truth.residuals, truth.hat))
    df, variance = n - rank, float(truth.variance)
    quantile = stats.t.ppf(0.975, df)

    def fit(**options):
        return lsqkit.fit(f"y ~ {case.terms}", data, weights=case.weights, counts=case.counts, **options)

    found = fit()
    kept = ~np.isnan(found.coef)
    t, margin = truth.coef / truth.std_error, quantile * truth.std_error
    tests = [t, 2 * stats.t.sf(abs(t), df), truth.coef - margin, truth.coef + margin]
    close(found.coefficients()[:, 2:].to_numpy()[kept].T, [truth.coef, truth.std_error, *tests])
    robust = [truth.robust_error(power) for power in range(3)]
    robust.insert(1, robust[0] * (n / df) ** 0.5)
    close([fit(se=f"hc{k}").std_error[kept] for k in range(4)], robust)

    intercept = "Intercept" in found.terms
    rss, total = variance * df, w @ (y - intercept * np.average(y, weights=w)) ** 2
    f = (total - rss) / (rank - intercept) / variance
    loglik = stats.norm.logpdf(e, scale=np.sqrt(rss / n / w)).sum()
    expected = {
        "n": n,
        "rank": rank,
        "df_resid": df,
        "sigma": variance**0.5,
        "rss": rss,
        "r2": 1 - rss / total,
        "adj_r2": 1 - variance * (n - intercept) / total,
        "f_statistic": f,
        "f_pvalue": stats.f.sf(f, rank - intercept, df),
        "loglik": loglik,
        "aic": 2 * (rank + 1) - 2 * loglik,
        "bic": np.log(n) * (rank + 1) - 2 * loglik,
    }
    close(found.statistics().select(*expected).row(0), list(expected.values()))

    fitted, removed = DATA["y"].to_numpy()[rows] - e, w * e**2 / (1 - h)
    cooks_distance = removed * h / (1 - h) / (rank * variance)
    rstudent = np.sign(e) * np.sqrt(removed * (df - 1) / (rss - removed))
    close(
        found.diagnostics(data)[rows, 1:].to_numpy().T, [fitted, e, h, cooks_distance, rstudent, e / (1 - h)]
    )

    se_fit = np.sqrt(variance * h / w)
    se_new = np.sqrt(variance * (1 + h) / w)
    limits = [fitted + sign * quantile * sd for sd in (se_fit, se_new) for sign in (-1, 1)]
    close(found.intervals(data[rows])[:, 1:].to_numpy().T, [fitted, se_fit, *limits])


def test_a_factors_inflation_is_a_ratio_of_determinants():
    """Fox and Monette's generalised VIF, as car::vif gives it."""
    correlation = np.corrcoef([X, B, C, DATA["y2"]])

    def determinant(columns):
        return np.linalg.det(correlation[np.ix_(columns, columns)])

    expected = determinant([1, 2]) * determinant([0, 3]) / determinant([0, 1, 2, 3])
    close(lsqkit.fit("y ~ x + g + y2", DATA).vif().row(1)[1:], [expected, 2])
