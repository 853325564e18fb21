"""Format version 2, as plain JSON turned into version 3."""

import base64
import zlib
from typing import Any

import numpy as np

from lsqkit import limits
from lsqkit.model.saved import packed, unpacked_extended
from lsqkit.numerics.moments import Moments, accumulate
from lsqkit.numerics.rows import Rows

# Version 2 gave the rank of a lasso with up to this many terms.
_MOST_RANKED = 2000


def migrated(old: dict[str, Any]) -> dict[str, Any]:
    new: dict[str, Any] = old | {"solver": "not recorded", "step": _step(old), "baseless": []}
    if old["kind"] == "groups":
        return new | _groups(old)
    if old["kind"] in ("ridge", "wide ridge", "wide least norm"):
        new |= {"kind": "ridge", "wide": old["kind"] != "ridge", "moments": old.get("moments")}
        new["df_left"] = None
    if old["kind"] == "lasso":
        new["ranked"] = len(old["terms"]) <= _MOST_RANKED
        new["cv_rmse"] = old["cv_mse"] and np.array(old["cv_mse"], float) ** 0.5
    if old["kind"] == "constrained":
        new["free"] = [old["rank"]] * len(old["held"])
    if old["kind"] == "bayesian":
        new["loo_rmse"] = None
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


def _step(old: dict[str, Any]) -> dict[str, Any] | None:
    """Lags stepped by the common gap of plain numbers, and otherwise along the distinct times."""
    if not (old["formula"] and old["weighting"].get("time")):
        return None
    if gap := old["formula"]["time_gap"]:
        return {"kind": "number", "size": gap}
    has_lags = any(" at t " in name for name in old["formula"]["kinds"])
    return {"kind": "distinct", "given": True} if has_lags else None


def _flat(text: str) -> Any:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), "<f8")


def _groups(old: dict[str, Any]) -> dict[str, Any]:
    """Every group had the range of all the rows. Without weights, its means came from its moments."""
    arrays, count, terms = old["arrays"], len(old["by"][0]["keys"]), old["terms"]
    sums = {name: arrays[name] for name in ("n", "log_precision")}
    if not old["weighting"].keys() & {"weights", "sigma"}:
        # A record has each column's shift, and then the triangle of products, whose first row is the sums.
        records = _flat(arrays["records"]).reshape(count, -1)
        outputs = len(_flat(arrays["residual"])) // count
        absent = 0 if outputs < 200 or old["options"].get("residual_cov") else outputs * (outputs - 1)
        size = round((records.shape[1] + absent + 1) ** 0.5) - 1
        for column, name in enumerate(terms, terms[0] != "Intercept"):
            if old["formula"]["kinds"].get(name) in ("number", "float32"):
                sums[f"total {name}"] = packed(
                    records[:, size + column] + records[:, column] * records[:, size]
                )
    greatest = {
        f"{end} {k}": packed(np.full(count, sign * np.array(value, float)))
        for end, sign, values in zip(("low", "high"), (-1, 1), old["extent"], strict=True)
        for k, value in enumerate(values)
    }
    added = {"baseless": packed(np.zeros((count, len(terms)))), "expected": packed(np.zeros(0))}
    if "df" in arrays:
        added["clusters"] = packed(_flat(arrays["df"]) + 1)
    alone = [[group, migrated(own)] for group, own in old["alone"]]
    return {"arrays": arrays | added, "tallies": [sums, greatest], "blind": [], "alone": alone}
