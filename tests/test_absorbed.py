"""Absorbed factors, against exact arithmetic on their dummies."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import exact
import numpy as np
import polars as pl
import pytest
from samples import close, noted, same_fit, same_table, table

import lsqkit
from lsqkit.errors import DataError, LsqkitWarning, OptionError, SolveError


def panel(seed=0, graph="random", rows=90):
    """15 people at 12 firms in 6 years, without singletons."""
    rng = np.random.default_rng(seed)
    person, year = np.divmod(np.arange(rows) % 90, 6)
    firm = {
        "random": rng.permutation(np.arange(rows) % 12),
        "chain": (np.arange(rows) + 3) // 8,
        "split": person // 5 * 4 + rng.permutation(np.arange(rows) % 4),
    }[graph]
    x = rng.standard_normal(rows) + firm / 4 + np.sin(person)
    z = rng.standard_normal(rows) + year
    y = 2 * x - z + np.cos(firm) + person / 9 + rng.standard_normal(rows) * (1 + firm % 3)
    numbers = {
        "x": x,
        "z": z,
        "y": y,
        "y2": x * z,
        "t": rng.uniform(0, 4, rows),
        "w": rng.uniform(0.1, 9, rows),
    }
    keys = {"person": person, "firm": firm, "year": year + 2000, "g": rng.choice(list("abc"), rows)}
    # Short binary fractions keep the exact arithmetic quick.
    numbers = {name: np.ceil(values * 64) / 64 for name, values in numbers.items()}
    return pl.DataFrame(numbers | keys | {"c": rng.integers(1, 4, rows)})


def dummies(data, factors):
    """Independent columns that span factors such as "firm", "firm:year" and "firm[t]"."""
    blocks = []
    for factor in factors.split(" + "):
        keys, *slopes = factor.rstrip("]").replace(", ", "[").split("[")
        codes = data.select(pl.struct(keys.split(":")).rank("dense")).to_numpy()
        ones = (codes == np.arange(1, codes.max() + 1)) * 1.0
        blocks += [ones, *(ones * data[slope].to_numpy()[:, None] for slope in slopes)]
    columns = np.hstack(blocks)
    echelon, rank = exact.matrix(columns).rref()
    return columns[:, [next(j for j, value in enumerate(row) if value) for row in echelon.tolist()[:rank]]]


def solved(data, factors, terms=("x", "z"), weights=None, **options):
    X = np.hstack([*(data[[term]].to_numpy() for term in terms), dummies(data, factors)])
    return exact.solve(X, data["y"].to_numpy(), weights and data[weights].to_numpy(), **options)


def agrees(fit, truth, digits=13):
    p = len(fit.terms)
    found = exact.digits(fit.coef, truth.coef[:p], truth.std_error[:p])
    assert found >= fit.digits >= digits
    assert exact.digits(fit.std_error, truth.std_error[:p]) >= digits
    assert fit.df_resid == truth.X.nrows() - truth.X.ncols()


@pytest.mark.parametrize("graph", ["random", "chain", "split"])
@pytest.mark.parametrize("factors", ["firm", "person + firm", "year + firm + person"])
def test_equals_dummies(graph, factors):
    data = panel(1, graph)
    fit, truth = lsqkit.fit(f"y ~ x + z | {factors}", data), solved(data, factors)
    assert fit.terms == ["x", "z"]
    agrees(fit, truth)
    close(fit.predict(data), data["y"].to_numpy() - [float(e) for e in truth.residuals], 1e-11, 1e-11)


@pytest.mark.parametrize(
    "factors",
    [
        "g:year + firm",
        "firm[t]",
        "firm[year] + year",
        "firm + g[t, year]",
        "g[year] + firm[year]",
        "year[year]",
    ],
)
def test_combinations_and_slopes(factors, variant):
    data = panel(2)
    agrees(lsqkit.fit(f"y ~ x + z | {factors}", data, weights="w"), solved(data, factors, weights="w"))


@pytest.mark.parametrize("graph", ["random", "chain"])
@pytest.mark.parametrize(
    "change",
    [
        pl.col("x", "y") * 1e-9,
        pl.col("x", "y", "t") + 1e9,
        pl.col("z", "y") + 1e9 * pl.col("firm").sin(),
        pl.col("x") * 1e-170,
        pl.col("w") ** 6,
        (pl.col("x") + 1e-7 * pl.col("z")).alias("z"),
        (pl.col("x") + pl.col("firm") + 1e-8 * pl.col("y")).alias("y"),
    ],
)
def test_units_offsets_and_near_collinearity(graph, change):
    data, factors = panel(3, graph).with_columns(change), "firm + g[t]"
    agrees(lsqkit.fit(f"y ~ x + z | {factors}", data, weights="w"), solved(data, factors, weights="w"), 12)


@pytest.mark.parametrize(("graph", "most"), [("split", 0), ("split", 1000), ("chain", 1000)])
def test_the_rank_of_two_factors_with_slopes(graph, most, monkeypatch):
    monkeypatch.setattr("lsqkit.limits.RANK_LEVELS", most)
    data = panel(2, graph)
    for factors in "person[year] + year", "person[year] + firm[year]", "person[t] + firm":
        fit = lsqkit.fit(f"y ~ x | {factors}", data)
        assert fit.df_resid == 89 - dummies(data, factors).shape[1] and not noted(fit, "bound")


def trade(seed, countries=12, years=6):
    rng = np.random.default_rng(seed)
    o, e, t = np.indices((countries, countries, years)).reshape(3, -1)
    x, y = rng.standard_normal((2, len(o)))
    return pl.DataFrame({"o": o, "e": e, "t": t, "x": x, "y": y, "w": np.exp(6 * x)}).filter(o != e)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("options", [{}, {"weights": "w"}], ids=str)
def test_the_rank_of_three_factors(seed, options, monkeypatch):
    data = trade(seed)
    data, formula = data.sample(fraction=0.9, seed=seed), "y ~ x | o^t + e^t + o^e"
    fit = lsqkit.fit(formula, data, **options)
    df = len(data) - 1 - dummies(data, "o:t + e:t + o:e").shape[1]
    assert fit.df_resid == df and not noted(fit, "bound")
    monkeypatch.setattr("lsqkit.limits.RANK_LEVELS", 100)
    fit = lsqkit.fit(formula, data, **options)
    assert fit.df_resid <= df and noted(fit, "upper bound")


@pytest.mark.parametrize("seed", range(30))
def test_the_rank_of_sparse_factors(seed):
    rng = np.random.default_rng(seed)
    codes = rng.integers(rng.integers(2, 25, (4, 1)), size=(4, rng.integers(15, 60))).repeat(2, axis=1)
    x, y = rng.standard_normal((2, codes.shape[1]))
    data = pl.DataFrame(dict(zip("abcd", codes, strict=True)) | {"x": x, "y": y, "t": codes.sum(axis=0) % 3})
    for factors in "a + b + c", "a + b + c + d", "a[t] + b[t]", "a + b[t] + c":
        assert lsqkit.fit(f"y ~ x | {factors}", data).df_resid == len(x) - 1 - dummies(data, factors).shape[1]


def test_age_period_and_cohort(monkeypatch, tmp_path):
    monkeypatch.setattr("lsqkit.limits.RANK_LEVELS", 0)
    data = trade(0).with_columns(cohort=pl.col("t") - pl.col("o"))
    fitted = lsqkit.fit("y ~ x | o + t + cohort", data)
    assert fitted.df_resid == len(data) - 1 - (12 + 6 + 17 - 3) and noted(fitted, "many choices")
    fitted.save(tmp_path / "fit.json")
    for fit in fitted, lsqkit.load(tmp_path / "fit.json"):
        assert np.isfinite(fit.predict(data)).all()
        with pytest.warns(LsqkitWarning, match="cannot determine"):
            assert np.isnan(fit.predict({"x": [0.0], "o": [2], "t": [3], "cohort": [0]})).all()


def test_connected_sets_are_noted_and_numbered():
    data = panel(11, "split").filter(pl.col("person") != 1)
    for rows in data, data.reverse():
        fit = lsqkit.fit("y ~ x | person + firm + year", rows)
        assert noted(fit, "person and firm", "3 connected sets")
        sets = [own["set"].to_list() for own in fit.effects().partition_by("factor")]
        assert sets == [[3] * 4 + [1] * 5 + [2] * 5, [3] * 4 + [1] * 4 + [2] * 4, [1] * 6]
    assert not noted(lsqkit.fit("y ~ x | person + firm", panel(11)), "connected")


@pytest.mark.parametrize("factors", ["firm", "firm + year"])
@pytest.mark.parametrize(
    "output",
    [
        pl.col("c") + 17 * 10**17,
        pl.col("c") + 1e15,
        pl.when(firm=3).then(1e20).otherwise("y"),
        (pl.col("c") + 10**7).cast(pl.Float32),
    ],
)
def test_what_the_factors_leave_of_an_output_is_kept(factors, output):
    data = panel(23).with_columns(y=output)
    agrees(lsqkit.fit(f"y ~ x + z | {factors}", data), solved(data, factors), 9)


@pytest.mark.parametrize("size", [9.97e36, -1e300])
@pytest.mark.parametrize("column", ["x", "y"])
def test_a_level_of_fill_values(column, size):
    data = panel(23).with_columns(pl.when(firm=3).then(size).otherwise(column).alias(column))
    agrees(lsqkit.fit("y ~ x + z | firm", data), solved(data, "firm"))


@pytest.mark.parametrize("penalty", [{"ridge": 3}, {"lasso": 0.01}], ids=str)
@pytest.mark.parametrize("x", [pl.col("c") + 1e7, pl.col("c") / 16 + 1e6])
def test_a_penalty_keeps_what_the_factors_leave_of_a_term(penalty, x):
    data = panel(24).with_columns(x=x.cast(pl.Float32))
    free = {f"C(firm)[{k}]": 0 for k in range(1, 12)}
    terms = lsqkit.fit("y ~ x + z + C(firm)", data, penalty_factor=free, **penalty)
    close(lsqkit.fit("y ~ x + z | firm", data, **penalty).coef, terms.coef[1:3], 1e-12)
    fit = lsqkit.fit("y ~ sin(firm) + z | firm", data, standardize=True, **penalty)
    assert fit.coef[0] == 0 and noted(fit, "explain sin(firm)")


@pytest.mark.parametrize(
    "slopes", ["t", "t, I(t^2)", "I(t^2), t", "t, I(t * t)", "t, I(t^2 / 100)", "t, I(t^2), I(t^3), I(t^4)"]
)
@pytest.mark.parametrize(("start", "step"), [(1.7e9, 1), (1.7e9, 1 / 8), (17 * 10**11, 200)])
def test_slopes_far_from_0(slopes, start, step, tmp_path):
    data = panel(25).with_columns(t=pl.int_range(90) % 20 * step)
    formula, far = f"y ~ x | g[{slopes}]", data.with_columns(t=pl.col("t") + start)
    near, fit = lsqkit.fit(formula, data), lsqkit.fit(formula, far)
    assert fit.df_resid == near.df_resid and exact.digits(fit.coef, near.coef) >= fit.digits >= 8
    fit.save(tmp_path / "fit.json")
    close(lsqkit.load(tmp_path / "fit.json").predict(far), near.predict(data), atol=1e-4)


def test_the_effects_of_powers_are_those_of_the_powers_as_written():
    data = panel(26)
    found = lsqkit.fit("y ~ x | g[t, I(t^2), I(t^3)]", data).effects()["estimate"]
    close(found, lsqkit.fit("y ~ 0 + x + g + g:t + g:I(t^2) + g:I(t^3)", data).coef[1:], 1e-9)


def test_a_slope_that_a_level_lacks_is_noted():
    data = panel(27).with_columns(t=pl.when(g="a").then(1.5).otherwise("t"))
    fit = lsqkit.fit("y ~ x | g[t, u]", data.with_columns(u=pl.col("t") * 1.8 + 32))
    assert noted(fit, "along t in 1 level of g") and noted(fit, "along u in 3 levels of g")


def test_rings_that_are_not_connected():
    row, (x, y, w) = np.arange(4000), np.random.default_rng(22).uniform(1, 9, (3, 4000))
    data = {
        "x": x,
        "y": y,
        "w": w,
        "person": row // 4,
        "firm": row % 111 + row // 2000 * 111,
        "year": row % 4,
    }
    fit = lsqkit.fit("y ~ x | person + firm + year", data, weights="w")
    terms = lsqkit.fit("y ~ x + C(firm) + C(year) | person", data, weights="w")
    close([fit.coef[0], fit.std_error[0]], [terms.coef[0], terms.std_error[0]], 1e-13)


def test_digits_allow_for_rounding_in_large_levels():
    rng = np.random.default_rng(21)
    x, z, noise = rng.integers(1 << 20, size=(3, 400_000))
    data = {"x": 100.1 + x / 2**20, "g": np.arange(len(x)) % 2}
    data |= {"z": data["x"] + z / 2**37, "y": (x + noise) / 2**20}
    fit, terms = lsqkit.fit("y ~ x + z | g", data), lsqkit.fit("y ~ x + z + g", data)
    assert exact.digits(fit.coef, terms.coef[1:3], terms.std_error[1:3]) >= fit.digits >= 12


def test_a_long_chain():
    rng = np.random.default_rng(4)
    row = np.arange(40_000)
    data = {"a": row // 4, "b": (row + 2).clip(max=39_999) // 4, "x": rng.standard_normal(len(row))}
    data["y"] = data["x"] + rng.standard_normal(len(row)).cumsum()
    # A chain is a tree, so each distinct pair of levels has a free mean.
    fit, cells = lsqkit.fit("y ~ x | a + b", data), lsqkit.fit("y ~ x | a:b", data)
    same_fit(fit, cells, 1e-13)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_what_the_factors_explain_is_aliased(unit):
    explained = (pl.col("firm").sin() + pl.col("person").sqrt()) * unit
    data = panel(5, "chain").with_columns(e=explained, s=explained + 0.3 * pl.col("x"))
    fit = lsqkit.fit("y ~ e + x + s + z | person + firm", data)
    assert np.isnan(fit.coef[[0, 2]]).all()
    close(fit.coef[[1, 3]], solved(data, "person + firm").coef[:2], 1e-13)
    assert noted(fit, "e is aliased", "absorbed factors explain") and noted(fit, "s is aliased", "of x")
    assert np.isfinite(fit.predict(data)).all()
    with pytest.warns(LsqkitWarning, match="aliased"):
        assert np.isnan(fit.predict(data.with_columns(e=pl.col("e") * 0.9))[6:]).all()


def test_singletons_are_dropped_repeatedly(small_batches):
    data = panel(6)
    alone = data[:3].with_columns(person=pl.Series([90, 90, 0]), firm=pl.Series([50, 51, 51]), g=pl.lit("0"))
    both = pl.concat([alone, data, data[:1].with_columns(x=None, person=pl.lit(91))], how="vertical_relaxed")
    fit = lsqkit.fit("y ~ x + g | person + firm", both)
    same_fit(fit, lsqkit.fit("y ~ x + g | person + firm", data))
    assert noted(fit, "Dropped 3 rows alone") and not noted(fit, "weight")
    with pytest.raises(DataError, match="alone"):
        lsqkit.fit("y ~ x | person:year", data)


def test_factors_and_powers_among_the_terms():
    data = panel(7)
    fit = lsqkit.fit("y ~ poly(year, 4, raw=TRUE) + g * x | firm", data, weights="w")
    plain = lsqkit.fit("y ~ poly(year, 4, raw=TRUE) + g * x + C(firm)", data, weights="w")
    same = [plain.terms.index(term) for term in fit.terms]
    close(fit.coef, plain.coef[same], 1e-11)
    columns = ["n", "df_resid", "sigma", "r2", "adj_r2", "loglik", "aic"]
    same_table(fit.statistics()[columns], plain.statistics()[columns])


def test_counts_are_repeated_rows():
    data = panel(8)
    data = pl.concat([data, data[:1].with_columns(person=pl.col("person") + 99, c=pl.col("c") * 0 + 2)])
    repeated = data[np.repeat(np.arange(len(data)), data["c"])]
    for options in {}, {"se": "hc3"}, {"cluster": "firm"}:
        fit = lsqkit.fit("y + y2 ~ x | person + firm", data, counts="c", **options)
        same_fit(fit, lsqkit.fit("y + y2 ~ x | person + firm", repeated, **options))


@pytest.mark.parametrize("factors", ["firm", "g[t] + firm + year"])
@pytest.mark.parametrize(("se", "power"), [("hc0", 0), ("hc2", 1), ("hc3", 2)])
def test_robust_errors(factors, se, power):
    data = panel(9)
    fit = lsqkit.fit(f"y ~ x + z | {factors}", data, weights="w", se=se)
    close(fit.std_error, solved(data, factors, weights="w").robust_error(power)[:2], 1e-12)


def test_penalties_spare_the_effects():
    data, factors = panel(10), "person + firm"
    ridge = lsqkit.fit(f"y ~ x + z | {factors}", data, ridge=30)
    close(ridge.coef, solved(data, factors, ridge=[30, 30]).coef[:2], 1e-13)
    lasso, truth = lsqkit.fit(f"y ~ x + z | {factors}", data, lasso=30), solved(data, factors)
    close(lasso.coef, truth.coef[:2] - exact.floats(truth.inverse)[:2, :2] @ [30, -30], 1e-13)


@pytest.mark.parametrize("factors", ["firm", "firm + g[t]"])
def test_leaving_one_out_is_exact(factors):
    data, formula = panel(16), f"y ~ x + z | {factors}"
    hat = np.array(list(map(float, solved(data, factors, weights="w").hat)))
    close(lsqkit.fit(formula, data, weights="w").diagnostics(data[::-1])["leverage"], hat[::-1], 1e-12)

    for ridge, found in [
        (0, lsqkit.compare(formula, data)["loo_mse"]),
        (40, lsqkit.ridge_path(formula, data, [40])["loo_mse"]),
    ]:
        truth = solved(data, factors, ridge=[ridge, ridge])
        close(
            found, np.mean([float(e / (1 - h)) ** 2 for e, h in zip(truth.residuals, truth.hat, strict=True)])
        )


def test_cross_validation_holds_out_whole_levels():
    rng = np.random.default_rng(17)
    data = pl.from_numpy(rng.standard_normal((120, 21))).with_columns(twin=np.arange(120) // 2)
    fit = lsqkit.fit("column_0 ~ . | twin", data, lasso="auto")
    assert fit.lasso == lsqkit.fit("column_0 ~ . | twin", data, lasso="auto", cluster="twin").lasso
    assert "clusters from twin" in fit.summary(width=200)


def test_factors_alone():
    data = panel(18, "chain")
    fit, truth = lsqkit.fit("y ~ 1 | person + firm", data), solved(data, "person + firm", [])
    close(fit.residuals(data), list(map(float, truth.residuals)), 1e-11, 1e-12)
    assert fit.terms == [] and "absorbing" in fit.summary()


def test_text_keys_are_read_as_written(tmp_path):
    data = panel(19).with_columns(firm=pl.format("0{}", "firm"), late=pl.col("year") > 2002)
    data.write_csv(path := tmp_path / "rows.csv")
    in_memory, from_file = (lsqkit.fit("y ~ x | firm + late", rows) for rows in (data, path))
    close(in_memory.predict(path), from_file.predict(data))
    assert np.isfinite(from_file.predict(path)).all()


@pytest.mark.parametrize("options", [{"cluster": "firm"}, {"ridge": "auto"}, {"lasso": 1.0}])
def test_the_report(tmp_path, options):
    data = panel(20)
    lsqkit.fit("y ~ x + g | person + firm", data, **options).report(data, tmp_path / "page.html")
    assert "absorbing person (15 levels)" in (tmp_path / "page.html").read_text()


def test_effects_add_up_to_the_predictions():
    data = panel(11, "split").with_columns(pl.format("f{}", "firm").alias("firm"))
    fit = lsqkit.fit("y + y2 ~ x + offset(z) | person[t] + firm", data)
    effects = fit.effects()
    assert effects.columns == ["output", "factor", "level", "estimate", "set"]
    of = effects.filter(output="y2").partition_by("factor", as_dict=True)

    def looked_up(factor, column):
        return data[column].cast(str).replace_strict(of[factor,]["level"], of[factor,]["estimate"])

    total = (
        looked_up("person", "person")
        + looked_up("person[t]", "person") * data["t"]
        + looked_up("firm", "firm")
    )
    close(total + data["z"] + data["x"] * fit.coef[0, 1], fit.predict(data)[:, 1], 1e-11, 1e-11)
    assert of["firm",].filter(estimate=0)["level"].to_list() == ["f0", "f10", "f4"]


def test_predictions_need_seen_and_connected_levels():
    data = panel(12, "split").with_columns(t=pl.when(person=3).then(1.0).otherwise("t"))
    fit = lsqkit.fit("y ~ x | person[t] + firm", data)
    new = {"x": [1.0] * 5, "t": [1, 1, 1, 1, 2], "person": [0, 99, 0, 3, 3], "firm": [1, 1, 9, 1, 1]}
    with pytest.warns(LsqkitWarning, match="not seen.*slope for person.*no chain"):
        assert np.isnan(fit.predict(new)).tolist() == [False, True, True, False, True]


def test_every_route_gives_one_fit(tmp_path, monkeypatch):
    data = panel(13, rows=9000).with_columns(pl.format("p{}", "person").alias("person"))
    formula = "y ~ x + g | person + firm:year"
    whole = lsqkit.fit(formula, data, cluster="person", weights="w")
    shuffled = data.sample(fraction=1, shuffle=True, seed=0)
    shuffled[:5000].write_parquet(tmp_path / "a.parquet")
    shuffled[5000:].write_parquet(tmp_path / "b.parquet")
    same_fit(lsqkit.fit(formula, tmp_path / "*.parquet", cluster="person", weights="w"), whole)
    monkeypatch.setattr("lsqkit.batch.BATCH_CELLS", 4000)
    with ThreadPoolExecutor(2) as executor:
        same_fit(lsqkit.fit(formula, shuffled, cluster="person", weights="w", executor=executor), whole)


@pytest.mark.parametrize("options", [{}, {"cluster": ["firm", "year"]}, {"ridge": 2}, {"lasso": 2}])
def test_saving(tmp_path, options):
    data = panel(14, "split")
    fit = lsqkit.fit("y + y2 ~ x + g | person[t] + firm + g:c", data, **options)
    fit.save(tmp_path / "fit.json")
    for loaded in lsqkit.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit)):
        assert loaded.summary() == fit.summary()
        same_table(loaded.effects(), fit.effects(), 0)
        close(loaded.predict(data), fit.predict(data), 0)


def test_what_has_no_exact_method_is_refused(monkeypatch):
    data = panel(15, "chain")
    fit = lsqkit.fit("y ~ x | person + firm", data)
    with pytest.raises(OptionError, match="intervals"):
        fit.intervals(data)
    with pytest.raises(OptionError, match="absorbed"):
        fit.update(data)
    monkeypatch.setattr("lsqkit.limits.LEVERAGE_LEVELS", 5)
    with pytest.raises(OptionError, match=r"hc3.*leverage"):
        lsqkit.fit("y ~ x | person + firm", data, se="hc3")
    monkeypatch.setattr("lsqkit.absorbed.schur._MOST_STEPS", 1)
    monkeypatch.setattr("lsqkit.absorbed.schur._PATIENT_STEPS", 2)
    with pytest.raises(SolveError, match="converge"):
        lsqkit.fit("y ~ x | person + firm + year", data)


@pytest.mark.parametrize("offset, weight", [(1e9, 1e-14), (1e12, 1e-8)])
def test_a_term_that_only_light_rows_determine_is_not_called_aliased(offset, weight):
    firm, light = np.repeat(np.arange(4), 6), np.arange(24) % 6 > 2
    x = offset + firm + light * (np.arange(24) % 3 + 1.0)
    data = {"y": 2 * (x - offset), "x": x, "firm": firm, "w": np.where(light, weight, 1.0)}
    close(lsqkit.fit("y ~ x | firm", data, weights="w").coef, 2, 1e-14)


def test_a_term_that_the_factors_explain_is_aliased_under_any_weights():
    rng, firm = np.random.default_rng(0), np.repeat(np.arange(4), 6)
    (x, y), size = rng.standard_normal((2, 24)), rng.standard_normal(4)[firm]
    data = {"y": y, "x": x, "size": size, "firm": firm, "w": np.where(np.arange(24) % 6 > 2, 1e-14, 1.0)}
    data["w"][5], size[5] = 0.0, 9.0
    fit = lsqkit.fit("y ~ x + size | firm", data, weights="w")
    assert np.isnan(fit.coef[1])
    close(fit.coef[0], lsqkit.fit("y ~ x + C(firm)", data, weights="w").coef[1])


def test_diagnostics_are_those_of_the_dummies(tmp_path):
    data = table()
    lsqkit.fit("y + y2 ~ x | g + h", data, weights="w").save(tmp_path / "m.json")
    expected = lsqkit.fit("y + y2 ~ x + g + h", data, weights="w").diagnostics(data)
    same_table(lsqkit.load(tmp_path / "m.json").diagnostics(data), expected)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("terms", [2, 20])
def test_a_row_that_the_effects_alone_fit_has_no_held_out_error(seed, terms):
    """The last unit has two rows, which its intercept and slope pass through."""
    rng, names = np.random.default_rng(seed), [f"x{k}" for k in range(terms)]
    data = {name: rng.uniform(1, 2, 14) for name in (*names, "t", "y", "w")} | {"id": np.arange(14) // 6}
    formula = f"y ~ {' + '.join(names)} | id[t]"
    with pytest.raises(OptionError, match="absorbed effect"):
        lsqkit.fit(formula, data, ridge="auto", weights="w")
    assert np.isnan(lsqkit.compare([formula], data, ridge=1.0, weights="w")["loo_mse"].to_numpy()).all()
