"""A labelled column keeps its codes and its labels: a number meets the one, and text the other."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from samples import close, noted, same_table

import lsqkit

SCHOOL = {8: "primary", 12: "secondary", 16: "college", 20: "doctorate"}
ORIGIN = {0: "Domestic", 1: "Foreign"}
RNG = np.random.default_rng(0)
CODES = pl.DataFrame(
    {
        "educ": RNG.permutation(np.resize(list(SCHOOL), 120)),
        "foreign": RNG.permutation(np.resize([0, 1], 120)),
        "x": RNG.standard_normal(120),
        "t": np.arange(120),
    }
).with_columns(y=pl.col("educ") + 3 * pl.col("foreign") + pl.col("x") + RNG.standard_normal(120))
WORDS = CODES.with_columns(pl.col("educ").replace_strict(SCHOOL), pl.col("foreign").replace_strict(ORIGIN))
EDUC, FOREIGN, X, Y = (CODES[name].to_numpy() for name in ("educ", "foreign", "x", "y"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stored(path="a.dta", table=CODES, **labels):
    write = pyreadstat.write_dta if path.endswith(".dta") else pyreadstat.write_sav
    write(table.to_pandas(), path, variable_value_labels=labels or {"educ": SCHOOL, "foreign": ORIGIN})
    return path


def reloaded(fit):
    fit.save("model.json")
    return lsqkit.load("model.json")


def least_squares(*columns, y=Y):
    return np.linalg.lstsq(np.column_stack([np.ones(len(y)), *columns]), y)[0]


@pytest.mark.parametrize("path", ["a.dta", "a.sav"])
@pytest.mark.parametrize(
    ("subset", "rows"),
    [
        ("foreign != 1", FOREIGN == 0),
        ("foreign != 'Foreign'", FOREIGN == 0),
        ("foreign", FOREIGN == 1),
        ("foreign == TRUE", FOREIGN == 1),
        ("!foreign & 12 < educ", (FOREIGN == 0) & (EDUC > 12)),
        ("educ >= 'college'", EDUC >= 16),
        ("educ %in% c(8, 'college')", np.isin(EDUC, [8, 16])),
        ("educ %in% 9:16", np.isin(EDUC, [12, 16])),
        ("as.character(educ) == 'primary'", EDUC == 8),
        ("educ == 8 * (foreign + 1)", np.equal(EDUC, 8 * (FOREIGN + 1))),
    ],
)
def test_a_condition_meets_codes_and_labels(path, subset, rows):
    fit = lsqkit.fit("y ~ x", stored(path), subset=subset)
    close(fit.coef, least_squares(X[rows], y=Y[rows]))
    assert not noted(fit, "Nothing matched")


@pytest.mark.parametrize(
    ("term", "column"),
    [
        ("as.numeric(educ)", EDUC),
        ("I(educ)", EDUC),
        ("log(educ)", np.log(EDUC)),
        ("educ^2", EDUC**2),
        ("I(educ > 12)", EDUC > 12),
        ("center(educ)", EDUC - 14),
        ("cut(educ, c(0, 12, 20))", EDUC > 12),
        ("ifelse(foreign == 1, educ, 0)", EDUC * FOREIGN),
        ("ifelse(foreign == 'Foreign', x, 0)", X * FOREIGN),
        ("as.numeric(factor(educ))", EDUC / 4 - 1),
    ],
)
@pytest.mark.parametrize("labels", [SCHOOL, {20: "doctorate"}], ids=["all", "some"])
def test_an_expression_takes_the_codes(term, column, labels):
    fit = lsqkit.fit(f"y ~ {term}", stored(educ=labels, foreign=ORIGIN))
    close(fit.coef, least_squares(column))
    for new in CODES, "a.dta", *([WORDS] if labels is SCHOOL else []):
        close(reloaded(fit).predict(new), fit.coef[0] + fit.coef[1] * column)


@pytest.mark.parametrize("reference", ["16", "'college'"])
def test_alone_it_is_a_factor_whose_baseline_is_named_either_way(reference):
    fit = reloaded(lsqkit.fit(f"y ~ C(educ, ref={reference}) + foreign", stored(), subset="educ > 8"))
    assert fit.terms[1:] == ["C(educ)[secondary]", "C(educ)[doctorate]", "foreign[Foreign]"]
    rows = EDUC > 8
    close(fit.coef, least_squares(EDUC[rows] == 12, EDUC[rows] == 20, FOREIGN[rows], y=Y[rows]))


def test_some_labels_are_kept_on_a_column_of_numbers(small_batches):
    path = stored(educ={20: "doctorate"})
    fit = lsqkit.fit("y ~ educ", path, subset="educ != 'doctorate'")
    close(fit.coef, least_squares(EDUC[EDUC < 20], y=Y[EDUC < 20]))
    fit = lsqkit.fit("y ~ C(educ) + x:I(educ > 9)", path, subset="educ > 8")
    assert fit.terms[1:3] == ["C(educ)[16]", "C(educ)[doctorate]"]
    rows = EDUC > 8
    close(reloaded(fit).predict(CODES.filter(rows)), fit.diagnostics(path)["fitted"].filter(rows))
    with pytest.raises(lsqkit.LsqkitError, match="Did you mean 'doctorate'"):
        lsqkit.fit("y ~ x", path, subset="educ != 'Doctorate'")


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ C(educ)", {"weights": "educ"}),
        ("y ~ C(educ)", {"counts": "educ"}),
        ("y ~ x", {"weights": "1 / educ"}),
        ("educ ~ x + I(educ > 8):x", {}),
        ("y ~ x + offset(educ)", {}),
        ("y ~ x | foreign[educ]", {}),
        ("y ~ lag(log(educ)) + diff(foreign) + lag(C(educ))", {"time": "t"}),
        ("y ~ x", {"time": "educ", "se": "driscoll_kraay", "lags": 1}),
        ("y ~ x + C(educ)", {"time": "educ", "se": "driscoll_kraay", "lags": 1}),
    ],
)
@pytest.mark.parametrize("labels", [SCHOOL, {8: "1", 12: "5", 16: "3", 20: "2"}, {8: "primary"}])
def test_options_and_outputs_take_the_codes(formula, options, labels):
    found, expected = (lsqkit.fit(formula, data, **options) for data in (stored(educ=labels), CODES))
    close(found.coef, expected.coef)
    close(found.std_error, expected.std_error, 1e-8)


def test_questions_name_a_level_either_way():
    formula = "y ~ log(educ) * foreign"
    fit = reloaded(lsqkit.fit(formula, stored()))
    expected = lsqkit.fit(formula.replace("foreign", "C(foreign)"), CODES)
    close(fit.means("foreign")["estimate"], expected.means("foreign")["estimate"])
    wanted = expected.means("foreign", at={"educ": 16, "foreign": 1})["estimate"]
    for at in {"educ": 16, "foreign": 1}, {"educ": "college", "foreign": "Foreign"}:
        close(fit.means("foreign", at=at)["estimate"], wanted)
    for rows in CODES, WORDS, "a.dta":
        close(
            fit.slopes(["educ", "foreign"], rows)["estimate"],
            expected.slopes(["educ", "foreign"], CODES)["estimate"],
        )


@pytest.mark.parametrize("formula", ["y ~ x + C(educ)", "y ~ x | educ", "y ~ x | educ:foreign"])
def test_new_rows_hold_codes_or_labels(formula):
    expected = lsqkit.fit(formula, CODES).predict(CODES)
    CODES.write_csv("codes.csv")
    WORDS.write_csv("words.csv")
    for rows in CODES, WORDS, "codes.csv", "words.csv":
        close(reloaded(lsqkit.fit(formula, stored())).predict(rows), expected)
        close(reloaded(lsqkit.fit(formula, rows)).predict("a.dta"), expected)


@pytest.mark.parametrize("new", [CODES[60:], WORDS[60:]], ids=["codes", "labels"])
def test_update_takes_codes_or_labels(new):
    first = lsqkit.fit("y ~ x + educ", stored(table=CODES[:60]), subset="foreign != 1")
    rows = FOREIGN == 0
    columns = [X[rows], *(EDUC[rows] == code for code in (12, 16, 20))]
    close(reloaded(first).update(new).coef, least_squares(*columns, y=Y[rows]))


def test_groups_are_found_by_code_or_label():
    fits = reloaded(lsqkit.fit_by("y ~ x", stored(), "educ", subset="educ > 8"))
    assert fits.statistics()["educ"].to_list() == ["secondary", "college", "doctorate"]
    for key in 16, "college":
        close(fits[key].coef, least_squares(X[EDUC == 16], y=Y[EDUC == 16]))
    close(fits.predict(CODES.filter(EDUC > 8)), fits.predict(WORDS.filter(EDUC > 8)))


def test_labels_that_spell_other_codes():
    """Stata's encode makes such a column of 0, 1 and 2 children."""
    table = pl.DataFrame({"kids": [1, 2, 3] * 2, "y": [0.0, 10, 20] * 2})
    path = stored(table=table, kids={1: "0", 2: "1", 3: "2"})
    assert lsqkit.fit("y ~ 1", path, subset="kids == 1").coef == [0]
    assert lsqkit.fit("y ~ 1", path, subset="kids == '1'").coef == [10]
    assert lsqkit.fit("y ~ C(kids, ref=2)", path).terms[1:] == ["C(kids)[0]", "C(kids)[2]"]
    fit = lsqkit.fit("y ~ kids", path)
    close(fit.predict({"kids": [1, 2]}), [0, 10], atol=1e-12)
    close(fit.predict({"kids": ["1", "2"]}), [10, 20])
    for cells, expected in ([0, 2], [0, 20]), ([2, 3], [10, 20]):
        pl.DataFrame({"kids": cells}).write_csv("new.csv")
        close(fit.predict("new.csv"), expected, atol=1e-12)
    pl.DataFrame({"kids": [1, 2]}).write_csv("new.csv")
    for unclear in "new.csv", {"kids": [0, 1]}:
        with pytest.raises(lsqkit.DataError, match="both a code and the label of another"):
            fit.predict(unclear)
    close(lsqkit.fit("y ~ C(kids)", table).predict(path), table["y"], atol=1e-12)


