"""The current format: the fields that every kind of model has. Each kind adds its own.

The names written here are the format. They stay as they are when the classes behind them change.
"""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from lsqkit.batch.labels import Codebook
from lsqkit.design.formula import FormulaDesign
from lsqkit.design.levels import LevelSet
from lsqkit.design.matrix import MatrixDesign
from lsqkit.design.protocol import Design
from lsqkit.design.within import WithinDesign
from lsqkit.estimators import model_class
from lsqkit.limits import WIDE_COLUMNS
from lsqkit.model import Model, Saved, Unbiased
from lsqkit.numerics.solution import Residuals, Solution
from lsqkit.numerics.working_columns import WorkingColumns
from lsqkit.passes.calendar import Step
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.row_counts import RowCounts
from lsqkit.passes.row_options import RowOptions
from lsqkit.passes.sums import check_width
from lsqkit.spec import Spec
from lsqkit.storage.absorption import absorption_fields, within_design

_ROW_COUNTS = ("n", "read", "incomplete", "weightless", "excluded", "missing")
_ROWS = (*_ROW_COUNTS, "log_precision", "lightest", "heaviest")


def _named(source: object, *names: str) -> dict[str, Any]:
    """For the fields that a class still calls by their saved names."""
    return {name: getattr(source, name) for name in names}


def encoder_fields(encoder: Encoder) -> dict[str, Any]:
    design = encoder.design
    formula = matrix = None
    if isinstance(design, FormulaDesign):
        formula = _named(design, "text", "dot", "kinds", "learned", "centres", "follows_ref", "marks")
        formula |= _named(design, "orders_smooths", "variable_labels")
        formula["codebooks"] = {name: asdict(book) for name, book in design.codebooks.items()}
    else:
        matrix = {
            "measured": list(design.measured),
            **_named(design, "outputs", "intercept", "float32", "named"),
        }
    return {
        "terms": list(encoder.columns.names),
        "formula": formula,
        "matrix": matrix,
        "levels": {name: _named(found, "names", "order") for name, found in encoder.levels.items()},
        "absorbed": absorption_fields(design.absorption) if isinstance(design, WithinDesign) else None,
        "weighting": encoder.row_options.given(),
        "step": encoder.row_options.step and asdict(encoder.row_options.step),
    }


def encoder_of(content: dict[str, Any], has_effects: bool = True) -> Encoder:
    """The encoder that groups share has no absorbed effects, since each group has its own."""
    design: Design
    if part := content["formula"]:
        design = FormulaDesign(
            part["text"],
            tuple(part["dot"]),
            part["kinds"],
            learned=part["learned"],
            centres=part["centres"],
            follows_ref=part["follows_ref"],
            orders_smooths=part.get("orders_smooths", False),
            marks=part["marks"],
            variable_labels={name: str(text) for name, text in part.get("variable_labels", {}).items()},
            codebooks={name: Codebook(**book) for name, book in part.get("codebooks", {}).items()},
        )
    else:
        part = content["matrix"]
        names = tuple(part["measured"]), tuple(part["outputs"])
        design = MatrixDesign(*names, part["intercept"], tuple(part["float32"]), part["named"])
    levels = {name: LevelSet(tuple(each["names"]), each["order"]) for name, each in content["levels"].items()}
    if isinstance(design, FormulaDesign):
        for variable in design.structure.factors:
            levels[variable.name] = replace(levels[variable.name], codebook=design.codebook(variable.node))
    check_width(design, levels, WIDE_COLUMNS)
    if isinstance(design, FormulaDesign) and design.formula.absorbed and has_effects:
        design = within_design(design, levels, content["absorbed"])
    row_options: dict[str, Any] = {
        name: tuple(own) if isinstance(own, list) else own for name, own in content["weighting"].items()
    }
    encoder = Encoder(
        design, RowOptions(**row_options, step=content["step"] and Step(**content["step"])), levels
    )
    if list(encoder.columns.names) != content["terms"]:
        raise ValueError("its terms are not those of its formula.")
    return encoder


def content_of(model: Model) -> dict[str, Any]:
    solution = model.solution
    design, means = model.encoder.design, model.row_counts.means
    averaged = [*design.roles(False), *(design.output_keys if isinstance(design, FormulaDesign) else ())]
    return {
        "kind": model.kind,
        **encoder_fields(model.encoder),
        **_named(model.spec, "options", "vector", "output_products", "unclustered"),
        **_named(solution, "coef", "error", "working"),
        **_named(model, "notes", "rank", "baseless", "cell_weights"),
        "rows": _named(model.row_counts, *_ROWS, "extent", "notes"),
        "means": {name: means[name] for name in sorted(means.keys() & averaged)},
        "gaps": {name: count for name, count in model.row_counts.gaps.items() if name in averaged},
        "shift": solution.working_columns.shift,
        "residuals": _named(solution.residuals, "norm", "correlation"),
        "sandwich": None,
        "solver": solution.method,
        **model.saved_fields(),
    }


def model_of(content: dict[str, Any]) -> Model:
    encoder = encoder_of(content)
    rows = content["rows"]
    kind = model_class(content["kind"])
    layout = encoder.columns.layout
    m = len(encoder.design.outputs)
    working_columns = WorkingColumns(layout, np.array(content["shift"], float).reshape(layout.width))
    saved = Saved(content, working_columns, m, content["output_products"])
    p = len(layout.positions)
    spec = Spec.of(content["options"], m, content["vector"])
    extent = saved.part("rows").array("extent", 2, len(encoder.design.measured))
    residuals = saved.part("residuals")
    model = kind(
        encoder=encoder,
        spec=replace(spec, output_products=saved.output_products, unclustered=tuple(content["unclustered"])),
        row_counts=RowCounts(
            **{name: rows[name] for name in _ROWS},
            extent=extent,
            notes=tuple(rows["notes"]),
            means={name: float(mean) for name, mean in content["means"].items()},
            gaps={name: float(count) for name, count in content.get("gaps", {}).items()},
        ),
        solution=Solution(
            working_columns=working_columns,
            working=saved.extended("working", p, m),
            coef=saved.array("coef", p, m),
            error=saved.array("error", p, m),
            residuals=Residuals(residuals.array("norm", m), residuals.optional("correlation", m, m)),
            method=content["solver"],
        ),
        rank=None if content["rank"] is None else int(content["rank"]),
        notes=tuple(content["notes"]),
        baseless=tuple(content["baseless"]),
        cell_weights=tuple(map(float, content.get("cell_weights", ()))),
        **kind.restored_fields(saved),
    )
    return model.with_covariance() if isinstance(model, Unbiased) else model
