"""`fit_by`, and the fits that it gives."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import polars as pl

from lsqkit import limits
from lsqkit.errors import OptionError
from lsqkit.many import group_rows, group_tables
from lsqkit.many.group_model import Groups, content_of
from lsqkit.many.grouping import fit_groups
from lsqkit.many.problems import beyond_stacks, grouped, prepared, within_memory
from lsqkit.many.separately import fit_separately
from lsqkit.numerics.extended import Floats
from lsqkit.options import Fitting, Ordering, Texts, with_options
from lsqkit.predict.new_data import Needs, new_rows
from lsqkit.result import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@with_options
def fit_by(formula: str, data: Any, by: str | Sequence[str], **options: Unpack[Fitting]) -> "GroupFits":
    """Fit each group by itself, with any formula and option of `fit`. `by` is a column, or a list of them.

    Bases and factor levels are learned from all the rows, so that a term means the same in every group.
    """
    if by is None or (isinstance(by, list | tuple) and not by):
        raise OptionError("by= must name at least one column.")
    dataset, spec = grouped(formula, data, by, options)
    dataset = prepared(dataset, spec, limits.COLUMNS)
    is_narrow = dataset.encoder.columns.layout.width <= limits.STACKED_COLUMNS + 1
    fit = fit_groups if is_narrow and not beyond_stacks(dataset, spec) else fit_separately
    with within_memory(dataset.encoder, "groups"):
        return GroupFits(fit(dataset, spec))


@dataclass(frozen=True, eq=False, repr=False)
class GroupFits(Mapping[Any, Fit]):
    """A `Fit` for each key, which is a tuple if there are several columns. It holds no rows, and pickles."""

    _model: Groups

    __eq__ = object.__eq__

    def __len__(self) -> int:
        return len(self._model.keys)

    def __iter__(self) -> Iterator[Any]:
        return self._model.keys.values()

    def _find(self, key: Any) -> int:
        return self._model.keys.find(key, self._model.encoder.formula_design.codebooks)

    def __contains__(self, key: Any) -> bool:
        return self._find(key) >= 0

    def __getitem__(self, key: Any) -> Fit:
        if (group := self._find(key)) < 0:
            raise KeyError(key)
        return Fit(self._model.member(group))

    @property
    def terms(self) -> list[str]:
        """The names of the design's columns."""
        return list(self._model.encoder.columns.names)

    @property
    def outputs(self) -> list[str]:
        """The names of what was fitted."""
        return list(self._model.outputs)

    @property
    def notes(self) -> list[str]:
        """Sentences to read: the rows that were dropped, and the groups that lack some numbers."""
        return list(self._model.notes)

    def coefficients(self, level: float = 0.95) -> pl.DataFrame:
        """The keys, sorted, and then the columns of `Fit.coefficients`."""
        return group_tables.keyed(self._model, group_tables.coefficients(self._model, level))

    def statistics(self) -> pl.DataFrame:
        """The keys, sorted, and then the columns of `Fit.statistics`."""
        return group_tables.keyed(self._model, group_tables.statistics(self._model))

    @with_options
    def predict(self, data: Any, **options: Unpack[Ordering]) -> Floats:
        """Each row under its own group's fit. NaN, with one warning, where that cannot say."""
        return self._by_row(data, options, residuals=False)

    @with_options
    def residuals(self, data: Any, **options: Unpack[Ordering]) -> Floats:
        """The outputs less `predict`, for any rows."""
        return self._by_row(data, options, residuals=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, which `lsqkit.load` opens. It holds each group's key, and sums of its rows."""
        from lsqkit.storage import document

        document.write(content_of(self._model), path)

    def summary(self, width: int = 80) -> str:
        """What `print` shows: each group's coefficients or, for many, how they vary."""
        from lsqkit.report import text

        return text.as_text(group_tables.summarise(self._model), width)

    def plot(
        self, level: float = 0.95, *, ranked: bool = False, which: Texts = None, ax: "Axes | None" = None
    ) -> "Figure":
        """Each coefficient across the groups: along a key of dates or numbers, unless it is `ranked`."""
        from lsqkit.report.plots.many import group_sheet

        table = group_tables.coefficients(self._model, level)
        return group_sheet(table, self._model.keys.table, level, ranked).shown(which, ax)

    def _repr_html_(self) -> str:
        from lsqkit.report import text

        return text.as_html(group_tables.summarise(self._model))

    def __repr__(self) -> str:
        return self.summary()

    def _by_row(self, data: Any, options: Mapping[str, Any], residuals: bool) -> Floats:
        model = self._model
        dataset = new_rows(model.encoder, data, None, options, Needs(outputs=residuals), model.keys.index)
        parts = [part["fit"] for part in group_rows.predictions(model, dataset, residuals)]
        found = np.concatenate(parts) if parts else np.empty((0, len(self.outputs)))
        return found[:, 0] if model.spec.vector else found
