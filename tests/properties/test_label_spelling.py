"""Spelling the same labels and codes in another way changes nothing, for any estimator."""

import os
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from samples import close

import lsqkit

CASES = range(int(os.environ.get("LSQKIT_CASES", 1)))
# The years of school are used as numbers, and so are never spelt as words.
CODED = ("g", "firm", "site", "wave")
TERMS = "x + log(school) + I(school > 12)"
ESTIMATORS = {
    "ordinary": (f"y ~ {TERMS} + <g>", {"weights": "school"}),
    "robust": (f"y ~ {TERMS} + <g>:z", {"se": "hc3"}),
    "clustered": (f"y ~ {TERMS} + <g>", {"cluster": ["firm", "site"]}),
    "absorbed": (f"y ~ {TERMS} + <g> | firm + site", {"cluster": "firm"}),
    "instruments": ("y ~ log(school) + <g> | x ~ z", {}),
    "ridge": (f"y ~ {TERMS} + <g>", {"ridge": "auto"}),
    "lasso": (f"y ~ {TERMS} + <g>", {"lasso": 0.01}),
    "bounds": (f"y ~ {TERMS} + <g>", {"bounds": (0, None)}),
    "constraints": (f"y ~ {TERMS} + z + <g>", {"constraints": "x = 2 * z"}),
    "huber": (f"y ~ {TERMS} + <g>", {"loss": "huber"}),
    "ar1": (f"y ~ {TERMS} + <g>", {"correlation": "ar1", "unit": "firm", "time": "t"}),
    "bayesian": (f"y ~ {TERMS} + <g>", {"prior_sd": "auto"}),
    "groups": ("y ~ x + log(school) + <g>", {"by": "site"}),
}


def sample(rng):
    firms, periods = 12, 20
    rows = firms * periods
    codes = {
        "g": rng.choice(120, 3, replace=False),
        "firm": rng.choice(30_000, firms, replace=False),
        "site": rng.choice(20, 3, replace=False),
        "wave": rng.choice(15, 4, replace=False) - 3,
        "school": np.array([8, 10, 12, 16, 20]),
    }
    table = pl.DataFrame({name: rng.permutation(np.resize(each, rows)) for name, each in codes.items()})
    z, u, noise = rng.standard_normal((3, rows))
    table = table.with_columns(x=z + u, z=z, t=pl.int_range(pl.len()).over("firm"))
    table = table.with_columns(y=1 + pl.col("x") + pl.col("g") / 50 + pl.col("school") / 9 + noise)
    gaps = pl.Series(rng.random(rows) < 0.03)
    return table.with_columns(g=pl.when(~gaps).then("g")), {
        name: sorted(each.tolist()) for name, each in codes.items()
    }


def word(code):
    """In another order than the codes."""
    return f"São {str(code)[::-1]}!"


def worded(table):
    return table.with_columns(pl.col(CODED).map_elements(word, pl.String))


def labelled(table, codes, path):
    labels = {name: {code: word(code) for code in each} for name, each in codes.items()}
    write = pyreadstat.write_dta if path.suffix == ".dta" else pyreadstat.write_sav
    write(table.to_pandas(), path, variable_value_labels=labels)
    return path


