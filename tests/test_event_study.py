"""sunab() and its averages, against differences of means and against regressions on dummies."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from samples import close, noted, same_table

import lsqkit

FORMULA = "y ~ sunab(cohort, year) | unit + year"


def panel(cohorts=(2003, 2005, 2006, 9999), units=80, seed=0):
    rng = np.random.default_rng(seed)
    unit, year = np.arange(units).repeat(8), np.tile(np.arange(2000, 2008), units)
    cohort = rng.choice(cohorts, units)[unit]
    x, noise = rng.standard_normal((2, len(unit)))
    y = (year >= cohort) * (1 + year - cohort) + unit / 10 + np.sin(year) + x + noise
    return pl.DataFrame({"y": y, "x": x, "unit": unit, "year": year, "cohort": cohort, "w": 1 + noise**2})


DATA = panel()


def test_each_term_is_a_difference_in_differences():
    fit = lsqkit.fit(FORMULA, DATA)
    mean = {(c, t): y for c, t, y in DATA.group_by("cohort", "year").agg(pl.col("y").mean()).rows()}
    expected = {
        f"sunab(cohort, year)[{c}, {t - c}]": mean[c, t] - mean[c, c - 1] - mean[9999, t] + mean[9999, c - 1]
        for c in (2003, 2005, 2006)
        for t in range(2000, 2008)
        if t != c - 1
    }
    assert fit.terms == list(expected)
    close(fit.coef, list(expected.values()))


@pytest.mark.parametrize("by", ["period", "cohort", "all"])
def test_averages_of_a_weighted_unbalanced_panel(tmp_path, small_batches, by):
    data = DATA.sample(fraction=0.8, shuffle=True, seed=1).with_columns(
        period=pl.col("year") - pl.col("cohort")
    )
    cells = data.filter(pl.col("cohort") < 9999, pl.col("period") != -1)
    cells = cells.group_by("cohort", "period").agg(pl.col("w").sum()).with_columns(all=0)
    dummies = [(data["cohort"] == c) & (data["period"] == p) for c, p, *_ in cells.rows()]
    others = data["x", "unit", "year"].to_dummies(["unit", "year"], drop_first=True)
    design = np.column_stack([*dummies, others, np.ones(len(data))]).astype(float)
    peer = sm.WLS(data["y"].to_numpy(), design, data["w"].to_numpy()).fit(cov_type="HC1")
    counted = (cells["period"] >= 0) | (by == "period")
    keys = cells.filter(counted)[by].unique().sort()
    shares = np.array([cells["w"] * ((cells[by] == key) & counted) for key in keys])
    expected = peer.t_test(np.pad(shares / shares.sum(axis=1)[:, None], [(0, 0), (0, others.width + 1)]))

    fit = lsqkit.fit("y ~ x + sunab(cohort, year) | unit + year", data, weights="w", se="hc1")
    found = fit.event_study(data, by)
    close(found["estimate"], expected.effect, 1e-8)
    close(found["std_error"], expected.sd.ravel(), 1e-8)
    assert by == "all" or found[by].to_list() == keys.to_list()
    fit.save(tmp_path / "m.json")
    same_table(lsqkit.load(tmp_path / "m.json").event_study(by=by), found)


@pytest.mark.parametrize("never", [0, 1990, 2008, None, np.nan, np.inf])
def test_ways_to_say_never_treated(never):
    data = DATA.with_columns(pl.col("cohort").cast(float).replace(9999, never))
    fit = lsqkit.fit(FORMULA, data)
    same_table(fit.event_study(data), lsqkit.fit(FORMULA, DATA).event_study())
    assert fit.n == len(DATA) and noted(fit, "before the first time") == (never == 1990)
    close(fit.predict(data), lsqkit.fit(FORMULA, DATA).predict(DATA))


@pytest.mark.parametrize(
    "spelt",
    [
        lambda k: 2 * k,
        lambda k: 200000 + 100 * ((k + 8) // 12) + (k + 8) % 12 + 1,
        lambda k: dt.date(2001, k + 1, 1),
    ],
    ids=["every other year", "yyyymm", "dates"],
)
def test_periods_count_steps_of_time(spelt):
    times = {2000 + k: spelt(k) for k in range(8)} | {9999: spelt(11)}
    data = DATA.with_columns(pl.col("cohort", "year").replace_strict(times))
    same_table(lsqkit.fit(FORMULA, data).event_study(), lsqkit.fit(FORMULA, DATA).event_study())


def test_a_hole_in_the_times_is_not_jumped():
    periods = lsqkit.fit(FORMULA, DATA, subset="year != 2003 & cohort %in% c(2003, 9999)").event_study()[
        "period"
    ]
    assert periods.to_list() == [-3, -2, 1, 2, 3, 4]


def test_a_cohort_that_is_always_treated_is_dropped():
    data = panel((2000, 2004, 9999))
    fit = lsqkit.fit(FORMULA, data)
    assert (fit.used(data) == (data["cohort"].to_numpy() != 2000)).all() and noted(
        fit, "2000", "no row before"
    )
    same_table(fit.event_study(), lsqkit.fit(FORMULA, data, subset="cohort != 2000").event_study())


def test_without_controls_no_average_is_made_up():
    data = panel((2003, 2005, 2006))
    with pytest.warns(lsqkit.LsqkitWarning, match="cannot determine"):
        assert lsqkit.fit(FORMULA, data).event_study(by="all")["estimate"][0] is None
    found = lsqkit.fit(FORMULA, data, subset="year < 2006").event_study().filter(pl.col("period") >= 0)
    assert (abs(found["estimate"] - (1 + found["period"])) < 3 * found["std_error"]).all()


def test_other_reference_periods():
    fit = lsqkit.fit("y ~ sunab(cohort, year, ref.p=c(-2, -6)) | unit + year", DATA)
    assert fit.event_study()["period"].to_list() == [-5, -4, -3, -1, 0, 1, 2, 3, 4]


def test_the_summary_and_the_table_show_the_averages():
    fit = lsqkit.fit("y + w ~ sunab(cohort, year) + x | unit + year", DATA, cluster="unit")
    estimate = fit.event_study().filter(output="y", period=2)["estimate"][0]
    for shown in str(fit), str(lsqkit.table(fit, digits=4)):
        assert f"{estimate:.4f}" in shown and "period[2]" in shown and "2003" not in shown
    assert "Year: -6" in str(lsqkit.table(fit, keep="period", labels={"period": "Year"}))


def test_the_plot_shows_the_averages():
    fit = lsqkit.fit("y ~ x + sunab(cohort, year, ref=c(-1, -3)) | unit + year", DATA, cluster="unit")
    expected = fit.event_study(level=0.9)
    (axes,) = fit.plot_coefficients(level=0.9).axes
    bars, dots = axes.collections
    heights = dict(zip(range(-6, 5), dots.get_offsets()[:, 1], strict=True))
    assert heights.pop(-1) == heights.pop(-3) == 0
    close(list(heights.values()), expected["estimate"])
    close([bar[:, 1] for bar in bars.get_segments() if len(bar)], expected["conf_low", "conf_high"])
    (axes,) = fit.plot_coefficients(terms=["x", "period[2]"]).axes
    assert [tick.get_text() for tick in axes.get_yticklabels()] == ["x", "period[2]"]


def test_in_groups():
    data = DATA.with_columns(half=pl.col("unit") % 2)
    same_table(
        lsqkit.fit_by(FORMULA, data, "half")[1].event_study(),
        lsqkit.fit(FORMULA, data.filter(half=1)).event_study(),
    )


@pytest.mark.parametrize(
    "terms, cause",
    [
        ("sunab(cohort)", "needs the time"),
        ("sunab(cohort, year):x", "by itself"),
        ("sunab(cohort, year) + sunab(cohort, unit)", "one sunab"),
        ("log(sunab(cohort, year))", "inside a function"),
        ("x | sunab(cohort, year)", "before the"),
        ("sunab(x, year)", "No cohort"),
    ],
)
def test_refusals(terms, cause):
    with pytest.raises(lsqkit.FormulaError, match=cause):
        lsqkit.fit(f"y ~ {terms}", DATA)


def test_what_has_no_meaning():
    with pytest.raises(lsqkit.OptionError, match="needs a term sunab"):
        lsqkit.fit("y ~ x", DATA).event_study(DATA)
    with pytest.raises(lsqkit.OptionError, match="by= must be"):
        lsqkit.fit(FORMULA, DATA).event_study(DATA, by="year")
    with pytest.raises(lsqkit.OptionError, match="old rows"):
        lsqkit.fit("y ~ sunab(cohort, year)", DATA).update(DATA)


def test_hypotheses_name_the_periods():
    fit = lsqkit.fit(FORMULA, DATA, cluster="unit")
    sizes = dict(DATA["cohort"].value_counts().rows())

    def spelt(period):
        cohorts = [c for c in (2003, 2005, 2006) if 2000 <= c + period < 2008]
        total = " + ".join(f"{sizes[c]} * sunab(cohort, year)[{c}, {period}]" for c in cohorts)
        return f"(({total}) / {sum(sizes[c] for c in cohorts)})"

    same_table(fit.test("period[-4]", "period[-2] = 0"), fit.test(spelt(-4), spelt(-2)))
    same_table(fit.test("period[0] = period[-1]"), fit.test(spelt(0)))
    found, expected = (fit.estimate(text) for text in ("period[2] / period[0]", f"{spelt(2)} / {spelt(0)}"))
    same_table(found.drop("expression"), expected.drop("expression"))
    found, expected = (fit.bootstrap(text, DATA, draws=99) for text in ("period[-2]", spelt(-2)))
    same_table(found.drop("hypothesis"), expected.drop("hypothesis"))


def test_a_period_without_controls_cannot_be_tested():
    fit = lsqkit.fit(FORMULA, panel((2003, 2005, 2006)))
    with pytest.raises(lsqkit.OptionError, match="cannot decide"):
        fit.test("period[0]")


def test_a_cohort_of_one_cluster_is_not_told_to_use_dummies():
    data = DATA.with_columns(cohort=pl.when(pl.col("unit") == 0).then(2004).otherwise(9999))
    with pytest.warns(lsqkit.LsqkitWarning, match=r"cannot give the standard error of '2004'\.$"):
        lsqkit.fit(FORMULA, data, cluster="unit").event_study(by="cohort")