def test_codes_that_are_text():
    table = pl.DataFrame({"sex": ["M", "F"] * 3, "y": [1.0, 5] * 3})
    path = stored("a.sav", table, sex={"F": "woman", "M": "man"})
    for subset in "sex == 'M'", "sex == 'man'":
        assert lsqkit.fit("y ~ 1", path, subset=subset).coef == [1]
    fit = lsqkit.fit("y ~ sex", path)
    assert fit.terms[1:] == ["sex[man]"]
    close(reloaded(fit).predict({"sex": ["M", "woman"]}), [1, 5])


def test_codes_that_share_a_label_in_two_files():
    labels = {1: "a", 2: "b", 3: "b"}
    first = stored("1.dta", pl.DataFrame({"g": [1, 2, 1, 2], "y": [1.0, 2, 1, 2]}), g=labels)
    second = stored("2.dta", pl.DataFrame({"g": [1, 2, 3, 3], "y": [1.0, 2, 4, 4]}), g=labels)
    for files in [first, second], [second, first]:
        fit = lsqkit.fit("y ~ g", files)
        assert fit.terms[1:] == ["g[b (2)]", "g[b (3)]"]
        close(fit.coef, [1, 1, 3])
    close(fit.predict(first), [1, 2, 1, 2])
    assert lsqkit.fit("y ~ 1", files, subset="g == 'b'").n == 5


