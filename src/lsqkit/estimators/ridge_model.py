"""What a ridge fit keeps, by whichever route it was solved."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lsqkit.estimators.ridge_path import RidgePath, ridge_fits
from lsqkit.linalg.extended import Floats, column_norms
from lsqkit.linalg.rows import Rows
from lsqkit.model import Penalised, Saved
from lsqkit.option_values import Auto
from lsqkit.passes.dataset import Dataset


@dataclass(frozen=True, kw_only=True)
class Ridge(Penalised):
    """`unit_errors` (p, m) are the standard errors per unit of σ.

    A new row has the prediction error `holdout_sd` · √(1/w + its leverage), where the leverage is known.
    """

    unit_errors: Floats
    loo_rmse: Floats
    holdout_sd: Floats

    @property
    def title(self) -> str:
        return "Ridge" if "ridge" in self.spec else "Least squares of least norm"

    @property
    def std_error(self) -> Floats:
        return self.unit_errors * self.noise_sd

    def errors_at(self, rows: Rows) -> tuple[Floats, Floats]:
        distance = np.zeros((rows.size, len(self.outputs)))
        for whiten, outputs in self.whitenings:
            for at, piece in rows.pieces(whiten.rank):
                distance[at, outputs] = column_norms(whiten(piece).T)[:, None]
        return distance * np.nan, self.holdout_sd * np.hypot(distance, rows.relative_sd)

    def path(self, dataset: Dataset) -> RidgePath:
        return ridge_fits(dataset, self.spec.having(ridge=Auto()))

    def description(self) -> Iterator[str]:
        if self.spec.automatic:
            weighting = self.encoder.weighting
            held_out = (
                f"whole clusters{weighting.origin('cluster')}" if weighting.cluster else "one row at a time"
            )
            yield f"penalty chosen by leaving out {held_out}"
        yield from super().description()

    def saved_fields(self) -> dict[str, Any]:
        own = {"unit_errors": self.unit_errors, "loo_rmse": self.loo_rmse, "holdout_sd": self.holdout_sd}
        return super().saved_fields() | own

    @classmethod
    def restored_fields(cls, saved: Saved) -> dict[str, Any]:
        own = {name: saved.array(name, saved.m) for name in ("loo_rmse", "holdout_sd")}
        return (
            super().restored_fields(saved)
            | own
            | {"unit_errors": saved.array("unit_errors", saved.p, saved.m)}
        )


def holdout_notes(holdout_sd: Floats) -> tuple[str, ...]:
    if np.isnan(holdout_sd).any():
        return ("A row has leverage 1, so there are no leave-one-out errors or prediction intervals.",)
    return ()
