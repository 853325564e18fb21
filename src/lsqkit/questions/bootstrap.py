"""The wild cluster bootstrap, with the null imposed (Cameron, Gelbach and Miller, 2008).

A draw multiplies each cluster's restricted residuals by a sign v_g, refits, and takes the clustered t. Let
the estimate lie δ from its null value along the unit direction u. With the sums of `cluster_sums.py`, and
w_g = S_g u, the cluster's restricted score is s_g + δ w_g, and

    z = Σ v_g (s_g + δ w_g),    t* ∝ u'z / √Σ (v_g u'(s_g + δ w_g) − w_g'z)²

So each draw comes down to a line and a quadratic in δ, and the limits need no further draws (Roodman,
MacKinnon, Nielsen and Webb, 2019).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from lsqkit import limits
from lsqkit.covariance import clustered
from lsqkit.covariance.cluster_sums import check_size, cluster_sums
from lsqkit.covariance.sandwich import summed_noise
from lsqkit.design.hypotheses import read_hypotheses
from lsqkit.errors import FormulaError, LimitError, OptionError
from lsqkit.inference.combinations import Combinations, involves_aliased
from lsqkit.inference.distributions import check_level
from lsqkit.inference.events import term_names
from lsqkit.model import Model
from lsqkit.model.covariance import LEAST_SHARE
from lsqkit.numerics.extended import Extended, Floats, Indices, column_norms
from lsqkit.numerics.threads import each_in_parallel, runs
from lsqkit.options import values
from lsqkit.passes.dataset import Dataset
from lsqkit.predict.fitted_rows import check_fitted, least_squares, other_rows
from lsqkit.questions.answers import answers

_REQUEST = "bootstrap()"
# Webb's six points (2023) make more distinct draws from very few clusters.
_SIGNS = {"rademacher": np.array([-1.0, 1.0]), "webb": np.outer([-1, 1], np.sqrt([0.5, 1.0, 1.5])).ravel()}
_DRAWS_AT_ONCE, _CLUSTERS_AT_ONCE = 1024, 120
# Signs that are all alike give t itself, which rounding must not decide.
_TIE = 1e-11
# In standard errors. A null value that is accepted at the last has no limit.
_DISTANCES = np.append(0.0, np.geomspace(0.25, 1e4, 48))


def bootstrap(
    model: Model,
    hypotheses: Any,
    dataset: Dataset,
    *,
    draws: int = 9999,
    seed: int = 0,
    level: float = 0.95,
    distribution: str = "rademacher",
) -> pl.DataFrame:
    model = least_squares(model, _REQUEST)
    if (se := model.spec["se"]) in ("hac", "driscoll_kraay", "conley"):
        raise OptionError(f"{_REQUEST} takes rows or clusters to be independent, and se={se!r} does not.")
    if isinstance(model.encoder.row_options.cluster, tuple):
        raise OptionError(f"{_REQUEST} takes clusters in one way, but cluster= has several.")
    check_level(level)
    signs = _SIGNS[values.one_of(tuple(_SIGNS))("distribution", distribution, 1)]
    draws, seed = values.count("draws", draws, 1), values.count("seed", seed, 1)
    if not 0 < draws <= limits.DRAWS:
        raise (LimitError if draws else OptionError)(
            f"draws= must be from 1 to {limits.DRAWS:,}, not {draws:,}."
        )
    texts = values.listed(hypotheses)
    weights, targets = read_hypotheses(texts, term_names(model))
    if len(weights) != len(texts) or not weights.any(axis=1).all():
        raise FormulaError(
            f"{_REQUEST} tests each hypothesis alone, so each must be one equation in the terms, such as "
            '"a = b".'
        )
    has_clusters, n = model.encoder.row_options.cluster is not None, model.row_counts.n
    if not has_clusters:
        check_size(
            n * (model.rank + model.encoder.absorbed_rank) * (len(model.outputs) + len(texts)), _REQUEST
        )
    check_fitted(model, dataset, _REQUEST)

    found = Combinations.of(model, Extended(weights))
    lengths = column_norms(found.directions.hi.T)
    directions = found.directions.hi / np.where(lengths > 0, lengths, 1.0)[:, None]
    sums, used, _ = cluster_sums(dataset, model.influence, _REQUEST, along=directions)
    count = len(used)
    if has_clusters and count != model.covariance.df + 1:
        raise other_rows(_REQUEST)
    nested = clustered.nested_effects(dataset) if has_clusters else 0
    correction = clustered.scaling(n, model.df_resid.min() + nested, count)[0]
    patterns = _Patterns(signs, min(draws, len(signs) ** min(count, 64)), seed)

    known = found.determined | [not involves_aliased(model, row != 0) for row in weights]
    estimate = np.where(known[:, None], found.values.hi, np.nan)
    excess = (found.values - targets[:, None]).hi
    error, p, below, above = np.full((4, *estimate.shape), np.nan)
    for k in np.flatnonzero(known & (lengths > 0)):
        direction = np.pad(directions[k], (0, sums.shape[2] - model.rank))
        links = sums[used, len(model.outputs) + k]
        # The clustered variance is expected to show this share of the true one, as in `guard.py`.
        if not correction * (1 - np.vdot(links, links)) >= LEAST_SHARE:
            continue
        for output, unit in enumerate(model.influence.unit):
            scores = sums[used, output]
            if (size := np.linalg.norm(scores @ direction)) > summed_noise(n):
                step, test = size * unit * lengths[k], _Draws.of(patterns, direction, scores / size, links)
                error[k, output], p[k, output] = step * np.sqrt(correction), test.p(excess[k, output] / step)
                below[k, output], above[k, output] = (step * test.limit(level, side) for side in (1, -1))
    # Other clusters of the same rows would give other errors.
    has_same_errors = has_clusters and se not in ("cr2", "cr3")
    if has_same_errors and (np.abs(found.estimates()[1] - error) > 1e-4 * error).any():
        raise other_rows(_REQUEST)
    tests = {"t": excess / error, "p": p, "conf_low": estimate - below, "conf_high": estimate + above}
    table = answers(model, {"hypothesis": texts}, estimate, error, df=None, tests=tests)
    return table.drop("std_error").with_columns(draws=pl.lit(patterns.draws, pl.Int64))


@dataclass(frozen=True)
class _Patterns:
    """`draws` of a sign for each cluster. If there are no more patterns than draws, each comes once.

    Otherwise the first draw is the data (Davison and Hinkley, 1997), so that p is never 0.
    """

    signs: Floats
    draws: int
    seed: int

    def _numbered(self, numbers: Indices, count: int) -> Floats:
        return self.signs[numbers[:, None] // len(self.signs) ** np.arange(count) % len(self.signs)]

    def sums(self, columns: Floats, squared: Floats, first: int) -> tuple[Floats, Floats]:
        """Σ v_g columns_g and Σ v_g² squared_g, for a run of draws from the `first`."""
        numbers = np.arange(first, min(first + _DRAWS_AT_ONCE, self.draws))
        if self.draws == len(self.signs) ** min(len(columns), 64):
            signs = self._numbered(numbers, len(columns))
            return signs @ columns, signs**2 @ squared
        # One random number picks the signs of several clusters.
        several = int(8 / np.log2(len(self.signs)))
        table = self._numbered(np.arange(len(self.signs) ** several), several)
        random = np.random.default_rng([self.seed, first])
        totals = [np.zeros((len(numbers), each.shape[1])) for each in (columns, squared)]
        for some in runs(len(columns), _CLUSTERS_AT_ONCE):
            picks = random.integers(len(table), size=(len(numbers), _CLUSTERS_AT_ONCE // several))
            signs = table.take(picks, axis=0).reshape(len(numbers), -1)[:, : len(columns[some])]
            if not first:
                signs[0] = 1
            totals[0] += signs @ columns[some]
            totals[1] += np.square(signs, out=signs) @ squared[some]
        return totals[0], totals[1]


@dataclass(frozen=True)
class _Draws:
    """For each draw, the coefficients in δ of the numerator of t* and of the square of its denominator.

    The scores are scaled so that the denominator of t itself is 1.
    """

    line: Floats
    quadratic: Floats

    @staticmethod
    def of(patterns: _Patterns, direction: Floats, scores: Floats, links: Floats) -> "_Draws":
        """`direction` is u, and each cluster has a row s_g of `scores` and a row w_g of `links`."""
        order = _content_order(direction, scores, links)
        scores, links = scores[order], links[order]
        a, b = (each @ direction[:, None] for each in (scores, links))
        columns = np.hstack([scores, links, a * links, b * links])
        squared = np.hstack([a * a, 2 * a * b, b * b])
        products = links.T @ links

        def from_draw(first: int) -> Floats:
            sums, squares = patterns.sums(columns, squared, first)
            # z = z0 + δ z1, and likewise c = Σ v_g u'(s_g + δ w_g) w_g.
            z0, z1, c0, c1 = np.split(sums, 4, axis=1)
            d0, d1 = z0 @ products - 2 * c0, z1 @ products - 2 * c1
            refitting = [np.vecdot(d0, z0), np.vecdot(d0, z1) + np.vecdot(d1, z0), np.vecdot(d1, z1)]
            return np.vstack([z0 @ direction, z1 @ direction, squares.T + refitting])

        found = np.hstack(
            each_in_parallel(from_draw, range(0, patterns.draws, _DRAWS_AT_ONCE), 64 * columns.size)
        )
        quadratic = found[2:] - _TIE * np.array([[1.0], [0.0], [np.vdot(b, b)]])
        return _Draws(found[:2], quadratic)

    def p(self, delta: float) -> float:
        numerators = np.abs([1, delta] @ self.line) + _TIE
        return float(np.mean(numerators**2 >= delta**2 * ([1, delta, delta**2] @ self.quadratic)))

    def limit(self, level: float, side: int) -> float:
        """The farthest |δ| on one side that is not rejected. p falls in steps, so this bisects."""

        def accepts(distance: float) -> bool:
            return self.p(side * distance) > 1 - level + 1e-12

        last = next(k for k in reversed(range(len(_DISTANCES))) if accepts(_DISTANCES[k]) or not k)
        if last == len(_DISTANCES) - 1:
            return np.inf
        inner, outer = _DISTANCES[last : last + 2]
        for _ in range(44):
            middle = (inner + outer) / 2
            inner, outer = (middle, outer) if accepts(middle) else (inner, middle)
        return float(inner)


def _content_order(direction: Floats, scores: Floats, links: Floats) -> Indices:
    """An order of the clusters that follows from their sums, and not from their names or their rows' order.

    Their parts in the estimate come first, as those do not depend on how the other terms are coded. A random
    projection breaks ties, so that only clusters which can stand in for each other are left to rounding.
    """
    random = np.random.default_rng(0).standard_normal((2, len(direction)))
    main = scores @ direction + np.pi * (links @ direction)
    return np.argsort(main + 1e-8 * (scores @ random[0] + links @ random[1]))
