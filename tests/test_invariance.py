"""The same table gives the same fit, whatever holds it, however it is split, and wherever the work runs.

A new option needs one line in CASES. `python tests/test_invariance.py` runs clustered fits at 2M rows.
"""

import logging
import multiprocessing
import tempfile
import zlib
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import dask.dataframe
import duckdb
import numpy as np
import polars as pl
import pyarrow.dataset
import pyarrow.feather
import pytest
from distributed import Client, LocalCluster
from samples import OnlyArrow, close, same_fit, same_table, table

import lsqkit

PLAIN = "y ~ x + z + g"
# A formula and its options. An expression stands for the array of its values.
CASES = {
    "plain": (PLAIN, {}),
    "types": ("y ~ day + flag + C(c) + gappy + label", {}),
    "interactions": ("y ~ x * g + g:h + I(z > 0)", {}),
    "learned bases": ("y ~ poly(x, 3) + ns(u, 3) + scale(z):h", {}),
    "raw powers": ("y ~ x + x^2 + x^3 + log(w)", {}),
    "outputs": ("y + y2 ~ x + g", {"residual_cov": True}),
    "known noise": ("y + y2 ~ x + g", {"noise_cov": [[2, 1], [1, 3]]}),
    "aliased": ("y ~ x + z + I(x + z) + g", {}),
    "least norm": ("y ~ x + z + I(x + z) + g", {"aliased": "min_norm"}),
    "weights": (PLAIN, {"weights": "w", "se": "hc1"}),
    "arrays": (PLAIN, {"weights": pl.col("w"), "cluster": pl.col("firm")}),
    "sigma": (PLAIN, {"sigma": "w"}),
    "counts": (PLAIN, {"counts": "c", "se": "hc2"}),
    "hc0": (PLAIN, {"se": "hc0"}),
    "hc3": ("y ~ gappy + label", {"se": "hc3"}),
    "cluster by number": (PLAIN, {"cluster": "id"}),
    "cluster by text": (PLAIN, {"cluster": "firm", "weights": "w"}),
    "cluster by date": (PLAIN, {"cluster": "day"}),
    "cluster by a term": ("y ~ x + C(id)", {"cluster": "id"}),
    "cr2": ("y ~ x + z | firm + day", {"cluster": "firm", "se": "cr2", "counts": "c"}),
    "cr3": (PLAIN, {"cluster": "day", "se": "cr3"}),
    "conley": (PLAIN, {"se": "conley", "location": ["gappy", "u"], "cutoff": 20}),
    "ridge": (PLAIN, {"ridge": 3, "penalize_intercept": True}),
    "ridge auto": (PLAIN, {"ridge": "auto", "standardize": True}),
    "ridge auto by cluster": (PLAIN, {"ridge": "auto", "cluster": "firm"}),
    "wide ridge": ("y ~ x + C(row) + g", {"ridge": 1}),
    "lasso": (PLAIN, {"lasso": 20}),
    "elastic net": (PLAIN, {"lasso": 5, "ridge": 2, "standardize": True}),
    "constrained": (PLAIN, {"constraints": ["x + z = 1", "z >= -9"], "se": "hc1"}),
    "bounded": (PLAIN, {"bounds": {"z": (-0.1, 0.1)}}),
    "lasso auto": (PLAIN, {"lasso": "auto"}),
    "lasso auto by cluster": (PLAIN, {"lasso": "auto", "cluster": "id"}),
    "penalty factor": (PLAIN, {"lasso": 20, "penalty_factor": {"z": 0}}),
    "bounds": (PLAIN, {"bounds": (0, None), "subset": "u > -0.8"}),
    "constraints": (PLAIN, {"constraints": ["x + z = 1"], "se": "hc1"}),
    "absorbed": ("y ~ x + g | firm + day", {"cluster": ["firm", "day"]}),
    "absorbed slopes": ("y ~ gappy | firm[u] + g:h", {"weights": "w"}),
    "instruments": ("y ~ g | firm | y3 ~ x:z + k", {"se": "hc1"}),
    "lags": ("y ~ lag(gappy) + diff(x) + lead(label)", {"time": "row"}),
    "hac": (PLAIN, {"se": "hac", "time": "row", "unit": "h", "lags": 3}),
    "driscoll_kraay": ("y ~ x + z | firm", {"se": "driscoll_kraay", "time": "day"}),
    "huber": (PLAIN, {"loss": "huber", "counts": "c"}),
    "ar1": ("y ~ x + gappy", {"correlation": "ar1", "time": "row", "unit": "h"}),
    "row_cov": (PLAIN, {"row_cov": 0.5 ** abs(np.arange(180)[:, None] - np.arange(180))}),
    "smooths": ("y ~ g + s(x, k=6, by=h) + s(day, k=5) + s(gappy, k=5, period=9)", {"weights": "w"}),
    "absorbed smooth": ("y3 ~ s(x, k=6) + rbf(z, u, df=4) | firm", {"counts": "c"}),
    "prior": (PLAIN, {"prior_sd": "auto"}),
}
# These are defined by the order of the rows.
IN_ORDER = {"lasso auto", "row_cov"}


