"""Robust and clustered errors. Each kind is one file, whose function sums a `Meat` over the rows."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from lsqkit import limits
from lsqkit.errors import LimitError, OptionError
from lsqkit.model import Regression, Sandwich
from lsqkit.passes.dataset import Dataset
from lsqkit.spec import Spec

if TYPE_CHECKING:
    from lsqkit.covariance.sandwich import Meat, MeatMethod

# By the value of se=. Each is imported on first use, as a plain fit should not wait for them.
_MEATS = {
    **dict.fromkeys(("hc0", "hc1", "hc2", "hc3"), "robust:meat"),
    "hac": "serial:newey_west",
    "driscoll_kraay": "serial:driscoll_kraay",
    "conley": "spatial:conley",
}
# The same under cluster=.
_CLUSTERED = {
    **dict.fromkeys(("classical", "hc1"), "clustered:meat"),
    **dict.fromkeys(("cr2", "cr3"), "adjusted:meat"),
}


def choose_covariance(
    dataset: Dataset, spec: Spec, meat: "Meat | None" = None
) -> Callable[[Dataset, Regression], Sandwich] | None:
    """None stands for the estimator's own covariance, which needs no rows. The `meat` may be known."""
    if not (meat_of := choose_meat(dataset, spec)):
        return None
    from lsqkit.covariance.guard import guarded

    return lambda rows, regression: guarded(meat_of, meat or meat_of(regression, rows), regression, rows)


def choose_meat(dataset: Dataset, spec: Spec) -> "MeatMethod | None":
    row_options = dataset.encoder.row_options
    has_clusters = row_options.cluster is not None
    if "noise_cov" in spec and ("se" in spec or has_clusters):
        raise OptionError("noise_cov= fixes the standard errors, so se= and cluster= cannot be used with it.")
    if has_clusters and spec["se"] not in _CLUSTERED:
        raise OptionError(
            f"cluster= gives errors of type hc1, cr2 or cr3, and cannot be used with se={spec['se']!r}."
        )
    if spec["se"] in ("cr2", "cr3") and not isinstance(row_options.cluster, str):
        raise OptionError(f"se={spec['se']!r} needs cluster=, in one way only.")
    for name, given in ("location", row_options.location is not None), ("cutoff", "cutoff" in spec):
        if given and spec["se"] != "conley":
            raise OptionError(f'{name}= has no meaning without se="conley".')
        if spec["se"] == "conley" and not given:
            raise OptionError(
                'se="conley" needs location= and cutoff=: the columns of latitude and longitude, and a '
                "distance in km."
            )
    if "lags" in spec and spec["se"] not in ("hac", "driscoll_kraay"):
        raise OptionError('lags= has no meaning without se="hac" or se="driscoll_kraay".')
    if (spec["lags"] or 0) > limits.LAGS:
        raise LimitError(f"lags= is past the limit of {limits.LAGS:,}.")
    if not (has_clusters or "se" in spec):
        return None
    meat_of: MeatMethod = resolve_name(
        f"lsqkit.covariance.{(_CLUSTERED if has_clusters else _MEATS)[spec['se']]}"
    )
    return meat_of
