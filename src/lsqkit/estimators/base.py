"""What an estimator declares, and the steps that those working from sums share."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from lsqkit.design.protocol import Columns
from lsqkit.errors import FormulaError, OptionError
from lsqkit.estimators.penalties import penalty_for
from lsqkit.model import Model
from lsqkit.numerics.extended import Floats
from lsqkit.numerics.moments import Moments
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.sums import Summing, Sums, settled
from lsqkit.spec import Spec

WEIGHTS = frozenset({"weights", "sigma", "counts"})
ERRORS = frozenset({"se", "lags", "cluster", "noise_cov"})
PENALTY_FORM = frozenset({"standardize", "penalize_intercept"})


@dataclass(frozen=True, kw_only=True)
class Estimator:
    """`accepts` names the options that it has a use for, beside the `option` that asked for it.

    `models` are the classes that `fit` returns. Powers may be summed about a centre only if the estimate
    does not depend on how the columns are written. It `absorbs` factors if it is right on rows that have lost
    their effects. `label` names it if no option does.
    """

    accepts: frozenset[str]
    fit: Callable[[Dataset, Spec], Model]
    models: tuple[type[Model], ...]
    centres_powers: bool = False
    absorbs: bool = True
    label: str = ""
    option: str = ""

    def takes(self, name: str) -> bool:
        return name in self.accepts or name in (self.option, "residual_cov", "time", "unit", "subset")


def summed(dataset: Dataset, spec: Spec, folds: int = 1, shift: Floats | None = None) -> tuple[Dataset, Sums]:
    """The main pass. The dataset comes back knowing its levels."""
    sums = Summing(dataset.encoder, spec.output_products, folds, shift).over(dataset.passes)
    encoder = settled(dataset.encoder, sums.row_counts, sums.levels)
    check_terms(encoder, spec)
    return dataset.encoded_by(encoder), sums


def check_terms(encoder: Encoder, spec: Spec) -> None:
    if not (encoder.columns.names or (encoder.absorbed_rank and "lasso" not in spec)):
        raise FormulaError("The model has no terms and no intercept.")
    if spec["penalize_intercept"] and not encoder.columns.layout.intercept:
        raise OptionError("penalize_intercept= has no meaning in a model without an intercept.")


def summed_with(model: Model, moments: Moments, arriving: Dataset) -> tuple[Encoder, Sums]:
    """The sums of a model's rows and of more rows. Rounded moments must come `anchored`."""
    earlier = Sums(model.row_counts, model.encoder.levels, {0: moments})
    sums = Summing(arriving.encoder, model.spec.output_products).over(arriving.passes, earlier)
    row_options = replace(arriving.encoder.row_options, **model.encoder.row_options.given())
    return settled(replace(model.encoder, row_options=row_options), sums.row_counts, sums.levels), sums


def check_held_out_clusters(dataset: Dataset, spec: Spec) -> None:
    if dataset.encoder.row_options.cluster is not None and not spec.automatic:
        raise OptionError('Under a penalty, cluster= only says which rows "auto" holds out together.')


def penalty_scale(moments: Moments, columns: Columns, spec: Spec) -> Floats:
    """What multiplies each coefficient in a ridge penalty before it is squared. It is 0 if that is free."""
    return penalty_for(moments, columns, spec).ridge.sqrt().hi
