"""A fit as HTML: the summary for a notebook, and a page that holds the plots too."""

import os
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from lsqkit.atomic import replacing
from lsqkit.model import Model
from lsqkit.passes.dataset import Dataset
from lsqkit.report.printable import printable
from lsqkit.report.summary import Summary, summarise

# A page has room to list more terms than a terminal, though not those of many outputs.
_MOST_TERMS, _MOST_OUTPUTS = 500, 4


@cache
def _templates() -> Environment:
    return Environment(
        loader=PackageLoader("lsqkit.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )


def as_html(summary: Summary) -> str:
    """A fragment whose styles reach nothing outside it."""
    return _templates().get_template("summary.html").render(summary=summary)


def summary_html(model: Model) -> str:
    return as_html(summarise(model))


def write_report(model: Model, dataset: Dataset, path: str | os.PathLike[str]) -> None:
    """One file, with no scripts and nothing to fetch."""
    # Imported here so that showing a fit in a notebook never waits for matplotlib.
    from lsqkit.report.galleries import galleries

    full = len(model.columns.names) <= _MOST_TERMS and len(model.outputs) <= _MOST_OUTPUTS
    with replacing(path) as draft:
        content = {"summary": summarise(model, full), "galleries": list(galleries(model, dataset))}
        draft.write_text(_templates().get_template("page.html").render(content), encoding="utf-8")
