"""Penalised fits that are made in order to predict."""

import pickle
from functools import partial

import himalaya.ridge
import numpy as np
import pandas as pd
import skglm
from scipy import sparse
from sklearn import linear_model
from sklearn.compose import make_column_transformer
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import lsqkit
import lsqkit.sklearn
from survey import Job, about

ALPHAS = np.logspace(-2, 6, 20)
FOLDS = 6


def drawn(rng, rows, columns, outputs=1, dtype=np.float64):
    """Correlated columns, and outputs whose signals differ in strength."""
    normal = partial(rng.standard_normal, dtype=dtype)
    X = normal((rows, columns)) + normal((rows, 10)) @ normal((10, columns)) / 4
    signal = normal((columns, outputs)) * (10 ** rng.uniform(-1, 1, outputs) / columns**0.5).astype(dtype)
    return X, (X @ signal + normal((rows, outputs))).squeeze()


def swapped(name, size, job, rtol):
    """A job that takes the module of estimators, which is ours or scikit-learn's."""
    return Job(name, size, partial(job, lsqkit.sklearn), {"scikit-learn": partial(job, linear_model)}, rtol)


def pipeline(rng, rows):
    X, y = drawn(rng, rows, 20)
    frame = pd.DataFrame(X).add_prefix("x").assign(town=rng.integers(30, size=rows).astype(str))

    def job(module):
        columns = make_column_transformer((OneHotEncoder(), ["town"]), remainder=StandardScaler())
        saved = pickle.dumps(make_pipeline(columns, module.RidgeCV(ALPHAS)).fit(frame, y))
        return pickle.loads(saved).predict(frame)

    yield swapped("A pipeline's fit, dump, load and predict", f"{rows:,} rows", job, 1e-6)


def serving(rng, columns):
    X, y = drawn(rng, 2_000, columns)
    models = {module: module.Ridge().fit(X, y) for module in (lsqkit.sklearn, linear_model)}

    def job(module):
        return [models[module].predict(row[None]) for row in X[:1_000]]

    yield swapped("1,000 predictions, a row at a time", f"{columns:,} columns", job, 1e-9)


def encoding(rng, rows, columns, outputs):
    X, Y = drawn(rng, rows, columns, outputs)
    folds, size = KFold(FOLDS), f"{rows:,} × {columns:,}, {outputs:,} outputs"
    peers = {"himalaya": partial(himalaya.ridge.RidgeCV(ALPHAS, fit_intercept=True, cv=folds).fit, X, Y)}
    ours = partial(lsqkit.sklearn.RidgeCV(ALPHAS, cv=folds, alpha_per_target=True).fit, X, Y)
    yield Job("A penalty for each output, by `RidgeCV`", size, ours, peers)
    ours = partial(lsqkit.fit_arrays, X, Y, ridge="auto", cluster=np.arange(rows) * FOLDS // rows)
    yield Job("A penalty for each output, by `cluster=`", size, ours, peers)


def probe(rng, rows, columns):
    X, Y = drawn(rng, rows, columns, 100, np.float32)
    size, models = (
        f"{rows:,} × {columns:,}",
        {module: module.Ridge() for module in (lsqkit.sklearn, linear_model)},
    )
    yield swapped(
        "A ridge of 100 outputs on float32", size, lambda module: models[module].fit(X, Y).coef_, 1e-3
    )
    for model in models.values():
        model.fit(X[:2_000], Y[:2_000])
    yield swapped("Predicting 100 outputs from float32", size, lambda module: models[module].predict(X), 1e-3)


def spectra(rng, rows, columns):
    """Each column is nearly its neighbour."""
    X, y = drawn(rng, rows, columns)
    X = X.cumsum(axis=1)

    def job(module):
        return module.RidgeCV(ALPHAS).fit(X, y).predict(X)

    yield swapped("A wide ridge by leave-one-out", f"{rows:,} × {columns:,}", job, 1e-4)


def genes(rng, rows, columns):
    X = drawn(rng, rows, columns)[0]
    y = X[:, :20] @ rng.standard_normal(20) + rng.standard_normal(rows)
    size, alpha = f"{rows:,} × {columns:,}", np.abs(X.T @ (y - y.mean())).max() / rows / 20
    peers = {"scikit-learn": partial(linear_model.LassoCV(cv=10).fit, X, y)}
    yield Job("A wide lasso by ten folds", size, partial(lsqkit.fit_arrays, X, y, lasso="auto"), peers)
    peers = {"skglm": lambda: skglm.Lasso(alpha, tol=1e-8).fit(X, y).coef_}
    yield Job(
        "A wide lasso at one penalty", size, lambda: lsqkit.sklearn.Lasso(alpha).fit(X, y).coef_, peers, 1e-5
    )


def words(rng, rows, columns):
    """30 words in a document, which are as unequally common as in a language."""
    places = np.arange(30 * rows) // 30, (columns ** rng.uniform(size=30 * rows) - 1).astype(int)
    X = sparse.csr_array((rng.uniform(size=30 * rows), places), shape=(rows, columns))
    y = X @ rng.standard_normal(columns) + rng.standard_normal(rows)

    def job(module):
        return module.Ridge(tol=1e-8).fit(X, y).coef_

    yield swapped("A ridge on sparse counts of words", f"{rows:,} × {columns:,}", job, 1e-3)


SIZES = {
    pipeline: [(1_000,), (500_000,)],
    serving: [(10,), (1_000,)],
    encoding: [(600, 100, 200), (2_500, 800, 2_500)],
    probe: [(5_000, 128), (200_000, 768)],
    spectra: [(80, 700), (1_000, 20_000)],
    genes: [(100, 500), (300, 5_000)],
    words: [(2_000, 10_000), (200_000, 200_000)],
}


def jobs(rng):
    for job, shapes in SIZES.items():
        for shape in shapes:
            yield from job(rng, *(about(rng, size) for size in shape))
