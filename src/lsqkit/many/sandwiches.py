"""Robust and clustered errors for every group. Each meat is one more problem in a stack."""

from dataclasses import replace
from functools import partial

import numpy as np

from lsqkit.batch import Batch
from lsqkit.batch.keys import KeyIndex, Keys
from lsqkit.covariance import clustered, robust
from lsqkit.many.group_model import GroupModel, Sandwiches
from lsqkit.many.group_passes import Grouped, revisit
from lsqkit.model.covariance import SINGULAR
from lsqkit.numerics.extended import Extended, Floats, Indices, Mask
from lsqkit.numerics.levels import level_sums
from lsqkit.numerics.moments import SUM_ERROR
from lsqkit.passes.executors import Passes
from lsqkit.solvers.stack import Stack, StackRows, sorted_by_code

_ONES = np.ones(1), None


def estimate(model: GroupModel, passes: Passes, chosen: Mask) -> Sandwiches:
    """With the scales that the files in covariance/ give one fit."""
    meat = Stack.plain(model.stack.terms, intercept=False, outputs=1)
    records = np.zeros((model.stack.outputs, len(model.n), meat.record_size))
    summed = _robust if model.encoder.row_options.cluster is None else _clustered
    scale, df, noise, most_restrictions = summed(model, passes, chosen, meat, records)
    roots = Extended.zeros(scale.size, meat.terms**2)
    by_group = np.arange(scale.size).reshape(len(records), -1).T.ravel()
    meat.solve(records.reshape(scale.size, -1), by_group, root=roots)
    return Sandwiches(roots, scale, df, noise, most_restrictions)


def _robust(
    model: GroupModel, passes: Passes, chosen: Mask, meat: Stack, records: Floats
) -> tuple[Floats, ...]:
    for groups, parts in revisit(model, passes, chosen, partial(_meats, meat), "Robust errors"):
        for part, total in zip(parts, records, strict=True):
            meat.add(part, groups, total)
    n, df, endless = model.n[:, None], model.df_resid[:, :1], np.full((len(model.n), 1), np.inf)
    corrected = (model.spec["se"] == "hc1") | (df == 0)
    scale = np.where(corrected, model.solved.sd(model.n) * np.sqrt(n), model.solved.residual)
    return scale, endless if model.noise_is_known else df, np.full(n.shape, robust.NOISE * SUM_ERROR), endless


@np.errstate(divide="ignore", invalid="ignore")
def _clustered(
    model: GroupModel, passes: Passes, chosen: Mask, meat: Stack, records: Floats
) -> tuple[Floats, ...]:
    n, clusters, pairs = model.n[:, None], KeyIndex(), KeyIndex()
    scores = np.zeros((0, len(records), meat.terms))
    for groups, keys, sums in revisit(model, passes, chosen, _scores, "Summing clusters"):
        codes = pairs.add(clusters.add(keys) * np.int64(len(n)) + groups)
        scores.resize((len(pairs), *scores.shape[1:]), refcheck=False)
        scores[codes] += sums
    begin, end, order = sorted_by_code((pairs.keys % len(n)).astype(np.int32), len(n))
    for output, total in enumerate(records):
        meat.sum(StackRows([_ONES, (scores[:, output], None), _ONES], len(scores), begin, end, order), total)
    df = (end - begin)[:, None] - 1.0
    scale = model.solved.sd(model.n) * np.sqrt((df + 1) / np.where(df > 0, df, np.nan) * (n - 1))
    return scale, df, clustered.NOISE / np.sqrt(n), df


def _measured(grouped: Grouped) -> tuple[Extended, Extended, Floats]:
    """The rows whitened, their unweighted leverages, and their residuals over the norm of their group's."""
    rows, model = grouped.rows, grouped.model
    whitened, leverage = Extended.zeros(rows.size, model.stack.terms), Extended.zeros(rows.size, 1)
    fitted, norm = Extended.zeros(rows.size, model.stack.outputs), model.solved.residual[grouped.groups]
    grouped.apply(whitened=whitened, leverage=leverage, fitted=fitted)
    residuals = (rows.observed - fitted).hi / np.where(norm > 0, norm, 1.0)[grouped.codes]
    return whitened, leverage[:, 0], residuals


