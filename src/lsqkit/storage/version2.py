"""Format version 2, as plain JSON turned into version 3."""

from typing import Any

import numpy as np

from lsqkit import limits
from lsqkit.model.saved import unpacked_extended
from lsqkit.numerics.moments import Moments, accumulate
from lsqkit.numerics.rows import Rows

# Version 2 gave the rank of a lasso with up to this many terms.
_MOST_RANKED = 2000


def migrated(old: dict[str, Any]) -> dict[str, Any]:
    new = old | {"solver": "not recorded"}
    if old["kind"] == "groups":
        return new | {"alone": [[group, migrated(own)] for group, own in old["alone"]]}
    if old["kind"] in ("ridge", "wide ridge", "wide least norm"):
        new |= {"kind": "ridge", "wide": old["kind"] != "ridge", "moments": old.get("moments")}
    if old["kind"] == "lasso":
        new["ranked"] = len(old["terms"]) <= _MOST_RANKED
    if "root" in old:
        new["moments"] = _moments_of_root(old)
    return new


def _moments_of_root(old: dict[str, Any]) -> Moments:
    """The root is F with F'F = Z'WZ, for Z = [1, design, outputs]. Its moments are left unpacked."""
    width, m = len(old["shift"]), len(old["residuals"]["norm"])
    if width > limits.COLUMNS + 1:
        raise ValueError("its sums have too many columns.")
    root = unpacked_extended(old["root"], (min(int(old["root_rows"]), width), width + m))
    moments = accumulate(Rows(len(root), (root[:, :-m],), None, root[:, -m:]), old["output_products"])[0]
    return moments.unshifted().select(np.arange(1, moments.width))
