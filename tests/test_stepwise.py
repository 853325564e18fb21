"""stepwise against a search that fits every candidate from the rows."""

import json

import numpy as np
import polars as pl
import pytest
from samples import close, table

import lsqkit
from lsqkit.cli.commands import app


def by_fitting(terms, rest, data, criterion, options):
    def statistics(used):
        formula = "y ~ " + " + ".join(["1", *(term for term in terms if term in used)]) + rest
        return lsqkit.fit(formula, data, **options).statistics().row(0, named=True)

    def contains(outer, inner):
        return set(inner.split(":")) < set(outer.split(":"))

    used, change = set(terms), None
    while True:
        own = statistics(used)
        yield change, own
        moves = [term for term in terms if term in used and not any(contains(other, term) for other in used)]
        moves += [
            term
            for term in terms
            if term not in used and not any(contains(term, other) for other in set(terms) - used)
        ]
        found = {term: statistics(used ^ {term}) for term in moves}
        idle = [term for term in moves if term in used and found[term]["rank"] == own["rank"]]
        best = idle[-1] if idle else min(moves, key=lambda term: found[term][criterion])
        if not idle and found[best][criterion] > own[criterion] - 1e-7:
            return
        change, used = ("- " if best in used else "+ ") + best, used ^ {best}


@pytest.mark.parametrize("criterion", ["aic", "bic"])
@pytest.mark.parametrize(
    ("terms", "rest", "options"),
    [
        ("x z u g h x:z x:g g:h", "", {}),
        ("x z ns(u,3) k I(x^2)", " + offset(u)", {"weights": "w", "counts": "c"}),
        ("x z u I(x+z) g y3", "", {"sigma": "w", "subset": "u > -0.9"}),
        ("h g k x u", " - 1", {}),
        ("z x:h x:g u:k", "", {}),
        ("x u z h k h:k", " | id", {}),
    ],
)
def test_every_step_is_that_of_refitting(terms, rest, options, criterion, small_batches):
    data, terms = table(seed=2), terms.split()
    steps = lsqkit.stepwise(f"y ~ {' + '.join(terms)}{rest}", data, criterion, **options)
    expected = list(by_fitting(terms, rest, data, criterion, options))
    assert len(steps) == len(expected) > 1
    for step, (change, statistics) in zip(steps.iter_rows(named=True), expected, strict=True):
        assert sorted((step["change"] or "").replace(" ", "")) == sorted((change or "").replace(" ", ""))
        again = lsqkit.fit(step["formula"], data, **options).statistics().row(0, named=True)
        for name in "rank", "aic", "bic":
            close([step[name], again[name]], statistics[name])


def test_a_term_can_come_back():
    rng = np.random.default_rng(21)
    X = rng.standard_normal((30, 8)) @ rng.standard_normal((8, 8))
    data = dict(zip("abcdefgh", X.T, strict=True)) | {"y": X[:, 0] / 3 + rng.standard_normal(30)}
    changes = lsqkit.stepwise("y ~ .", data, "bic")["change"].to_list()
    assert changes == [change for change, _ in by_fitting(list("abcdefgh"), "", data, "bic", {})]
    assert any(change[0] == "+" for change in changes[1:])


def test_every_step_has_the_rows_of_the_whole_formula():
    data = table().with_columns(u=pl.when(pl.col("x") > 1.5).then("u"))
    with pytest.warns(lsqkit.LsqkitWarning, match="missing value, in u"):
        steps = lsqkit.stepwise("y ~ x + z + u", data, "bic")
    assert steps["formula"][-1] == "y ~ x + z"
    close(steps["bic"][-1], lsqkit.fit("y ~ x + z", data.drop_nulls()).statistics()["bic"])


def test_nothing_may_be_left():
    assert lsqkit.stepwise("u ~ k + h", table(), "bic")["formula"][-1] == "u ~ 1"
    assert lsqkit.stepwise("u ~ 1", table())["change"].to_list() == [None]


@pytest.mark.parametrize(
    ("formula", "criterion", "words"),
    [
        ("y ~ s(x)", "aic", "s\\("),
        ("y + y2 ~ x", "aic", "one output"),
        ("y ~ x", "cp", "criterion="),
        ("c ~ I(2*c)", "aic", "exactly"),
    ],
)
def test_refusals(formula, criterion, words):
    with pytest.raises(lsqkit.OptionError, match=words):
        lsqkit.stepwise(formula, table(), criterion)


def test_the_command(penguins, capsys):
    formula = "body_mass_g ~ species * sex + island + year"
    with pytest.warns(lsqkit.LsqkitWarning):
        app(["stepwise", formula, str(penguins), "--criterion", "bic", "--json"], standalone_mode=False)
        assert (
            json.loads(capsys.readouterr().out)["models"]
            == lsqkit.stepwise(formula, penguins, "bic").to_dicts()
        )
