"""Everything that a saved model can be asked, in a form that can be stored beside it.

`python tests/saved_answers.py` writes the files and the answers of a new format version.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import polars as pl

import lsqkit
from lsqkit.storage.document import VERSION

SAVED = Path(__file__).parent / "saved"
DATA = pl.read_csv(SAVED / "data.csv").with_row_index("t")
DATA = DATA.with_columns(patchy=pl.when(pl.col("t") % 4 > 0).then("z"))
DATA = DATA.with_columns(year=pl.col("t") % 4 + 1, cohort=pl.col("t") // 4 % 4)
# A formula and its options, for each kind of model and each part of the format.
MODELS = {
    "bases": ("y ~ ns(x, 3) + g + poly(z, 2) + cut(u, 2) + offset(log(w))", {"subset": "x > 1.2"}),
    "powers": ("y + y2 ~ x + x^2 + x^3 + C(c, ref=2)", {"weights": "1 / x^2", "se": "hc3"}),
    "known": ("y + y2 ~ g:h", {"noise_cov": [[2, 1], [1, 3]], "aliased": "min_norm", "counts": "c"}),
    "ridge": ("y + y2 ~ x + g", {"ridge": "auto", "standardize": True, "penalty_factor": {"x": 2}}),
    "dual": ("y ~ x * z * g", {"ridge": 1.0}),
    "lasso": ("y ~ x + z + u", {"lasso": "auto", "ridge": 1.0, "bounds": {"x": (0, 1.5)}}),
    "updatable": ("y ~ x + z + u", {"lasso": 5.0, "updatable": True}),
    "one_se": ("y ~ x + rbf(z, u, df=5)", {"lasso": "1se"}),
    "constrained": ("y ~ x + z + u", {"constraints": ["x + z = 1", "u <= 5"], "se": "hc1"}),
    "absorbed": ("y + y2 ~ x + z | id + g:h[u]", {"cluster": ["id", "c"]}),
    "instrumented": ("y ~ x | h | y2 ~ z + g", {"se": "hc1"}),
    "cr2": ("y + y2 ~ x + g", {"cluster": "id", "se": "cr2"}),
    "cr3": ("y ~ x + z | h", {"cluster": "id", "se": "cr3"}),
    "conley": ("y ~ x + g", {"se": "conley", "location": ["z", "u"], "cutoff": 15}),
    "lags": ("y ~ lag(x) + diff(z)", {"time": "t", "se": "hac"}),
    "huber": ("y + y2 ~ x + g", {"loss": "huber"}),
    "ar1": ("y + y2 ~ x + g", {"correlation": "ar1", "time": "t"}),
    "row_cov": ("y ~ x + g", {"row_cov": 0.5 ** abs(np.arange(len(DATA))[:, None] - np.arange(len(DATA)))}),
    "bayesian": ("y + y2 ~ x + z + g", {"prior_sd": "auto"}),
    "smooth": ("y + y2 ~ g + s(x, k=6, by=h) + s(z, k=5, period=4, penalty=2)", {"weights": "w"}),
    "gaps": ("y ~ g + is.na(patchy) + ifelse(is.na(patchy), 0, patchy) + i(h, x)", {"cluster": "g^id"}),
    "events": ("y ~ x + sunab(cohort, year) | cohort + year", {"weights": "w"}),
    "groups_alone": ("y ~ x | id", {"by": "h"}),
    "groups": ("y ~ x + z", {"by": "g", "se": "hc1"}),
}


def rows_of(name):
    if name == "arrays":
        return [DATA["x", "z"], DATA["y"]]
    if name == "wide_lasso":
        return [np.cos(np.outer(DATA["x"][:3], np.arange(2100))), DATA["y"][:3]]
    if name == "least_norm":
        return [np.cos(np.outer(DATA["x"][:3], np.arange(1001))), DATA["y"][:3]]
    return [DATA.head(9) if name == "dual" else DATA]


def answers(path):
    fit, rows = lsqkit.load(path), rows_of(path.stem)
    questions = {
        "coefficients": lambda: fit.coefficients().head(40),
        "statistics": lambda: fit.statistics(),
        "predict": lambda: fit.predict(rows[0]),
    }
    if isinstance(fit, lsqkit.Fit):
        questions |= {
            "intervals": lambda: fit.intervals(rows[0]).head(12),
            "diagnostics": lambda: fit.diagnostics(*rows).head(12),
            "anova": fit.anova,
            "manova": fit.manova,
            "vif": fit.vif,
            "residual_cov": lambda: fit.residual_cov,
            "scalars": lambda: np.hstack([fit.loglik, fit.digits, fit.ridge, fit.lasso, fit.df_resid]),
            "update": lambda: fit.update(*rows).coefficients().head(40),
            "effects": fit.effects,
            "smooths": fit.smooths,
            "event_study": fit.event_study,
            "instrument_tests": fit.instrument_tests,
            "first_stage": fit.first_stage,
        }
        if "g[b]" in fit.terms:
            questions["pairwise"] = lambda: fit.pairwise("g", adjust="none")
            questions["means"] = lambda: fit.means("g")
    found = {"notes": {"text": fit.notes}}
    for name, question in questions.items():
        try:
            answer = question()
        except lsqkit.OptionError:
            continue
        is_table = isinstance(answer, pl.DataFrame)
        found[name] = answer.to_dict(as_series=False) if is_table else {"values": answer.ravel().tolist()}
    return found


def freeze():
    folder, stored = SAVED / f"v{VERSION}", SAVED / "answers" / f"v{VERSION}"
    folder.mkdir()
    stored.mkdir()
    for name, (formula, options) in MODELS.items():
        fit = lsqkit.fit_by if "by" in options else lsqkit.fit
        fit(formula, *rows_of(name), **options).save(folder / f"{name}.json")
    lsqkit.fit_arrays(*rows_of("arrays")).save(folder / "arrays.json")
    lsqkit.fit_arrays(*rows_of("least_norm"), aliased="min_norm").save(folder / "least_norm.json")
    lsqkit.fit_arrays(*rows_of("wide_lasso"), lasso=0.1).save(folder / "wide_lasso.json")
    for path in folder.iterdir():
        (stored / path.name).write_text(json.dumps(answers(path)) + "\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", lsqkit.LsqkitWarning)
    freeze()
