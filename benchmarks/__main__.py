"""Run the benchmarks: `uv run --group benchmark python benchmarks [NAME...]`.

Each prints Markdown tables, with lsqkit and its peers timed in the same run. The survey takes its own
arguments: `python benchmarks survey [TOPIC...] [--only TEXT] [--seed N]`.
"""

import os
import platform
import sys
from importlib import import_module
from importlib.metadata import version

NAMES = (
    "survey",
    "accuracy",
    "arrays",
    "options",
    "ridge",
    "files",
    "billion",
    "cluster",
    "flights",
    "startup",
)


def main(names: list[str]) -> None:
    names, arguments = (names[:1], names[1:]) if names[:1] == ["survey"] else (names, [])
    if unknown := set(names) - set(NAMES):
        sys.exit(f"Unknown benchmark {unknown.pop()!r}. The names are {', '.join(NAMES)}.")
    # These pin OpenBLAS to an older kernel, which would slow the peers. They must go before NumPy loads.
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    # NumPy and SciPy each have an OpenBLAS, and the idle threads of one would hold the cores from the other.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")

    import numpy  # noqa: F401
    from threadpoolctl import threadpool_info

    from lsqkit import _kernel
    from lsqkit.numerics.threads import cores

    packages = ("numpy", "polars", "scikit-learn", "statsmodels", "polars-ds", "pyfixest")
    blas = {pool.get("architecture") for pool in threadpool_info()} - {None}
    print(f"{cores()} {platform.machine()} cores, kernel {_kernel.variants()[0]}, BLAS {', '.join(blas)}")
    print(f"Python {platform.python_version()}, " + ", ".join(f"{name} {version(name)}" for name in packages))
    for name in names or NAMES:
        print(f"\n## {name}\n", flush=True)
        import_module(name).run(*arguments)


if __name__ == "__main__":
    main(sys.argv[1:])
