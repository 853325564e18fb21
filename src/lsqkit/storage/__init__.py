"""Saved models: versioned JSON with a checksum. docs/saved-models.md describes each field.

The names written here are the format. They stay as they are when the classes behind them change.
"""

import base64
import hashlib
import json
import math
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from lsqkit.atomic import replacing
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.levels import LevelSet
from lsqkit.design.matrix import MatrixDesign
from lsqkit.design.protocol import Design
from lsqkit.errors import ModelFileError
from lsqkit.limits import WIDE_COLUMNS
from lsqkit.linalg.cholesky import Cholesky
from lsqkit.linalg.extended import Extended, Floats
from lsqkit.linalg.factorization import Factorization
from lsqkit.linalg.moments import Moments
from lsqkit.linalg.solution import Residuals, Solution
from lsqkit.linalg.working_columns import WorkingColumns
from lsqkit.model import Model, Penalty, Sandwich
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.row_counts import RowCounts
from lsqkit.passes.sums import check_width
from lsqkit.passes.weighting import OPTIONS, Weighting
from lsqkit.spec import Auto, Spec

FORMAT, VERSION = "lsqkit model", 1

_FORMULA = ("text", "dot", "kinds", "learned", "centres")
_MATRIX = ("measured", "outputs", "intercept", "float32", "named")
_FLAGS = ("vector", "se", "penalize_intercept", "standardize", "min_norm", "output_products")
_CENSUS = ("n", "read", "incomplete", "weightless", "gaps", "log_precision", "lightest", "heaviest")


def save(model: Model, path: str | os.PathLike[str]) -> None:
    content = _plain(_content(model))
    text = json.dumps({"format": FORMAT, "version": VERSION, "sha256": _checksum(content), "model": content})
    with replacing(path) as draft:
        draft.write_text(text + "\n", encoding="ascii")


