"""From a meat to a covariance.

The effects z = Q'Wy miss their true values by the sum of the rows' scores sᵢ = wᵢ eᵢ qᵢ. A sandwich
estimates their covariance as c Σᵢⱼ Kᵢⱼ sᵢ sⱼ', where Kᵢⱼ says how far two rows may depend on each other and
c corrects for small samples. The sum is the meat. In orthonormal coordinates the bread is the identity.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from lsqkit.model import Regression, Sandwich
from lsqkit.model.satterthwaite import Satterthwaite
from lsqkit.numerics.extended import ROUNDING, Extended, Floats
from lsqkit.numerics.factorization import Factorization
from lsqkit.passes.dataset import Dataset

# A number for one fit, or an array of them for the groups of `fit_by`.
PerFit: TypeAlias = Any
# Products whose eigenvalues are within this ratio leave 10 digits in every variance.
_SAFE_TO_SQUARE = 1e-6
# Eigenvalues this far below 0, beside the largest, are more than rounding.
_NEGATIVE = 1e-12
WAS_INDEFINITE = "had a covariance with negative eigenvalues"


@dataclass(frozen=True, kw_only=True)
class Meat:
    """`products` (m, r, r) is the sum, `correction` is c, and `df` and `label` are the covariance's.

    Take the rows' scores from `regression.influence`, which weights them and divides the residuals by their
    norm. The guard may call the same function again, with noise for residuals. The other fields are optional.

    roots              finds F with F'F = products for each output, where forming the products lost digits.
                       A meat without it may be indefinite.
    noise              the size of a root's entries that may be rounding alone, if that is not `summed_noise`
    most_restrictions  the greatest rank that the meat can have
    groups             how many sums of scores were held for each output, or 0 if each score was only squared
    leverage           a bound on Σⱼ |Kᵢⱼ| hⱼ for every row i, where h is the leverage of the terms. Give it
                       only if the scores are as they stand and Kᵢᵢ = 1. It spares most fits the guard's work.
    expected           the guard's E, if it has a closed form, which spares all that work
    satterthwaite      gives each test its own degrees of freedom
    """

    products: Floats
    correction: float
    df: float
    label: str
    notes: tuple[str, ...] = ()
    roots: Callable[[], list[Extended]] | None = None
    noise: float | None = None
    most_restrictions: float = np.inf
    groups: int = 1
    leverage: float | None = None
    expected: Floats | None = None
    satterthwaite: Satterthwaite | None = None


MeatMethod: TypeAlias = Callable[[Regression, Dataset], Meat]


def sandwich_of(meat: Meat, regression: Regression) -> Sandwich:
    products, notes = meat.products, meat.notes
    if not products.size or np.isnan(products).any():
        roots = list(map(Extended, products))
    elif _are_safe(values := np.linalg.eigvalsh(products)):
        roots = [Extended(np.linalg.cholesky(each).T.copy()) for each in products]
    elif meat.roots:
        roots = meat.roots()
    else:
        if (negative := values[:, 0] < -_NEGATIVE * values[:, -1]).any():
            notes += (f"The {meat.label} {WAS_INDEFINITE}. They are now 0.",)
            products = products.copy()
            for output in np.flatnonzero(negative):
                products[output] += _negative_part(products[output], regression.factorization)
        # As many eigenvalues are now 0 as were not positive. Rounding in them would pass for a tiny variance.
        positive = values > values.shape[1] * ROUNDING * values[:, -1:]
        values, vectors = np.linalg.eigh(products)
        roots = list(map(Extended, np.sqrt(values.clip(0) * positive)[:, :, None] * vectors.mT))

    return assembled(replace(meat, notes=notes), roots, regression)


def assembled(meat: Meat, roots: list[Extended], regression: Regression) -> Sandwich:
    noise = summed_noise(regression.n) if meat.noise is None else meat.noise
    is_empty = regression.norm.all() and all((np.abs(root.hi) < noise).all() for root in roots)
    return Sandwich(
        scale=scale_of(regression.norm, meat.correction, regression.df_resid),
        df=meat.df,
        label=meat.label,
        notes=meat.notes,
        roots=roots,
        noise=noise,
        most_restrictions=0 if is_empty else meat.most_restrictions,
        satterthwaite=meat.satterthwaite,
    )


def scale_of(norm: Floats, correction: PerFit, df_resid: PerFit) -> Floats:
    """What multiplies the root of a meat whose residuals were divided by their `norm`."""
    return np.asarray(norm * np.sqrt(np.where(df_resid > 0, correction, np.nan)))


def summed_noise(n: PerFit) -> PerFit:
    """What is left of a score that is 0, where scores of the usual size 1/√n are summed in float64."""
    return 1e-10 / np.sqrt(n)


def over(numerator: PerFit, df: PerFit) -> PerFit:
    """The ratio, or NaN without degrees of freedom."""
    return numerator / np.where(df > 0, df, np.nan)


def _are_safe(eigenvalues: np.ndarray) -> bool:
    return bool((eigenvalues[:, 0] > _SAFE_TO_SQUARE * eigenvalues[:, -1]).all())


def _negative_part(meat: Floats, factorization: Factorization) -> Floats:
    """What must join a meat to raise the negative eigenvalues of the coefficients' covariance to 0.

    This is the remedy of Cameron, Gelbach and Miller (2011).
    """
    # With the largest variances first, LAPACK also finds the small eigenvalues of columns in other units.
    order = np.argsort(-np.abs(factorization.sensitivity.hi).max(axis=1))
    sensitivity = factorization.sensitivity.hi[order]
    values, vectors = np.linalg.eigh(sensitivity @ meat @ sensitivity.T)
    root = factorization.working_columns.user_columns(factorization.cholesky.root).hi[:, order]
    part = root @ (vectors * np.sqrt(-values.clip(max=0)))
    return np.asarray(part @ part.T)


def triangular_root(rows: Floats) -> Floats:
    """A square R with R'R equal to the cross products of the rows, found without forming them."""
    missing = max(rows.shape[1] - len(rows), 0)
    return np.pad(np.linalg.qr(rows, mode="r"), ((0, missing), (0, 0)))
