"""Every feature through every way in, beside its fastest peer, with the worst ratio first.

Each module here is a topic. Its `jobs(rng)` draws shapes and data from the generator, and yields `Job`s.
"""

import argparse
import pkgutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from measure import against, table, timed


@dataclass(frozen=True)
class Job:
    """`must` and `goal` limit our time over that of the fastest of `peers`."""

    name: str
    way_in: str
    ours: Callable[[], Any]
    peers: Mapping[str, Callable[[], Any]]
    must: float | None = None
    goal: float = 0.5


def about(rng: np.random.Generator, size: int) -> int:
    """A size within a fifth of the given one, so that nothing can be tuned to one shape."""
    return max(round(size * rng.uniform(0.8, 1.2)), 1)


def _measured(job: Job) -> tuple[float, list[str]]:
    ours = timed(job.ours, repeats=5, budget=1.5)[0]
    theirs, peer = min((timed(call, repeats=5, budget=1.5)[0], name) for name, call in job.peers.items())
    ratio = ours / theirs
    verdict = f"{ratio:.2f}×" if job.must is None else against(ratio, job.must)
    return ratio, [job.name, job.way_in, f"{ours:.3g}", peer, f"{theirs:.3g}", verdict, f"{job.goal:g}"]


def run(*arguments: str) -> None:
    topics = [module.name for module in pkgutil.iter_modules(__path__)]
    parser = argparse.ArgumentParser("survey")
    parser.add_argument("topics", nargs="*", help=f"of {', '.join(topics)}; all by default")
    parser.add_argument("--only", default="", help="time only the jobs whose name has this text")
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args(arguments)

    results = []
    for topic in asked.topics or topics:
        for job in import_module(f"survey.{topic}").jobs(np.random.default_rng(asked.seed)):
            if asked.only in job.name:
                results.append(_measured(job))
                print(*results[-1][1], sep=" | ", file=sys.stderr, flush=True)
    header = ["Job", "Way in", "Seconds", "Fastest peer", "Its seconds", "Ratio (must)", "Goal"]
    table(header, [row for _, row in sorted(results, reverse=True)])
