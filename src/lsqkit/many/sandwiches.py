"""Robust and clustered errors for every group at once.

Only the summing is particular to groups: each group's meat is one more problem in a stack. The scores, the
corrections, the guard's rule and the notes are those of `covariance/`.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lsqkit import _kernel, limits
from lsqkit.batch import Batch
from lsqkit.batch.keys import KeyIndex, Keys
from lsqkit.covariance import clustered, guard, robust
from lsqkit.covariance.sandwich import scale_of, summed_noise
from lsqkit.errors import counted
from lsqkit.many.group_model import Meats, StackedGroups
from lsqkit.many.group_rows import Grouped, revisit
from lsqkit.model import notes
from lsqkit.model.covariance import is_blind, is_blind_somewhere, least_pivot, shares_shown, whitened_values
from lsqkit.numerics.extended import Extended, Floats, Indices, Mask
from lsqkit.numerics.levels import level_sums
from lsqkit.numerics.moments import SUM_ERROR
from lsqkit.passes.executors import Passes
from lsqkit.solvers.stack import STIFF, Stack, StackRows, sorted_by_code

_ONES = np.ones(1), None


def estimate(model: StackedGroups, passes: Passes, chosen: Mask) -> Meats:
    p, groups = model.stack.terms, len(model.n)
    summed = _robust if model.encoder.row_options.cluster is None else _clustered
    roots, leverage, clusters = summed(model, passes, chosen, None)
    meats = Meats(roots, clusters)

    # Steps 1 and 2 of the guard. The probes are the columns of Q, as many at a time as memory allows.
    correction = _scaling(model, meats)[0]
    doubted = chosen & (leverage >= guard.HARMLESS_LOSS) & (model.df_resid[:, 0] > 0)
    doubted &= np.isfinite(np.broadcast_to(correction, (groups, 1))[:, 0])
    if not doubted.any():
        return meats
    step = p if clusters is None else max(limits.HELD_BYTES // (8 * p * int(clusters[doubted].sum())), 1)
    loss = np.zeros((doubted.sum(), p, p))
    for start in range(0, p, step):
        root = summed(model, passes, doubted, slice(start, start + step))[0].hi[doubted].reshape(-1, p, p)
        loss += root.mT @ root
    own = guard.expected_after(loss, np.broadcast_to(correction, (groups, 1))[doubted, :, None])
    blind = np.flatnonzero(doubted)[somewhere := is_blind_somewhere(own)]
    return replace(meats, blind=blind, expected=own[somewhere])


def _meat_stack(model: StackedGroups) -> Stack:
    return Stack.plain(model.stack.terms, intercept=False, outputs=1)


def _roots(stack: Stack, records: Floats) -> Extended:
    """From (outputs, groups, record) sums, the layout of `Meats.roots`."""
    places = np.arange(records.shape[0] * records.shape[1])
    roots = Extended.zeros(len(places), stack.terms**2)
    stack.solve(records.reshape(len(places), -1), places.reshape(len(records), -1).T.ravel(), root=roots)
    return roots


def _robust(
    model: StackedGroups, passes: Passes, chosen: Mask, probes: slice | None
) -> tuple[Extended, Floats, Floats | None]:
    """The roots of each output's meat, or of the probes' total, and the guard's bound on the leverage."""
    stack, greatest = _meat_stack(model), np.zeros(len(model.n))
    records = np.zeros((1 if probes else model.stack.outputs, len(model.n), stack.record_size))
    for groups, parts, leverage in revisit(model, passes, chosen, partial(_meats, probes), "Robust errors"):
        greatest[groups] = np.maximum(greatest[groups], leverage)
        for part, total in zip(parts, records, strict=True):
            stack.add(part, groups, total)
    return _roots(stack, records), greatest, None


def _clustered(
    model: StackedGroups, passes: Passes, chosen: Mask, probes: slice | None
) -> tuple[Extended, Floats, Floats | None]:
    """As `_robust`, with each group's number of clusters."""
    stack, count, clusters, pairs = _meat_stack(model), len(model.n), KeyIndex(), KeyIndex()
    p = stack.terms
    sums = np.zeros((0, p * (len(range(p)[probes]) if probes else model.stack.outputs) + 1))
    for groups, keys, part in revisit(model, passes, chosen, partial(_scores, probes), "Summing clusters"):
        codes = pairs.add(clusters.add(keys) * np.int64(count) + groups)
        sums.resize((len(pairs), sums.shape[1]), refcheck=False)
        _kernel.add_by_code([(part, None)], codes, None, sums)
    group = (pairs.keys % count).astype(np.int32)
    begin, end, order = sorted_by_code(group, count)
    records = np.zeros((1 if probes else model.stack.outputs, count, stack.record_size))
    for k, start in enumerate(range(0, sums.shape[1] - 1, p)):
        blocks = [_ONES, (sums[:, start : start + p], None), _ONES]
        stack.sum(StackRows(blocks, len(sums), begin, end, order), records[0 if probes else k])
    greatest = np.zeros(count)
    np.maximum.at(greatest, group, sums[:, -1])
    return _roots(stack, records), greatest, (end - begin).astype(float)


