"""Predictions in one call of the kernel, where the design's columns are complete numbers as they stand.

Anything else, a missing value included, goes the general way, which gives the same numbers.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lsqkit import _kernel
from lsqkit.design.matrix import MatrixDesign
from lsqkit.design.protocol import Design
from lsqkit.errors import warn
from lsqkit.model import Model
from lsqkit.numerics.extended import Extended, Floats, column_norms
from lsqkit.numerics.rows import Rows
from lsqkit.numerics.threads import Share, in_parallel, part_of
from lsqkit.predict import streams
from lsqkit.predict.new_data import PREDICTING, new_rows
from lsqkit.solvers.choice import FLOAT64_PREDICTIONS

# Other types than float64 are converted in pieces that stay in the cache.
_PIECE_CELLS = 1 << 18
# A frame this small is quicker to copy whole than to take apart.
_FEW_ROWS = 1000
# Terms up to this many times an output's standard deviation do not cancel.
_MILD = 10
_NUMBER_TYPES = {"float64", "float32", "int64", "int32"}


def predict(model: Model, data: Any, options: Mapping[str, Any], ranges: bool = True) -> Floats:
    """(rows, outputs). With `ranges`, it warns of rows well outside the fitted range."""
    design = model.encoder.design
    parts = _numbers(design, data) if design.is_plain and not options else None
    if parts and (fit := of_numbers(model, parts, ranges)) is not None:
        return fit
    results = streams.predictions(model, new_rows(model.encoder, data, None, options, PREDICTING), ranges)
    return streams.joined(model, results, ("fit",))["fit"]


def _numbers(design: Design, data: Any) -> list[NDArray[Any]] | None:
    """The predictors as one matrix or as columns, if there is no doubt about how to read them."""
    names, is_matrix = design.measured, isinstance(design, MatrixDesign)
    if type(data) is np.ndarray:
        matrix = data[None] if data.ndim == 1 and len(names) > 1 else data
        return (
            [matrix] if is_matrix and matrix.shape[1:] == (len(names),) and data.dtype.kind in "fiu" else None
        )
    if type(data) is dict and all(isinstance(data.get(name), float) for name in names):
        one_row = all(map(np.isscalar, data.values())) if len(data) > len(names) else True
        return [np.array([[data[name] for name in names]])] if one_row else None
    if type(data).__name__ == "DataFrame" and hasattr(data, "to_numpy"):
        return _of_frame(data, names)
    return None


def _of_frame(frame: Any, names: Sequence[str]) -> list[NDArray[Any]] | None:
    """Of pandas or polars."""
    header = frame.columns if isinstance(frame.columns, list) else frame.columns.tolist()
    if header != list(names) and (len(set(header)) < len(header) or not set(header) >= set(names)):
        return None
    if len(frame) <= _FEW_ROWS:
        frame = frame if header == list(names) else frame[list(names)]
        if len(frame) == 1 and hasattr(type(frame), "row") and set(map(type, row := frame.row(0))) == {float}:
            return [np.array([row])]  # Asking polars for the types of many columns takes longer.
        if _type_names(frame.dtypes) == {"float64"}:
            return [frame.to_numpy()]
    columns = [frame[name] for name in names]
    if not _type_names(column.dtype for column in columns) <= _NUMBER_TYPES:
        return None
    return [column.to_numpy() for column in columns]


def _type_names(dtypes: Iterable[Any]) -> set[str]:
    """Such as "float64", for the types of NumPy and of polars."""
    return {kind.__name__.removesuffix("DType").lower() for kind in set(map(type, dtypes))}


def of_numbers(model: Model, parts: list[NDArray[Any]], ranges: bool) -> Floats | None:
    """(rows, outputs) from one matrix or from columns. None if some row has no prediction."""
    matrix, size, names = model.solution.unshifted, len(parts[0]), model.encoder.design.measured
    bounds = model.range_with_margins
    fit = np.empty((1, matrix.shape[1], size))
    left_range = np.zeros(len(names), bool)  # The kernel marks the predictors that extrapolate.
    exact = matrix.shape[1] < FLOAT64_PREDICTIONS or _may_cancel(model)
    whole = all(part.dtype == np.float64 for part in parts)
    step = max(size if whole else _PIECE_CELLS * len(parts) // len(names) // 64 * 64, 64)

    def of_share(share: Share) -> tuple[int, int]:
        """Fills in its part of `fit`, and counts the rows that extrapolate and those without a prediction."""
        outside = unusable = 0
        own = part_of(size, share)
        for start in range(own.start, own.stop, step):
            at = slice(start, min(start + step, own.stop))
            rows = Rows(at.stop - start, tuple([Extended.of(part[at]) for part in parts]))
            beyond, not_finite = _kernel.multiply(
                rows.blocks(), None, matrix.hi, matrix.lo, exact, fit[:, :, at], (0, 1), bounds, left_range
            )
            outside += beyond
            unusable += not_finite or int(model.undetermined(rows).any())
        return outside, unusable

    outside, unusable = map(
        sum, zip(*in_parallel(of_share, size * len(matrix) * (matrix.shape[1] + 3)), strict=True)
    )
    if unusable:
        return None
    if outside and ranges:
        warn(streams.extrapolating(outside, [names[k] for k in np.flatnonzero(left_range).tolist()]))
    return np.transpose(fit[0])


def _may_cancel(model: Model) -> bool:
    """Whether some output's terms, within the fitted range, can dwarf its standard deviation.

    If none can, a float64 product errs by about 1e-15 of the larger of that deviation and the prediction.
    """
    rows, norm = model.row_counts, model.solution.residuals.norm
    assert rows.extent is not None
    with np.errstate(all="ignore"):
        deviation = norm / np.sqrt(model.shares()[1] * rows.n * np.exp(rows.log_precision / rows.n))
        terms = column_norms(model.solution.unshifted.hi[1:] * np.abs(rows.extent).max(axis=0)[:, None])
    return not (terms <= _MILD * deviation).all()
