"""Offsets change no slope, and `digits` never overstates, for every estimator."""

import os

import exact
import numpy as np
import pytest
from flint import fmpq, fmpq_mat
from test_huber import exact_estimate

import lsqkit

CASES = int(os.environ.get("LSQKIT_CASES", "1"))
ROWS = 36
APART = np.abs(np.subtract.outer(range(ROWS), range(ROWS)))
ABSORBING = {
    "plain": {},
    "robust": {"se": "hc1"},
    "cr2": {"se": "cr2", "cluster": np.arange(ROWS) // 2},
    "cr3": {"se": "cr3", "cluster": "a"},
    "conley": {"se": "conley", "location": [np.zeros(ROWS), np.arange(ROWS)], "cutoff": 120},
    "min_norm": {"aliased": "min_norm"},
    "ridge": {"ridge": 8},
    "lasso": {"lasso": 8},
    "elastic net": {"lasso": 8, "ridge": 8},
    "bounds": {"bounds": {"z": (0, None)}},
    "constraints": {"constraints": ["x + z = 1"]},
    "instruments": {},
    "chosen ridge": {"ridge": "auto"},
    "chosen lasso": {"lasso": "auto"},
    "chosen by one error": {"lasso": "1se"},
    "standardised": {"ridge": 8, "standardize": True},
}
OTHERS = {
    "huber": {"loss": "huber"},
    "ar1": {"correlation": "ar1"},
    "row_cov": {"row_cov": 0.5**APART},
    "prior": {"prior_sd": 0.5, "sigma": "sd"},
    "chosen prior": {"prior_sd": "auto"},
}
MODELS = [(name, "") for name in ABSORBING | OTHERS]
MODELS += [(name, absorbed) for name in ABSORBING for absorbed in ("a", "a + b", "a[t] + b")]
# The others choose a number from the rows, and so have no answer in rational arithmetic.
RATIONAL = [each for each in MODELS if not each[0].startswith(("chosen", "standardised"))]


def rows(rng):
    """Whole numbers, so that an offset loses nothing. The weights are powers of 4."""
    x, v, noise = rng.integers(-20, 21, (3, ROWS))
    a, b = np.arange(ROWS) % 6, rng.permutation(np.arange(ROWS) % 3)
    z = v + rng.integers(-5, 6, ROWS)
    y = 2 * x + rng.choice([-1, 1]) * z + a + noise
    w = 4.0 ** rng.integers(-1, 2, ROWS)
    return {"y": y, "x": x, "z": z, "v": v, "a": a, "b": b, "t": rng.permutation(ROWS), "w": w}


def moved(values, rng):
    """Far from 0, in a type that still holds them exactly."""
    kind, offset = [(np.float32, 10**7), (float, 10**9), (float, 10**15), (np.int64, 17 * 10**17)][
        rng.integers(4)
    ]
    return (values + offset).astype(kind)


def fitted(name, absorbed, data):
    options = (ABSORBING | OTHERS)[name]
    parts = ["y ~ x", absorbed, "z ~ v"] if name == "instruments" else ["y ~ x + z", absorbed]
    weights = {} if "sigma" in options else {"weights": "w"}
    return lsqkit.fit(" | ".join(filter(None, parts)), data | {"sd": data["w"] ** -0.5}, **options, **weights)


def other_columns(absorbed, data):
    """Independent columns that span the intercept or the absorbed factors."""
    a, b = (np.eye(6, dtype=int)[data[name]] for name in "ab")
    slopes = [a * data["t"][:, None]] if "[t]" in absorbed else []
    blocks = [a, *slopes, b[:, 1:3]][: 1 if absorbed == "a" else None]
    return np.hstack(blocks) if absorbed else np.ones((ROWS, 1), int)


def exact_slopes(name, absorbed, data, fit):
    """The solution of the optimality conditions, given the fit's own signs and active bounds."""
    options, found = (ABSORBING | OTHERS)[name], fit.coef[-2:]
    others = other_columns(absorbed, data).tolist()
    x, z, v, y, w = (data[column].tolist() for column in "xzvyw")
    X, y = exact.matrix([*each[:2], *each[2]] for each in zip(x, z, others, strict=True)), exact.matrix(y)
    roots = exact.matrix(np.diag(np.sqrt(w)))
    if name == "huber":
        return exact_estimate(roots * X, roots * y, fit.residuals(data) * np.sqrt(w))[:2]

    W = roots * roots
    if name in ("ar1", "row_cov"):
        rho = exact.rational(fit.statistics()["rho"][0] if name == "ar1" else 0.5)
        W = roots * fmpq_mat([[rho**k for k in row] for row in APART.tolist()]).inv() * roots
    Z = (
        exact.matrix([*each[:2], *each[2]] for each in zip(x, v, others, strict=True))
        if name == "instruments"
        else X
    )
    left, right = Z.transpose() * W * X, Z.transpose() * W * y
    for j in range(2):
        left[j, j] += 4 if name == "prior" else options.get("ridge", 0)
        right[j, 0] -= options.get("lasso", 0) * int(np.sign(found[j]))
    held = [j for j in range(2) if not found[j] and ("lasso" in options or (name == "bounds" and j))]
    rules = [[1, 1]] if name == "constraints" else np.eye(2, dtype=int)[held].tolist()
    rules = [rule + [0] * len(others[0]) for rule in rules]
    system = [row + [rule[j] for rule in rules] for j, row in enumerate(left.tolist())]
    system += [rule + [0] * len(rules) for rule in rules]
    targets = right.entries() + [fmpq(int(name == "constraints"))] * len(rules)
    solution = exact.floats(exact.matrix(system).solve(exact.matrix(targets)))[:, 0]
    if fit.digits:
        multipliers = solution[len(solution) - len(held) :]
        assert (np.abs(multipliers) <= 8 if "lasso" in options else multipliers <= 0).all()
    return solution[:2]


def true_digits(fit, expected):
    floor = np.fmax(np.nan_to_num(fit.std_error[-2:]), 1e-300)
    return exact.digits(fit.coef[-2:], expected, floor)


@pytest.mark.parametrize(("name", "absorbed"), MODELS)
@pytest.mark.parametrize("seed", range(2 * CASES))
def test_an_offset_changes_no_slope(name, absorbed, seed):
    rng = np.random.default_rng([seed, MODELS.index((name, absorbed))])
    data = rows(rng)
    far = data | {column: moved(data[column], rng) for column in rng.choice(list("yxzvt"), 3)}
    near, fit = fitted(name, absorbed, data), fitted(name, absorbed, far)
    # A search for a penalty stops short of the last digits.
    wanted = 6 if name.startswith("chosen") else 10
    assert true_digits(fit, near.coef[-2:]) >= wanted and fit.digits >= 9
    np.testing.assert_allclose(fit.std_error[-2:], near.std_error[-2:], rtol=10.0**-wanted)
    if (name, absorbed) in RATIONAL:
        assert true_digits(fit, exact_slopes(name, absorbed, far, fit)) >= fit.digits - 0.1


@pytest.mark.parametrize("absorbed", ["", "| a", "| a[t] + b"])
@pytest.mark.parametrize("seed", range(10 + 2 * CASES))
def test_an_offset_changes_no_smooth(absorbed, seed):
    rng = np.random.default_rng([seed, len(absorbed)])
    data = rows(rng)
    data["y"] += data["v"] ** 2
    far = data | {column: moved(data[column], rng) for column in "yxzv"}
    near, fit = (lsqkit.fit(f"y ~ s(v, k=6) + x + z {absorbed}", each, weights="w") for each in (data, far))
    assert true_digits(fit, near.coef[-2:]) >= min(fit.digits, near.digits) - 0.3 >= 8
    np.testing.assert_allclose(fit.smooths()["edf"], near.smooths()["edf"], rtol=1e-9)


def an_outlier(data, rng):
    column, size = rng.choice(list("yyxz")), 10.0 ** rng.integers(6, 38)
    return {column: np.where(np.arange(ROWS) == rng.integers(ROWS), size, data[column])}


def a_shared_outlier(data, rng):
    row, size = np.arange(ROWS) == rng.integers(ROWS), 10.0 ** rng.integers(6, 20)
    return {column: np.where(row, size, data[column]) for column in "xz"}


def a_far_level(data, rng):
    column, size = rng.choice(list("yyxz")), 10.0 ** rng.integers(6, 38)
    return {column: np.where(data["a"] == rng.integers(6), size, data[column])}


def uneven_weights(data, rng):
    return {"w": np.where(rng.random(ROWS) < rng.choice([0.05, 0.3]), 4.0 ** rng.integers(5, 45), data["w"])}


def light_rows_and_an_offset(data, rng):
    """Only the light rows show that x varies."""
    light = rng.permutation(ROWS) < ROWS // 2
    x = 10.0 ** rng.integers(6, 13) + light * data["x"] / 4
    return {"x": x, "w": np.where(light, 4.0 ** -rng.integers(5, 25), data["w"])}


STRAINS = [an_outlier, a_shared_outlier, a_far_level, uneven_weights, light_rows_and_an_offset]


@pytest.mark.parametrize(("name", "absorbed"), RATIONAL)
@pytest.mark.parametrize("strain", STRAINS)
@pytest.mark.parametrize("seed", range(CASES))
def test_digits_never_overstate(name, absorbed, strain, seed):
    rng = np.random.default_rng([seed, MODELS.index((name, absorbed)), STRAINS.index(strain)])
    data = rows(rng)
    data |= strain(data, rng)
    try:
        fit = fitted(name, absorbed, data)
    except lsqkit.SolveError:
        # A refusal is no wrong number, but it needs values that float64 cannot add up.
        assert max(np.ptp(np.log10(data["w"])), *(np.log10(np.abs(data[name]).max()) for name in "xyz")) > 9
        return
    assert not np.isnan(fit.coef).any()
    assert not fit.digits or true_digits(fit, exact_slopes(name, absorbed, data, fit)) >= fit.digits - 0.1
