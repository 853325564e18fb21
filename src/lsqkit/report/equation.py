"""The fitted equation, as one would write it."""

from collections.abc import Iterator

import numpy as np

from lsqkit.design.formula import FormulaDesign
from lsqkit.design.protocol import INTERCEPT
from lsqkit.errors import counted
from lsqkit.model import Model
from lsqkit.report.summary import number

_MOST_TERMS, _MOST_OUTPUTS = 12, 4


def equations(model: Model) -> list[list[str]]:
    """For each of a few outputs, the parts between which a line may break."""
    few = model.outputs if len(model.outputs) <= _MOST_OUTPUTS else ()
    found = []
    for name, coef in zip(few, model.coef.T, strict=False):
        first, *rest = list(_terms(model, coef)) or ["+ 0"]
        found.append([f"{name} =", first.removeprefix("+ ").replace("− ", "−", 1), *rest])
    return found


def _terms(model: Model, coef: np.ndarray) -> Iterator[str]:
    used = np.flatnonzero(np.nan_to_num(coef) * model.listed)
    shown = used if len(used) <= _MOST_TERMS else used[: _MOST_TERMS - 4]
    for k in shown:
        name = model.columns.names[k]
        yield f"{'−' if coef[k] < 0 else '+'} {number(abs(coef[k]), 6)}" + f" × {name}" * (name != INTERCEPT)
    if len(shown) < len(used):
        yield f"+ … ({counted(len(used) - len(shown), 'more term')})"
    design = model.encoder.design
    if isinstance(design, FormulaDesign):
        yield from (f"+ {variable.name}" for variable, _ in design.structure.smooths.values())
        yield from (f"+ {offset.label()}" for offset in design.formula.offsets)
    if model.absorption:
        yield from (f"+ effect of {factor.term.name}" for factor in model.absorption.factors)
