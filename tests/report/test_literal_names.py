"""Names that mean something to HTML, mathtext or a legend stay text."""

import io
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

import lsqkit

NAMES = ["<script>", "$5 to $_10", "[/bold]", "_hidden", "=1+1"]


def lettering(figure):
    """The text in the figure as it is saved. Mathtext would be split into glyphs, or fail to parse."""
    saved = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(saved, format="svg")
    return {element.text for element in ElementTree.fromstring(saved.getvalue()).findall(".//{*}text")}


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return {name: rng.normal(size=20) for name in [*NAMES, "y"]} | {"g": NAMES * 4}


def test_columns_and_levels_as_terms(table):
    assert lettering(lsqkit.fit("y ~ . - g", table).plot_coefficients()) >= set(NAMES)
    assert lettering(lsqkit.plot_path(lsqkit.ridge_path("y ~ . - g", table))) >= set(NAMES)
    assert lettering(lsqkit.fit("y ~ 0 + g", table).plot_coefficients()) >= {f"g[{name}]" for name in NAMES}


def test_outputs_and_axes(table):
    outputs = " + ".join(f"`{name}`" for name in NAMES)
    assert lettering(lsqkit.fit(f"{outputs} ~ y", table).plot_coefficients()) >= set(NAMES)
    for formula in "`$5 to $_10` + y ~ `_hidden`", "`_hidden` ~ `$5 to $_10`":
        assert lettering(lsqkit.fit(formula, table).plot(table)) >= {"$5 to $_10", "_hidden"}


@pytest.mark.parametrize("ridge", [None, [1, 2]])
def test_formulas(table, ridge):
    found = lsqkit.bias_variance("y ~ `$5 to $_10`", table, truth="`=1+1`", sigma=1, ridge=ridge)
    assert "y ~ $5 to $_10" in lettering(lsqkit.plot_bias_variance(found))
