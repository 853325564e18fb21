"""Of the coefficients that fit equally well, those of least norm: ridge as its penalty goes to 0."""

from lsqkit.estimators import ordinary, wide_ridge
from lsqkit.estimators.base import ERRORS, PENALTY_FORM, WEIGHTS, Estimator
from lsqkit.model import Model
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.gather import gather
from lsqkit.spec import Spec

# Past this many columns, a fit of fewer rows goes through the dual.
_WIDE = 1000


def fit(dataset: Dataset, spec: Spec) -> Model:
    encoder = dataset.encoder
    classical = "se" not in spec and encoder.weighting.cluster is None
    if classical and len(encoder.design.measured) > _WIDE and (gathered := gather(encoder, dataset.passes)):
        return wide_ridge.through_dual(gathered, spec)
    return ordinary.fit(dataset, spec)


ESTIMATOR = Estimator(
    option="aliased", accepts=WEIGHTS | ERRORS | PENALTY_FORM, fit=fit, models=(), centres_powers=True
)
