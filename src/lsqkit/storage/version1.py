"""Format version 1, as plain JSON turned into version 2. It knows no class, and never changes."""

from typing import Any

_UNCHANGED = ("terms", "coef", "error", "notes", "matrix", "levels", "weighting", "rank")
_SOLUTION = ("shift", "working", "residuals", "moments")


def migrated(old: dict[str, Any]) -> dict[str, Any]:
    settings = old["settings"]
    rows = old["rows"] | {"excluded": 0}
    rows["missing"] = rows.pop("gaps")
    chosen = ("se", "noise_cov", "ridge", "lasso", "penalize_intercept", "standardize")
    options = {name: settings[name] for name in chosen if settings[name] not in (None, False, "classical")}
    if settings["min_norm"]:
        options["aliased"] = "min_norm"
    new = {name: old[name] for name in (*_UNCHANGED, *_SOLUTION)}
    new |= {"rows": rows, "options": options, "unclustered": [], "means": {}, "sandwich": None}
    added = {"follows_ref": False, "time_gap": None, "marks": None}
    new["formula"] = old["formula"] and old["formula"] | added
    new |= {"vector": settings["vector"], "output_products": settings["output_products"]}
    if old["factor"]:
        sandwich = old["sandwich"] and _sandwich(old)
        return new | {"kind": "ordinary", "factorization": old["factor"] | old["span"], "sandwich": sandwich}
    kind = "ridge" if old["moments"] else "wide ridge"
    if "lasso" in options:
        kind = "lasso"
    return {**new, **old["penalty"], "kind": kind, "unit_errors": old["penalty"]["spread"], "cv_mse": None}


def _sandwich(old: dict[str, Any]) -> dict[str, Any]:
    """Null stands for infinity."""
    clusters = old["sandwich"]["clusters"]
    n = old["rows"]["n"]
    column = old["weighting"]["cluster"]
    if clusters:
        label = f"clustered errors{'' if column == 'cluster=' else f' from {column}'} ({clusters:,} clusters)"
        df = clusters - 1
        rest = {"label": label, "df": df, "most_restrictions": df, "noise": 1e-10 / n**0.5}
    else:
        df = n - old["rank"] if old["weighting"]["sigma"] is None else None
        label = f"robust {old['settings']['se'].upper()} errors"
        rest = {"label": label, "df": df, "most_restrictions": None, "noise": 1e-24}
    return {"scale": old["sandwich"]["scale"], "roots": old["sandwich"]["roots"], **rest}
