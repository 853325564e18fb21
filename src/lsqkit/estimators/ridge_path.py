"""All the ridge fits of one design: its spectrum, and its leave-one-out errors at any penalties."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lsqkit.errors import DataError, OptionError
from lsqkit.estimators.base import blas_threads_for, penalty_scale, summed
from lsqkit.estimators.ordinary import unpenalised
from lsqkit.linalg.dual import Dual, decompose
from lsqkit.linalg.extended import Extended, Floats, column_norms
from lsqkit.linalg.holdout import Components, cluster_errors, compressed, row_errors
from lsqkit.linalg.influence import Influence
from lsqkit.linalg.search import lowest
from lsqkit.linalg.solve import Problem
from lsqkit.linalg.spectrum import Spectrum, tall_spectrum
from lsqkit.linalg.wide import wide_problem
from lsqkit.linalg.working_columns import WorkingColumns, working_moments
from lsqkit.model.penalised import Trace
from lsqkit.option_values import Auto
from lsqkit.passes.clusters import held_out_errors
from lsqkit.passes.dataset import Dataset
from lsqkit.passes.encoder import Encoder
from lsqkit.passes.gather import Gathered, gather
from lsqkit.passes.learning import learned
from lsqkit.passes.row_counts import RowCounts
from lsqkit.passes.sums import Sums
from lsqkit.spec import Spec


@dataclass(frozen=True)
class RidgePath:
    """`holdout(ridges)` gives the sums of `row_errors`, in squared `unit`s. Wide designs have a `dual`."""

    encoder: Encoder
    row_counts: RowCounts
    working_columns: WorkingColumns
    scale: Floats
    spectrum: Spectrum
    unit: Floats
    holdout: Callable[[Floats], Floats]
    dual: Dual | None = None
    rows: Components | None = None

    def traces(self, outputs: Sequence[int], given: Floats | None, also: Floats) -> Iterator[Trace]:
        spectrum, n = self.spectrum, self.row_counts.n
        ridges = np.union1d(spectrum.grid(), also) if given is None else given
        loo_mse = self.holdout(ridges)[0] * self.unit**2 / n
        df_resid = n - len(spectrum.values) + spectrum.shares(ridges).sum(axis=0)
        gcv = n * spectrum.rss(ridges) / np.where(df_resid > 0, df_resid, np.nan)[:, None] ** 2
        for k in outputs:
            columns = {"ridge": ridges, "df": spectrum.df(ridges), "loo_mse": loo_mse[:, k], "gcv": gcv[:, k]}
            coef = self.working_columns.to_user(Extended(spectrum.path(k, ridges))).hi
            yield Trace(self.encoder.design.outputs[k], columns, self.encoder.columns.names, coef)

    def choose(self, auto: Auto) -> tuple[Floats, Floats, tuple[str, ...]]:
        """Each output's best penalty, (2, m) root mean holdout errors there, and any notes."""
        ridges = self.spectrum.grid() if auto.candidates is None else auto.candidates
        if auto.candidates is None:
            chosen, errors = lowest(ridges, self.holdout)
        else:
            errors = self.holdout(ridges)
            scores = np.nan_to_num(errors[0] * self.unit**2, nan=np.inf)
            best = (
                np.full(len(self.unit), scores.sum(axis=1).argmin()) if auto.shared else scores.argmin(axis=0)
            )
            chosen, errors = ridges[best], errors[:, best, np.arange(len(best))]
        if np.isnan(errors[0]).any():
            what = "clusters" if self.encoder.weighting.cluster else "rows"
            raise OptionError(f'ridge="auto" needs at least 2 {what} to hold out.')
        flat = auto.candidates is None and (chosen == ridges[-1]).any()
        notes = ("The largest penalty tried did best: the terms do not help to predict.",) if flat else ()
        return chosen, np.sqrt(errors / self.row_counts.n) * self.unit, notes


def ridge_fits(dataset: Dataset, spec: Spec) -> RidgePath:
    """By whichever route suits the design's shape."""
    encoder = learned(dataset.encoder, dataset.passes, centre_powers=False)
    if gathered := gather(encoder, dataset.passes):
        return wide_path(gathered, spec)
    dataset, sums = summed(replace(dataset, encoder=encoder), spec)
    with blas_threads_for(sums.row_counts, sums.moments.width):
        return tall_path(dataset, sums, spec)


def _unit(spectrum: Spectrum) -> Floats:
    norm = np.hypot(spectrum.floor, column_norms(spectrum.effects[np.isfinite(spectrum.values)]))
    return np.where(norm > 0, norm, 1.0)


def tall_path(dataset: Dataset, sums: Sums, spec: Spec) -> RidgePath:
    encoder, row_counts, moments = dataset.encoder, sums.row_counts, sums.moments
    scale = penalty_scale(moments, encoder.columns, spec)
    working, working_columns = working_moments(
        moments, encoder.columns.layout, not spec["penalize_intercept"]
    )
    estimate = unpenalised(Problem(working, working_columns, row_counts.n), row_counts, dataset)
    spectrum, whitening = tall_spectrum(estimate.factorization, scale, estimate.solution.residuals.norm)
    influence = Influence(whitening, estimate.solution.predict, _unit(spectrum))

    def holdout(ridges: Floats) -> Floats:
        shares, effects = spectrum.shares(ridges), spectrum.effects / influence.unit
        if encoder.weighting.cluster is None:
            return dataset.total(partial(influence.path_errors, shares, effects), "Cross-validating")
        return held_out_errors(dataset, influence, shares, effects)

    return RidgePath(encoder, row_counts, working_columns, scale, spectrum, influence.unit, holdout)


def wide_path(gathered: Gathered, spec: Spec) -> RidgePath:
    layout = gathered.encoder.columns.layout
    wide = wide_problem(gathered.parts, layout, not spec["penalize_intercept"], spec["standardize"])
    if not np.isfinite(wide.norms).all():
        raise DataError("A column is too large for the dual: its squares overflow. Rescale it.")
    ridges = spec["ridge"].candidates if isinstance(spec["ridge"], Auto) else spec["ridge"]
    dual = decompose(wide, 0.0 if ridges is None else float(ridges.min()))
    spectrum, left = dual.spectrum(), dual.left_with_constant
    unit = _unit(spectrum)

    counts = wide.counts
    copies = np.ones(len(left)) if counts is None else counts
    rows = Components(left / np.sqrt(copies)[:, None], np.zeros_like(wide.outputs), 1 - 1 / copies, counts)

    def holdout(ridges: Floats) -> Floats:
        shares, effects = spectrum.shares(ridges), spectrum.effects / unit
        if gathered.clusters is None:
            return row_errors(rows, shares, effects)
        return cluster_errors(
            *compressed(np.hstack([left, rows.residuals]), gathered.clusters), shares, effects
        )

    working_columns = WorkingColumns(layout, wide.shift)
    return RidgePath(
        gathered.encoder,
        gathered.row_counts,
        working_columns,
        wide.scale,
        spectrum,
        unit,
        holdout,
        dual,
        rows,
    )
