"""The members that the maketables package looks for, to set fits in LaTeX or Word."""

import re
from typing import Any

from lsqkit.errors import OptionError
from lsqkit.model import Model
from lsqkit.report.printable import IN_LATEX, printable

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

# maketables copies names into LaTeX as they are, and asks for them before it knows the format. So each
# special character gets an invisible mark, and its table of symbols says what that pair becomes.
_MARK = "\u2060"
_MARKED = str.maketrans({character: _MARK + character for character in IN_LATEX})
_LEVEL = re.compile(r"(?s)\[.*?\](?=:|$)")


def _inert(text: str) -> str:
    from maketables.symbols import SYMBOLS

    for character, latex in IN_LATEX.items():
        SYMBOLS[_MARK + character] = dict.fromkeys(("html", "docx", "typst", "plain"), character) | {
            "tex": latex
        }
    return printable(text).translate(_MARKED)


class ForMaketables:
    """Lets `maketables.ETable` take a `Fit`."""

    _model: Model

    @property
    def __maketables_coef_table__(self) -> Any:
        from lsqkit.inference import events

        table = events.reported(self._model).drop_nans("estimate")
        terms = [_LEVEL.sub(lambda level: _inert(level[0]), term) for term in table["term"]]
        return table.select(**_COEFFICIENTS).to_pandas().set_axis(terms)

    @property
    def __maketables_var_labels__(self) -> dict[str, str]:
        """The names of variables are made inert here, so that labels=, keep= and drop= still find them."""
        model = self._model
        names = {*model.outputs, *model.absorbed_names}
        for term in model.columns.names:
            names.update(_LEVEL.sub("", term).split(":"))
        names.update(name[2:-1] for name in list(names) if name.startswith("C("))
        return {name: _inert(name) for name in names}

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
            return _inert("; ".join(self._model.description()))
        return tables.statistics(self._model).row(0, named=True).get(_STATISTICS.get(key, key))