def written(table, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    (table.write_parquet if path.suffix == ".parquet" else table.write_csv)(path)
    return path


def spellings(table, codes, folder):
    """For each: the data, and whether a condition can name its levels by "code", by "word" or by both."""
    columns = pl.col(list(codes))
    categories = (
        table.to_pandas().astype(dict.fromkeys(codes, "Int64")).astype(dict.fromkeys(codes, "category"))
    )
    for (site, wave), part in table.group_by("site", "wave"):
        written(part.drop("site", "wave"), folder / f"parts/site={site}/wave={wave}/a.csv")
    words = worded(table)
    mixed = [
        labelled(table[:60], codes, folder / "1.dta"),
        written(table[60:120], folder / "2.csv"),
        written(words[120:180], folder / "3.parquet"),
        labelled(table[180:], codes, folder / "4.sav"),
    ]
    dictionaries = {name: pa.array(words[name].to_list()).dictionary_encode() for name in CODED}
    return {
        "floats": (table.with_columns(columns.cast(pl.Float64)), ["code"]),
        "digits": (table.with_columns(columns.cast(pl.String)), ["code"]),
        "categories": (categories, ["code"]),
        "csv": (written(table.with_columns(columns.cast(pl.Float64)), folder / "a.csv"), ["code"]),
        "parquet": (written(table, folder / "a.parquet"), ["code"]),
        "folders": (folder / "parts", ["code"]),
        "words": (words, ["word"]),
        "words in csv": (written(words, folder / "b.csv"), ["word"]),
        "pandas words": (words.to_pandas().astype(dict.fromkeys(CODED, pd.CategoricalDtype())), ["word"]),
        "dictionaries": (pa.table(words.to_dict(as_series=False) | dictionaries), ["word"]),
        "stata": (labelled(table, codes, folder / "a.dta"), ["code", "word"]),
        "spss": (labelled(table, codes, folder / "a.sav"), ["code", "word"]),
        "mixed files": (mixed, ["code", "word"]),
    }


def fitted(estimator, data, codes, naming):
    formula, options = ESTIMATORS[estimator]
    name = str if naming == "code" else lambda code: repr(word(code))
    formula = formula.replace("<g>", f"C(g, ref={name(codes['g'][1])})")
    subset = f"wave %in% c({', '.join(map(name, codes['wave'][:3]))}) | g == {name(codes['g'][0])}"
    return (lsqkit.fit_by if "by" in options else lsqkit.fit)(formula, data, subset=subset, **options)


def numbers(fit):
    """The estimates and their errors, in the order of names in which each word is its code again."""
    table = fit.coefficients()
    names = table.select(pl.concat_str(pl.selectors.by_name("site", "term", require_all=False))).to_series()
    names = [re.sub("São (.*?)!", lambda found: found[1][::-1], name) for name in names]
    table = table.with_columns(name=pl.Series(names)).sort("name")
    return table["name"].to_list(), table.select(
        pl.selectors.by_name("estimate", "std_error", require_all=False)
    )


@pytest.mark.filterwarnings("ignore:The prediction is NaN")
@pytest.mark.parametrize("case", CASES)
def test_every_estimator_gives_the_same_fit_and_predictions(case, tmp_path):
    rng = np.random.default_rng(case)
    table, codes = sample(rng)
    others = spellings(table, codes, tmp_path)
    for estimator in ESTIMATORS:
        expected = fitted(estimator, table, codes, "code")
        names, values = numbers(expected)
        for spelling, (data, namings) in others.items():
            print(estimator, spelling)
            fit = fitted(estimator, data, codes, rng.choice(namings))
            assert numbers(fit)[0] == names
            close(numbers(fit)[1], values, rtol=1e-6, atol=1e-9)

            # New rows may be spelt in any way that the fit can tell.
            fit.save(tmp_path / "model.json")
            known = [new for key, (new, ways) in others.items() if {*ways} & {*namings} and key != "folders"]
            new = known[rng.integers(len(known))]
            close(lsqkit.load(tmp_path / "model.json").predict(new), expected.predict(table), 1e-6, atol=1e-9)


def test_the_fit_of_the_codes_is_that_of_their_dummies():
    table, codes = sample(np.random.default_rng(0))
    rows = table.filter(pl.col("wave").is_in(codes["wave"][:3]) | (pl.col("g") == codes["g"][0])).drop_nulls()
    x, school, g, y = (rows[name].to_numpy() for name in ("x", "school", "g", "y"))
    X = np.column_stack([x * 0 + 1, x, np.log(school), school > 12, g == codes["g"][0], g == codes["g"][2]])
    root = np.sqrt(school)
    close(fitted("ordinary", table, codes, "code").coef, np.linalg.lstsq(X * root[:, None], y * root)[0])
