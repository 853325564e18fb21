"""What an estimator declares, and how it reads the rows: in the form that its solver needs."""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import TypeVar

import numpy as np

from lsqkit.design.formula import FormulaDesign
from lsqkit.design.levels import Levels
from lsqkit.errors import FormulaError, LimitError, OptionError
from lsqkit.model import Model
from lsqkit.numerics.extended import Floats
from lsqkit.numerics.moments import Moments, TooHard, central_shift
from lsqkit.numerics.threads import one_blas_thread
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.gather import Gathered, gather
from lsqkit.passes.row_counts import RowCounts
from lsqkit.passes.scans import ArrayScan
from lsqkit.passes.sums import Summing, Sums, settled
from lsqkit.solvers import choice
from lsqkit.solvers.choice import Method, Plan, Shape
from lsqkit.spec import Spec

T = TypeVar("T")
_SAMPLE_ROWS = 128
# A row with this share of a column's squares has a leverage so near 1 that float64 cannot tell how near.
_DOMINANT = 1 - 1e-5

WEIGHTS = frozenset({"weights", "sigma", "counts"})
ERRORS = frozenset({"se", "lags", "cluster", "location", "cutoff", "noise_cov"})
PENALTY_FORM = frozenset({"standardize", "penalize_intercept"})


@dataclass(frozen=True, kw_only=True)
class Estimator:
    """`accepts` names the options that it has a use for, beside the `option` that asked for it.

    `models` are the classes that `fit` returns. Powers may be summed about a centre only if the estimate
    does not depend on how the columns are written. It `absorbs` factors if it is right on rows that have lost
    their effects. `label` names it if no option does.
    """

    accepts: frozenset[str]
    fit: Callable[[Dataset, Spec], Model]
    models: tuple[type[Model], ...]
    centres_powers: bool = False
    absorbs: bool = True
    label: str = ""
    option: str = ""

    def takes(self, name: str) -> bool:
        return name in self.accepts or name in (self.option, "residual_cov", "time", "unit", "subset")


def summed(dataset: Dataset, spec: Spec, folds: int = 1, shift: Floats | None = None) -> tuple[Dataset, Sums]:
    """The main pass. The dataset comes back knowing its levels."""
    sums = Summing(dataset.encoder, spec.output_products, folds, shift).over(dataset.passes)
    encoder = settled(dataset.encoder, sums.row_counts, sums.levels)
    check_terms(encoder, spec)
    return dataset.encoded_by(encoder), sums


def check_terms(encoder: Encoder, spec: Spec) -> None:
    if not (encoder.columns.names or encoder.absorbed_rank):
        raise FormulaError("The model has no terms and no intercept.")
    if not encoder.columns.names and ("ridge" in spec or "lasso" in spec):
        raise FormulaError("The model has no terms to penalise.")
    if spec["penalize_intercept"] and not encoder.columns.layout.intercept:
        raise OptionError("penalize_intercept= has no meaning in a model without an intercept.")


def summed_with(model: Model, moments: Moments, arriving: Dataset) -> tuple[Encoder, Sums]:
    """The sums of a model's rows and of more rows. Rounded moments must come `anchored`."""
    design, earlier = model.encoder.design, Sums(model.row_counts, model.encoder.levels, {0: moments})
    sums = Summing(arriving.encoder, model.spec.output_products).over(arriving.passes, earlier)
    levels = _with_old_baselines(model, sums.levels)
    moved = sums.moments.widened(design.relocate(sums.levels, levels), sums.moments.width)
    row_options = replace(arriving.encoder.row_options, **model.encoder.row_options.given())
    encoder = settled(replace(model.encoder, row_options=row_options), sums.row_counts, levels)
    return encoder, Sums(sums.row_counts, levels, {0: moved})


def _with_old_baselines(model: Model, levels: Levels) -> Levels:
    """The levels in an order that leaves every old coefficient its meaning.

    A baseline that was chosen by its place keeps that place. So does the last level of a term with an aliased
    column, as that column serves as a baseline too.
    """
    design, first, last = model.encoder.design, Counter[str](), Counter[str]()
    if not isinstance(design, FormulaDesign):
        return levels
    for coded, term in zip(design.terms, model.columns.terms, strict=True):
        is_aliased = bool(np.isnan(model.coef[term.columns]).any())
        for variable, contrasted in zip(coded.variables, coded.contrasted, strict=True):
            if contrasted and not isinstance(variable.reference, str):
                first[variable.name] = max(first[variable.name], variable.reference or 1)
            last[variable.name] |= is_aliased
    ordered = {}
    for name, found in levels.items():
        old = model.encoder.levels[name].names
        ranks = dict.fromkeys(old[len(old) - last[name] :], math.inf)
        ranks |= {level: k - len(old) for k, level in enumerate(old[: first[name]])}
        names = sorted(found.names, key=lambda level: ranks.get(level, 0))
        ordered[name] = replace(found, names=tuple(names))
    return ordered