def test_files_that_code_the_same_labels_differently():
    first = stored("1.dta", pl.DataFrame({"g": [1, 2] * 2, "y": [1.0, 2] * 2}), g={1: "a", 2: "b"})
    second = stored("2.dta", pl.DataFrame({"g": [1, 2] * 2, "y": [2.0, 4] * 2}), g={1: "b", 2: "c"})
    fit = lsqkit.fit("y ~ g", [first, second])
    assert fit.terms[1:] == ["g[b]", "g[c]"] and noted(fit, "label the codes of 'g' differently")
    close(fit.coef, [1, 1, 3])
    with pytest.warns(lsqkit.LsqkitWarning, match="'c'"):
        close(lsqkit.fit("y ~ g", first).predict(second), [2, np.nan] * 2)


def test_a_saved_model_has_no_labels_of_its_clusters(tmp_path):
    lsqkit.fit("y ~ x + foreign", stored(), cluster="educ").save("model.json")
    assert "college" not in (tmp_path / "model.json").read_text()


@pytest.mark.parametrize("term", ["as.numeric(educ)", "I(educ + 0)"])
def test_categories_that_are_numbers_are_those_numbers(term):
    table = CODES.to_pandas().assign(educ=pd.Categorical(EDUC))
    close(lsqkit.fit(f"y ~ {term}", table).coef, least_squares(EDUC))
    assert lsqkit.fit("y ~ educ", table, subset="educ > 8").terms[1:] == ["educ[16]", "educ[20]"]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x", {"subset": "foreign != 1"}),
        ("y ~ C(foreign)", {"subset": "!(foreign %in% 0:1)"}),
        ("y ~ x", {"subset": "foreign != TRUE"}),
        ("y ~ x", {"weights": "ifelse(foreign == 1, 2, 1)"}),
        ("y ~ I(1 == foreign)", {}),
        ("y ~ I(lag(foreign) == 1)", {"time": "t"}),
        ("y ~ x", {"subset": "foreign != t"}),
    ],
)
def test_text_is_not_compared_with_a_number(formula, options):
    with pytest.raises(lsqkit.LsqkitError, match="holds text"):
        lsqkit.fit(formula, WORDS, **options)