def _measured(grouped: Grouped, probes: slice | None) -> tuple[Extended, Extended, Floats]:
    """q, q'q, and either the probes or the residuals over the norm of their group's."""
    rows, model = grouped.rows, grouped.model
    whitened, squares = Extended.zeros(rows.size, model.stack.terms), Extended.zeros(rows.size, 1)
    fitted, norm = Extended.zeros(rows.size, model.stack.outputs), model.solved.residual[grouped.groups]
    grouped.apply(whitened=whitened, leverage=squares, fitted=fitted)
    if probes:
        return whitened, squares[:, 0], whitened.hi[:, probes]
    return whitened, squares[:, 0], (rows.observed - fitted).hi / np.where(norm > 0, norm, 1.0)[grouped.codes]


def _meats(probes: slice | None, grouped: Grouped, batch: Batch) -> tuple[Indices, Floats, Floats]:
    model, rows, stack = grouped.model, grouped.rows, _meat_stack(grouped.model)
    whitened, squares, residuals = _measured(grouped, probes)
    leverage = squares if rows.precision is None else squares * rows.precision
    greatest, remainder = np.zeros(len(grouped.groups)), None
    if power := robust.POWERS[model.spec["se"]]:
        remainder = -(leverage - 1.0).hi
        remainder[remainder <= _least_remainder(model, grouped.groups)[0][grouped.codes]] = 0
    else:
        np.maximum.at(greatest, grouped.codes, leverage.hi)
    factors = robust.score_factors(
        rows, np.sqrt(squares.hi)[:, None] if probes else residuals, remainder, power
    )
    records = np.zeros((factors.shape[1], len(grouped.groups), stack.record_size))
    blocks = [_ONES, (whitened.hi, whitened.lo), _ONES]
    for own, total in zip(factors.T, records, strict=True):
        stack.sum(replace(grouped.by_group, blocks=blocks, weights=own**2), total)
    return grouped.groups, records, greatest


def _least_remainder(model: StackedGroups, groups: Indices | slice) -> tuple[Floats, Mask]:
    """The 1 − h that each group takes for 0, and whether only a fit alone can tell that it is 0.

    Rows are whitened without their shifts, which cancel by as much as they inflate the intercept's error.
    Under stiff weights, 1 − h can be tiny and yet count.
    """
    condition = model.solved.condition[groups, 0]
    weight = model.records[model.places[groups], model.stack.size]
    inflation = model.solved.unit_error[groups, 0, 0] * np.sqrt(weight) if model.stack.intercept else 0.0
    noise = SUM_ERROR * condition * (condition + inflation)
    doubtful = (np.broadcast_to(model.tallies.weight_ratio, len(model.n))[groups] > STIFF) | (noise > 1e-21)
    return np.where(doubtful, np.minimum(1e12 * noise, 1e-6), noise), doubtful


@np.errstate(all="ignore")
def unsound(model: StackedGroups, meats: Meats) -> Mask:
    """The groups to fit alone, as rounding reaches a 1 − h or the scores of their light rows."""
    undefined = meats.undefined(len(model.n)) & _least_remainder(model, slice(None))[1]
    return np.asarray(undefined | (model.tallies.weight_ratio > STIFF**3))


