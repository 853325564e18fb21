"""No default file or pickle holds a training row's value, beyond what the page on saved models lists."""

import base64
import contextlib
import json
import os
import pickle
import zlib

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import lsqkit
import lsqkit.sklearn

CASES = range(int(os.environ.get("LSQKIT_CASES", 1)))
pytestmark = pytest.mark.filterwarnings("ignore::lsqkit.LsqkitWarning")
FORMULAS = [
    ("y ~ x + z + g", {}),
    ("y + y2 ~ x + x^2 + x^3 + poly(z, 2) + scale(u)", {"weights": "w", "se": "hc3"}),
    ("y ~ x + z", {"cluster": "id", "subset": "u > -1"}),
    ("y ~ 0 + x + z", {"cluster": "t", "se": "cr2"}),
    ("y ~ x + z | g", {"cluster": "id", "se": "cr2"}),
    ("y ~ x + z", {"cluster": "id", "se": "cr3"}),
    ("y ~ x", {"se": "conley", "location": ["z", "u"], "cutoff": 20}),
    ("y ~ x + lag(z)", {"se": "hac", "time": "t"}),
    ("y ~ x + z | g + id", {"se": "hc2"}),
    ("y ~ x | g[u]", {}),
    ("y ~ x | z ~ u", {"se": "hc1"}),
    ("y ~ x + z", {"loss": "huber"}),
    ("y ~ x + z", {"correlation": "ar1", "time": "t"}),
    ("y ~ x + z", {"row_cov": np.eye(120) + 0.1}),
    ("y ~ x + z", {"prior_sd": "auto"}),
    ("y ~ rbf(x, z, df=6)", {"lasso": "1se"}),
    ("y ~ g + s(x, k=6, by=g) + s(z, k=5, period=2)", {}),
    ("y ~ x + z", {"constraints": "x + z = 1", "bounds": {"x": (0, 0.1)}}),
    ("y ~ x + z + g", {"ridge": "auto", "standardize": True}),
    ("y ~ x + z + g", {"lasso": "auto", "cluster": "id"}),
    ("y ~ x + z + g", {"ridge": 2.0, "bounds": (0, None)}),
    ("y ~ x + z", {"by": "g", "se": "hc1"}),
    ("y ~ x + z", {"by": "g", "weights": "w"}),
]
WIDE = [
    {"ridge": 1.0},
    {"ridge": "auto"},
    {"lasso": 0.1},
    {"lasso": 0.1, "ridge": 1.0},
    {"aliased": "min_norm"},
]


def numbers_in(content):
    """Every float64 that some run of 8 bytes spells, in either order."""
    runs = np.lib.stride_tricks.sliding_window_view(np.frombuffer(content + bytes(8), np.uint8), 8)
    return np.concatenate([np.ascontiguousarray(runs).view(order).ravel() for order in ("<f8", ">f8")])


def saved_numbers(path):
    found = []

    def collect(value):
        if isinstance(value, dict | list):
            for each in value.values() if isinstance(value, dict) else value:
                collect(each)
        elif isinstance(value, str):
            with contextlib.suppress(ValueError, zlib.error):
                found.extend(np.frombuffer(zlib.decompress(base64.b64decode(value))))
        elif value is not None:
            found.append(value)

    collect(json.loads(path.read_text()))
    return np.array(found, float)


def check(fit, columns, path):
    """The least and the greatest value of a column are listed."""
    fit.summary()  # Whatever a fit works out later must not hold rows either.
    fit.save(path)
    hidden = columns[(columns > columns.min(axis=0)) & (columns < columns.max(axis=0)) & (columns != 0)]
    for found in saved_numbers(path), numbers_in(pickle.dumps(fit)):
        assert not np.isin(hidden, found).any()


@pytest.mark.parametrize("seed", CASES)
@pytest.mark.parametrize("formula, options", FORMULAS)
def test_fits_of_formulas(formula, options, seed, tmp_path):
    rng = np.random.default_rng(seed)
    columns = rng.standard_normal((120, 6)) + np.array([0, 0, 10.0 ** (6 - seed % 7), 5, 0, 9])
    data = pl.from_numpy(columns, ["y", "y2", "x", "z", "u", "w"], orient="row").with_columns(
        g=np.array([*"abcd"])[np.arange(120) % 4], id=np.arange(120) % 15, t=np.arange(120)
    )
    fit = (lsqkit.fit_by if "by" in options else lsqkit.fit)(formula, data, **options)
    if "lag" in formula:
        columns = np.c_[columns[1:, :3], columns[:-1, 3:]]
    check(fit, columns[columns[:, 4] > -1] if "subset" in options else columns, tmp_path / "fit.json")


@pytest.mark.parametrize("seed", CASES)
@pytest.mark.parametrize("density", [1, 0.1])
@pytest.mark.parametrize("options", WIDE)
def test_a_fit_of_few_rows_keeps_only_what_grows_like_its_coefficients(options, density, seed, tmp_path):
    rng = np.random.default_rng(seed)
    columns = rng.choice([40, 150, 600])
    X, y = sparse.random_array((40, columns), density=density, rng=rng), rng.standard_normal(40)
    # The intercept of a fit through every row would be the output of a row of zeros.
    X = sparse.hstack([X.tocsr()[:, 1:], rng.random((40, 1))], "csr")
    fit = lsqkit.fit_arrays(X.toarray() if density == 1 else X, y, **options)
    check(fit, np.c_[X.toarray(), y], tmp_path / "fit.json")
    assert max(len(pickle.dumps(fit)), (tmp_path / "fit.json").stat().st_size) < 5000 + 200 * columns
    with pytest.raises(lsqkit.OptionError, match=r'updatable=True|"auto"'):
        fit.update(X, y)


@pytest.mark.parametrize("seed", CASES)
@pytest.mark.parametrize(
    "shape, density", [((500, 300), 1), ((500, 300), 0.05), ((30, 300), 1), ((30, 300), 0.1)]
)
@pytest.mark.parametrize("name", ["Ridge", "RidgeCV", "Lasso", "ElasticNet"])
def test_so_does_a_penalised_estimator(name, shape, density, seed, tmp_path):
    rng = np.random.default_rng(seed)
    X, y = sparse.random_array(shape, density=density, rng=rng), rng.standard_normal(shape[0])
    estimator = getattr(lsqkit.sklearn, name)(*([] if name == "RidgeCV" else [0.002]))
    estimator.fit(X.toarray() if density == 1 else X, y)
    check(estimator.fit_, np.c_[X.toarray(), y], tmp_path / "fit.json")
    assert len(pickle.dumps(estimator)) < 5000 + 200 * shape[1]
    assert np.isfinite(estimator.fit_.std_error).all() == (
        "Ridge" in name and density == 1 and shape[0] > shape[1]
    )


@pytest.mark.parametrize("options", WIDE)
def test_the_ranges_of_a_sparse_wide_fit_are_not_its_entries(options, tmp_path):
    rng = np.random.default_rng(0)
    X = sparse.random_array((40, 600), density=0.02, rng=rng)
    lsqkit.fit_arrays(X, rng.standard_normal(40), **options).save(tmp_path / "fit.json")
    assert not np.isin(X.data, saved_numbers(tmp_path / "fit.json")).any()
