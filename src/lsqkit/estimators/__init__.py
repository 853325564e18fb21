"""Each file turns a dataset into one kind of model."""

from dataclasses import replace
from functools import cache
from importlib import import_module

from lsqkit.design.formula import FormulaDesign
from lsqkit.errors import OptionError, listing
from lsqkit.estimators import ordinary
from lsqkit.estimators.base import Estimator
from lsqkit.model import Model
from lsqkit.passes.dataset import Dataset
from lsqkit.spec import Spec

# The first file whose options were all given does the fit, and otherwise ordinary least squares does.
_FILES = {
    ("loss",): "huber",
    ("prior_sd",): "bayesian",
    ("correlation",): "ar1",
    ("row_cov",): "row_covariance",
    ("lasso",): "lasso",
    ("ridge", "bounds"): "lasso",
    ("ridge",): "ridge",
    ("constraints",): "constrained",
    ("bounds",): "constrained",
    ("aliased",): "min_norm",
}


@cache
def _estimator(file: str, option: str = "") -> Estimator:
    """Imported on first use, as a plain fit should not wait for the others."""
    estimator: Estimator = import_module(f"lsqkit.estimators.{file}").ESTIMATOR
    return replace(estimator, option=option)


def model_class(kind: str) -> type[Model]:
    """For the `kind` that a saved file names."""
    for file in ("ordinary", "instrumented", "smooth", *_FILES.values()):
        for model in _estimator(file).models:
            if model.kind == kind:
                return model
    raise LookupError(f"there is no kind of model called {kind!r}.")


def choose_estimator(dataset: Dataset, spec: Spec) -> Estimator:
    """Refuses, by name, any option that the estimator has no use for."""
    chosen = ordinary.ESTIMATOR
    for options, file in _FILES.items() if spec.options else ():
        if all(option in spec for option in options):
            chosen = _estimator(file, options[0])
            break
    design = dataset.encoder.design
    if isinstance(design, FormulaDesign) and design.formula.instrumented:
        chosen = _estimator("instrumented")
    if dataset.encoder.has_smooths:
        chosen = _estimator("smooth")
    absorbs = isinstance(design, FormulaDesign) and design.formula.absorbed
    if absorbs and not chosen.absorbs:
        raise OptionError(
            f"{chosen.option}= cannot be used with absorbed factors. Write them as terms, with C()."
        )
    if spec["updatable"] and (spec.automatic or absorbs):
        raise OptionError(
            'updatable= cannot be used with "auto" or absorbed factors, which need the old rows.'
        )
    for name in (*spec.options, *dataset.encoder.row_options.given()):
        if chosen.takes(name):
            continue
        if chosen is not ordinary.ESTIMATOR:
            raise OptionError(f"{name}= cannot be used with {chosen.label or chosen.option + '='}.")
        others = (_estimator(file, options[0]) for options, file in _FILES.items())
        users = listing(dict.fromkeys(f"{each.option}=" for each in others if each.takes(name)))
        raise OptionError(f"{name}= has no meaning without {users.replace(' and ', ' or ')}.")
    return chosen
