"""Robust and clustered errors for every group. Each meat is one more problem in a stack."""

from dataclasses import replace
from functools import partial

import numpy as np

from lsqkit.batch import Batch
from lsqkit.covariance import clustered, robust
from lsqkit.keys import KeyIndex, Keys
from lsqkit.linalg.extended import Extended, Floats, Indices, Mask
from lsqkit.linalg.levels import level_sums
from lsqkit.linalg.moments import SUM_ERROR
from lsqkit.linalg.stack import Stack, StackRows, sorted_by_code
from lsqkit.many.group_model import GroupModel, Sandwiches
from lsqkit.many.group_passes import Applied, revisit
from lsqkit.model.covariance import SINGULAR
from lsqkit.passes.dataset import Dataset

_ONES = np.ones(1), None


def estimate(model: GroupModel, dataset: Dataset, chosen: Mask) -> Sandwiches:
    """With the scales that the files in covariance/ give one fit."""
    p, n, df = model.stack.terms, model.n[:, None], model.df_resid[:, :1]
    meat = Stack.plain(p, intercept=False, outputs=1)
    records = np.zeros((model.stack.outputs, len(n), meat.record_size))
    sd = model.solved.sd(model.n)
    if model.encoder.row_options.cluster is None:
        task = partial(_meats, model, meat)
        for groups, parts in revisit(model, dataset, chosen, task, whiten=True, doing="Robust errors"):
            for part, total in zip(parts, records, strict=True):
                meat.add(part, groups, total)
        scale = np.where((model.spec["se"] == "hc1") | (df == 0), sd * np.sqrt(n), model.solved.residual)
        df_limits = np.full(n.shape, np.inf) if model.noise_is_known else df
        return Sandwiches(
            _roots(meat, records),
            scale,
            df_limits,
            np.full(n.shape, robust.NOISE * SUM_ERROR),
            np.full(n.shape, np.inf),
        )

    groups, scores = _cluster_scores(model, dataset, chosen)
    by_group = sorted_by_code(groups.astype(np.int32), len(n))
    for output, total in enumerate(records):
        meat.sum(StackRows([_ONES, (scores[:, output], None), _ONES], len(scores), *by_group), total)
    spare = np.bincount(groups, minlength=len(n))[:, None].astype(np.float64) - 1
    with np.errstate(divide="ignore", invalid="ignore"):
        scale = sd * np.sqrt((spare + 1) / np.where(spare > 0, spare, np.nan) * (n - 1))
        return Sandwiches(_roots(meat, records), scale, spare, clustered.NOISE / np.sqrt(n), spare)


def _roots(meat: Stack, records: Floats) -> Extended:
    m, count, size = records.shape
    roots = Extended.zeros(count * m, meat.terms**2)
    meat.find(records.reshape(-1, size), np.arange(count * m).reshape(m, count).T.ravel(), root=roots)
    return roots


def _residuals(model: GroupModel, applied: Applied) -> Floats:
    """Over their group's norm."""
    norm = model.solved.residual[applied.groups]
    return np.asarray(applied.residuals / np.where(norm > 0, norm, 1.0)[applied.codes])


def _meats(model: GroupModel, meat: Stack, applied: Applied, batch: Batch) -> tuple[Indices, Floats]:
    rows, power = applied.rows, robust.POWERS[model.spec["se"]]
    precision = np.ones(rows.size) if rows.precision is None else rows.precision
    factors = precision if rows.weights is None else precision * rows.weights
    if power:
        remainder = -(applied.leverage[:, 0] * precision - 1.0).hi
        noise = SUM_ERROR * model.solved.condition[applied.groups, 0] ** 2
        factors = factors / np.where(remainder > noise[applied.codes], remainder, np.nan) ** power
    records = np.zeros((model.stack.outputs, len(applied.groups), meat.record_size))
    blocks = [_ONES, (applied.whitened.hi, applied.whitened.lo), _ONES]
    for residuals, total in zip(_residuals(model, applied).T, records, strict=True):
        meat.sum(replace(applied.by_group, blocks=blocks, weights=factors * residuals**2), total)
    return applied.groups, records