def _scores(probes: slice | None, grouped: Grouped, batch: Batch) -> tuple[Indices, Keys, Floats]:
    """For each cluster of each group: the group, the cluster's key, and its scores beside its leverage."""
    (clusters,) = grouped.model.encoder.row_options.labels("cluster", batch)
    whitened, squares, residuals = _measured(grouped, probes)
    pairs, count, weights = KeyIndex(), len(grouped.groups), grouped.rows.weights
    codes = pairs.add(clusters.codes * np.int64(count) + grouped.codes)
    factors = residuals.T if weights is None else residuals.T * weights
    sums = [level_sums([whitened.hi], codes, len(pairs), each) for each in factors]
    sums.append(level_sums([squares.hi], codes, len(pairs), weights))
    return grouped.groups[pairs.keys % count], clusters.keys[pairs.keys // count], np.hstack(sums)


def _scaling(model: StackedGroups, meats: Meats) -> tuple[Floats, Floats, Floats, Floats]:
    """(groups, 1) or one for all: the correction, the degrees of freedom, the greatest rank and the noise."""
    n, df_resid = model.n[:, None].clip(1), model.df_resid[:, :1]
    if meats.clusters is None:
        correction, df = robust.scaling(model.spec["se"], n, df_resid, model.encoder.row_options)
        return correction, df, n + np.inf, np.full(n.shape, robust.NOISE * SUM_ERROR)
    correction, df = clustered.scaling(n, df_resid, meats.clusters[:, None])
    return correction, df, df, summed_noise(n)


def std_errors(model: StackedGroups, meats: Meats) -> tuple[Floats, Mask, Floats]:
    """(groups, outputs, terms) errors, where the sandwich is blind, and each group's degrees of freedom."""
    p, m, unit_error = model.stack.terms, model.stack.outputs, model.solved.unit_error
    sensitivity = Extended.zeros(len(meats.roots), p * p)
    deviations: Floats = np.empty((len(meats.roots), p))
    model.stack.solve(model.records, model.places.repeat(m), sensitivity=sensitivity)
    for term in range(p):
        loadings = Extended.zeros(*deviations.shape)
        for effect in range(term, p):
            loadings = loadings + meats.roots[:, effect::p] * sensitivity[:, term * p + effect, None]
        deviations[:, term] = np.linalg.norm(loadings.hi, axis=1)

    correction, df, _, noise = _scaling(model, meats)
    scale = scale_of(model.solved.residual, correction, model.df_resid)[..., None]
    shares = np.ones((len(df), 1, p))
    shares[meats.blind, 0] = shares_shown(
        meats.expected.reshape(-1, p, p), sensitivity.hi[meats.blind * m].reshape(-1, p, p)
    )
    deviations, aliased = deviations.reshape(-1, m, p), np.isnan(unit_error)
    blind = is_blind(deviations, noise[..., None] * unit_error, scale, shares) & ~aliased
    return np.where(blind | aliased, np.nan, deviations * scale), blind, df


def f_statistics(model: StackedGroups, meats: Meats) -> tuple[Floats, Floats]:
    """(groups, outputs): Wald's F that every slope is 0, and its second degrees of freedom."""
    shape, first = model.solved.coef.shape, int(model.stack.intercept)
    effects, roots = np.empty(shape), meats.roots.hi.reshape(*shape, -1)
    model.stack.solve(model.records, model.places, effects=effects)
    correction, df, most, noise = _scaling(model, meats)
    values = effects[..., first:] / scale_of(model.solved.residual, correction, model.df_resid)[..., None]
    # An aliased term has no effect, and a row of the identity keeps it apart from the others.
    aliased, identity = np.isnan(model.solved.unit_error[..., first:]), np.eye(shape[2] - first)
    loadings = np.concatenate([roots[..., first:], identity * aliased[..., None]], axis=2)
    slopes, floor = (~aliased).sum(axis=2), least_pivot(roots, noise)
    whitened = whitened_values(loadings, values, floor, most - slopes, None)
    expected = meats.expected.reshape(-1, shape[2], shape[2])[:, first:, first:]
    whitened[meats.blind[is_blind_somewhere(expected)]] = np.nan
    return (whitened**2).sum(axis=2) / slopes, df


def notes_on(model: StackedGroups, meats: Meats) -> Iterator[str]:
    """What the groups' own fits say of their errors, with the number of groups that each note is about."""
    row_options, has_errors = model.encoder.row_options, (model.df_resid[:, 0] > 0) & model.has_fit
    blind: Any = np.zeros(model.solved.coef.shape[::2], bool)
    if meats.blind.size:
        blind = std_errors(model, meats)[1].any(axis=1)
    undefined = meats.undefined(len(blind)) & has_errors
    clusters = np.full(len(blind), np.inf) if meats.clusters is None else meats.clusters.copy()
    for group, own in model.alone.items():
        blind[group] = ~own.testable.all(axis=1)
        undefined[group] = robust.about_undefined(model.spec["se"]) in own.notes
        clusters[group] = np.inf if meats.clusters is None else np.add(own.df_limits, 1)
    few = clusters[model.has_fit & (clusters < clustered.FEW_CLUSTERS)]
    terms = np.array(model.encoder.columns.names)[blind.any(axis=0)]
    fewest, most = int(few.min(initial=clustered.FEW_CLUSTERS)), int(few.max(initial=0))
    for count, note in (
        (len(few), clustered.about_few(fewest, most)),
        (undefined.sum(), robust.about_undefined(model.spec["se"])),
        (blind.any(axis=1).sum(), notes.about_blind(terms, row_options)),
    ):
        if count:
            yield f"In {counted(count, 'group')}: {note}"
