"""The shifted columns that lag, lead and diff need, added to each batch in the rows' own order."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from lsqkit.batch import Batch, Column, Labels, Role, joined, joint_roles
from lsqkit.design.lags import shifts_among, unshifted
from lsqkit.errors import OptionError
from lsqkit.numerics.extended import Indices
from lsqkit.passes.calendar import Step
from lsqkit.passes.executors import Passes
from lsqkit.passes.row_options import RowOptions
from lsqkit.passes.scans import WithArrays
from lsqkit.passes.timeline import Dated, Timeline


def stored_roles(roles: Mapping[str, Role]) -> dict[str, Role]:
    """The columns to read, for a design that may want some of them shifted."""
    if not shifts_among(roles):
        return dict(roles)
    return joint_roles((unshifted(name)[0], role) for name, role in roles.items())


def with_lags(
    passes: Passes, roles: Mapping[str, Role], row_options: RowOptions, gap: float | None = None
) -> tuple[Passes, float | None]:
    """Gives the gap of one step too. Only the units, the times and the shifted columns are held in memory."""
    shifts = shifts_among(roles)
    if not shifts:
        return passes, None
    if row_options.time is None:
        raise OptionError("lag(), lead() and diff() need time= to order the rows, and unit= in a panel.")
    names = {column for column, _ in shifts.values()}
    parts = list(passes.map(partial(_read, row_options, names), "Ordering the rows"))
    if not parts:
        return passes, None
    timeline = Timeline.of(Dated.joined([own for own, _ in parts]), Step("number", gap) if gap else None)
    timeline.refuse_ties()
    sizes = [own.size for own, _ in parts]
    earlier = {lag: timeline.earlier_rows(lag, sum(sizes)) for lag in {lag for _, lag in shifts.values()}}
    columns = {name: joined([own[name] for _, own in parts]) for name in names}
    arrays = {name: _taken(columns[column], earlier[lag]) for name, (column, lag) in shifts.items()}
    # A row needs no value of its own in a column that is only used shifted.
    unused = names - roles.keys() - row_options.roles().keys()
    scan = WithArrays(passes.scan, arrays, sizes, without=unused, own_notes=timeline.notes)
    return replace(passes, scan=scan), timeline.step.size if timeline.step.kind == "number" else None


def _read(row_options: RowOptions, names: set[str], batch: Batch) -> tuple[Dated, dict[str, Column]]:
    return Dated.of(batch, row_options), {name: batch.columns[name] for name in names}


def _taken(column: Column, rows: Indices) -> Column:
    """Row −1 is a missing value."""
    if isinstance(column, Labels):
        return replace(column, codes=np.append(column.codes, np.int32(-1))[rows])
    if column.dtype.kind in "biu":
        column = column.astype(np.longdouble if np.abs(column).max(initial=0) > 2**53 else np.float64)
    return np.append(column, np.array("NaT" if column.dtype.kind in "mM" else np.nan, column.dtype))[rows]
