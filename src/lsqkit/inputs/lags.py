"""The shifted columns that lag, lead and diff need, added to each batch in the rows' own order."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from lsqkit.batch import Batch, Column, Role, joined, joint_roles
from lsqkit.batch.labels import taken
from lsqkit.design.lags import shifts_among, unshifted
from lsqkit.errors import OptionError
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
    passes: Passes, roles: Mapping[str, Role], row_options: RowOptions
) -> tuple[Passes, RowOptions]:
    """The options come back with their step. Only the units, the times and the shifted columns are held."""
    shifts = shifts_among(roles)
    if not shifts:
        return passes, row_options
    if row_options.time is None:
        raise OptionError("lag(), lead() and diff() need time= to order the rows, and unit= in a panel.")
    names = {column for column, _ in shifts.values()}
    parts = list(passes.map(partial(_read, row_options, names), "Ordering the rows"))
    if not parts:
        return passes, row_options
    timeline = Timeline.of(Dated.joined([own for own, _ in parts]), row_options.step)
    timeline.refuse_ties()
    sizes = [own.size for own, _ in parts]
    earlier = {lag: timeline.earlier_rows(lag, sum(sizes)) for lag in {lag for _, lag in shifts.values()}}
    columns = {name: joined([own[name] for _, own in parts]) for name in names}
    arrays = {name: taken(columns[column], earlier[lag]) for name, (column, lag) in shifts.items()}
    # A row needs no value of its own in a column that is only used shifted.
    unused = names - roles.keys() - row_options.roles().keys()
    scan = WithArrays(passes.scan, arrays, sizes, without=unused, own_notes=timeline.notes)
    return replace(passes, scan=scan), replace(row_options, step=timeline.step)


def _read(row_options: RowOptions, names: set[str], batch: Batch) -> tuple[Dated, dict[str, Column]]:
    return Dated.of(batch, row_options), {name: batch.columns[name] for name in names}
