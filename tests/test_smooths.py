"""s() against a model that is built from SciPy's B-splines and optimised by brute force."""

import json
import pickle
import subprocess
import sys
import tracemalloc
from dataclasses import dataclass

import exact
import numpy as np
import polars as pl
import pytest
from samples import close, noted, same_fit, same_table, table
from scipy import linalg, optimize, stats
from scipy.interpolate import BSpline

import lsqkit

DATA = table(rows=200).with_columns(
    y=pl.col("y") + 2 * (2 * pl.col("x")).sin() * (1 + (pl.col("h") == "p")) + pl.col("z") ** 2,
    y2=pl.col("y2") + pl.col("x").log() * 3,
)
X, Z, Y, W = (DATA[name].to_numpy() for name in "xzyw")
ONES = np.ones((len(DATA), 1))


def splines(x, k, at=None, period=None):
    """The centred columns without the first, at x or elsewhere, and the penalty's matrix."""
    if period:
        knots = np.arange(-3, k + 4) * period / k
        curve = BSpline(knots, np.eye(k)[np.arange(k + 3) % k], 3, extrapolate="periodic")
        differences = linalg.circulant(np.pad([1.0, -2, 1], (0, k - 3)))[:, 1:]
    else:
        low, high = x.min() - np.ptp(x) / 1000, x.max() + np.ptp(x) / 1000
        curve = BSpline(low + np.arange(-3, k + 1) * (high - low) / (k - 3), np.eye(k), 3)
        differences = np.diff(np.eye(k), 2, axis=0)[:, 1:]
    return (curve(x if at is None else at) - curve(x).mean(axis=0))[:, 1:], differences.T @ differences


@dataclass
class Textbook:
    plain: np.ndarray
    smooths: list
    weights: np.ndarray = 1.0
    known: bool = False

    def __post_init__(self):
        self.design = np.hstack([self.plain, *(columns for columns, _ in self.smooths)])
        self.gram = self.design.T * self.weights @ self.design
        self.ranks = np.array([np.linalg.matrix_rank(penalty) for _, penalty in self.smooths])

    def solved(self, penalties):
        blocks = (each * matrix for each, (_, matrix) in zip(penalties, self.smooths, strict=True))
        penalty = linalg.block_diag(np.zeros((self.plain.shape[1],) * 2), *blocks)
        inverse = np.linalg.inv(self.gram + penalty)
        return inverse @ (self.design.T * self.weights @ Y), inverse, penalty

    def criterion(self, logs):
        coef, inverse, penalty = self.solved(np.exp(logs))
        misfit = np.sum(self.weights * (Y - self.design @ coef) ** 2) + coef @ penalty @ coef
        df = len(Y) - len(coef) + self.ranks.sum()
        return (
            (misfit if self.known else df * np.log(misfit))
            - np.linalg.slogdet(inverse)[1]
            - self.ranks @ logs
        )


def level(name, value):
    return (DATA[name] == value).to_numpy()[:, None]


BY_H = [(splines(X, 8)[0] * level("h", each), splines(X, 8)[1]) for each in "pq"]
CASES = {
    "y ~ z + s(x)": ({}, Textbook(np.column_stack([ONES, Z]), [splines(X, 20)])),
    "y ~ s(x, k=9) + s(z, k=7)": ({"weights": "w"}, Textbook(ONES, [splines(X, 9), splines(Z, 7)], W)),
    "y ~ s(x, k=12)": ({"sigma": "1 / sqrt(w)"}, Textbook(ONES, [splines(X, 12)], W, known=True)),
    "y ~ h + s(x, k=8, by=h)": ({}, Textbook(np.hstack([ONES, level("h", "q")]), BY_H)),
    "y ~ s(x, k=8, by=h)": ({}, Textbook(ONES, BY_H)),
    "y ~ s(x, k=8, period=pi)": ({}, Textbook(ONES, [splines(X, 8, period=np.pi)])),
    "y ~ 0 + w + s(x, k=8)": ({}, Textbook(W[:, None], [splines(X, 8)])),
}


