"""Drop and add whole terms while AIC or BIC falls, as R's `step` does, from one pass of the moments.

Each step factors the columns in use, followed by the others, as Z = QR with the effects z = Q'y. Dropping a
term raises the RSS by the square of z's projection on that term's rows of R⁻¹. Adding one lowers it by the
square of the remaining effects' projection on that term's columns of R. Aliased terms are factored afresh.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import polars as pl

from lsqkit.absorbed import fit_within
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.parser import parse_formula
from lsqkit.design.protocol import FLOAT64_ROUNDING
from lsqkit.errors import OptionError, warn
from lsqkit.estimators import base, ordinary
from lsqkit.inference.tables import normal_loglik
from lsqkit.inputs.datasets import from_formulas
from lsqkit.inputs.tables import opened
from lsqkit.model import Model, Unbiased, notes
from lsqkit.numerics.cholesky import Cholesky, factorize
from lsqkit.numerics.extended import Floats, Indices
from lsqkit.numerics.solution import Residuals
from lsqkit.numerics.working_columns import Layout, working_moments
from lsqkit.options import Weights, with_options
from lsqkit.options.values import one_of
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.learning import learned
from lsqkit.solvers.problem import UNRESOLVED, data_error
from lsqkit.spec import Spec

# As in R, a step must gain more than this.
_LEAST_GAIN = 1e-7
# A term that leaves less than this share of the RSS loses digits by subtraction, and is factored afresh.
_LEAST_SHARE = 1e-3


@with_options
def stepwise(formula: str, data: Any, criterion: str = "aic", **options: Unpack[Weights]) -> pl.DataFrame:
    """step, change, formula, rank, aic, bic: from the whole formula to the last, which is the one chosen.

    Each step drops or adds the term that most lowers `criterion`, "aic" or "bic". A factor moves whole, and
    an interaction keeps its parts. Every step is on the rows that the whole formula can use.
    """
    criterion = one_of(("aic", "bic"))("criterion", criterion, 1)
    ((dataset, spec),) = from_formulas([formula], opened(data, options), options)
    if dataset.encoder.has_smooths:
        raise OptionError("s() cannot be used with stepwise(). Use ns(), or compare() the formulas.")
    if len(dataset.encoder.design.outputs) > 1:
        raise OptionError("stepwise() takes one output.")
    dataset = dataset.sized_for_design()
    dataset = dataset.encoded_by(learned(dataset.encoder, dataset.passes, centre_powers=False))
    model = Unbiased.of(fit_within(_from_exact_sums, dataset, spec)[0], "steps")
    dataset.refuse_totals(model.row_counts)
    if not model.df_resid[0] or model.solution.residuals.norm[0] <= UNRESOLVED * model.moments.norms[-1]:
        raise OptionError("The whole formula fits every row exactly, so AIC and BIC cannot judge its terms.")
    if model.row_counts.incomplete:
        warn(" ".join(notes.about_rows(model.row_counts, model.encoder.row_options)))
    steps = _Search(model, model.encoder.formula_design).steps(criterion)
    return pl.DataFrame(
        [{"step": k, **row} for k, row in enumerate(steps)], schema_overrides={"change": pl.String}
    )


def _from_exact_sums(dataset: Dataset, spec: Spec) -> Model:
    dataset, sums = base.summed(dataset, spec)
    return ordinary.from_sums(dataset.encoder, sums, spec, dataset=dataset)


@dataclass(frozen=True)
class _Search:
    """Among the terms of the whole formula's `model`, each of which goes by its place."""

    model: Unbiased
    design: FormulaDesign

    @cached_property
    def positions(self) -> list[Indices]:
        """Each term's columns in the moments: every level, unless its own parts stand in for baselines."""
        design, columns, levels = self.design, self.model.columns, self.model.encoder.levels
        parts = {term.variables for term in columns.terms}
        if self.model.is_centred:
            parts.add(frozenset())
        found = []
        for term, coded, start in zip(
            columns.terms, design.terms, design.structure.starts(levels)[0], strict=True
        ):
            factors = (index for index, lacks in zip(coded.indices, coded.contrasted, strict=True) if lacks)
            is_nested = all(term.variables - {index} in parts for index in factors)
            found.append(
                columns.layout.positions[term.columns]
                if is_nested
                else start + np.arange(coded.width(levels))
            )
        return found

    def steps(self, criterion: str) -> Iterator[dict[str, Any]]:
        terms, change = self.model.columns.terms, None
        contains = np.array([b.variables < a.variables for a in terms for b in terms], bool)
        contains = contains.reshape(len(terms), len(terms))
        used = np.ones(len(terms), bool)
        while True:
            movable = np.where(used, ~contains[used].any(axis=0), ~contains[:, ~used].any(axis=1))
            inside, moves = np.flatnonzero(used).tolist(), np.flatnonzero(movable).tolist()
            ranks, norms = self._outcomes(inside, moves)
            found = self._criteria(ranks, norms)
            own = {name: float(values[0]) for name, values in found.items()}
            yield {"change": change, "formula": self._formula(inside), "rank": int(ranks[0]), **own}

            # As in R, the terms that add nothing to the rank go first, from the last.
            idle = [
                term for term, rank in zip(moves, ranks[1:], strict=True) if used[term] and rank == ranks[0]
            ]
            best = int(found[criterion].argmin())
            if not idle and found[criterion][best] > own[criterion] - _LEAST_GAIN:
                return
            term = idle[-1] if idle else moves[best - 1]
            change, used[term] = f"{'-' if used[term] else '+'} {terms[term].name}", not used[term]

    def _outcomes(self, inside: list[int], moves: list[int]) -> tuple[Indices, Floats]:
        """The rank and the residuals' norm with the terms `inside`, and then after each move."""
        outside = sorted(set(moves) - set(inside))
        cholesky, rank, norm = self._factored(inside, outside)
        sizes = [len(self.positions[term]) for term in inside + outside]
        first = dict(zip(inside + outside, np.cumsum([self.design.intercept, *sizes]).tolist(), strict=False))
        width = self.design.intercept + sum(sizes[: len(inside)])

        # The rows of the factor that belong to the terms inside serve dropping, and the other rows adding.
        directions = np.where(np.arange(cholesky.rank)[:, None] < rank, 0.0, cholesky.root.hi)
        directions[:rank, :width] = cholesky.whitener.hi[:rank, :width]
        ranks, norms = np.full(len(moves), rank), np.full(len(moves), np.nan)
        lengths = np.array([len(self.positions[term]) for term in moves])
        signs = np.where(np.isin(moves, inside), 1, -1)
        for length in np.unique(lengths) if rank == width else ():
            some = np.flatnonzero(lengths == length)
            columns = np.array([first[moves[k]] for k in some])[:, None] + np.arange(length)
            shares = np.linalg.qr(directions.T[columns].mT).Q.mT @ cholesky.effects.hi[:, 0] / norm
            squares = 1 + signs[some] * (shares**2).sum(axis=1)
            is_sound = cholesky.kept[columns].all(axis=1) & (squares > _LEAST_SHARE)
            ranks[some] = rank - signs[some] * length
            norms[some] = norm * np.sqrt(np.where(is_sound, squares, np.nan))
        for k in np.flatnonzero(np.isnan(norms)):
            ranks[k], norms[k] = self._factored(sorted(set(inside) ^ {moves[k]}), [])[1:]
        return np.append(rank, ranks), np.append(norm, norms)

    def _factored(self, inside: Sequence[int], outside: Sequence[int]) -> tuple[Cholesky, int, float]:
        """The factor of both lists of terms, and the rank and the residuals' norm of the first list."""
        model, layout = self.model, self.model.solution.working_columns.layout
        own = [np.arange(int(layout.intercept)), *(self.positions[term] for term in inside)]
        positions = np.concatenate([*own, *(self.positions[term] for term in outside)])
        rounding = np.full(layout.width, FLOAT64_ROUNDING)
        rounding[layout.positions] = layout.rounding
        moments, columns = working_moments(
            model.moments, Layout(positions, layout.width, rounding[positions])
        )
        # The whole fit checked its rank against the rows, and any part of independent columns is independent.
        is_regular = not model.aliased.any() and np.isin(positions, layout.positions).all()
        cholesky = factorize(moments, data_error(moments, columns), np.full(len(positions), is_regular))
        rank = int(cholesky.kept[: sum(map(len, own))].sum())
        effects = cholesky.effects[:rank].ldexp(-moments.exponent[-1:])
        return cholesky, rank, float(Residuals.left_by(moments, effects, effects).norm[0])

    def _criteria(self, ranks: Indices, norms: Floats) -> dict[str, Floats]:
        model, n = self.model, self.model.row_counts.n
        known_sd = model.noise_sd if model.noise_is_known else None
        deviance = -2 * normal_loglik(norms, n, model.row_counts.log_precision, known_sd)
        parameters = ranks + model.encoder.absorbed_rank + (known_sd is None)
        return {"aic": deviance + 2 * parameters, "bic": deviance + np.log(n) * parameters}

    def _formula(self, inside: Collection[int]) -> str:
        formula, parts = self.design.formula, parse_formula(self.design.text)
        terms = [":".join(each.node.label() for each in self.design.terms[term].variables) for term in inside]
        terms += [f"offset({offset.label()})" for offset in formula.offsets]
        right = " + ".join(["0"] * (not self.model.is_centred) + terms) or "1"
        assert parts.left is not None
        return f"{parts.left.label()} ~ {right}" + (f" | {parts.absorbed.label()}" if parts.absorbed else "")
