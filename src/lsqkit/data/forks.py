"""Refuse to use polars in a forked process in which it would hang."""

import os
import sys
import threading
from functools import cache

import polars as pl

from lsqkit.errors import OptionError

_IMPORTED_BY = os.getpid()
_PATIENCE_SECONDS = 2


def check_polars_runs() -> None:
    """A fork copies none of polars' threads, so in a forked process polars may wait for them for ever."""
    forked = os.getpid() != _IMPORTED_BY
    if (multiprocessing := sys.modules.get("multiprocessing")) and multiprocessing.parent_process():
        forked |= multiprocessing.get_start_method() == "fork"
    if forked and _trial(os.getpid()).is_alive():
        raise OptionError(
            "This process was forked from one that had used polars, which would now hang. "
            'Start processes with multiprocessing.get_context("spawn"), or use threads.'
        )


@cache
def _trial(process: int) -> threading.Thread:
    """polars cannot say whether it had started its threads before the fork, so each process tries it once."""
    trial = threading.Thread(target=lambda: pl.read_csv(b"x\na\nb\n")["x"].unique().sort(), daemon=True)
    trial.start()
    trial.join(_PATIENCE_SECONDS)
    return trial
