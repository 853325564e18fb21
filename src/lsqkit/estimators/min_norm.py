"""Of the coefficients that fit equally well, those of least norm: ridge as its penalty goes to 0."""

from lsqkit.errors import OptionError
from lsqkit.estimators import base, ordinary, ridge
from lsqkit.model.base import Model
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.gather import Gathered
from lsqkit.solvers.choice import Plan
from lsqkit.spec import Spec


def fit(dataset: Dataset, spec: Spec) -> Model:
    def finish(data: base.Summed | Gathered, plan: Plan) -> Model:
        if isinstance(data, base.Summed):
            return ordinary.from_sums(data.encoder, data.sums, spec, dataset=data.dataset)
        if "se" in spec or dataset.encoder.row_options.cluster is not None:
            raise OptionError(
                "With no more rows than columns, se= and cluster= need the sums, which would reveal the "
                "rows. Pass updatable=True to keep them."
            )
        return ridge.finish(spec, data, plan)

    return base.solved(dataset, spec, finish)


ESTIMATOR = base.Estimator(
    accepts=ordinary.ESTIMATOR.accepts | base.PENALTY_FORM, fit=fit, models=(), centres_powers=True
)
