"""Each file estimates a model's covariance in one way."""

from collections.abc import Callable
from pkgutil import resolve_name

from lsqkit.covariance import classical
from lsqkit.errors import OptionError
from lsqkit.model import Covariance, Unbiased
from lsqkit.passes.dataset import Dataset
from lsqkit.spec import Spec

Method = Callable[[Unbiased, Dataset], Covariance]
# By the value of se=. Each is imported on first use, as a plain fit should not wait for them.
_METHODS = {
    **dict.fromkeys(("hc0", "hc1", "hc2", "hc3"), "robust:estimate"),
    "hac": "serial:newey_west",
    "driscoll_kraay": "serial:driscoll_kraay",
}


def choose_covariance(dataset: Dataset, spec: Spec) -> Method:
    has_clusters = dataset.encoder.row_options.cluster is not None
    if "noise_cov" in spec and ("se" in spec or has_clusters):
        raise OptionError("noise_cov= fixes the standard errors, so se= and cluster= cannot be used with it.")
    if has_clusters and spec["se"] not in ("classical", "hc1"):
        raise OptionError(f"cluster= gives errors of type hc1, and cannot be used with se={spec['se']!r}.")
    if "lags" in spec and spec["se"] not in ("hac", "driscoll_kraay"):
        raise OptionError('lags= has no meaning without se="hac" or se="driscoll_kraay".')
    if not (has_clusters or "se" in spec):
        return classical.estimate
    name = "clustered:estimate" if has_clusters else _METHODS[spec["se"]]
    method: Method = resolve_name(f"lsqkit.covariance.{name}")
    return method
