"""Find where a sandwich is blind: expected to show only a small share of the true variance.

Residuals are smaller than the noise, most of all in the rows that decide an estimate. One treated cluster
has almost none, so its t is huge on pure noise. Take independent noise ε of variance 1, in rows scaled by
√w. The effects then have the covariance I, and the residuals are (I − H) ε for the hat matrix H. So the
sandwich is expected to be

    E = c Σᵢⱼ Kᵢⱼ (δᵢⱼ − Hᵢⱼ) qᵢ qⱼ' = c (I − L),  with the loss  L = Σᵢⱼ Kᵢⱼ Hᵢⱼ qᵢ qⱼ'

(Bell and McCaffrey, 2002). E depends on the design alone. It is found by putting other residuals, called
probes, through the covariance's own function, in the first of these steps that settles the matter.

1. |Hᵢⱼ| ≤ √(hᵢ hⱼ), so by Schur's test ‖L‖ ≤ maxᵢ Σⱼ |Kᵢⱼ| hⱼ. That clears most fits without a probe.
2. H = QQ', so L is exactly the sum of the meats that have each column of Q as their residuals.
3. Absorbed factors add to H, and very many columns make step 2 slow. E is then the mean sandwich of seeded
   random signs, which estimates each variance to a relative error of √(2 / draws) or less.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lsqkit import limits
from lsqkit.absorbed.removal import Absorber
from lsqkit.batch import Batch, Labels
from lsqkit.batch.keys import checksums
from lsqkit.covariance.sandwich import Meat, MeatMethod, PerFit, sandwich_of
from lsqkit.design.levels import Levels
from lsqkit.design.within import Absorption, WithinDesign
from lsqkit.model import Regression, Sandwich
from lsqkit.model.covariance import LEAST_SHARE, is_blind_somewhere, shares_shown
from lsqkit.numerics.extended import Extended, Floats, Indices, column_norms
from lsqkit.numerics.influence import Influence
from lsqkit.numerics.rows import Rows
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder, Sample
from lsqkit.passes.row_options import WEIGHTS
from lsqkit.passes.scans import WithArrays

# Step 2 takes a probe for each column, and step 3 takes from 32 to 256.
_MOST_COLUMNS = 128
# A round has a draw for each bit of a row's seed. The rounds end once each coefficient's share is so many
# standard errors from the limit.
_DRAWS, _MOST_ROUNDS, _SURE = 32, 8, 3
_SEEDS = "seeds="
HARMLESS_LOSS = 1 - LEAST_SHARE
# One absorbed factor adds at most 1/2 to the loss of clusters in one way, as q sums to 0 in each level.
# Several can add more, which shows in a variance far below the classical one.
_ABSORBED_LOSS, _FAR_BELOW = 0.5, 0.25


def guarded(meat_of: MeatMethod, meat: Meat, regression: Regression, dataset: Dataset) -> Sandwich:
    sandwich = sandwich_of(meat, regression)
    if not (regression.df_resid and meat.products.size) or np.isnan(meat.products).any():
        return sandwich
    expected = meat.expected
    if expected is None:
        expected = _expected(_Probing(meat_of, meat, regression), dataset)
    if expected is None or not is_blind_somewhere(expected):
        return sandwich
    return replace(sandwich, expected=expected)


def _expected(probing: "_Probing", dataset: Dataset) -> Floats | None:
    """E, or None if it is plain that no direction is blind."""
    meat, regression = probing.meat, probing.regression
    if meat.leverage is None:
        return _by_noise(probing, dataset)
    absorbs, harmless = isinstance(dataset.encoder.design, WithinDesign), HARMLESS_LOSS
    if absorbs and meat.leverage:
        harmless -= _ABSORBED_LOSS
        observed = meat.correction * regression.df_resid * meat.products.mean(axis=0)
        if (shares_shown(observed, regression.factorization.sensitivity.hi) < _FAR_BELOW).any():
            return _by_noise(probing, dataset)
    if meat.leverage < harmless:
        return None
    whiten, predict = regression.influence.whiten, regression.influence.predict
    if meat.groups and whiten.rank > _MOST_COLUMNS:
        return _by_noise(probing, dataset)

    probes = (_Columns(whiten, predict, np.ones(len(at)), at=at) for at in probing.split(whiten.rank))
    loss = np.sum([probing.summed(each, dataset) for each in probes], axis=0)
    if not absorbs:
        return expected_after(loss, meat.correction)
    return None if np.linalg.eigvalsh(loss)[-1] < harmless else _by_noise(probing, dataset)


def expected_after(loss: Floats, correction: PerFit) -> Floats:
    return np.asarray(correction * (np.eye(loss.shape[-1]) - loss))


@dataclass(frozen=True)
class _Probing:
    """A covariance's function, and the `meat` that it gave for the regression's own residuals."""

    meat_of: MeatMethod
    meat: Meat
    regression: Regression

    def split(self, count: int) -> list[Indices]:
        """That many probes by number, in runs whose scores and meats take little memory beside the rows."""
        rank, groups = self.regression.influence.whiten.rank, self.meat.groups
        cells = np.clip(16 * self.regression.n, 1 << 20, limits.HELD_BYTES // 32)
        step = max(cells // (rank * (rank + groups)), 1) if groups else count
        return np.split(np.arange(count), range(step, count, step))

    def summed(self, probes: Influence, dataset: Dataset) -> Floats:
        """The sum of the probes' meats."""
        meat = self.meat_of(replace(self.regression, influence=probes), dataset)
        return np.asarray(meat.products.sum(axis=0))


