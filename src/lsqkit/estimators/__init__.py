"""Each file turns a dataset into one kind of model."""

from lsqkit.design.formula import FormulaDesign
from lsqkit.errors import OptionError, listing
from lsqkit.estimators import (
    ar1,
    bayesian,
    constrained,
    huber,
    instrumented,
    lasso,
    min_norm,
    ordinary,
    ridge,
    row_covariance,
)
from lsqkit.estimators.base import Estimator
from lsqkit.passes.dataset import Dataset
from lsqkit.spec import Spec

# The first whose option was given does the fit, and otherwise ordinary least squares does.
ESTIMATORS = (
    huber.ESTIMATOR,
    bayesian.ESTIMATOR,
    ar1.ESTIMATOR,
    row_covariance.ESTIMATOR,
    lasso.ESTIMATOR,
    lasso.BOUNDED_RIDGE,
    ridge.ESTIMATOR,
    constrained.ESTIMATOR,
    constrained.BOUNDED,
    min_norm.ESTIMATOR,
)
MODELS = {
    model.kind: model
    for each in (*ESTIMATORS, instrumented.ESTIMATOR, ordinary.ESTIMATOR)
    for model in each.models
}


def choose_estimator(dataset: Dataset, spec: Spec) -> Estimator:
    """Refuses, by name, any option that the estimator has no use for."""
    asked = (each for each in ESTIMATORS if spec.options and each.is_asked(spec))
    chosen = next(asked, ordinary.ESTIMATOR)
    design = dataset.encoder.design
    if isinstance(design, FormulaDesign) and design.formula.instrumented:
        chosen = instrumented.ESTIMATOR
    if isinstance(design, FormulaDesign) and design.formula.absorbed and not chosen.absorbs:
        raise OptionError(
            f"{chosen.option}= cannot be used with absorbed factors. Write them as terms, with C()."
        )
    for name in (*spec.options, *dataset.encoder.row_options.given()):
        if chosen.takes(name):
            continue
        if chosen is not ordinary.ESTIMATOR:
            raise OptionError(f"{name}= cannot be used with {chosen.label or chosen.option + '='}.")
        users = listing(dict.fromkeys(f"{each.option}=" for each in ESTIMATORS if each.takes(name)))
        raise OptionError(f"{name}= has no meaning without {users.replace(' and ', ' or ')}.")
    return chosen
