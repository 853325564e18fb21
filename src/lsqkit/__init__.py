"""Linear least squares to every digit, at any number of rows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lsqkit.errors import (
    DataError,
    FormulaError,
    LimitError,
    LsqkitError,
    LsqkitWarning,
    ModelFileError,
    OptionError,
    SolveError,
)

if TYPE_CHECKING:
    from lsqkit.api import fit, fit_arrays, load
    from lsqkit.many.each import fit_each
    from lsqkit.many.fits import GroupFits, fit_by
    from lsqkit.many.rolling import rolling
    from lsqkit.report.plots.many import plot_rolling
    from lsqkit.report.plots.penalties import plot_bias_variance, plot_path
    from lsqkit.result import Fit
    from lsqkit.selection.comparison import compare
    from lsqkit.selection.decomposition import bias_variance
    from lsqkit.selection.paths import lasso_path, ridge_path
    from lsqkit.selection.stepwise import stepwise
    from lsqkit.selection.together import anova, table

__version__ = "0.3.0"
__all__ = [
    "DataError",
    "Fit",
    "FormulaError",
    "GroupFits",
    "LimitError",
    "LsqkitError",
    "LsqkitWarning",
    "ModelFileError",
    "OptionError",
    "SolveError",
    "anova",
    "bias_variance",
    "compare",
    "fit",
    "fit_arrays",
    "fit_by",
    "fit_each",
    "lasso_path",
    "load",
    "plot_bias_variance",
    "plot_path",
    "plot_rolling",
    "ridge_path",
    "rolling",
    "stepwise",
    "table",
]

# Each name is imported on first use, so that `import lsqkit` costs next to nothing.
_HOMES = {
    "fit": "api",
    "fit_arrays": "api",
    "load": "api",
    "Fit": "result",
    "fit_by": "many.fits",
    "fit_each": "many.each",
    "GroupFits": "many.fits",
    "rolling": "many.rolling",
    "compare": "selection.comparison",
    "anova": "selection.together",
    "table": "selection.together",
    "bias_variance": "selection.decomposition",
    "stepwise": "selection.stepwise",
    "lasso_path": "selection.paths",
    "ridge_path": "selection.paths",
    "plot_bias_variance": "report.plots.penalties",
    "plot_path": "report.plots.penalties",
    "plot_rolling": "report.plots.many",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "sklearn":
            return import_module("lsqkit.sklearn")
        if name not in _HOMES:
            raise AttributeError(f"module 'lsqkit' has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module(f"lsqkit.{_HOMES[name]}"), name))


def __dir__() -> list[str]:
    return __all__
