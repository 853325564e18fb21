"""What `RowCounts` says of one fit, for every group at once."""

from dataclasses import dataclass, field

import numpy as np

from lsqkit import _kernel
from lsqkit.batch import Batch
from lsqkit.batch.keys import Codes
from lsqkit.design.formula import FormulaDesign
from lsqkit.numerics.extended import Floats, Indices
from lsqkit.numerics.levels import level_sums, level_totals
from lsqkit.passes.encoder import Sample
from lsqkit.passes.row_counts import RowCounts
from lsqkit.passes.row_options import SUBSET

_DAY = 86_400


@dataclass(frozen=True)
class Tallies:
    """Named arrays with a number for each group, which merge as `sums` or as the `greatest`.

    A least value is kept as the greatest of the negatives. A sum that is absent is 0.
    "low 2" and "high 2" are the ends of the third measured column, and "low" and "high" those of the weights.
    """

    sums: dict[str, Floats] = field(default_factory=dict)
    greatest: dict[str, Floats] = field(default_factory=dict)

    @staticmethod
    def of(design: FormulaDesign, batch: Batch, sample: Sample, groups: Codes, count: int) -> "Tallies":
        """`groups` has the group of each row of the batch, or −1."""
        codes = groups if sample.kept is None else groups[sample.kept]
        sums = {"n": level_totals(sample.counts, codes, count)}
        if sample.kept is not None:
            chosen = np.asarray(batch.columns.get(SUBSET, np.ones(batch.size, bool)))
            unused = np.ones(batch.size, bool)
            unused[sample.kept] = False
            incomplete = np.logical_or.reduce([np.zeros(chosen.sum(), bool), *sample.missing.values()])
            counted = {
                "unused": groups[unused],
                "excluded": groups[~chosen],
                "incomplete": groups[chosen][incomplete],
            }
            counted |= {f"missing {name}": groups[chosen][rows] for name, rows in sample.missing.items()}
            sums |= {name: level_totals(None, own[own >= 0], count) for name, own in counted.items()}
        if sample.counts is not None:
            sums["copies"] = sums["n"] - level_totals(None, codes, count)

        values = design.evaluator(sample.batch)
        numeric = [name for name in design.roles(False) if design.kinds[name] != "label"]
        columns = {name: values.column(name).hi for name in numeric}
        columns |= {name: values.column(name).hi for name in design.output_keys if name in design.kinds}
        columns |= design.derived_outputs(sample.batch)
        ranged = {f" {k}": columns[name] for k, name in enumerate(design.measured)}
        for name, column in columns.items():
            if np.isnan(sample.batch.totals.get(name) or column.sum()):
                sums[f"gaps {name}"] = level_totals(np.isnan(column) * sample.copies, codes, count)
                columns[name] = np.nan_to_num(column)
        if columns:
            totals = level_sums(list(columns.values()), codes, count, sample.counts)
            sums |= {f"total {name}": total for name, total in zip(columns, totals.T, strict=True)}
        if sample.precision is not None:
            sums["log_precision"] = level_totals(np.log(sample.precision) * sample.copies, codes, count)
            ranged[""] = sample.precision
        ends = np.full((len(ranged), count, 2), -np.inf)
        _kernel.range_by_code([(column, None) for column in ranged.values()], codes, ends)
        greatest: dict[str, Floats] = {}
        for k, name in enumerate(ranged):
            greatest |= {f"low{name}": ends[k, :, 0], f"high{name}": ends[k, :, 1]}
        return Tallies(sums, greatest)

    def add(self, more: "Tallies", places: Indices, count: int) -> None:
        """Merge the tallies of the groups at those places, among `count` groups in all."""
        for mine, theirs, merge, empty in (
            (self.sums, more.sums, np.add, 0.0),
            (self.greatest, more.greatest, np.maximum, -np.inf),
        ):
            for name in mine | theirs:
                total = mine.get(name, np.empty(0))
                mine[name] = total = np.append(total, np.full(count - len(total), empty))
                if name in theirs:
                    total[places] = merge(total[places], theirs[name])

    def take(self, groups: Indices) -> "Tallies":
        return Tallies(
            *({name: each[groups] for name, each in part.items()} for part in (self.sums, self.greatest))
        )

    @np.errstate(all="ignore")
    def blurred(self) -> "Tallies":
        """With each range rounded outwards, so that no row's value is kept: by under 1% for a predictor."""
        greatest = {}
        for name, ends in self.greatest.items():
            column = name.partition(" ")[2]
            width = self.greatest[f"low {column}"] + self.greatest[f"high {column}"] if column else 256 * ends
            unit = np.ldexp(1.0, np.frexp(width)[1] - 9)
            greatest[name] = np.fmin(np.where(width != 0, np.ceil(ends / unit) * unit, ends), ends.max())
        return Tallies(self.sums, greatest)

    def extent(self, design: FormulaDesign, groups: int | slice = slice(None)) -> Floats:
        ends = [
            [np.max(self.greatest[f"{end} {k}"][groups]) for k in range(len(design.measured))]
            for end in ("low", "high")
        ]
        return np.asarray(np.array(ends) * [[-1], [1]])

    @property
    def weight_ratio(self) -> Floats | float:
        """Each group's heaviest precision over its lightest."""
        with np.errstate(all="ignore"):
            return self.greatest["high"] / -self.greatest["low"] if "high" in self.greatest else 1.0

    def row_counts(self, group: int, design: FormulaDesign) -> RowCounts:
        own = {name: float(each[group]) for name, each in (self.sums | self.greatest).items()}
        n, copies, unused, excluded, incomplete = (
            int(own.get(name, 0)) for name in ("n", "copies", "unused", "excluded", "incomplete")
        )

        def named(kind: str) -> dict[str, float]:
            return {name.removeprefix(kind): value for name, value in own.items() if name.startswith(kind)}

        seconds = {name: _DAY if kind == "date" else 1 for name, kind in design.kinds.items()}
        return RowCounts(
            n=n,
            read=n - copies + unused,
            incomplete=incomplete,
            weightless=unused - incomplete - excluded,
            excluded=excluded,
            missing={name: int(count) for name, count in named("missing ").items() if count},
            log_precision=own.get("log_precision", 0.0),
            lightest=-own.get("low", -1.0),
            heaviest=own.get("high", 1.0),
            extent=self.extent(design, group),
            notes=(),
            gaps=named("gaps "),
            means={
                name: total / max(n - own.get(f"gaps {name}", 0), 1) * seconds.get(name, 1)
                for name, total in named("total ").items()
                if np.isfinite(total)
            },
        )