@pytest.mark.parametrize("formula", CASES)
def test_the_penalties_are_those_of_brute_force(formula, small_batches):
    options, book = CASES[formula]
    fit = lsqkit.fit(formula, DATA, **options)
    penalties = fit.smooths()["penalty"].to_numpy()
    search = {
        "Ns": 13,
        "finish": lambda f, x, **_: optimize.fmin(f, x, xtol=1e-7, ftol=1e-12, full_output=True, disp=False),
    }
    best = optimize.brute(
        lambda logs: book.criterion(np.atleast_1d(logs)), [(-10, 14)] * len(penalties), **search
    )
    close(penalties, np.exp(best), 1e-5)

    coef, inverse, _ = book.solved(penalties)
    shares, plain = np.diag(inverse @ book.gram), book.plain.shape[1]
    ends = plain + np.cumsum([0, *(len(matrix) for _, matrix in book.smooths)])
    residuals = Y - book.design @ coef
    sigma = np.sqrt(np.sum(book.weights * residuals**2) / (len(Y) - shares.sum()))
    sd, variances = 1.0 if book.known else sigma, np.sum(book.design @ inverse * book.design, axis=1)
    close(fit.smooths()["edf"], np.add.reduceat(shares, ends[:-1]))
    close(fit.statistics()["sigma", "df_resid"].row(0), [sigma, len(Y) - shares.sum()])
    close(fit.residuals(DATA), residuals, atol=1e-11)
    close(fit.intervals(DATA)["se_fit"], sd * np.sqrt(variances))
    close(fit.diagnostics(DATA)["leverage"], book.weights * variances)
    t = coef[:plain] / sd / np.sqrt(inverse.diagonal()[:plain])
    tests = fit.coefficients().drop_nulls("p")
    close(tests["p"], 2 * stats.t.sf(abs(t), np.inf if book.known else fit.df_resid), 1e-8)


@pytest.mark.parametrize("noise", [1.0, 1e-3])
def test_digits_cover_the_distance_to_the_exact_optimum(noise):
    y = X**3 / 10 + noise * DATA["u"].to_numpy()
    fit = lsqkit.fit("y ~ s(x, k=6)", {"x": X, "y": y})
    columns, penalty = splines(X, 6)
    design, matrix = exact.matrix(exact.with_intercept(columns)), exact.matrix(np.pad(penalty, (1, 0)))
    gram, cross = design.transpose() * design, design.transpose() * exact.matrix(y)

    def slope(ridge):
        inverse = (gram + ridge * matrix).inv()
        coef = inverse * cross
        misfit = sum(exact.rational(each) ** 2 for each in y) - (coef.transpose() * cross)[0, 0]
        trace = sum((inverse * matrix)[k, k] for k in range(6))
        return ridge * ((coef.transpose() * matrix * coef)[0, 0] * (len(y) - 2) / misfit + trace) - 4

    found = exact.rational(fit.smooths()["penalty"][0])
    near = found * exact.rational(1 + 1e-9)
    best = found - slope(found) * (near - found) / (slope(near) - slope(found))
    error = np.abs(fit.coef - exact.floats((gram + best * matrix).inv() * cross)[:, 0])
    assert fit.digits >= 11
    assert (error / np.fmax(np.abs(fit.coef), fit.std_error)).max() <= 10**-fit.digits


@pytest.mark.parametrize("penalty", [0, 3, 1e15, 1e300])
def test_a_given_penalty_is_exact(penalty):
    fit = lsqkit.fit(f"y ~ s(x, k=7, penalty={penalty})", DATA)
    columns, matrix = splines(X, 7)
    design = exact.matrix(exact.with_intercept(columns))
    system = design.transpose() * design + exact.matrix(np.pad(matrix, (1, 0))) * int(penalty)
    close(fit.coef, exact.floats(system.inv() * design.transpose() * exact.matrix(Y))[:, 0], 1e-12)
    assert "REML" not in fit.solver


@pytest.mark.parametrize(("of_x", "of_y", "offset"), [(1e-150, 1e150, 0), (1e100, 1e-200, 0), (1, 1, 1e6)])
def test_units_change_nothing(of_x, of_y, offset):
    moved = DATA.with_columns(x=pl.col("x") * of_x + offset, y=pl.col("y") * of_y + offset)
    fit, other = (lsqkit.fit("y ~ s(x) + s(z)", each) for each in (DATA, moved))
    same_table(other.smooths(), fit.smooths(), 1e-7)
    close(other.residuals(moved) / of_y, fit.residuals(DATA), atol=1e-7)


@pytest.mark.parametrize("noise", [0, 1e-6, 1])
def test_a_straight_truth_is_a_line(noise):
    bends = np.hstack([ONES, splines(X, 20)[0]])
    data = {"x": X, "y": 3 * X + noise * (Y - bends @ np.linalg.lstsq(bends, Y)[0])}
    fit = lsqkit.fit("y ~ s(x)", data)
    close(fit.smooths()["edf"], 1, 1e-6)
    close(fit.predict(data), 3 * X)
    assert noted(fit, "perfect") == (not noise)


def test_few_distinct_values():
    for count in 2, 3:
        x = np.arange(len(Y)) % count
        fit = lsqkit.fit("y ~ s(x)", {"x": x, "y": Y + 100 * x**2})
        close(fit.smooths()["edf"], count - 1, 1e-3)
    with pytest.raises(lsqkit.DataError, match=r"s\(x\) needs at least 2 distinct values"):
        lsqkit.fit("y ~ s(x)", {"x": 0 * X, "y": Y})