TABLES = {
    "polars": lambda parts: pl.concat(parts, rechunk=False),
    "lazy": lambda parts: pl.concat([part.lazy() for part in parts]),
    "dict": lambda parts: pl.concat(parts).to_dict(as_series=False),
    "records": lambda parts: pl.concat(parts).to_dicts(),
    "arrow": lambda parts: pl.concat(parts, rechunk=False).to_arrow(),
    "pandas": lambda parts: pl.concat(parts).to_pandas(date_as_object=True),
    "pandas on arrow": lambda parts: pl.concat(parts).to_pandas(use_pyarrow_extension_array=True),
    "dask": lambda parts: dask.dataframe.from_pandas(TABLES["pandas on arrow"](parts), len(parts)),
    "duckdb": lambda parts: duckdb.connect().from_arrow(TABLES["arrow"](parts)),
    "dataset": lambda parts: pyarrow.dataset.dataset([part.to_arrow() for part in parts]),
    "scanner": lambda parts: TABLES["dataset"](parts).scanner(batch_size=7),
    "reader": lambda parts: TABLES["arrow"](parts).to_reader(),
    "c stream": lambda parts: OnlyArrow(pl.concat(parts)),
    "iterator": iter,
    "pandas chunks": lambda parts: (part.to_pandas(date_as_object=True) for part in parts),
}
FILES = {
    "csv": pl.DataFrame.write_csv,
    "csv.gz": lambda part, path: part.write_csv(path, compression="gzip"),
    "tsv": lambda part, path: part.write_csv(path, separator="\t"),
    "parquet": pl.DataFrame.write_parquet,
    "arrow": pl.DataFrame.write_ipc,
    "ipc": pl.DataFrame.write_ipc_stream,
    "feather": lambda part, path: pyarrow.feather.write_feather(part.to_arrow(), path, chunksize=50),
    "xlsx": pl.DataFrame.write_excel,
}
CONTAINERS = [*TABLES, *(f".{extension}" for extension in FILES), "mixed files"]
ONE_SHOT = {"reader", "iterator", "pandas chunks"}
TRIES = 4


def sample(rows=180, clusters=12):
    """`samples.table`, with more types, missing values, and as many digits as a sheet keeps."""
    rng = np.random.default_rng(1)
    frame = table(rows=rows).with_columns(pl.col(pl.Float64).round(9), id=rng.integers(0, clusters, rows))
    return frame.with_row_index("row").with_columns(
        firm=pl.format("firm {}", "id"),
        day=pl.date(2024, 1, 1 + pl.col("row") % 28),
        flag=pl.col("u") > 0,
        gappy=pl.when(pl.col("row") % 7 > 0).then("z"),
        label=pl.when(pl.col("row") % 11 > 0).then("k"),
    )


def held_in(container, frame, pieces, folder, rng):
    """The frame, cut at random into pieces, as `data`."""
    cuts = np.sort(rng.choice(np.arange(1, len(frame)), pieces - 1, replace=False)).tolist()
    parts = [frame[start:stop] for start, stop in zip([0, *cuts], [*cuts, len(frame)], strict=True)]
    if container in TABLES:
        return TABLES[container](parts)
    folder = Path(tempfile.mkdtemp(dir=folder))
    for number, part in enumerate(parts):
        extension = rng.choice(list(FILES)) if container == "mixed files" else container[1:]
        FILES[extension](part.select(rng.permutation(part.columns)), folder / f"part-{number}.{extension}")
    return folder


def fitted(formula, data, frame, options, executor=None):
    options = {
        name: frame.select(value).to_series().to_numpy() if isinstance(value, pl.Expr) else value
        for name, value in options.items()
    }
    return lsqkit.fit(formula, data, executor=executor, **options)