def _meats(meat: Stack, grouped: Grouped, batch: Batch) -> tuple[Indices, Floats]:
    model, rows = grouped.model, grouped.rows
    whitened, leverage, residuals = _measured(grouped)
    precision = np.ones(rows.size) if rows.precision is None else rows.precision
    factors = precision if rows.weights is None else precision * rows.weights
    if power := robust.POWERS[model.spec["se"]]:
        remainder = -(leverage * precision - 1.0).hi
        noise = SUM_ERROR * model.solved.condition[grouped.groups, 0] ** 2
        factors = factors / np.where(remainder > noise[grouped.codes], remainder, np.nan) ** power
    records = np.zeros((model.stack.outputs, len(grouped.groups), meat.record_size))
    blocks = [_ONES, (whitened.hi, whitened.lo), _ONES]
    for own, total in zip(residuals.T, records, strict=True):
        meat.sum(replace(grouped.by_group, blocks=blocks, weights=factors * own**2), total)
    return grouped.groups, records


def _scores(grouped: Grouped, batch: Batch) -> tuple[Indices, Keys, Floats]:
    """For each cluster of each group: that group, the cluster's key, and its (outputs, terms) scores."""
    (clusters,) = grouped.model.encoder.row_options.labels("cluster", batch)
    whitened, _, residuals = _measured(grouped)
    pairs, count = KeyIndex(), len(grouped.groups)
    codes = pairs.add(clusters.codes * np.int64(count) + grouped.codes)
    factors = residuals.T if grouped.rows.weights is None else residuals.T * grouped.rows.weights
    sums = np.stack([level_sums([whitened.hi], codes, len(pairs), each) for each in factors], axis=1)
    return grouped.groups[pairs.keys % count], clusters.keys[pairs.keys // count], sums


def std_errors(model: GroupModel, found: Sandwiches) -> tuple[Floats, Mask]:
    """(groups, outputs, terms): the errors, and where the residuals say nothing of them. As `Sandwich`."""
    p, m = model.stack.terms, model.stack.outputs
    sensitivity = Extended.zeros(len(found.roots), p * p)
    deviations: Floats = np.empty((len(found.roots), p))
    model.stack.solve(model.records, model.places.repeat(m), sensitivity=sensitivity)
    for term in range(p):
        loadings = Extended.zeros(*deviations.shape)
        for effect in range(term, p):
            loadings = loadings + found.roots[:, effect::p] * sensitivity[:, term * p + effect, None]
        deviations[:, term] = np.linalg.norm(loadings.hi, axis=1)
    deviations, scale = deviations.reshape(-1, m, p), found.scale[..., None]
    blind = (deviations < found.noise[..., None] * model.solved.unit_error) & (scale > 0)
    return np.where(blind | np.isnan(model.solved.unit_error), np.nan, deviations * scale), blind


def f_statistics(model: GroupModel, found: Sandwiches) -> Floats:
    """(groups, outputs): Wald's F that every slope is 0. NaN where their covariance is singular."""
    shape, first = model.solved.coef.shape, int(model.stack.intercept)
    effects, roots = np.empty(shape), np.nan_to_num(found.roots.hi).reshape(*shape, -1)
    model.stack.solve(model.records, model.places, effects=effects)
    aliased, identity = np.isnan(model.solved.unit_error[..., first:]), np.eye(shape[2] - first)
    # An aliased term has no effect, and a row of the identity keeps it apart from the others.
    padded = np.concatenate([roots[..., first:], identity * aliased[..., None]], axis=2)
    triangles, slopes = np.asarray(np.linalg.qr(padded, mode="r")), (~aliased).sum(axis=2)
    least = np.abs(triangles.diagonal(axis1=2, axis2=3)).min(axis=2, initial=np.inf)
    regular = least > np.maximum(SINGULAR * np.abs(roots).max(axis=(2, 3)), found.noise)
    regular &= slopes <= found.most_restrictions
    triangles[~regular] = identity
    whitened = np.linalg.solve(triangles.mT, effects[..., first:, None])[..., 0] / found.scale[..., None]
    return np.where(regular, (whitened**2).sum(axis=2) / slopes, np.nan)
