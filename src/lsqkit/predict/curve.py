"""A model of one numeric variable, as a function of it. A time is its number of days or seconds."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lsqkit.batch import Batch, Column
from lsqkit.batch.labels import LabelledNumbers
from lsqkit.data import Source
from lsqkit.design.formula import FormulaDesign
from lsqkit.model import Model
from lsqkit.numerics.extended import Floats
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.row_options import RowOptions
from lsqkit.predict import prediction


def sole_variable(model: Model) -> str | None:
    design = model.encoder.design
    return design.measured[0] if len(design.measured) == len(design.roles(outputs=False)) == 1 else None


@dataclass(frozen=True)
class Curve:
    """One output along x. Its values are NaN where the model is undefined."""

    model: Model
    output: int = 0

    @property
    def variable(self) -> str:
        return self.model.encoder.design.measured[0]

    @property
    def extent(self) -> tuple[float, float]:
        """The least and the greatest x that were fitted."""
        assert self.model.row_counts.extent is not None
        (low,), (high,) = self.model.row_counts.extent
        return low, high

    @cached_property
    def noise_sd(self) -> float:
        """Of a new row with precision 1. It is read off a row so imprecise that its error is all noise."""
        placed = self._placed(np.array(self.extent[:1])).weighted(np.array([2.0**-200]))
        return float(self.model.errors_at(placed.rows)[1][0, self.output] * 2.0**-100)

    def __call__(self, x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            placed = self._placed(x)
            return placed.scattered(prediction.predictions(self.model, placed)["fit"])[:, self.output]

    def bands(self, x: Floats, precision: Floats | None = None) -> dict[str, Floats]:
        """The columns of `Fit.intervals`, for new rows of these precisions."""
        with np.errstate(all="ignore"):
            placed = self._placed(x)
            found = prediction.intervals(self.model, 0.95, placed.weighted(precision))
        return {name: placed.scattered(values)[:, self.output] for name, values in found.items()}

    def precision(self, row_options: RowOptions, x: Floats, others: Mapping[str, Column] = {}) -> Floats:
        """Of a new row at each x. The weights may depend on x, on the output and on the `others`."""
        columns = {self.model.outputs[self.output]: self(x), **others, self.variable: x}
        header = Source(columns)
        needed = {name: columns[header.resolve(name)] for name in row_options.inputs(header)}
        found = row_options.precision(Batch(needed, len(x), "reading {}".format), strict=False)
        return np.ones(len(x)) if found is None else found

    def _placed(self, x: Floats) -> prediction.Placed:
        design, columns = self.model.encoder.design, {"X": x[:, None]}
        if isinstance(design, FormulaDesign):
            codebook = design.codebooks.get(self.variable)
            columns = {self.variable: LabelledNumbers(x, codebook) if codebook else x}
            if design.kinds[self.variable] not in ("number", "labelled"):
                design = replace(design, kinds=design.kinds | {self.variable: "number"})
        encoder = Encoder(design, RowOptions(), self.model.encoder.levels)
        return prediction.place(self.model, encoder, Batch(columns, len(x), str))
