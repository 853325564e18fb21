"""The confidence set of Anderson and Rubin (1949), which holds however weak the instruments are.

It has each β for which Wald's test finds that the k instruments explain nothing of y − βd. Their effects g on
y − βd are linear in β, and their covariance V is quadratic, so three regressions give both for every β. The
set ends where g'V⁻¹g = k F, for the critical value F. There k F V − gg' is singular, which makes the ends
the eigenvalues of a quadratic pencil (Tisseur and Meerbergen, 2001).
"""

from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl
from scipy import linalg, stats

from lsqkit.absorbed import with_leverages
from lsqkit.covariance import choose_covariance
from lsqkit.covariance.sandwich import WAS_INDEFINITE
from lsqkit.errors import OptionError, warn
from lsqkit.estimators.instrumented import Tests, fit
from lsqkit.inference.distributions import check_level
from lsqkit.inference.instruments import instrumented
from lsqkit.model import Model
from lsqkit.numerics.extended import Extended, Floats, column_norms
from lsqkit.passes.dataset import Dataset
from lsqkit.predict.fitted_rows import check_fitted

_REQUEST = "anderson_rubin()"


def anderson_rubin(model: Model, dataset: Dataset, level: float) -> pl.DataFrame:
    model = instrumented(model)
    check_level(level)
    if model.instrumented > 1:
        raise OptionError(f"{_REQUEST} needs one instrumented term, and this fit has {model.instrumented}.")
    check_fitted(model, dataset, _REQUEST)
    dataset = with_leverages(dataset) if model.spec["se"] in ("hc2", "hc3") else dataset
    sandwich, stages = choose_covariance(dataset, model.spec), fit(dataset, model.spec).stages
    assert stages is not None
    tests = Tests(model, stages, partial(sandwich, dataset) if sandwich else None)

    # With β = estimate + step · x, the effects and their covariance have terms of like size in x.
    given, m = int(stages.kept[: stages.exogenous].sum()), len(model.outputs)
    units = np.where(model.solution.residuals.norm > 0, model.solution.residuals.norm, 1.0)
    steps = units / column_norms(stages.root.hi[given:, -1:])
    outputs = np.concatenate([np.arange(m), np.full(m, -1), np.arange(m)])
    weights = np.concatenate([-model.coef[-1], steps, steps - model.coef[-1]])
    reduced, covariance = tests.on_instruments(outputs, weights[None])
    if any(WAS_INDEFINITE in note for note in covariance.notes):
        raise OptionError(f"{_REQUEST} has no exact method here: the {covariance.label} {WAS_INDEFINITE}.")
    cholesky = reduced.factorization.cholesky
    directions, effects = np.eye(cholesky.rank)[given:], cholesky.effects.hi[given:]
    f, df = covariance.f_test(directions, effects)

    rows = []
    for k, output in enumerate(model.outputs):
        pieces, count, unit = [(np.nan, np.nan)], len(effects), units[k]
        if np.isnan(f[k]):
            warn(f"This fit cannot give the variance that {_REQUEST} needs: {output} has null limits.")
        else:
            loadings = [covariance.loadings(Extended(directions), k + each) / unit for each in (0, m, 2 * m)]
            variances, values = [each @ each.T for each in loadings], effects[:, [k, k + m]].T / unit
            # Hotelling's F is Wald's, scaled.
            scale = (df[k] + count - 1) / df[k] if model.df_differ else 1.0
            pieces = _pieces(values, variances, count * scale * stats.f.ppf(level, count, df[k]))
        if not pieces:
            warn(f"The confidence set for {output} is empty: the instruments reject every value.")
        rows += [
            (output, model.columns.names[-1], *(model.coef[-1, k] + steps[k] * np.array(ends)))
            for ends in pieces
        ]
    schema = {"output": pl.String, "term": pl.String, "conf_low": pl.Float64, "conf_high": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row").fill_nan(None)


def _pieces(effects: Floats, variances: list[Floats], bound: float) -> list[tuple[float, float]]:
    """Where g'V⁻¹g ≤ bound for g = a − xb, from the `effects` a and b and the variances of a, b and a + b."""
    (a, b), (of_a, of_b, of_sum) = effects, (bound * each for each in variances)
    constant, square = of_a - np.outer(a, a), of_b - np.outer(b, b)
    linear = of_a + of_b - of_sum + np.outer(a, b) + np.outer(b, a)
    zero, one = np.zeros_like(square), np.eye(len(a)) * np.abs(of_a).max()
    roots = linalg.eigvals(
        np.block([[zero, one], [-constant, -linear]]), np.block([[one, zero], [zero, square]])
    )
    ends = np.concatenate(
        [[-np.inf], np.unique(roots[np.isfinite(roots) & (roots.imag == 0)].real), [np.inf]]
    )

    pieces: list[tuple[float, float]] = []
    for low, high in pairwise(ends):
        x = np.tan((np.arctan(low) + np.arctan(high)) / 2)
        if np.linalg.eigvalsh(constant + x * linear + x**2 * square)[0] >= 0:
            pieces.append((pieces.pop()[0] if pieces and pieces[-1][1] == low else low, high))
    return pieces
