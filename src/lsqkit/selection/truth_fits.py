"""The mean and variance of a fit's predictions, for one design.

A fit is linear in y, so its mean is the fit of the noiseless truth, and its variance at a row is the
sum of that row's squared weights on y, each times the variance of the noise there.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from lsqkit.batch import Batch
from lsqkit.errors import DataError, OptionError
from lsqkit.estimators.ridge_path import ridge_fits
from lsqkit.fitting import fit_model
from lsqkit.model import Unbiased
from lsqkit.numerics.extended import Extended, Floats
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.working_columns import Projection
from lsqkit.options.values import Auto
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.selection.truths import Load, TrueDesign, Truth
from lsqkit.solvers.spectrum import Spectrum
from lsqkit.spec import Spec

_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Noise:
    """A row's variance is σ² times the square of `sd`, or without one σ² over the row's weight."""

    sd: Truth | None

    def at(self, batch: Batch, precision: Floats | None) -> Floats:
        """Each row's variance over σ²."""
        if self.sd is None:
            return np.ones(batch.size) if precision is None else 1 / precision
        sd = self.sd.values(batch).hi[:, 0]
        if (sd < 0).any():
            raise OptionError(f"sigma= is negative at {batch.locate(int(sd.argmin()))}.")
        return sd**2

    def root(self, load: Load, dataset: Dataset) -> Floats:
        """R, such that R'R is the covariance over σ² of L'Wy, for the loadings L of the dataset's rows."""
        parts = dataset.sized_for_design().each(partial(self._root, load), "Summing the noise")
        root = reduce(_stacked, parts)
        return np.pad(root, ((0, root.shape[1] - len(root)), (0, 0)))

    def _root(self, load: Load, rows: Rows, batch: Batch) -> Floats:
        sd = np.sqrt(self.at(batch, rows.precision)) * (1.0 if rows.precision is None else rows.precision)
        return _stacked(load(rows) * sd[:, None])

    def deviations(self, model: Unbiased, dataset: Dataset) -> Load:
        """From rows to the independent parts of their predictions' errors, over σ."""
        whiten = model.whitenings[0][0]
        if self.sd is None and not model.encoder.has_smooths:
            return whiten
        return partial(_rotated, whiten, self.root(whiten, dataset.encoded_by(model.encoder)))


def _stacked(*parts: Floats) -> Floats:
    return np.asarray(np.linalg.qr(np.vstack(parts), mode="r"))


def _rotated(load: Load, root: Floats, rows: Rows) -> Floats:
    return load(rows) @ root.T


@dataclass(frozen=True)
class TruthFit:
    """One formula fitted to the truth. `evaluate` maps rows to (penalties, rows, truths) mean errors
    and (penalties, rows) variances over σ²."""

    encoder: Encoder
    noise: Noise
    evaluate: Callable[[Rows], tuple[Floats, Floats]]

    def at(self, batch: Batch) -> tuple[Floats, Floats, Floats] | None:
        """What `evaluate` gives, and the noise's variances in the same shape as the fit's."""
        sample = self.encoder.sample(batch)
        encoded = self.encoder.design.encode(sample.batch, self.encoder.levels)
        if encoded.faults:
            raise DataError(f"The rows to average over include {next(iter(encoded.faults))}.")
        if not sample.batch.size:
            return None
        errors, variances = self.evaluate(encoded.rows)
        noise = self.noise.at(sample.batch, sample.precision)
        return errors, variances, np.broadcast_to(noise, variances.shape)

    def sums(self, batch: Batch) -> Floats | None:
        """(5, penalties): sums of 1, bias², its part due to the truth's errors, variance and noise."""
        total = None
        for piece in batch.pieces(_ROWS_AT_ONCE):
            if found := self.at(piece):
                errors, variance, noise = found
                bias2, inherited = errors[..., 0] ** 2, (errors[..., 1:] ** 2).sum(axis=2)
                part = np.array([np.ones_like(variance), bias2, inherited, variance, noise])
                total = part.sum(axis=2) + (0.0 if total is None else total)
        return total


def _unpenalised(model: Unbiased, deviations: Load, count: int, rows: Rows) -> tuple[Floats, Floats]:
    if model.undetermined(rows).any():
        raise DataError(
            "An aliased model cannot predict some of the rows to average over. Give it a ridge penalty."
        )
    errors = (model.solution.predict(rows) - rows.observed).hi
    variances = (deviations(rows) ** 2).sum(axis=1)
    return np.tile(errors, (count, 1, 1)), np.tile(variances, (count, 1))


def _loadings(project: Projection, rows: Rows) -> Floats:
    return project(rows).hi


def _penalised(
    load: Load, spectrum: Spectrum, ridges: Floats, root: Floats | None, rows: Rows
) -> tuple[Floats, Floats]:
    """Without a `root`, the weights match the noise, and the spectrum's components are independent."""
    loadings, gains = load(rows), spectrum.gains(ridges).T
    errors = loadings @ (gains[:, :, None] * spectrum.effects) - rows.observed.hi
    if root is None:
        return errors, (loadings**2 @ spectrum.deviations(ridges) ** 2).T
    return errors, np.array([((loadings @ (root * gain).T) ** 2).sum(axis=1) for gain in gains])


def truth_fits(
    dataset: Dataset, spec: Spec, truth: Truth, noise: Noise, ridges: Floats
) -> Iterator[TruthFit]:
    """For the penalties that are 0, then for the others."""
    design = dataset.encoder.formula_design
    if design.formula.absorbed:
        raise design.formula.keys[0].error(
            "bias_variance() cannot absorb factors. Write them as terms, with C()"
        )
    for variable, smooth in design.structure.smooths.values():
        if smooth.penalty is None:
            raise variable.node.error("bias_variance() needs a fit that is linear in y. Give s() a penalty=")
        if ridges.any():
            raise OptionError("ridge= cannot be used with s().")
    needed = (*truth.roles, *(noise.sd.roles if noise.sd else ()))
    true_design = TrueDesign(
        design.text,
        design.dot,
        design.kinds,
        has_outputs=False,
        peers=design.peers,
        truth=truth,
        needed=needed,
    )
    dataset = replace(dataset, encoder=replace(dataset.encoder, design=true_design))
    spec = replace(spec, output_products=False)
    if not ridges.all():
        model = Unbiased.of(fit_model(dataset, replace(spec, options={})), "variance")
        deviations, count = noise.deviations(model, dataset), int((ridges == 0).sum())
        yield TruthFit(model.encoder, noise, partial(_unpenalised, model, deviations, count))
    if ridges.any():
        path = ridge_fits(dataset.sized_for_design(), spec.having(ridge=Auto(ridges[ridges > 0])))
        dataset.refuse_totals(path.row_counts)
        spectrum = path.spectrum
        project = path.working_columns.projection(Extended(spectrum.combine(np.eye(len(spectrum.values)))))
        load = partial(_loadings, project)
        root = None
        if noise.sd:
            # The effects are U'y, and the loadings are U over the gains at the base penalty.
            gains = spectrum.gains(np.array([spectrum.base])).T
            root = noise.root(load, dataset.encoded_by(path.encoder)) * gains
        spectrum = replace(spectrum, combine=np.asarray)  # A worker needs only its numbers.
        yield TruthFit(path.encoder, noise, partial(_penalised, load, spectrum, ridges[ridges > 0], root))
