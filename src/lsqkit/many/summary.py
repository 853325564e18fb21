"""The summary of a fit for each group."""

import polars as pl

from lsqkit.design.formula import FormulaDesign
from lsqkit.errors import counted, listing
from lsqkit.many import group_tables
from lsqkit.many.group_model import GroupModel
from lsqkit.report.summary import Section, Summary, number

_QUANTILES = {"Least": 0.0, "25%": 0.25, "Median": 0.5, "75%": 0.75, "Greatest": 1.0}
_MOST_OUTPUTS, _MOST_GROUPS, _MOST_TERMS = 4, 30, 4


def summarise(model: GroupModel) -> Summary:
    assert isinstance(model.encoder.design, FormulaDesign)
    coefficients, statistics = group_tables.coefficients(model, 0.95), group_tables.statistics(model)
    sections = []
    for output in model.outputs[:_MOST_OUTPUTS]:
        own, by_term = statistics.filter(output=output), coefficients.filter(output=output)
        columns = {term: by_term.filter(term=term)["estimate"] for term in model.encoder.columns.names}
        header, rows = _table(model, columns, own)
        sections.append(Section(output if len(model.outputs) > 1 else "", header, rows, []))
    method = (
        f"{'Ridge' if 'ridge' in model.spec else 'Least squares'} in each of "
        f"{counted(len(model.n), 'group')} of {listing(model.keys.kinds)}, "
        f"on {counted(int(model.n.sum()), 'row')}"
    )
    if len(model.outputs) > _MOST_OUTPUTS:
        method += f"; the first {_MOST_OUTPUTS} of {len(model.outputs):,} outputs"
    return Summary(model.encoder.design.text, method, sections, model.notes)


def _table(
    model: GroupModel, estimates: dict[str, pl.Series], statistics: pl.DataFrame
) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
    """A row for each of a few groups, or else for each term."""
    columns = [*estimates.items(), ("Resid. SD", statistics["sigma"]), ("R²", statistics["r2"])]
    if len(model.n) > _MOST_GROUPS or len(estimates) > _MOST_TERMS:
        return ("Term", *_QUANTILES), [_spread(*column) for column in columns]
    keys = (", ".join(map(str, key)) for key in model.keys.table.iter_rows())
    numbers = ([number(value, 4) for value in values] for _, values in columns)
    rows = list(zip(keys, (f"{n:,.0f}" for n in model.n), *numbers, strict=True))
    return (", ".join(model.keys.kinds), "n", *(name for name, _ in columns)), rows


def _spread(name: str, values: pl.Series) -> tuple[str, ...]:
    known = values.drop_nans()
    return name, *(number(known.quantile(share, "linear"), 4) for share in _QUANTILES.values())
