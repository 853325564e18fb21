"""Of the coefficients that fit equally well, those of least norm: ridge as its penalty goes to 0."""

from dataclasses import dataclass, fields, replace
from typing import Any

from lsqkit import limits
from lsqkit.design.formula import FormulaDesign
from lsqkit.estimators import ordinary, wide_ridge
from lsqkit.estimators.base import ERRORS, PENALTY_FORM, WEIGHTS, Estimator, summed_with
from lsqkit.model import Model, Saved
from lsqkit.model.saved import root_fields
from lsqkit.numerics.extended import Extended
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.gather import gather
from lsqkit.solvers.updating import moments_of_root, root_of_rows
from lsqkit.spec import Spec

# Past this many columns, a fit of fewer rows goes through the dual.
_WIDE = 1000


@dataclass(frozen=True, kw_only=True)
class WideLeastNorm(wide_ridge.WideRidge):
    """For `update` it keeps a `root` of the moments, which is smaller than they are."""

    kind = "wide least norm"
    root: Extended

    def update(self, arriving: Dataset) -> Model:
        moments = moments_of_root(self.root, len(self.outputs), self.spec.output_products)
        return ordinary.from_sums(*summed_with(self, moments, arriving), self.spec, dataset=None)

    def saved_fields(self) -> dict[str, Any]:
        return super().saved_fields() | root_fields(self.root)

    @classmethod
    def restored_fields(cls, saved: Saved) -> dict[str, Any]:
        return super().restored_fields(saved) | {"root": saved.root()}


def fit(dataset: Dataset, spec: Spec) -> Model:
    encoder = dataset.encoder
    classical = "se" not in spec and encoder.row_options.cluster is None
    wide = classical and len(encoder.design.measured) > _WIDE
    if wide and isinstance(encoder.design, FormulaDesign):
        # The norm is that of the user's own coefficients, which the dual knows only if no power is centred.
        encoder = replace(encoder, design=replace(encoder.design, centres={}))
    if not wide or not (gathered := gather(encoder, dataset.passes)):
        return ordinary.fit(dataset, spec)
    model = wide_ridge.through_dual(gathered, spec)
    if model.columns.layout.width > limits.COLUMNS + 1:
        return model
    own = {field.name: getattr(model, field.name) for field in fields(model)}
    return WideLeastNorm(**own, root=root_of_rows(gathered.rows))


ESTIMATOR = Estimator(
    accepts=WEIGHTS | ERRORS | PENALTY_FORM,
    fit=fit,
    models=(WideLeastNorm,),
    centres_powers=True,
)
