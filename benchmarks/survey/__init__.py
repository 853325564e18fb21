"""Whole jobs, each at a small and a large size, beside the tool that a user would otherwise pick.

Each module here is a topic. Its `jobs(rng)` draws sizes and data from the generator, and yields `Job`s. It
runs in an empty temporary folder, where it may write files.
"""

import argparse
import contextlib
import pkgutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from measure import table, timed


@dataclass(frozen=True)
class Job:
    """If there is an `rtol`, each peer's result must be that close to ours, relative to the largest value."""

    name: str
    size: str
    ours: Callable[[], Any]
    peers: Mapping[str, Callable[[], Any]]
    rtol: float | None = None


def about(rng: np.random.Generator, size: int) -> int:
    """A size within a fifth of the given one, so that nothing can be tuned to one shape."""
    return max(round(size * rng.uniform(0.8, 1.2)), 1)


def _rounded(value: float) -> str:
    return f"{float(f'{value:.2g}'):g}"


def _measured(job: Job) -> list[str]:
    ours, answer = timed(job.ours, repeats=5, budget=2)
    times = {}
    for name, call in job.peers.items():
        times[name], theirs = timed(call, repeats=5, budget=2)
        if job.rtol:
            slack = job.rtol * np.nanmax(np.abs(np.asarray(answer)))
            np.testing.assert_allclose(answer, theirs, rtol=0, atol=slack, err_msg=f"{job.name}, {name}")
    peer = min(times, key=times.__getitem__)
    ratio = _rounded(ours / times[peer])
    verdict = f"**{ratio}**" if float(ratio) > 1 else ratio
    return [job.name, job.size, _rounded(ours), peer, _rounded(times[peer]), verdict]


def run(*arguments: str) -> None:
    topics = [module.name for module in pkgutil.iter_modules(__path__)]
    parser = argparse.ArgumentParser("survey")
    parser.add_argument("topics", nargs="*", help=f"of {', '.join(topics)}; all by default")
    parser.add_argument("--only", default="", help="time only the jobs whose name has this text")
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args(arguments)

    jobs: dict[str, list[list[str]]] = {}
    for topic in asked.topics or topics:
        module = import_module(f"survey.{topic}")
        warnings.simplefilter("ignore")
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            for job in module.jobs(np.random.default_rng(asked.seed)):
                if asked.only in job.name:
                    jobs.setdefault(job.name, []).append(row := _measured(job))
                    print(*row, sep=" | ", file=sys.stderr, flush=True)
    rows = [["" if k else name, *row[1:]] for name, own in jobs.items() for k, row in enumerate(own)]
    table(["Job", "Size", "Seconds", "Peer", "Its seconds", "Ratio"], rows)
