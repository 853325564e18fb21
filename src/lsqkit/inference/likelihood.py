"""The normal log-likelihood. Row i has covariance Σ / wᵢ, with Σ known or at its maximum."""

import numpy as np

from lsqkit.numerics.extended import Floats


def marginal(norm: Floats, n: Floats | int, log_precision: Floats | float, known_sd: Floats | None) -> Floats:
    """Of each output alone, from the norm of its weighted residuals."""
    with np.errstate(divide="ignore", over="ignore"):
        sd = norm / np.sqrt(n) if known_sd is None else known_sd
        misfit = n if known_sd is None else (norm / known_sd) ** 2
        return np.asarray((log_precision - misfit) / 2 - n * (np.log(2 * np.pi) / 2 + np.log(sd)))


def dependence(norm: Floats, correlation: Floats, n: int, df_resid: float, known: Floats | None) -> float:
    """What the covariance between outputs adds to the sum of their marginal log-likelihoods."""
    if known is None:
        sign, log_determinant = np.linalg.slogdet(correlation)
        return -n / 2 * float(log_determinant) if sign > 0 and len(norm) <= max(df_resid, 1) else np.inf
    sd = np.sqrt(known.diagonal())
    known_correlation = known / sd / sd[:, None]
    products = correlation * np.outer(norm / sd, norm / sd)
    misfit = np.trace(np.linalg.solve(known_correlation, products)) - np.trace(products)
    return -float(n * np.linalg.slogdet(known_correlation)[1] + misfit) / 2
