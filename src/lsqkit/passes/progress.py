"""A progress bar on standard error, for passes that turn out to be long."""

import sys
import time
from collections.abc import Iterator
from typing import TypeVar

T = TypeVar("T")
_PATIENCE_SECONDS = 0.5


def tracked(steps: Iterator[T], total: int | None, doing: str) -> Iterator[T]:
    start = time.monotonic()
    done = 0
    for step in steps:
        yield step
        done += 1
        if time.monotonic() - start > _PATIENCE_SECONDS and sys.stderr and sys.stderr.isatty():
            break
    else:
        return

    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        bar = progress.add_task(doing, total=total, completed=done)
        for step in steps:
            yield step
            progress.advance(bar)
