"""How the options spread penalties and bounds over a design's columns."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lsqkit.design.hypotheses import squeezed
from lsqkit.design.protocol import Columns
from lsqkit.errors import OptionError, suggestion
from lsqkit.numerics.design_matrix import DesignMatrix
from lsqkit.numerics.extended import Extended, Floats
from lsqkit.numerics.moments import Moments
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.gather import Gathered
from lsqkit.solvers.penalty import Penalty
from lsqkit.spec import Spec


def penalty_of(columns: Columns, spec: Spec) -> Penalty:
    """Before any standardizing."""
    factor, first = np.ones(len(columns.names)), int(columns.layout.intercept)
    given = spec["penalty_factor"]
    if isinstance(given, Mapping):
        for places, value in _named("penalty_factor", given, columns):
            if places.start < first and value and not spec["penalize_intercept"]:
                raise OptionError("penalty_factor= for the intercept needs penalize_intercept=True.")
            factor[places] = value
    elif given is not None:
        if len(given) != len(factor) - first:
            raise OptionError(
                f"penalty_factor= has {len(given):,} values, but the model has {len(factor) - first:,} "
                "terms besides any intercept."
            )
        factor[first:] = given
    factor[:first] *= spec["penalize_intercept"]
    return Penalty(Extended(np.ones(len(factor))), factor, bounds_of(columns, spec))


def penalty_for(moments: Moments, columns: Columns, spec: Spec) -> Penalty:
    """Standardized, if that was asked for, by the deviations in the moments."""
    penalty = penalty_of(columns, spec)
    if spec["standardize"]:
        return penalty.standardized(moments.deviations()[columns.layout.positions])
    return penalty


def bounds_of(columns: Columns, spec: Spec) -> Floats:
    """(2, p): the least and the greatest that each coefficient may be."""
    bounds, given = np.full((2, len(columns.names)), [[-np.inf], [np.inf]]), spec["bounds"]
    if isinstance(given, Mapping):
        for places, pair in _named("bounds", given, columns):
            bounds[:, places] = pair[:, None]
    elif given is not None:
        bounds[:, int(columns.layout.intercept) :] = given[:, None]
    return bounds


def _named(option: str, given: Mapping[str, Any], columns: Columns) -> Iterator[tuple[slice, Any]]:
    """The name of a factor or a basis stands for all its columns, and one column's own name overrules it."""
    places = {term.name: term.columns for term in columns.terms}
    places |= {name: range(k, k + 1) for k, name in enumerate(columns.names)}
    if given.keys() - places.keys():
        spelled = {squeezed(name): found for name, found in places.items()}
        for name in given.keys() - places.keys():
            if squeezed(name) not in spelled:
                raise OptionError(f"{option}= names {name!r}, which is no term. {suggestion(name, places)}")
            places[name] = spelled[squeezed(name)]
    for name in sorted(given, key=lambda name: -len(places[name])):
        yield slice(places[name].start, places[name].stop), given[name]


def design_matrix(gathered: Gathered, spec: Spec) -> tuple[DesignMatrix, Penalty]:
    """With the penalty on its terms, standardized if that was asked for."""
    penalty, layout = penalty_of(gathered.encoder.columns, spec), gathered.encoder.columns.layout
    matrix = DesignMatrix(gathered.rows, gathered.summary, layout, bool(layout.intercept and penalty.free[0]))
    return matrix, penalty.standardized(matrix.deviations()) if spec["standardize"] else penalty


def check_held_out_clusters(dataset: Dataset, spec: Spec) -> None:
    if dataset.encoder.row_options.cluster is not None and not spec.automatic:
        raise OptionError('Under a penalty, cluster= only says which rows "auto" holds out together.')
