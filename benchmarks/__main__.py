"""Run a benchmark: `uv run --group benchmark python benchmarks NAME`.

Each prints the Markdown table that docs/benchmarks.md shows. The survey takes arguments of its own:
`python benchmarks survey [TOPIC...] [--only TEXT] [--seed N]`.
"""

import os
import platform
import sys
from importlib import import_module
from importlib.metadata import version

NAMES = ("survey", "accuracy", "arrays", "memory", "billion", "cluster")
PACKAGES = ("numpy", "polars", "pandas", "duckdb", "scikit-learn", "statsmodels", "pyfixest")


def main(name: str = "", *arguments: str) -> None:
    if name not in NAMES:
        sys.exit(f"Name one of the benchmarks: {', '.join(NAMES)}.")
    # These pin OpenBLAS to an older kernel, which would slow the peers. They must go before NumPy loads.
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    # NumPy and SciPy each have an OpenBLAS, and the idle threads of one would hold the cores from the other.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")

    import numpy  # noqa: F401
    from threadpoolctl import threadpool_info

    from lsqkit import _kernel
    from lsqkit.numerics.threads import cores

    blas = {pool.get("architecture") for pool in threadpool_info()} - {None}
    machine = f"{cores()} {platform.machine()} cores, kernel {_kernel.variants()[0]}, BLAS {', '.join(blas)}"
    software = ", ".join(f"{package} {version(package)}" for package in PACKAGES)
    print(machine, f"Python {platform.python_version()}, {software}", sep="\n", file=sys.stderr)
    import_module(name).run(*arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