def test_past_the_range_it_goes_straight_or_repeats():
    fit, cyclic = lsqkit.fit("y ~ s(x)", DATA), lsqkit.fit("y ~ s(x, period=5)", DATA)
    edge = X.max() + np.ptp(X) / 1000
    with pytest.warns(lsqkit.LsqkitWarning, match="outside"):
        beyond = fit.predict({"x": edge + np.array([-1e-7, 0, 1, 2])})
        close(cyclic.predict({"x": X - 15}), cyclic.predict(DATA))
    close(np.diff(beyond) / [1e-7, 1, 1], beyond[2] - beyond[1], 1e-5)


def test_counts_and_subset_are_their_rows():
    rows = DATA.filter(pl.col("u") > -0.8)
    copies = rows[np.repeat(np.arange(len(rows)), rows["c"])]
    formula = "y ~ g + s(x) + s(z, k=6)"
    same_fit(lsqkit.fit(formula, DATA, counts="c", subset="u > -0.8"), lsqkit.fit(formula, copies), 1e-9)


@pytest.mark.parametrize("terms", ["u + s(x) + s(z, k=6)", "u + s(x, k=8, by=h)"])
def test_absorbed_factors_are_their_dummies(terms):
    fit, dummies = (
        lsqkit.fit(f"y ~ {terms} {rest}", DATA, weights="w") for rest in ("| id + g", "+ C(id) + g")
    )
    same_table(fit.smooths(), dummies.smooths(), 1e-9)
    same_table(fit.coefficients().head(1), dummies.coefficients().filter(term="u"), 1e-9)
    same_table(
        fit.diagnostics(DATA)["fitted", "leverage"], dummies.diagnostics(DATA)["fitted", "leverage"], 1e-9
    )


def test_each_output_has_its_own_penalties_and_limits(tmp_path):
    both = lsqkit.fit("y + y2 ~ g + s(x) + s(z, k=6)", DATA)
    both.save(tmp_path / "model.json")
    questions = [
        lambda fit: fit.smooths(),
        lambda fit: fit.coefficients(),
        lambda fit: fit.statistics(),
        lambda fit: fit.intervals(DATA),
        lambda fit: fit.diagnostics(DATA),
        lambda fit: fit.means("g"),
        lambda fit: fit.slopes("x", DATA),
        lambda fit: fit.test("g"),
    ]
    for name in both.outputs:
        alone = lsqkit.fit(f"{name} ~ g + s(x) + s(z, k=6)", DATA)
        for fit in both, lsqkit.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(both)):
            for question in questions:
                same_table(question(fit).filter(output=name), question(alone), 1e-8)


@pytest.mark.filterwarnings("ignore::lsqkit.LsqkitWarning")
def test_slopes_and_means_follow_the_predictions():
    fit = lsqkit.fit("y ~ h + s(log(x), by=h) + s(z, period=4)", DATA)
    for name in "xz":
        above, below = (fit.predict(DATA.with_columns(pl.col(name) + step)) for step in (1e-5, -1e-5))
        close(fit.slopes(name, DATA)["estimate"], np.mean(above - below) / 2e-5, 1e-7)
    expected = fit.intervals({"h": ["p", "q"], "x": [2.0, 2.0], "z": [Z.mean()] * 2})
    close(fit.means("h", at={"x": 2})["estimate", "std_error"], expected["fit", "se_fit"])


@pytest.mark.parametrize(
    ("lines", "rest"), [("x", "s(x)"), ("x * h", "h + s(x, by=h)"), ("h:x", "h + s(x, by=h)")]
)
def test_a_line_beside_its_smooth_is_aliased(lines, rest):
    fit, alone = lsqkit.fit(f"y ~ {lines} + {rest}", DATA), lsqkit.fit(f"y ~ {rest}", DATA)
    assert noted(fit, "aliased")
    close(fit.coef[: alone.rank], alone.coef, 1e-9)
    assert np.isnan(fit.coef[alone.rank :]).all()
    same_table(fit.intervals(DATA), alone.intervals(DATA), 1e-9)
    same_table(fit.smooths(), alone.smooths(), 1e-9)


def test_smooths_follow_the_plain_terms_in_the_order_written():
    fit = lsqkit.fit("y ~ s(x, by=h) + s(z) + h * u", DATA)
    assert fit.terms[:4] == ["Intercept", "h[q]", "u", "h[q]:u"]
    assert fit.smooths()["term"].to_list() == ["s(x, by=h)[p]", "s(x, by=h)[q]", "s(z)"]


