"""Everything that a saved model can be asked, in a form that can be stored beside it."""

from pathlib import Path

import numpy as np
import polars as pl

import lsqkit

SAVED = Path(__file__).parent / "saved"


def answers(path):
    fit, data = lsqkit.load(path), pl.read_csv(SAVED / "data.csv")
    rows = [data.head(9) if path.stem == "dual" else data]
    if path.stem == "arrays":
        rows = [data["x", "z"], data["y"]]
    questions = {
        "coefficients": fit.coefficients,
        "statistics": fit.statistics,
        "predict": lambda: fit.predict(rows[0]),
        "intervals": lambda: fit.intervals(rows[0]).head(12),
        "diagnostics": lambda: fit.diagnostics(*rows).head(12),
        "anova": fit.anova,
        "manova": fit.manova,
        "vif": fit.vif,
        "residual_cov": lambda: fit.residual_cov,
        "scalars": lambda: np.hstack([fit.loglik, fit.digits, fit.ridge, fit.lasso, fit.df_resid]),
        "update": lambda: fit.update(*rows).coefficients(),
    }
    found = {"notes": {"text": fit.notes}}
    for name, question in questions.items():
        try:
            answer = question()
        except lsqkit.OptionError:
            continue
        is_table = isinstance(answer, pl.DataFrame)
        found[name] = answer.to_dict(as_series=False) if is_table else {"values": answer.ravel().tolist()}
    return found