@dataclass(frozen=True, kw_only=True)
class _Columns(Influence):
    """The probes of step 2, which are the columns of Q `at` some places."""

    at: Indices

    def measured(self, rows: Rows) -> tuple[Floats, Floats]:
        whitened = self.whiten(rows)
        return whitened, whitened[:, self.at]

    def residuals(self, rows: Rows) -> Floats:
        return self.whiten(rows)[:, self.at]

    def to_square(self, rows: Rows, residuals: Floats) -> Floats:
        return column_norms(residuals.T)[:, None]


@dataclass(frozen=True, kw_only=True)
class _Noise(Influence):
    """The probes of step 3, which are the residuals of noise."""

    def to_square(self, rows: Rows, residuals: Floats) -> Floats:
        squares = np.vecdot(residuals, residuals)[:, None]
        if rows.counts is not None:
            # A row's noise is the mean of its copies', and they scatter about that mean.
            squares += len(self.unit) * (1 - 1 / rows.counts[:, None]) * rows.relative_sd**2
        return np.asarray(np.sqrt(squares))


@dataclass(frozen=True, kw_only=True)
class _NoiseEncoder(Encoder):
    """Its outputs are signs from these `bits` of each row's seed, less any absorbed effects on them."""

    bits: Indices
    absorption: Absorption | None = None

    def noise(self, sample: Sample) -> Floats:
        seeds = np.asarray(sample.batch.columns[_SEEDS]).astype("<u4")
        signs = 2.0 * np.unpackbits(seeds.view(np.uint8)).reshape(-1, _DRAWS)[:, self.bits] - 1.0
        return signs if sample.weights is None else signs / np.sqrt(sample.weights)[:, None]

    def rows(self, sample: Sample, levels: Levels | None = None) -> Rows:
        noise = Extended(self.noise(sample))
        if self.absorption and isinstance(self.design, WithinDesign):
            positions = self.absorption.locate(self.design.evaluator(sample.batch))
            noise = self.absorption.subtracted([noise], positions)
        return replace(super().rows(sample, levels), outputs=noise)


