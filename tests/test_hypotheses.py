import numpy as np
import pytest

import lsqkit
from lsqkit.design.hypotheses import TermNames, read_hypotheses

NAMES = [
    "Intercept",
    "x",
    "x2",
    "I(x^2)",
    "species[Gentoo]:sex[male]",
    "dose[1-2 mg]",
    "dose[1-2mg]",
    "Odd name",
    "log(`Odd name`)",
    "x - x2",
    "g[a = b]",
    "2020",
]


def equations(text):
    weights, targets = read_hypotheses([text], TermNames(NAMES))
    return [
        ({NAMES[k]: row[k] for k in np.flatnonzero(row)}, target)
        for row, target in zip(weights, targets, strict=True)
    ]


@pytest.mark.parametrize("name", NAMES)
def test_every_term_can_be_written_as_it_is_shown(name):
    assert equations(f"{name} = 3") == [({name: 1}, 3)]


@pytest.mark.parametrize(
    "text, expected",
    [
        ("(Intercept)", [({"Intercept": 1}, 0)]),
        ("2 (Intercept) == 1e1", [({"Intercept": 2}, 10)]),
        ("2 x + 3x2 = -1", [({"x": 2, "x2": 3}, -1)]),
        ("1/4 x - - x2 * -2", [({"x": 0.25, "x2": -2}, 0)]),
        ("I( x ^ 2 ) = x", [({"I(x^2)": 1, "x": -1}, 0)]),
        ("x = x2 = 0", [({"x": 1, "x2": -1}, 0), ({"x2": 1}, 0)]),
        ("`x` - `x2`", [({"x": 1, "x2": -1}, 0)]),
        ("`Odd name` = log(`Odd name`) / 2", [({"Odd name": 1, "log(`Odd name`)": -0.5}, 0)]),
        ("(x + x2 + 1) / 2 = 2^2", [({"x": 0.5, "x2": 0.5}, 3.5)]),
    ],
)
def test_ways_to_write_a_hypothesis(text, expected):
    assert equations(text) == expected


@pytest.mark.parametrize(
    "text, words",
    [
        ("1 / x", "linear"),
        ("x^2", "linear"),
        ("x * (1 + x2)", "linear"),
        ("x / 0", "infinite"),
        ("x > 0", "equation"),
        ("1:2", "equation"),
        ("I(x^3) = 0", r"no term 'I\(x\^3\)'"),
        ("species[Gento]:sex[male] = 0", "Did you mean 'species"),
    ],
)
def test_what_is_not_a_hypothesis(text, words):
    with pytest.raises(lsqkit.FormulaError, match=words):
        equations(text)
