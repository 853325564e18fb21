"""`fit_arrays(X, y).std_error` beside `X.T @ X` and the peers."""

import truth
from measure import table, timed
from peers import TOOLS

SHAPES = [(5_000_000, 10), (1_000_000, 100), (50_000, 1_000)]


def measured(rows: int, columns: int) -> list[str]:
    X, y = truth.gaussian(rows, columns)
    exact, gram = truth.gridded(X, y), timed(lambda: X.T @ X)[0]
    results = [timed(tool(X, y)) for tool in TOOLS.values()]
    cells = [f"{seconds:.2g} ({truth.digits(coef, exact):.1f})" for seconds, coef in results]
    return [f"{rows:,} × {columns:,}", f"{gram:.2g}", *cells]


def run() -> None:
    table(["Seconds (digits)", "`X.T @ X`", *TOOLS], [measured(*shape) for shape in SHAPES])