@pytest.mark.parametrize("subset", ["educ != 'college'", "!(educ %in% c(8, 'college'))"])
def test_numbers_are_not_compared_with_a_word(subset):
    with pytest.raises(lsqkit.LsqkitError, match='"college" is not one'):
        lsqkit.fit("y ~ x", CODES, subset=subset)


@pytest.mark.parametrize("executor", [None, ThreadPoolExecutor(2)])
@pytest.mark.parametrize(
    ("formula", "subset"),
    [("y ~ x", "educ != {}"), ("y ~ x", "!(educ %in% c('primary', {}))"), ("y ~ I(educ == {})", "t > 0")],
)
def test_a_level_that_no_row_has_gets_a_note(formula, subset, executor):
    for k, part in enumerate(WORDS.partition_by("educ")):
        part.write_csv(f"{k}.csv")
    for level in SCHOOL[16], SCHOOL[20], "College":
        options = {"subset": subset.format(repr(level)), "executor": executor}
        for data in "*.csv", stored():
            fit = lsqkit.fit(formula.format(repr(level)), data, **options)
            assert noted(fit, "Nothing matched", level, "educ") == (level == "College")


def test_a_subset_leaves_the_levels_as_they_are_written(tmp_path):
    rows = [f"{k},2024-01-0{n % 3 + 1},{n}" for n, k in enumerate(["01", "001", "1", "3+"] * 6)]
    (tmp_path / "a.csv").write_text("\n".join(["k,day,y", *rows]))
    fit = lsqkit.fit("y ~ C(k) + C(day)", "a.csv", subset="k != '3+' & day > '2024-01-01'")
    assert fit.terms[1:] == ["C(k)[01]", "C(k)[1]", "C(day)[2024-01-03]"] and fit.n == 12


ALIKE = [("ACME", "Acme"), ("Acme Inc", "Acme Inc."), ("ACME", "ＡＣＭＥ"), ("Acme  Inc", "Acme Inc")]


@pytest.mark.parametrize("names", ALIKE)
@pytest.mark.parametrize(
    ("call", "formula", "options"),
    [
        (lsqkit.fit, "y ~ x + firm", {}),
        (lsqkit.fit, "y ~ x | firm", {}),
        (lsqkit.fit, "y ~ x | firm:foreign", {}),
        (lsqkit.fit, "y ~ x", {"cluster": "firm"}),
        (lsqkit.fit, "y ~ x", {"cluster": "firm", "ridge": "auto"}),
        (lsqkit.fit, "y ~ x", {"cluster": "firm", "executor": ThreadPoolExecutor(2)}),
        (lsqkit.fit, "y ~ x", {"unit": "firm", "time": "t", "correlation": "ar1"}),
        (lsqkit.fit, "y ~ lag(x)", {"unit": "firm", "time": "t"}),
        (lsqkit.fit_by, "y ~ x", {"by": "firm"}),
    ],
)
def test_levels_that_look_alike_get_one_note(names, call, formula, options):
    table = CODES.with_columns(firm=np.repeat([names[0], "Bolt", "Core", names[1]], 30))
    table[:60].write_csv("1.csv")
    table[60:].write_parquet("2.parquet")
    for data in table, ["1.csv", "2.parquet"]:
        (note,) = (note for note in call(formula, data, **options).notes if "differ only in case" in note)
        assert all(repr(name) in note for name in names) and "of firm" in note
        without = call(formula, data, subset=f"firm != '{names[0]}'", **options)
        assert not noted(without, "differ only")