def _by_noise(probing: _Probing, dataset: Dataset) -> Floats:
    meat, regression, encoder = probing.meat, probing.regression, dataset.encoder
    influence, whiten = regression.influence, regression.influence.whiten
    absorber = Absorber(dataset) if isinstance(encoder.design, WithinDesign) else None
    # The parts of an indefinite meat cancel, and each has an error of its own.
    deviation = LEAST_SHARE + (0.0 if meat.roots else meat.df**-0.5)
    total = np.zeros_like(meat.products[0])
    for done, seeded in enumerate(_seeded(dataset, influence), 1):
        for bits in probing.split(_DRAWS):
            noisy = _NoiseEncoder(encoder.design, encoder.row_options, encoder.levels, bits=bits)
            if absorber:
                noisy = replace(noisy, absorption=absorber.effects_on(noisy.noise, seeded))
            rows = seeded.encoded_by(noisy)
            effects = rows.total(partial(_effects, influence), "Checking the errors")
            predict = replace(whiten.projection, matrix=whiten.projection.matrix @ effects)
            probes = _Noise(whiten, predict, np.ones(len(bits)), is_mild=whiten.is_mild)
            total += probing.summed(probes, rows)
        expected = meat.correction * total / (done * _DRAWS)
        shares = shares_shown(expected, regression.factorization.sensitivity.hi)
        if not (np.abs(shares - LEAST_SHARE) < _SURE * deviation * np.sqrt(2 / (done * _DRAWS))).any():
            break
    return np.asarray(expected)


def _effects(influence: Influence, rows: Rows) -> Floats:
    """Q'Wy"""
    total = np.zeros((influence.whiten.rank, rows.observed.shape[1]))
    for _, piece in rows.pieces(influence.whiten.rank):
        weighted = piece.observed.hi if piece.weights is None else piece.observed.hi * piece.weights[:, None]
        total += influence.whiten(piece).T @ weighted
    return total


def _seeded(dataset: Dataset, influence: Influence) -> Iterator[Dataset]:
    """For each round, the rows with a random seed each.

    The seeds are dealt in the order of a key that follows from a row's content. So they do not depend on
    the order of the rows or on the batches, and rows that are alike still get independent noise.
    """
    random = np.random.default_rng(0)
    task = partial(_keys, dataset.encoder, influence, random.standard_normal(influence.whiten.rank))
    parts = list(dataset.passes.map(task, "Checking the errors"))
    sizes, keys = list(map(len, parts)), np.concatenate(parts)
    order = np.argsort(keys, kind="stable")[: np.isfinite(keys).sum()]
    del parts, keys
    for _ in range(_MOST_ROUNDS):
        seeds = np.zeros(sum(sizes), np.uint32)
        seeds[order] = random.integers(1 << 32, size=len(order), dtype=np.uint32)
        passes = replace(dataset.passes, scan=WithArrays(dataset.passes.scan, {_SEEDS: seeds}, sizes))
        yield replace(dataset, passes=passes.by_row(_DRAWS // 4))


def _keys(encoder: Encoder, influence: Influence, direction: Floats, batch: Batch) -> Floats:
    """A random projection of q, with ties broken by weights and labels. It is infinite for an unused row."""
    keys, sample = np.full(batch.size, np.inf), encoder.sample(batch)
    if not sample.batch.size:
        return keys
    rows, design, options = encoder.rows(sample), encoder.design, encoder.row_options
    keyed = [option for option in options.given() if option not in (*WEIGHTS, "subset")]
    labels = [own for option in keyed for own in options.labels(option, sample.batch)]
    if isinstance(design, WithinDesign):
        labels += map(design.evaluator(sample.batch).labels, design.formula.keys)
    ties = np.log(sample.copies) - np.pi * np.log(rows.relative_sd[:, 0])
    for number, own in enumerate(map(Labels.compact, labels)):
        ties += np.cos(checksums(own.keys) + float(number))[own.codes]
    whitened = (influence.whiten(piece) / piece.relative_sd for _, piece in rows.pieces(len(direction)))
    projected = np.concatenate([np.einsum("ij,j->i", each, direction) for each in whitened])
    keys[sample.places] = projected + 1e-8 * ties
    return keys
