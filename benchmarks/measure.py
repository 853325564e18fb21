"""Timing, peak memory and tables."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

# BLAS threads spin for a while after a call, and would slow whichever tool is timed next.
_SETTLE_SECONDS = 0.1
# In seconds. A quicker first call may be mostly imports and compiling.
_TOO_SLOW_TO_REPEAT = 10


def timed(call: Callable[[], Any], repeats: int = 7, budget: float = 6.0) -> tuple[float, Any]:
    """The best of back-to-back calls, and a result. Slow tools get fewer calls, and the slowest one."""
    time.sleep(_SETTLE_SECONDS)
    times: list[float] = []
    while len(times) < repeats and sum(times) < (budget if len(times) > 1 else _TOO_SLOW_TO_REPEAT):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def peak_megabytes(code: str) -> float:
    """The peak resident memory of a new process that runs the code. Linux only."""
    script = f"{code}\nprint('\\n', open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    return int(subprocess.check_output([sys.executable, "-c", script]).split()[-1]) / 1024


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
