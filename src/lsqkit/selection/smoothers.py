"""The mean and variance of a fit's predictions, for one design.

A fit is linear in y, so its mean is the fit of the noiseless truth, and its variance at a row is σ²
times the squared length of that row's weights on y.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lsqkit.batch import Batch
from lsqkit.design.formula import FormulaDesign
from lsqkit.errors import DataError
from lsqkit.estimators.ridge_path import ridge_fits
from lsqkit.fitting import fit_model
from lsqkit.model import Unbiased
from lsqkit.numerics.extended import Extended, Floats
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.working_columns import Projection
from lsqkit.options.values import Auto
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.selection.truths import TrueDesign, Truth
from lsqkit.spec import Spec

_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Smoother:
    """One formula fitted to the truth. `evaluate` maps rows to (penalties, rows, truths) mean errors
    and (penalties, rows) variances over σ²."""

    encoder: Encoder
    evaluate: Callable[[Rows], tuple[Floats, Floats]]

    def at(self, batch: Batch) -> tuple[Floats, Floats] | None:
        sample = self.encoder.sample(batch)
        encoded = self.encoder.design.encode(sample.batch, self.encoder.levels)
        if encoded.faults:
            raise DataError(f"The rows to average over include {next(iter(encoded.faults))}.")
        return self.evaluate(encoded.rows) if sample.batch.size else None

    def sums(self, batch: Batch) -> Floats | None:
        """(4, penalties): sums of 1, bias², its part due to the truth's errors, and variance."""
        total = None
        for piece in batch.pieces(_ROWS_AT_ONCE):
            if found := self.at(piece):
                squares = found[0] ** 2
                variance = found[1]
                part = np.array(
                    [np.ones_like(variance), squares[..., 0], squares[..., 1:].sum(axis=2), variance]
                )
                total = part.sum(axis=2) + (0.0 if total is None else total)
        return total


def _unpenalised(model: Unbiased, count: int, rows: Rows) -> tuple[Floats, Floats]:
    if model.undetermined(rows).any():
        raise DataError(
            "An aliased model cannot predict some of the rows to average over. Give it a ridge penalty."
        )
    errors = (model.solution.predict(rows) - rows.observed).hi
    variances = (model.factorization.whitening(rows) ** 2).sum(axis=1)
    return np.tile(errors, (count, 1, 1)), np.tile(variances, (count, 1))


def _penalised(load: Projection, amounts: Floats, variances: Floats, rows: Rows) -> tuple[Floats, Floats]:
    loadings = load(rows).hi
    return loadings @ amounts - rows.observed.hi, (loadings**2 @ variances).T


def smoothers(dataset: Dataset, spec: Spec, truth: Truth, ridges: Floats) -> Iterator[Smoother]:
    """For the penalties that are 0, then for the others."""
    design = dataset.encoder.design
    assert isinstance(design, FormulaDesign)
    if design.formula.absorbed:
        raise design.formula.keys[0].error(
            "bias_variance() cannot absorb factors. Write them as terms, with C()"
        )
    true_design = TrueDesign(design.text, design.dot, design.kinds, has_outputs=False, truth=truth)
    dataset = replace(dataset, encoder=replace(dataset.encoder, design=true_design))
    spec = replace(spec, output_products=False)
    if not ridges.all():
        model = Unbiased.of(fit_model(dataset, replace(spec, options={})), "variance")
        yield Smoother(model.encoder, partial(_unpenalised, model, int((ridges == 0).sum())))
    if ridges.any():
        path = ridge_fits(dataset, spec.having(ridge=Auto(ridges[ridges > 0])))
        dataset.refuse_totals(path.row_counts)
        spectrum = path.spectrum
        load = path.working_columns.projection(Extended(spectrum.combine(np.eye(len(spectrum.values)))))
        amounts = spectrum.gains(ridges[ridges > 0]).T[:, :, None] * spectrum.effects
        variances = spectrum.deviations(ridges[ridges > 0]) ** 2
        yield Smoother(path.encoder, partial(_penalised, load, amounts, variances))
