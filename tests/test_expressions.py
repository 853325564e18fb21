import numpy as np
import pytest
from samples import close, same_fit, table

import lsqkit
from lsqkit.design.parser import parse_formula
from lsqkit.design.terms import absorbed_factors
from lsqkit.errors import suggestion

DATA = table(rows=60)
BIG = 1_700_000_000_000_000_000


def value(expression, data):
    """An expression in each row, as the offset of a fit whose one coefficient is known."""
    rows = len(next(iter(data.values())))
    data = {**data, "one": np.ones(rows), "y": np.zeros(rows)}
    fit = lsqkit.fit(f"y ~ 0 + one + offset(1 * ({expression}))", data)
    return fit.predict(data) - fit.coef[0]


@pytest.mark.parametrize(
    "symbol, expected",
    [
        ("<", [1, 0, 0]),
        ("<=", [1, 1, 0]),
        (">", [0, 0, 1]),
        (">=", [0, 1, 1]),
        ("==", [0, 1, 0]),
        ("!=", [1, 0, 1]),
    ],
)
@pytest.mark.parametrize(
    "column, written",
    [
        (np.array([0.2, 0.3, 0.4], np.float32), "0.3"),
        (np.array([0.2, 0.3, 0.4], np.float16), "0.3"),
        (np.array([0.2, 1 / 3, 0.4]), "1/3"),
        (BIG + np.arange(3), str(BIG + 1)),
        (np.array([50, 100, 150], "m8[ms]"), "0.1"),
        (np.datetime64("2024-01-01", "ns") + np.arange(-1, 2), "'2024-01-01'"),
    ],
)
def test_a_comparison_is_in_the_columns_own_type(column, written, symbol, expected):
    close(value(f"p {symbol} {written}", {"p": column}), expected, atol=1e-15)
    close(value(f"{written} {symbol} p", {"p": column}), expected[::-1], atol=1e-15)


@pytest.mark.parametrize(
    "expression",
    ["p == q", "abs(-p) == 0.3", "10 * q == 3", "n / 10 == 0.3", "g == h", "'b' == g", "C(n) == 3"],
)
def test_equality_of_expressions(expression):
    data = {
        "p": np.array([0.2, 0.3, 0.4], np.float32),
        "q": [0.1, 0.3, 0.5],
        "n": [2, 3, 4],
        "g": ["a", "b", "c"],
        "h": ["c", "b", "z"],
    }
    close(value(expression, data), [0, 1, 0], atol=1e-15)


def test_levels_keep_the_columns_own_type():
    data = {"p": np.array([0.1, 0.3, 0.7] * 2, np.float32), "id": BIG + np.arange(6) % 3, "y": np.arange(6.0)}
    assert lsqkit.fit("y ~ C(p, ref=0.3)", data).terms[1:] == ["C(p)[0.1]", "C(p)[0.7]"]
    assert lsqkit.fit("y ~ C(-p, ref=-0.3)", data).terms[1:] == ["C(-p)[-0.7]", "C(-p)[-0.1]"]
    assert lsqkit.fit(f"y ~ C(id, ref={BIG + 1})", data).terms[1:] == [f"C(id)[{BIG + k}]" for k in (0, 2)]
    assert lsqkit.fit("y ~ C(id + 1)", data).terms[1:] == [f"C(id + 1)[{BIG + k}]" for k in (2, 3)]


@pytest.mark.parametrize(
    "terms",
    [
        "treated:C(t, ref=3) + unit + C(t)",
        "C(t, ref=3):treated + unit + C(t)",
        "treated:C(t) + unit + C(t, ref=3)",
        "I(treated > 0):C(t, ref=3) + unit + C(t)",
        "0 + unit + C(t) + treated:C(t, ref=3)",
    ],
)
def test_the_level_that_must_go_is_the_one_that_ref_names(terms):
    unit, t = np.divmod(np.arange(40), 5)
    treated = (unit < 3) * 1.0
    y = np.random.default_rng(0).normal(size=40)
    fit = lsqkit.fit(f"y ~ {terms}", {"y": y, "t": t, "treated": treated, "unit": unit.astype(str)})
    gaps = np.array([y[(t == k) & (unit < 3)].mean() - y[(t == k) & (unit >= 3)].mean() for k in range(5)])
    close(fit.coef[-5:-1], (gaps - gaps[3])[[0, 1, 2, 4]])
    assert np.isnan(fit.coef[-1]) and "[3]" in fit.terms[-1]


def test_levels_stay_in_order_where_none_can_go():
    assert lsqkit.fit("y ~ 0 + C(g, ref='a')", DATA).terms == ["C(g)[a]", "C(g)[b]", "C(g)[c]"]


@pytest.mark.parametrize(
    "empty, same",
    [
        ("poly(x, 0)", "1"),
        ("poly(x, 0, raw=True) + z", "z"),
        ("g * poly(x, 0) * z", "g * z"),
        ("fourier(x, 0):g + z", "z"),
    ],
)
def test_a_basis_of_degree_0_adds_nothing(empty, same):
    fit, expected = lsqkit.fit(f"y ~ {empty}", DATA), lsqkit.fit(f"y ~ {same}", DATA)
    same_fit(fit, expected)
    close(fit.predict(DATA), expected.predict(DATA))


@pytest.mark.parametrize(
    "typed, meant",
    [
        ("lg", "log"),
        ("lgo", "log"),
        ("Laso", "lasso"),
        ("body mass", "body_mass"),
        ("lag", None),
        ("loss", None),
    ],
)
def test_only_a_slip_gets_a_suggestion(typed, meant):
    hint = suggestion(typed, ["log", "lasso", "body_mass"])
    assert hint == (
        f"Did you mean {meant!r}?" if meant else "The choices are 'log', 'lasso' and 'body_mass'."
    )


def test_an_unknown_function_says_where_they_are_listed():
    with pytest.raises(lsqkit.FormulaError, match="lists the functions"):
        lsqkit.fit("y ~ lug(x)", DATA)
    with pytest.raises(lsqkit.FormulaError, match="Did you mean 'log'"):
        lsqkit.fit("y ~ np.log(x)", DATA)


@pytest.mark.parametrize(
    "formula, expected",
    [
        ("y ~ x | a + b", ["y", "x", "a + b", None, None]),
        ("y ~ x | d ~ z + w", ["y", "x", None, "d", "z + w"]),
        ("y ~ 1 | a[t] | d + e ~ z", ["y", "1", "a[t]", "d + e", "z"]),
        ("y ~ I(a | b)", ["y", "I(a | b)", None, None, None]),
    ],
)
def test_the_parts_of_a_formula(formula, expected):
    assert [part and part.label() for part in parse_formula(formula)] == expected


def test_absorbed_factors():
    factors = absorbed_factors(parse_formula("y ~ x | a + a:b + a^b + a^b^c[t] + b[t, u]").absorbed)
    written = [[" ".join(node.text for node in nodes) for nodes in (f.keys, f.slopes)] for f in factors]
    assert written == [["a", ""], ["a b", ""], ["a b c", "t"], ["b", "t u"]]


@pytest.mark.parametrize("right", ["x | g | h", "x | g * h", "x | g[[x]]", "x | z ~ u | g", "x ~ z", "g[x]"])
def test_misplaced_parts(right):
    with pytest.raises(lsqkit.FormulaError):
        lsqkit.fit(f"y ~ {right}", DATA)