@contextmanager
def every_executor():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with (
        ThreadPoolExecutor(3) as threads,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as processes,
        LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield [None, threads, processes, client]


@pytest.fixture(scope="module")
def executors():
    with every_executor() as executors:
        yield executors


@pytest.mark.filterwarnings("ignore::lsqkit.LsqkitWarning")
@pytest.mark.parametrize("turn", range(TRIES))
@pytest.mark.parametrize("case", CASES)
def test_one_table_gives_one_fit(case, turn, executors, tmp_path, monkeypatch):
    formula, options = CASES[case]
    frame = sample()
    expected = fitted(formula, frame, frame, options)

    rng = np.random.default_rng([zlib.crc32(case.encode()), turn])
    container = CONTAINERS[(TRIES * list(CASES).index(case) + turn) % len(CONTAINERS)]
    if case not in IN_ORDER:
        # Sorted, each piece lacks some levels and clusters. Shuffled, each has them all.
        frame = frame.sort("g", "id") if rng.random() < 0.5 else frame[rng.permutation(len(frame))]
    data = held_in(container, frame, int(rng.integers(1, 6)), tmp_path, rng)
    predictions = expected.predict(frame)
    monkeypatch.setattr("lsqkit.batch.BATCH_CELLS", int(rng.integers(100, 400)))
    monkeypatch.setattr("lsqkit.data.text.delimited.BLOCK_BYTES", int(rng.integers(2000, 6000)))
    print(f"From {container}, on {executors[turn % len(executors)]}")
    found = fitted(formula, data, frame, options, executors[turn % len(executors)])
    # The search for a ridge stops where the error is flat, at about the square root of its precision.
    rtol = 1e-6 if options.get("ridge") == "auto" else 1e-9
    same_fit(found, expected, rtol)
    if container in ONE_SHOT:
        data = held_in(container, frame, 3, tmp_path, rng)
    close(found.predict(data), predictions, rtol, atol=rtol)


@pytest.mark.filterwarnings("ignore::lsqkit.LsqkitWarning")
@pytest.mark.parametrize("turn, container", list(enumerate(["iterator", ".csv", ".parquet", "dask"])))
def test_and_one_answer_from_the_fitted_rows(turn, container, executors, tmp_path, monkeypatch):
    frame, rng = sample(clusters=20), np.random.default_rng(turn)
    fit = lsqkit.fit("y ~ gappy + x | day", frame, cluster="firm", time="row", weights="w")
    instrumented = lsqkit.fit("y ~ g | day | y3 ~ z", frame, se="hc3")
    questions = [partial(fit.bootstrap, "x = 2"), fit.residual_tests, instrumented.anderson_rubin]
    expected = [ask(frame) for ask in questions]
    monkeypatch.setattr("lsqkit.batch.BATCH_CELLS", 300)
    for ask, answer in zip(questions, expected, strict=True):
        data = held_in(container, frame[rng.permutation(len(frame))], 3, tmp_path, rng)
        same_table(ask(data, executor=executors[turn]), answer, 1e-8)


def at_two_million_rows():
    """Against the sandwich worked out in NumPy."""
    rng, rows = np.random.default_rng(2), 2_000_000
    for clusters in (300, 10_000, 400_000):
        frame = sample(rows, clusters).select("y", "x", "z", "g", "id", "firm")
        X = frame.select(pl.lit(1), "x", "z", b=pl.col("g") == "b", c=pl.col("g") == "c").to_numpy()
        coef = np.linalg.solve(X.T @ X, X.T @ frame["y"].to_numpy())
        scores = X * (frame["y"].to_numpy() - X @ coef)[:, None]
        sums = np.column_stack([np.bincount(frame["id"], score) for score in scores.T])
        used = frame["id"].n_unique()
        squares = ((sums @ np.linalg.inv(X.T @ X)) ** 2).sum(axis=0)
        errors = np.sqrt(squares * used / (used - 1) * (rows - 1) / (rows - X.shape[1]))
        with every_executor() as executors:
            for turn, container in enumerate(
                ["polars", "pandas", "lazy", "dask", "arrow", ".csv", ".parquet", ".arrow"]
            ):
                with tempfile.TemporaryDirectory() as folder:
                    data = held_in(container, frame[rng.permutation(rows)], 5, folder, rng)
                    for shift, cluster in enumerate(["id", "firm"]):
                        executor = executors[(turn + 2 * shift) % len(executors)]
                        fit = lsqkit.fit(PLAIN, data, cluster=cluster, executor=executor)
                        close(fit.coef, coef, 1e-9, atol=1e-10)
                        close(fit.std_error, errors, 1e-9)
                        print(f"{clusters:,} by {cluster}, {container}, {type(executor).__name__}: agrees")


if __name__ == "__main__":
    at_two_million_rows()
