"""Several fits in one table, as a paper shows them."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from lsqkit.design.formula import FormulaDesign
from lsqkit.design.syntax import NAME
from lsqkit.errors import OptionError, counted, listing, suggestion
from lsqkit.estimators.instrumented import Instrumented
from lsqkit.estimators.ordinary import Ordinary
from lsqkit.estimators.smooth import Smoothed
from lsqkit.inference import events, tables
from lsqkit.model import Model, Unbiased
from lsqkit.options.values import is_number, listed
from lsqkit.report.summary import number
from lsqkit.report.table_formats import Cell, Row, Table

# For each variable of a term: its name, and the level or the column in brackets, if it has one.
Parts: TypeAlias = tuple[tuple[str, str], ...]

STARS = (0.05, 0.01, 0.001)
_USUAL = ("absorbed", "smooths", "n", "clusters", "r2", "adj_r2", "r2_within", "first_stage_f")
_HEADINGS = {
    "absorbed": "absorbed",
    "smooths": "effective df",
    "n": "Rows",
    "clusters": "Clusters",
    "r2": "R²",
    "adj_r2": "Adjusted R²",
    "r2_within": "Within R²",
    "first_stage_f": "First-stage F",
    "mean": "Output mean",
    "sigma": "Residual SD",
    "df_resid": "Residual df",
    "f_statistic": "F",
    "loglik": "Log-likelihood",
    "aic": "AIC",
    "bic": "BIC",
}
_CLUSTERS = re.compile(r" \(([\d, and]+) clusters\)")
_FACTOR_CALL = re.compile(r"(?:C|i|factor|as\.factor|relevel)\(`?(.*?)`?\)")
# Quoted text and the names of functions are matched only to be passed over.
_COLUMN = re.compile(rf'"[^"]*"|{NAME}[(=]|`([^`]+)`|({NAME})')


@dataclass(frozen=True)
class _Column:
    """One output of one fit. Its `coefficients` are by the set of their parts, so that a:b is b:a."""

    heading: str
    model: Model
    coefficients: dict[frozenset[tuple[str, str]], dict[str, Any]]
    statistics: dict[str, Any]


def side_by_side(
    models: Sequence[tuple[str | None, Model]],
    keep: Sequence[str],
    drop: Sequence[str],
    *,
    labels: Mapping[str, Any],
    digits: int | None,
    stars: Sequence[float],
    statistics: Sequence[str] | None,
    rows: Mapping[str, Any],
) -> Table:
    """The columns of a model without a heading are numbered."""
    columns: list[_Column] = []
    parts: dict[str, Parts] = {}
    for heading, model in models:
        known, table = _parts(model), events.reported(model)
        parts |= {name: known.get(name, ((name, ""),)) for name in table["term"]}
        for own in tables.statistics(model).to_dicts():
            found = {
                frozenset(parts[row["term"]]): row for row in table.filter(output=own["output"]).to_dicts()
            }
            columns.append(
                _Column(f"({len(columns) + 1})" if heading is None else heading, model, found, own)
            )
    label = _Labels.of([column.model for column in columns], labels)

    body: list[Row] = []
    matching = partial(terms_matching, [model for _, model in models], list(parts))
    done = {frozenset(parts[name]) for name in matching(drop)}
    for name in matching(keep) or parts:
        if (key := frozenset(parts[name])) not in done:
            done.add(key)
            entries = [column.coefficients.get(key) for column in columns]
            written = _notation([row for row in entries if row], digits)
            estimates, errors = zip(*(_cells(row, written, stars) for row in entries), strict=True)
            spellings = [name, *(row["term"] for row in entries if row)]
            body += [[Cell(label.of_term(spellings, parts[name])), *estimates], [Cell(), *errors]]

    head = [
        [Cell(), *(Cell(column.heading) for column in columns)],
        [Cell(), *(Cell(label(column.statistics["output"])) for column in columns)],
    ]
    decimals, foot = 3 if digits is None else digits, []
    for heading, values in (*_own_rows(rows, len(columns)), *_statistics(columns, statistics, label)):
        foot.append([Cell(heading), *(_cell(value, decimals) for value in values)])
    legend = ", ".join(f"{'*' * k} p < {level:g}" for k, level in enumerate(stars, 1))
    return Table((head, body, foot), f"Standard errors in parentheses. {legend}".strip(), _methods(columns))


def _parts(model: Model) -> dict[str, Parts]:
    design, found = model.encoder.design, {}
    for term in design.terms if isinstance(design, FormulaDesign) and not design.structure.is_plain else ():
        each = zip(term.variables, term.chosen(model.encoder.levels), strict=True)
        for parts in product(*([(v.name, suffix) for suffix in own.values()] for v, own in each)):
            found[":".join(map("".join, parts))] = parts
    for period in events.periods(model):
        found[events.period_term(period)] = (("period", f"[{period}]"),)
    return found


@dataclass(frozen=True)
class _Labels:
    """The user's labels, over those of the data's file. The `plain` names are not expressions."""

    labels: dict[str, str]
    plain: set[str]

    @staticmethod
    def of(models: Sequence[Model], given: Mapping[str, Any]) -> "_Labels":
        labels: dict[str, str] = {}
        plain: set[str] = set()
        for design in (model.encoder.design for model in reversed(models)):
            if isinstance(design, FormulaDesign):
                labels |= design.variable_labels
                plain.update(design.kinds)
            else:
                plain.update(design.measured, design.outputs)
        return _Labels(labels | {name: str(text) for name, text in given.items()}, plain)

    def __call__(self, name: str) -> str:
        """An expression without a label of its own takes the labels of its columns."""
        if name in self.labels or name in self.plain:
            return self.labels.get(name, name)
        return _COLUMN.sub(lambda match: self.labels.get(match[1] or match[2], match[0]), name)

    def of_term(self, spellings: Sequence[str], parts: Parts) -> str:
        each = [self._of_part(*part) for part in parts]
        whole = " × ".join(each) if each != list(map("".join, parts)) else spellings[0]
        return next((self.labels[name] for name in spellings if name in self.labels), whole)

    def _of_part(self, variable: str, suffix: str) -> str:
        call = _FACTOR_CALL.fullmatch(variable) if suffix else None
        names = [variable, call[1]] if call else [variable]
        found = [self.labels[name + suffix] for name in names if name + suffix in self.labels]
        if variable not in self.labels:
            names.reverse()
        found += [self(name) + (suffix and f": {suffix[1:-1]}") for name in names if self(name) != name]
        return found[0] if found else variable + suffix


def _notation(rows: Sequence[Mapping[str, Any]], digits: int | None) -> Callable[[float], str]:
    """Without `digits`: three decimals for a term, or as many as give its standard errors two digits."""
    if digits is None:
        sizes = [row["std_error"] or abs(row["estimate"] or 0) for row in rows]
        least = min((size for size in sizes if 0 < size < math.inf), default=1.0)
        if least < 1e-7 or any(abs(row["estimate"] or 0) > 1e9 for row in rows):
            return partial(number, digits=4)
        digits = max(3, 1 - math.floor(math.log10(least)))
    return f"{{:z.{digits}f}}".format


def _is_known(value: Any) -> bool:
    return value is not None and value == value


def _cells(row: Mapping[str, Any] | None, written: Callable[[float], str], stars: Sequence[float]) -> Row:
    if row is None or not _is_known(row["estimate"]):
        return [Cell("aliased" if row else ""), Cell()]
    earned = "*" * sum(row["p"] is not None and row["p"] < level for level in stars)
    error = f"({written(row['std_error'])})" if _is_known(row["std_error"]) else ""
    return [Cell(written(row["estimate"]), earned, is_number=True), Cell(error, is_number=True)]


def _cell(value: Any, decimals: int) -> Cell:
    if not (is_number(value) and math.isfinite(value)):
        return Cell(str(value) if _is_known(value) else "")
    return Cell(f"{value:z.{0 if isinstance(value, int | np.integer) else decimals}f}", is_number=True)


def _own_rows(rows: Mapping[str, Any], count: int) -> Iterator[tuple[str, list[Any]]]:
    for heading, cells in rows.items():
        if len(cells := listed(cells)) != count:
            found, wanted = counted(len(cells), "cell"), counted(count, "column")
            raise OptionError(f"rows= has {found} for {heading!r}, but the table has {wanted}.")
        yield str(heading), cells


def _statistics(
    columns: Sequence[_Column], names: Sequence[str] | None, label: _Labels
) -> Iterator[tuple[str, list[Any]]]:
    """A statistic is named as in `statistics()`, or by its heading. It has no row if no fit has it."""
    each = [_measures(column) for column in columns]
    choices = _HEADINGS | {name: _HEADINGS.get(name, name) for own in each for name, _ in own}
    for asked in _USUAL if names is None else names:
        name = next((name for name, heading in choices.items() if asked in (name, heading)), None)
        if name is None:
            raise OptionError(
                f"statistics= cannot show {asked!r}. {suggestion(str(asked), choices, most=14)}"
            )
        heading = label.labels.get(choices[name], choices[name])
        subjects = dict.fromkeys(of for own in each for kind, of in own if kind == name)
        for of in subjects:
            values = [own.get((name, of)) for own in each]
            if name == "absorbed":
                yield f"{label(of)} {heading}", ["yes" if value else "no" for value in values]
            elif name == "smooths":
                yield f"{label(of)}, {heading}", values
            else:
                yield f"{heading}: {label(of)}" if len(subjects) > 1 else heading, values


def _measures(column: _Column) -> dict[tuple[str, str], Any]:
    """By the statistic, and the factor or the term that it is about."""
    model, own = column.model, dict(column.statistics)
    output = model.outputs.index(own.pop("output"))
    own |= {"n": f"{own['n']:,}", "clusters": _clusters(model), "mean": _mean(model, output)}
    found = {(name, ""): value for name, value in own.items()}
    found |= {("absorbed", factor): True for factor in model.absorbed_names}
    if isinstance(model, Smoothed):
        each = zip(model.splines, model.edf[:, output], strict=True)
        found |= {("smooths", spline.name): edf for spline, edf in each}
    if isinstance(model, Instrumented):
        tests = zip(model.test_names, model.tests[:, 0, output], strict=True)
        found |= {("first_stage_f", term): f for (test, term), f in tests if term and test == "first_stage"}
    return {key: value for key, value in found.items() if value is not None}


def _mean(model: Model, output: int) -> float | None:
    """Over the rows used, without their weights, as in fixest. A fit of arrays has it only in its sums."""
    design = model.encoder.design
    if isinstance(design, FormulaDesign):
        return model.row_counts.means.get(design.output_keys[output])
    if not isinstance(model, Ordinary) or model.encoder.row_options.weighs:
        return None
    return float(model.moments.unshifted().means().hi[model.moments.width + output])


def _clusters(model: Model) -> str | None:
    """In each way. The label is the only place in which a model keeps them all."""
    label = model.covariance.label if isinstance(model, Unbiased) else ""
    found = _CLUSTERS.search(label)
    return found[1] if found else None


def _methods(columns: Sequence[_Column]) -> list[str]:
    """Fits that differ only in their number of clusters share a line."""
    by_method: dict[str, dict[str, None]] = {}
    whole = set()
    for column in columns:
        model = column.model
        uncentred = [] if model.is_centred else ["uncentred R²"]
        method = "; ".join([model.title, *model.description(), *uncentred])
        whole.add(method)
        by_method.setdefault(_CLUSTERS.sub("", method), {})[column.heading] = None
    if len(by_method) == 1:
        return list(whole if len(whole) == 1 else by_method)
    return [f"{listing(headings, most=len(headings))}: {method}" for method, headings in by_method.items()]


def terms_matching(models: Sequence[Model], names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """The names that each pattern gives in turn. It is a term, a whole factor or a regular expression."""

    def matching(pattern: str) -> list[str]:
        whole = [
            model.columns.names[column]
            for model in models
            for term in model.columns.terms
            if sorted(term.name.split(":")) == sorted(str(pattern).split(":"))
            for column in term.columns
        ]
        try:
            found = [name for name in whole or [pattern] if name in names] or list(
                filter(re.compile(pattern).search, names)
            )
        except (re.error, TypeError):
            found = []
        if not found:
            raise OptionError(f"No term matches {pattern!r}. {suggestion(str(pattern), names)}")
        return found

    return list(dict.fromkeys(name for pattern in patterns for name in matching(pattern)))