def _cluster_scores(model: GroupModel, dataset: Dataset, chosen: Mask) -> tuple[Indices, Floats]:
    """For each cluster of each group: that group, and the (outputs, terms) sums of the scores."""
    clusters, pairs, total = KeyIndex(), KeyIndex(), np.zeros((0, model.stack.outputs * model.stack.terms))
    task = partial(_scores, model)
    for groups, keys, sums in revisit(model, dataset, chosen, task, whiten=True, doing="Summing clusters"):
        codes = pairs.add(clusters.add(keys) * np.int64(len(model.n)) + groups)
        total.resize((len(pairs), total.shape[1]), refcheck=False)
        total[codes] += sums
    return pairs.keys % len(model.n), total.reshape(len(pairs), model.stack.outputs, model.stack.terms)


def _scores(model: GroupModel, applied: Applied, batch: Batch) -> tuple[Indices, Keys, Floats]:
    (clusters,) = model.encoder.row_options.labels("cluster", batch)
    index, count = KeyIndex(), len(applied.groups)
    pairs = index.add(clusters.codes * np.int64(count) + applied.codes)
    weights = 1.0 if applied.rows.weights is None else applied.rows.weights
    factors = _residuals(model, applied).T * weights
    sums = [level_sums([applied.whitened.hi], pairs, len(index), each) for each in factors]
    return applied.groups[index.keys % count], clusters.keys[index.keys // count], np.hstack(sums)


def std_errors(model: GroupModel, found: Sandwiches) -> tuple[Floats, Mask]:
    """(groups, outputs, terms): the errors, and where the residuals say nothing of them. As `Sandwich`."""
    p, m = model.stack.terms, model.stack.outputs
    sensitivity = Extended.zeros(len(found.roots), p * p)
    deviations: Floats = np.empty((len(found.roots), p))
    model.stack.find(model.records, model.places.repeat(m), sensitivity=sensitivity)
    for term in range(p):
        loadings = Extended.zeros(*deviations.shape)
        for effect in range(term, p):
            loadings = loadings + found.roots[:, effect::p] * sensitivity[:, term * p + effect, None]
        deviations[:, term] = np.linalg.norm(loadings.hi, axis=1)
    deviations, scale = deviations.reshape(-1, m, p), found.scale[..., None]
    blind = (deviations < found.noise[..., None] * model.solved.spread) & (scale > 0)
    return np.where(blind | np.isnan(model.solved.spread), np.nan, deviations * scale), blind


def f_statistics(model: GroupModel, found: Sandwiches) -> Floats:
    """(groups, outputs): Wald's F that every slope is 0. NaN where their covariance is singular."""
    shape, first = model.solved.coef.shape, int(model.stack.intercept)
    effects, roots = np.empty(shape), np.nan_to_num(found.roots.hi).reshape(*shape, -1)
    model.stack.find(model.records, model.places, effects=effects)
    aliased, identity = np.isnan(model.solved.spread[..., first:]), np.eye(shape[2] - first)
    # An aliased term has no effect, and a row of the identity keeps it apart from the others.
    stacked = np.concatenate([roots[..., first:], identity * aliased[..., None]], axis=2)
    triangles = np.asarray(np.linalg.qr(stacked, mode="r"))
    least = np.abs(triangles.diagonal(axis1=2, axis2=3)).min(axis=2, initial=np.inf)
    slopes = (~aliased).sum(axis=2)
    regular = (least > np.maximum(SINGULAR * np.abs(roots).max(axis=(2, 3)), found.noise)) & (
        slopes <= found.most_restrictions
    )
    whitened = np.linalg.solve(
        np.where(regular[..., None, None], triangles.mT, identity), effects[..., first:, None]
    )
    return np.where(regular, ((whitened[..., 0] / found.scale[..., None]) ** 2).sum(axis=2) / slopes, np.nan)
