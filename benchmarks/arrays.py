"""`fit_arrays(X, y).std_error` beside `X.T @ X` and the peers."""

import truth
from measure import against, peak_megabytes, table, timed
from peers import TOOLS
from sklearn.linear_model import LinearRegression

import lsqkit
from lsqkit import _kernel

SHAPES = [(5_000_000, 10), (2_000_000, 30), (1_000_000, 100), (50_000, 1_000)]


def measured(rows: int, columns: int) -> tuple[list[str], list[str]]:
    X, y = truth.gaussian(rows, columns)
    exact, gram = truth.gridded(X, y), timed(lambda: X.T @ X)[0]
    results = {name: timed(tool(X, y)) for name, tool in TOOLS.items()}
    shape, (ours, *peers) = f"{rows:,} × {columns:,}", (seconds for seconds, _ in results.values())
    cells = [f"{seconds:.3f} ({truth.digits(coef, exact):.1f})" for seconds, coef in results.values()]
    slack = 1 if _kernel.variants()[0] == "avx512" else 1.5
    of_peer = against(ours / min(peers), slack) if columns <= 100 else f"{ours / min(peers):.2f}×"
    return [shape, f"{gram:.3f}", *cells], [
        shape,
        against(ours / gram, slack * (2 if columns <= 100 else 3)),
        of_peer,
    ]


def run() -> None:
    times, ratios = zip(*(measured(*shape) for shape in SHAPES), strict=True)
    table(["Seconds (digits)", "`X.T @ X`", *TOOLS], times)
    table(["lsqkit's time (target)", "of `X.T @ X`", "of the fastest peer"], ratios)

    X, y = truth.gaussian(100, 5)
    ours = timed(lambda: lsqkit.fit_arrays(X, y).coef, 2000)[0]
    theirs = timed(lambda: LinearRegression().fit(X, y).coef_, 2000)[0]
    setup = "import lsqkit, numpy; X = numpy.random.default_rng(0).random((1_000_000, 100)); y = X[:, 0] ** 2"
    memory = peak_megabytes("lsqkit.fit_arrays(X, y).std_error", setup)
    print(
        f"100 × 5: {ours * 1e6:.0f} µs beside {theirs * 1e6:.0f} µs for `LinearRegression`, "
        f"{against(ours / theirs, 1)}."
    )
    print(f"Memory beyond the input at 1,000,000 × 100: {memory:.0f} MB (≤ 100).")
