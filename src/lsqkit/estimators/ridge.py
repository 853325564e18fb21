"""Ridge, by the route that suits the design's shape."""

from lsqkit import limits
from lsqkit.errors import LimitError
from lsqkit.estimators import base, sparse_ridge, tall_ridge, wide_ridge
from lsqkit.estimators.ridge_model import Ridge
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.gather import Shape, gather, is_wide
from lsqkit.spec import Spec


def fit(dataset: Dataset, spec: Spec) -> Ridge:
    """From the sums, unless the rows are fewer than the columns or the columns too many for that."""
    base.check_held_out_clusters(dataset, spec)
    gathered = gather(dataset.encoder, dataset.passes, lambda shape: is_wide(shape) or _is_huge(shape))
    if gathered is None:
        try:
            return sparse_ridge.fit(dataset, spec) or tall_ridge.fit(dataset, spec)
        except LimitError:
            # A factor's levels may pass the limit only in a later batch.
            gathered = gather(dataset.encoder, dataset.passes, lambda shape: shape.sparse)
            if gathered is None or not _is_huge(gathered.shape):
                raise
    if is_wide(gathered.shape):
        return sparse_ridge.fit(dataset, spec, gathered) or wide_ridge.fit(dataset, spec, gathered)
    return wide_ridge.by_iteration(gathered, spec)


def _is_huge(shape: Shape) -> bool:
    return shape.sparse and shape.columns > limits.COLUMNS


ESTIMATOR = base.Estimator(
    accepts=base.WEIGHTS | base.PENALTY_FORM | {"cluster", "penalty_factor"},
    fit=fit,
    models=(tall_ridge.TallRidge, wide_ridge.WideRidge),
)