def test_look_alikes_among_very_many_keys():
    firms = pl.select(pl.format("Firm {}", pl.int_range(200_000))).to_series().scatter(7, "FIRM 150000")
    table = pl.DataFrame({"firm": firms, "y": np.arange(200_000.0) % 7})
    notes = [note for note in lsqkit.fit("y ~ 1", table, cluster="firm").notes if "differ only" in note]
    assert len(notes) == 1 and "'FIRM 150000' and 'Firm 150000'" in notes[0]


@pytest.mark.parametrize("count", [0, 1200])
def test_a_zero_byte_is_part_of_a_level(count):
    levels = ["a", "a\0", "\0a", *map("n{}".format, range(count))]
    table = pl.DataFrame({"g": levels * 2, "y": np.tile(np.arange(len(levels)), 2) + 0.0})
    fit = reloaded(lsqkit.fit("y ~ 1 | g", table))
    close(fit.predict(table), table["y"], atol=1e-9)
    assert sorted(fit.effects()["level"]) == sorted(levels)
    fits = reloaded(lsqkit.fit_by("y ~ 1", table, "g"))
    assert fits["a\0"].coef == [1] and sorted(fits.statistics()["g"]) == sorted(levels)


@pytest.mark.parametrize("formula", ["y ~ C(g)", "y ~ 1 | g"])
@pytest.mark.parametrize(
    ("fitted", "cells"),
    [
        ([0.5, 2.0], ["0.50", "2"]),
        ([" a", "b "], ["a", "b"]),
        ([False, True], ["0", "1"]),
        (
            np.array(["2024-01-05T00:00", "2024-01-05T10:30"], "M8[us]"),
            ["2024-01-05 00:00:00", "2024-01-05T10:30:00.000"],
        ),
    ],
)
def test_new_rows_are_matched_alike_to_plain_and_absorbed_levels(formula, fitted, cells, tmp_path):
    (tmp_path / "new.csv").write_text("\n".join(["g", *cells]))
    fit = lsqkit.fit(formula, {"g": np.tile(fitted, 2), "y": [1, 2] * 2})
    close(fit.predict("new.csv"), [1, 2])


def test_times_are_the_same_levels_however_a_file_writes_them():
    table = CODES.with_columns(when=pl.datetime(2024, 1, 5, pl.col("educ") - 8))
    table[:40].write_csv("1.csv")
    table[40:80].to_pandas().to_csv("2.csv", index=False)
    table[80:].write_parquet("3.parquet")
    for formula, options in ("y ~ C(when)", {}), ("y ~ x | when", {"cluster": "when"}):
        found, expected = (lsqkit.fit(formula, data, **options) for data in ("?.*", table))
        same_table(found.coefficients(), expected.coefficients())


def test_long_times_with_a_missing_one_keep_their_steps():
    ticks = [None if k == 50 else 17 * 10**17 + 100 * k for k in range(120)]
    found = lsqkit.fit("y ~ lag(x)", CODES.with_columns(t=pl.Series(ticks)), time="t")
    rows = np.setdiff1d(np.arange(1, 120), [50, 51])
    close(found.coef, least_squares(X[rows - 1], y=Y[rows]))
    short = CODES.with_columns(t=pl.when(pl.col("t") != 50).then("t"))
    for errors in "hac", "driscoll_kraay":
        long, expected = (
            lsqkit.fit("y ~ x", data, time="t", se=errors, lags=2)
            for data in (CODES.with_columns(t=pl.Series(ticks)), short)
        )
        close(long.std_error, expected.std_error)
