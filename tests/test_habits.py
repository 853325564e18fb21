"""R's functions in a formula. The expected values are NumPy's, or those that R 4 gives."""

import numpy as np
import pytest
from samples import close, noted, same_fit, table
from test_expressions import value

import lsqkit

SMALL = {"x": [0.5, 1.5, 2.5, 3, 4.25, 6], "g": list("bacabc"), "n": [10, 20, 10, 30, 20, 30]}
DATA = table()


@pytest.mark.parametrize(
    "expression, expected",
    [
        ("as.numeric(factor(n))", [1, 2, 1, 3, 2, 3]),
        ("as.numeric(as.character(factor(n)))", [10, 20, 10, 30, 20, 30]),
        ("as.numeric(as.factor(g))", [2, 1, 3, 1, 2, 3]),
        ('as.numeric(g %in% c("a","c"))', [0, 1, 1, 1, 0, 1]),
        ("as.numeric(n %in% 20:30)", [0, 1, 0, 1, 1, 1]),
        ("ifelse(x > 2, log(x), -1)", [-1, -1, *np.log(SMALL["x"][2:])]),
        ("pmin(x, 3, n/10)", [0.5, 1.5, 1, 3, 2, 3]),
        ("pmax(x, 2)", [2, 2, 2.5, 3, 4.25, 6]),
        ("log(x, 2)", np.log2(SMALL["x"])),
        ("log(n, base=10)", np.log10(SMALL["n"])),
        ("asinh(x)", np.arcsinh(SMALL["x"])),
        ("tan(x)", np.tan(SMALL["x"])),
        ("floor(-x)", [-1, -2, -3, -3, -5, -6]),
        ("round(x)", [0, 2, 2, 3, 4, 6]),
        ("round(x/3, 2)", [0.17, 0.5, 0.83, 1, 1.42, 2]),
        ("round(n*x, -1)", [0, 30, 20, 90, 80, 180]),
        ("x %% 2", [0.5, 1.5, 0.5, 1, 0.25, 0]),
        ("n %/% 4", [2, 5, 2, 7, 5, 7]),
        ("as.numeric(cut(x, c(0,1.5,3,Inf)))", [1, 1, 2, 2, 3, 3]),
        ("as.numeric(cut(x, 3))", [1, 1, 2, 2, 3, 3]),
        ("as.numeric(cut(x, c(0.5,3,6), right=FALSE, include.lowest=TRUE))", [1, 1, 1, 2, 2, 2]),
        ('as.numeric(relevel(factor(g), ref="c"))', [3, 2, 1, 2, 3, 1]),
    ],
)
def test_a_function_is_as_in_r(expression, expected):
    close(value(expression, SMALL), expected, 1e-12, atol=1e-13)


@pytest.mark.parametrize(
    "term, levels",
    [
        ("cut(x, c(0, 1.5, 3, Inf))", ["(1.5,3]", "(3,Inf]"]),
        ("cut(x, 3)", ["(2.33,4.17]", "(4.17,6.01]"]),
        ('cut(x, breaks = c(0, 3, 6), labels = c("low", "high"))', ["high"]),
        ('relevel(as.factor(g), ref = "c")', ["a", "b"]),
        ('ifelse(x > 2, "hi", "lo")', ["lo"]),
        ('g %in% c("a", "b")', ["True"]),
        ("splines::ns(x, 2)", ["1", "2"]),
    ],
)
def test_the_columns_are_as_in_r(term, levels):
    fit = lsqkit.fit(f"y ~ {term}", SMALL | {"y": [1, 2, 4, 3, 7, 5]})
    assert [name.partition(")[")[2][:-1] for name in fit.terms[1:]] == levels


def test_nesting_with_in():
    same_fit(lsqkit.fit("y ~ g + x %in% g", DATA), lsqkit.fit("y ~ g / x", DATA))


def test_float32_is_cut_and_listed_in_its_own_type():
    data = {"p": np.array([0.1, 0.3, 0.7], np.float32)}
    close(value("p %in% c(0.3, 0.7)", data), [0, 1, 1], atol=1e-15)
    close(value("as.numeric(cut(p, c(0, 0.3, 1)))", data), [1, 1, 2])
    close(value("floor(10 * p)", data), [1, 3, 7])


def test_patsys_coding_is_named():
    with pytest.raises(lsqkit.FormulaError, match="ref= takes a level"):
        lsqkit.fit("y ~ C(g, Treatment('b'))", DATA)


def test_a_number_beyond_the_breaks_is_missing():
    fit = lsqkit.fit("y ~ cut(x, c(2, 3, 4.5)) + scale(z)", DATA)
    same_fit(fit, lsqkit.fit("y ~ cut(x, c(2, 3, 4.5)) + scale(z)", DATA, subset="x > 2 & x <= 4.5"))
    assert noted(fit, "missing value, in cut(")


@pytest.mark.parametrize(
    "formula, options, translation",
    [
        ("y ~ i.g", {}, "C(g)"),
        ("y ~ ib2.c", {}, "C(c, ref=2)"),
        ("y ~ L.x", {}, "lag(x)"),
        ("y ~ L2.x", {}, "lag(x, 2)"),
        ("y ~ D.x", {}, "diff(x)"),
        ("y ~ l(x)", {}, "lag(x)"),
        ("y ~ C(g, Sum)", {}, "by treatment"),
        ("y ~ C(g, contr.sum)", {}, "by treatment"),
        ("y ~ ordered(g)", {}, "Write C(g)"),
        ("y ~ csw(x, z)", {}, "fit_each"),
        ("y ~ g##h", {}, "a*b"),
        ("y ~ x if z > 0", {}, "subset="),
        ("y ~ C(g, ref=c('a', 'b'))", {}, 'i(g, ref=c("a", "b"))'),
        ("y ~ x", {"vcov": "hc1"}, 'se="hc1"'),
        ("y ~ x", {"se": "robust"}, 'se="hc1"'),
        ("y ~ x", {"absorb": "g"}, "y ~ x | firm"),
        ("y ~ x", {"split": "g"}, "fit_by"),
    ],
)
def test_another_tools_habit_is_translated(formula, options, translation):
    with pytest.raises(lsqkit.LsqkitError) as raised:
        lsqkit.fit(formula, DATA, **options)
    assert translation in str(raised.value)


@pytest.mark.parametrize("formula, options", [("y ~ winsorize(x)", {}), ("y ~ x", {"nthreads": 2})])
def test_no_message_lists_every_function_or_option(formula, options):
    with pytest.raises(lsqkit.LsqkitError) as raised:
        lsqkit.fit(formula, DATA, **options)
    assert len(str(raised.value)) < 160