def test_a_huge_penalty_beside_a_chosen_one_is_a_line():
    fit, line = (lsqkit.fit(f"y ~ s(x) + {each}", DATA) for each in ("s(z, penalty=1e300)", "z"))
    same_table(fit.intervals(DATA), line.intervals(DATA), 1e-9)


def test_the_command_gives_the_smooths_as_json(tmp_path):
    DATA.write_parquet(path := tmp_path / "d.parquet")
    printed = subprocess.check_output([sys.executable, "-m", "lsqkit", "fit", "y ~ s(x)", path, "--json"])
    same_table(pl.DataFrame(json.loads(printed)["smooths"]), lsqkit.fit("y ~ s(x)", DATA).smooths())


@pytest.mark.parametrize(
    "call",
    [
        lambda data: lsqkit.fit("y ~ s(x, k=60, by=h)", data),
        lambda data: lsqkit.fit("y ~ s(x, k=300)", DATA).predict(data),
        lambda data: lsqkit.fit("y ~ s(x, k=60)", DATA).slopes("x", data),
        lambda data: lsqkit.compare("y ~ s(x, k=60)", data),
        lambda data: lsqkit.ridge_path("y ~ rbf(x, 60)", data, [1.0]),
    ],
    ids=["by", "predict", "slopes", "compare", "path"],
)
def test_the_basis_of_all_the_rows_is_never_held(call, monkeypatch):
    monkeypatch.setattr("lsqkit.passes.executors._RESULT_CELLS", 1 << 13)
    monkeypatch.setattr("lsqkit.passes.executors.is_worker", lambda: True)
    data = pl.concat([DATA] * 200)
    call(DATA)
    tracemalloc.start()
    call(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(data) * 60 * 8


def test_compare_leaves_each_row_out_at_the_chosen_penalty():
    book, penalties = CASES["y ~ z + s(x)"][1], lsqkit.fit("y ~ z + s(x)", DATA).smooths()["penalty"]
    system, cross = book.gram + book.solved(penalties)[2], book.design.T @ Y
    errors = [
        y - row @ np.linalg.solve(system - np.outer(row, row), cross - row * y)
        for row, y in zip(book.design, Y, strict=True)
    ]
    close(lsqkit.compare(["y ~ z", "y ~ z + s(x)"], DATA)["loo_mse"][1], np.mean(np.square(errors)))


def test_the_summary_and_the_plots_show_smooths_and_not_their_bases(tmp_path):
    fit = lsqkit.fit("y ~ u + s(z) + s(x, by=h)", DATA)
    assert all(name in str(fit) for name in fit.smooths()["term"]) and "[1]" not in str(fit)
    assert noted(fit, "Add h")
    axes = fit.plot(DATA).axes[0]
    assert axes.get_title("left") == "s(z)"
    effect = splines(Z, 20)[0] @ fit.coef[2:21]
    close(axes.collections[0].get_offsets(), np.column_stack([Z, effect + fit.residuals(DATA)]), atol=1e-10)
    fit.report(DATA, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert "s(x, by=h)[q]" in page and "s(z)[1]" not in page


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: lsqkit.fit("y ~ s(x):g", DATA), "by=g"),
        (lambda: lsqkit.fit("y ~ s(x, z)", DATA), "one column"),
        (lambda: lsqkit.fit("y ~ s(x, by=z)", DATA), "takes a factor"),
        (lambda: lsqkit.fit("y ~ s(x, by='h')", DATA), "no quotes"),
        (lambda: lsqkit.fit("y ~ s(x, by=i(h, ref='p'))", DATA), "all its levels"),
        (lambda: lsqkit.fit("y ~ s(x, sp=1)", DATA), "penalty="),
        (lambda: lsqkit.fit("y ~ s(x) | z ~ u", DATA), "instruments"),
        (lambda: lsqkit.fit("y ~ s(x)", DATA, ridge=1), "ridge= cannot be used with s"),
        (lambda: lsqkit.fit("y ~ s(x)", DATA, se="hc1"), "se= cannot be used with s"),
        (lambda: lsqkit.fit("y ~ s(x)", DATA).update(DATA), "old rows"),
        (lambda: lsqkit.fit("y ~ s(x)", DATA).anova(), "no anova"),
        (lambda: lsqkit.fit("y ~ s(x)", DATA).test("s(x)"), "no test of a smooth"),
        (lambda: lsqkit.fit("y ~ x", DATA).smooths(), "no smooths"),
        (lambda: lsqkit.ridge_path("y ~ s(x)", DATA), "path"),
        (lambda: lsqkit.rolling("y ~ s(x, period=3, penalty=1)", DATA, 50), "rolling"),
    ],
)
def test_what_has_no_meaning_is_refused(call, words):
    with pytest.raises(lsqkit.LsqkitError, match=words):
        call()
