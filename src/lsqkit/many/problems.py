"""What groups and windows share: the options that they take, their one design, and fitting one alone."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lsqkit.batch import Batch
from lsqkit.covariance import choose_covariance, robust
from lsqkit.data.source import Selection
from lsqkit.design.coding import CodedTerm
from lsqkit.design.levels import Levels, united
from lsqkit.errors import FormulaError, LimitError, LsqkitError, OptionError, SolveError
from lsqkit.estimators import choose_estimator
from lsqkit.estimators.base import check_terms
from lsqkit.estimators.penalties import check_held_out_clusters
from lsqkit.fitting import fit_model
from lsqkit.inputs.datasets import from_formulas
from lsqkit.inputs.tables import opened
from lsqkit.model import Model
from lsqkit.numerics.extended import Extended, Floats, Mask
from lsqkit.numerics.working_columns import WorkingColumns
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.executors import Passes
from lsqkit.passes.learning import learned
from lsqkit.passes.row_counts import why_no_rows
from lsqkit.solvers.stack import Stack
from lsqkit.spec import Spec

_STACKED = {"ridge", "standardize", "penalize_intercept", "se", "residual_cov"}
_SAMPLE_ROWS = 1000


def grouped(formula: str, data: Any, by: Any, options: Mapping[str, Any]) -> tuple[Dataset, Spec]:
    ((dataset, spec),) = from_formulas(
        [formula], opened(data, options), options, by=_names(by), instruments=True
    )
    return dataset, spec


def beyond_stacks(dataset: Dataset, spec: Spec) -> LsqkitError | None:
    """What the stacks cannot do, as `rolling` refuses it."""
    design, row_options = dataset.encoder.formula_design, dataset.encoder.row_options
    if design.formula.absorbed or design.formula.instrumented:
        return FormulaError("Absorbed factors and instruments cannot be used with rolling.")
    if dataset.encoder.has_smooths:
        return FormulaError("s() cannot be used with rolling. Use ns(), with knots= and boundary_knots=.")
    if design.staggered:
        return FormulaError("sunab() cannot be used with rolling.")
    if spec.automatic:
        return OptionError('ridge="auto" cannot be used with rolling. Give a number.')
    others = [name for name in spec.options if name not in _STACKED]
    others += ["se"] * (spec["se"] not in ("classical", *robust.POWERS))
    others += ["cluster"] * (len(row_options.ways("cluster")) > 1)
    return OptionError(f"{others[0]}= cannot be used with rolling.") if others else None


def prepared(dataset: Dataset, spec: Spec, most_columns: int) -> Dataset:
    """The rows, with the bases and the levels that they all share."""
    if "ridge" in spec:
        check_held_out_clusters(dataset, spec)
    estimator = choose_estimator(dataset, spec)
    choose_covariance(dataset, spec)

    encoder = learned(dataset.encoder, dataset.passes, estimator.centres_powers)
    encoder = replace(encoder, levels=_levels(encoder, dataset.passes, most_columns))
    if not encoder.formula_design.formula.absorbed:
        check_terms(encoder, spec)
    return replace(dataset, encoder=encoder)


def _names(by: Any) -> tuple[str, ...]:
    names = () if by is None else tuple(by) if isinstance(by, list | tuple) else (by,)
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise OptionError("by= takes a column's name, or a list of different names.")
    return names


def _levels(encoder: Encoder, passes: Passes, most: int) -> Levels:
    if not encoder.formula_design.structure.factors:
        return _within_limit(encoder, {}, most)
    task = partial(_levels_in, encoder, most)
    levels = passes.reduce(task, "Finding the levels", united)
    if levels is None:
        raise why_no_rows(encoder, passes)
    return _within_limit(encoder, levels, most)


def _levels_in(encoder: Encoder, most: int, batch: Batch) -> Levels | None:
    usable = encoder.sample(batch).batch
    return _within_limit(encoder, encoder.design.levels_in(usable), most) if usable.size else None


def _within_limit(encoder: Encoder, levels: Levels, most: int) -> Levels:
    if (width := encoder.design.width(levels) - 1) > most:
        raise LimitError(
            f"The model needs {width:,} columns or more, past the limit of {most:,} for many fits at once."
        )
    return levels


def stack_of(encoder: Encoder, spec: Spec, *, whole: bool) -> Stack:
    """`whole` sums all that a `Fit` keeps: the baseline levels, and the products between outputs."""
    layout = encoder.columns.layout
    columns = dict.fromkeys([0, *layout.positions, *(range(layout.width) if whole else ())])
    to_user = WorkingColumns(layout, np.zeros(layout.width)).to_user
    return Stack(
        columns=np.array(list(columns)),
        intercept=layout.intercept,
        rounding=layout.rounding,
        typical=np.ones(len(layout.positions)),
        outputs=len(encoder.design.outputs),
        output_products=whole and spec.output_products,
        ridges=spec["ridge"],
        penalize_intercept=spec["penalize_intercept"],
        standardize=spec["standardize"],
        to_user=to_user(Extended(np.eye(len(layout.positions)))) if layout.centring else None,
    )


@np.errstate(over="ignore")
def typical_sizes(encoder: Encoder, batch: Batch) -> Floats:
    """For each term, the median distance of a sample from its middle, where that is not 0. Else 1."""
    sample = encoder.sample(batch.take(np.arange(0, batch.size, batch.size // _SAMPLE_ROWS + 1)))
    sizes = np.ones(len(encoder.columns.names))
    columns = encoder.rows(sample).columns(encoder.columns.layout.positions) if sample.batch.size else []
    for term, column in enumerate(columns):
        apart = np.abs(column.hi - np.sort(column.hi)[len(column) // 2])
        if (apart := np.sort(apart[apart > 0])).size:
            sizes[term] = apart[(len(apart) - 1) // 2]
    return sizes


@contextmanager
def within_memory(encoder: Encoder, problems: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        width = encoder.columns.layout.width - 1
        raise LimitError(
            f"There is too little memory for so many {problems}, each with {width:,} columns. "
            f"Use fewer terms or levels, or fit some of the {problems} at a time."
        ) from None


def resting_terms(encoder: Encoder) -> tuple[Mask, Mask]:
    """(columns of `Rows`, terms): the terms that are measured from each column of a baseline level.

    Such a column is 1 less the other levels' columns, times the rest of its term. Where it has no rows, the
    terms in that expansion can no longer be estimated, and a fit would give them another meaning.
    With it comes a mask of the columns whose term has only one factor.
    """
    levels, terms, columns = encoder.levels, encoder.formula_design.terms, encoder.columns
    rests = np.zeros((columns.layout.width, len(columns.names)), bool)
    is_main = np.zeros(len(rests), bool)
    if not any(term.sparse for term in terms):
        return rests, is_main

    def parts(term: CodedTerm, cells: Any) -> dict[int, tuple[Any, bool, bool]]:
        """For each variable: its column or level in each cell, and whether it is contrasted, or a factor."""
        sizes = [variable.size(levels) for variable in term.variables]
        places = np.unravel_index(np.asarray(cells, np.intp), sizes, order="F")
        is_factor = [variable.is_factor for variable in term.variables]
        return dict(zip(term.indices, zip(places, term.contrasted, is_factor, strict=True), strict=True))

    shown = [
        (own.columns, parts(term, term.shown(levels)[1]))
        for term, own in zip(terms, columns.terms, strict=True)
    ]
    shown.append((range(int(columns.layout.intercept)), {}))
    for term, start in zip(terms, encoder.formula_design.structure.starts(levels)[0], strict=False):
        cells = np.setdiff1d(np.arange(term.width(levels)), term.shown(levels)[1])
        is_main[start + cells] = sum(variable.is_factor for variable in term.variables) == 1
        hidden = parts(term, cells)
        for others, theirs in shown if cells.size else ():
            # A factor that keeps all its levels sums to 1, and so can stand for the constant.
            spare = all(
                is_factor and not contrasted
                for k, (_, contrasted, is_factor) in theirs.items()
                if k not in hidden
            )
            match = np.full((len(cells), len(others)), spare)
            for variable, (index, (place, contrasted, _)) in zip(term.variables, hidden.items(), strict=True):
                baseline = variable.place(variable.reference, levels) if contrasted else -1
                level, expands, _ = theirs.get(index, (-1, True, True))
                match &= (place[:, None] == level) | ((place[:, None] == baseline) & expands)
            rests[start + cells, others.start : others.stop] = match
    return rests, is_main


def in_memory(batch: Batch) -> Passes:
    return Passes(Selection(lambda: iter([batch]), 1))


def fit_alone(encoder: Encoder, passes: Passes, spec: Spec) -> Model | None:
    """As `fit_with_levels`, or None if the rows cannot be fitted."""
    try:
        return fit_with_levels(encoder, passes, spec)
    except (SolveError, OptionError):
        return None


def fit_with_levels(encoder: Encoder, passes: Passes, spec: Spec) -> Model:
    """The fit of one problem's rows, with the levels of all the rows."""
    design = replace(encoder.formula_design, fixed_levels=encoder.levels)
    model = fit_model(Dataset(Encoder(design, replace(encoder.row_options, by=())), passes), spec)
    design = replace(model.encoder.formula_design, fixed_levels=None)
    return replace(model, encoder=replace(model.encoder, design=design))