def load(path: str | os.PathLike[str]) -> Model:
    name = os.fspath(path)
    try:
        document = json.loads(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise ModelFileError(f"Cannot read the model {name}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise ModelFileError(f"{name} is not valid JSON: it is truncated, or is not a saved model.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ModelFileError(f"{name} is not a model saved by lsqkit.")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ModelFileError(
            f"{name} has format version {version}, newer than this lsqkit's {VERSION}. Upgrade lsqkit."
        )
    if version != VERSION or len(document) != 4 or document.get("sha256") != _checksum(document.get("model")):
        raise ModelFileError(
            f"{name} was edited or damaged after it was saved: it does not match its checksum."
        )
    try:
        return _model(document["model"])
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, zlib.error) as error:
        raise ModelFileError(f"{name} does not hold a valid model: {error}") from None


def _checksum(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _plain(value: Any) -> Any:
    if isinstance(value, Extended):
        return {"hi": _packed(value.hi), "lo": None if value.lo is None else _packed(value.lo)}
    if isinstance(value, np.ndarray):
        return (value if np.isfinite(value).all() else np.where(np.isfinite(value), value, None)).tolist()  # type: ignore[call-overload]
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return "auto" if isinstance(value, Auto) else value


def _packed(array: Floats) -> str:
    return base64.b64encode(zlib.compress(array.astype("<f8").tobytes(), 1)).decode()


def _unpacked(text: str, shape: tuple[int, ...]) -> Floats:
    # Nothing past the size that the shape calls for is ever inflated.
    content = zlib.decompressobj().decompress(base64.b64decode(text), 8 * math.prod(shape) + 1)
    return _array(np.frombuffer(content, "<f8"), *shape)


def _fields(source: object, *names: str) -> dict[str, Any] | None:
    return None if source is None else {name: getattr(source, name) for name in names}


def _content(model: Model) -> dict[str, Any]:
    design, solution = model.encoder.design, model.solution
    return {
        "terms": model.columns.names,
        "coef": solution.coef,
        "notes": model.notes,
        "formula": _fields(design, *_FORMULA) if isinstance(design, FormulaDesign) else None,
        "matrix": _fields(design, *_MATRIX) if isinstance(design, MatrixDesign) else None,
        "levels": {name: _fields(found, "names", "order") for name, found in model.encoder.levels.items()},
        "weighting": _fields(model.encoder.weighting, *OPTIONS),
        "settings": _fields(model.spec, *_FLAGS, "noise_cov", "ridge", "lasso"),
        "rows": _fields(model.row_counts, *_CENSUS, "extent", "notes"),
        "rank": model.rank,
        "shift": solution.working_columns.shift,
        "working": solution.working,
        "error": solution.error,
        "residuals": _fields(solution.residuals, "norm", "correlation"),
        "moments": _fields(model.moments, "gram", "squares", "shift", "exponent"),
        "factor": _fields(
            model.factorization and model.factorization.cholesky,
            "kept",
            "root",
            "whitener",
            "null",
            "effects",
            "tolerance",
        ),
        "span": _fields(model.factorization, "norms", "norm_scale"),
        "sandwich": _fields(model.sandwich, "scale", "roots", "clusters"),
        "penalty": _fields(
            model.penalty, "ridge", "lasso", "df", "total", "scale", "spread", "loo_rmse", "holdout_sd"
        ),
    }


def _array(value: Any, *shape: int) -> Floats:
    """The shape is checked here, since the kernel trusts it."""
    return np.array(value, np.float64).reshape(shape)


def _optional(value: Any, *shape: int) -> Floats | None:
    return None if value is None else _array(value, *shape)


def _extended(value: Any, *shape: int) -> Extended:
    return Extended(
        _unpacked(value["hi"], shape), None if value["lo"] is None else _unpacked(value["lo"], shape)
    )


def _recipe(saved: dict[str, Any]) -> Encoder:
    design: Design
    if formula := saved["formula"]:
        design = FormulaDesign(
            formula["text"], tuple(formula["dot"]), *(formula[name] for name in _FORMULA[2:])
        )
    else:
        values = (saved["matrix"][name] for name in _MATRIX)
        design = MatrixDesign(*(tuple(value) if isinstance(value, list) else value for value in values))  # type: ignore[arg-type]
    levels = {
        name: LevelSet(tuple(found["names"]), found["order"]) for name, found in saved["levels"].items()
    }
    check_width(design, levels, WIDE_COLUMNS)
    encoder = Encoder(design, Weighting(*(saved["weighting"][name] for name in OPTIONS)), levels)
    if list(encoder.columns.names) != saved["terms"]:
        raise ValueError("its terms are not those of its formula.")
    return encoder


def _model(saved: dict[str, Any]) -> Model:
    encoder, rows, chosen = _recipe(saved), saved["rows"], saved["settings"]
    layout, rank = encoder.columns.layout, int(saved["rank"])
    p, m, size = (
        len(layout.positions),
        len(encoder.design.outputs),
        layout.width + len(encoder.design.outputs),
    )
    ridge, lasso = (
        Auto() if chosen[name] == "auto" else _optional(chosen[name], m) for name in ("ridge", "lasso")
    )
    flags = {name: chosen[name] for name in _FLAGS}
    spec = Spec(**flags, noise_cov=_optional(chosen["noise_cov"], m, m), ridge=ridge, lasso=lasso)
    extent = _array(rows["extent"], 2, len(encoder.design.measured))
    row_counts = RowCounts(
        **{name: rows[name] for name in _CENSUS}, extent=extent, notes=tuple(rows["notes"])
    )

    working_columns = WorkingColumns(layout, _array(saved["shift"], layout.width))
    residuals = Residuals(
        _array(saved["residuals"]["norm"], m), _optional(saved["residuals"]["correlation"], m, m)
    )
    working = _extended(saved["working"], p, m)
    solution = Solution(
        working_columns, working, _array(saved["coef"], p, m), _array(saved["error"], p, m), residuals
    )

    moments = factorization = sandwich = penalty = None
    if part := saved["moments"]:
        gram = _extended(part["gram"], size if spec.output_products else layout.width, size)
        exponent = _array(part["exponent"], size).astype(np.int64)
        moments = Moments(gram, _extended(part["squares"], size), _array(part["shift"], size), exponent, m)
    if part := saved["factor"]:
        shapes = {"root": (rank, p), "whitener": (rank, p), "null": (p - rank, p), "effects": (rank, m)}
        arrays = {name: _extended(part[name], *shape) for name, shape in shapes.items()}
        cholesky = Cholesky(_array(part["kept"], p) > 0, **arrays, tolerance=_array(part["tolerance"], p))
        factorization = Factorization(
            working_columns,
            cholesky,
            _array(saved["span"]["norms"], p),
            _optional(saved["span"]["norm_scale"], p),
        )
    else:
        part = saved["penalty"]
        by_output = {
            name: _array(part[name], m)
            for name in ("ridge", "lasso", "df", "total", "loo_rmse", "holdout_sd")
        }
        penalty = Penalty(**by_output, scale=_array(part["scale"], p), spread=_array(part["spread"], p, m))
    if part := saved["sandwich"]:
        roots = [_extended(part["roots"][output], rank, rank) for output in range(m)]
        sandwich = Sandwich(_array(part["scale"], m), roots, int(part["clusters"]))
    return Model(
        encoder,
        spec,
        row_counts,
        moments,
        solution,
        rank,
        factorization,
        sandwich,
        penalty,
        tuple(saved["notes"]),
    )