@dataclass(frozen=True)
class Summed:
    """The sums of a dataset, which now knows its levels."""

    dataset: Dataset
    sums: Sums

    @property
    def encoder(self) -> Encoder:
        return self.dataset.encoder

    @property
    def row_counts(self) -> RowCounts:
        return self.sums.row_counts

    @property
    def shape(self) -> Shape:
        scan = self.dataset.passes.scan
        sparse = isinstance(scan, ArrayScan) and hasattr(scan.columns["X"], "nnz")
        return shape_of(self.encoder, self.row_counts, sparse)


def shape_of(encoder: Encoder, row_counts: RowCounts, sparse: bool = False) -> Shape:
    columns = len(encoder.columns.names) - encoder.columns.layout.intercept
    rows, outputs = min(row_counts.n, row_counts.read), len(encoder.design.outputs)
    return Shape(rows=rows, n=row_counts.n, columns=columns, outputs=outputs, sparse=sparse)


def solved(dataset: Dataset, spec: Spec, finish: Callable[[Summed | Gathered, Plan], T], folds: int = 1) -> T:
    """Read the rows for the solver that `choose_solver` names, and `finish` with it or with its fallback."""
    data, plan = _read(dataset, spec, folds)
    with nullcontext() if plan.blas_threads else one_blas_thread():
        try:
            return finish(data, plan)
        except TooHard:
            if plan.fallback is None:
                raise
        if not plan.fallback.holds_rows:
            data = Summed(*summed(dataset, spec, folds))
        return finish(data, replace(plan, method=plan.fallback, fallback=None))


def _read(dataset: Dataset, spec: Spec, folds: int) -> tuple[Summed | Gathered, Plan]:
    """The first batch usually shows the shape. But a factor's later levels may make the design a wide one."""

    def holds_rows(shape: Shape) -> bool:
        return choice.choose_solver(shape, spec).method.holds_rows

    is_penalised = bool(spec.options.keys() & {"ridge", "lasso", "aliased"})
    gathered = gather(dataset, holds_rows) if is_penalised else None
    if gathered is None:
        try:
            data = _summed(dataset, spec, folds)
        except LimitError:
            if is_penalised and "updatable" not in spec:
                gathered = gather(dataset, lambda shape: True)
            if gathered is None or not holds_rows(gathered.shape):
                raise
        else:
            plan = choice.choose_solver(data.shape, spec)
            if plan.method is not Method.DUAL or not (gathered := gather(dataset, lambda shape: True)):
                if data.sums.moments.rounded:
                    return data, replace(plan, method=Method.FLOAT64_SUMS, fallback=Method.EXACT_SUMS)
                return data, replace(plan, method=Method.EXACT_SUMS, fallback=None)
    check_terms(gathered.encoder, spec)
    return gathered, choice.choose_solver(gathered.shape, spec)


def _summed(dataset: Dataset, spec: Spec, folds: int) -> Summed:
    """In float64 where that pays, unless those sums show that they cannot serve."""
    if (shift := _float64_shift(dataset, spec)) is not None:
        with suppress(TooHard):
            data = Summed(*summed(dataset, spec, shift=shift))
            # A plain ridge adds to every column's squares, and so holds the leverages back from 1.
            plain = "ridge" in spec and not spec["standardize"] and "penalty_factor" not in spec
            squares = data.sums.moments.squares.hi[1 : 1 + np.size(data.sums.peaks)]
            if np.all(data.sums.peaks <= _DOMINANT * (squares + (spec["ridge"].min() if plain else 0))):
                return data
    return Summed(*summed(dataset, spec, folds))


def _float64_shift(dataset: Dataset, spec: Spec) -> Floats | None:
    """The shift for float64 sums, from a sample of the first batch. None if the sums are to be exact."""
    encoder, design = dataset.encoder, dataset.encoder.design
    outputs, dense = len(design.outputs), dataset.dense_width

    def pays(parsed: bool) -> bool:
        shape = Shape(rows=math.inf, n=math.inf, columns=0, outputs=outputs, dense=dense, parsed=parsed)
        return choice.choose_solver(shape, spec).method is Method.FLOAT64_SUMS

    head = list(islice(dataset.passes.scan.partitions(), 2)) if pays(parsed=False) else []
    if not (head and pays(parsed=len(head) == 2 and head[1].size is None)):
        return None
    batch = head[0].read()
    sample = encoder.sample(batch.take(np.arange(0, batch.size, batch.size // _SAMPLE_ROWS + 1)))
    if not sample.batch.size:
        return None
    shift = central_shift(encoder.rows(sample, design.levels_in(sample.batch)))
    return shift if design.intercept and not spec["penalize_intercept"] else np.zeros_like(shift)
