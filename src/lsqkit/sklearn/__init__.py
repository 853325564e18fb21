"""scikit-learn estimators: thin wrappers that expose the `Fit` as `fit_`.

Parameters that choose or tune a solver are accepted, so that existing code runs. The exact solution
satisfies any of them.
"""

from importlib.util import find_spec

if not find_spec("sklearn"):
    raise ImportError('lsqkit.sklearn needs scikit-learn. Install it with: pip install "scikit-learn>=1.7"')

from lsqkit.sklearn.classifiers import RidgeClassifier, RidgeClassifierCV
from lsqkit.sklearn.lasso import ElasticNet, ElasticNetCV, Lasso, LassoCV
from lsqkit.sklearn.linear import LinearRegression
from lsqkit.sklearn.ridge import Ridge, RidgeCV

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
    "RidgeClassifierCV",
]
