"""The members that the maketables package looks for, to set fits in LaTeX or Word."""

from typing import Any

from lsqkit.errors import OptionError
from lsqkit.model import Model

# Its names for our columns.
_COEFFICIENTS = {
    "b": "estimate",
    "se": "std_error",
    "t": "t",
    "p": "p",
    "ci95l": "conf_low",
    "ci95u": "conf_high",
}
_STATISTICS = {"N": "n", "ll": "loglik", "fvalue": "f_statistic", "rmse": "sigma"}


class ForMaketables:
    """Lets `maketables.ETable` take a `Fit`."""

    _model: Model

    @property
    def __maketables_coef_table__(self) -> Any:
        from lsqkit.inference import tables

        table = tables.coefficients(self._model, 0.95).drop_nans("estimate")
        return table.select("term", **_COEFFICIENTS).to_pandas().set_index("term")

    @property
    def __maketables_depvar__(self) -> str:
        if len(self._model.outputs) > 1:
            raise OptionError("maketables shows one output for each fit. Fit them one at a time.")
        return self._model.outputs[0]

    @property
    def __maketables_fixef_string__(self) -> str:
        return "+".join(self._model.absorbed_names)

    def __maketables_stat__(self, key: str) -> Any:
        from lsqkit.inference import tables

        if key == "se_type":
            return "; ".join(self._model.description())
        return tables.statistics(self._model).row(0, named=True).get(_STATISTICS.get(key, key))
