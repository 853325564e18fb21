"""The HTML page and the notebook's summary."""

import base64
import datetime
import re
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso, Ridge

import lsqkit
from lsqkit.predict.new_data import DIAGNOSING, new_rows

NAMES = ["<script>", "$5 to $_10", "[/bold]", "_hidden", "=1+1", '"><img src=x>']


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts += [text] * bool(text.strip())

    @property
    def pictures(self):
        return [attributes for tag, attributes in self.tags if tag == "img"]


def test_the_page_is_self_contained_and_names_stay_text(data, tmp_path):
    data |= {"g": np.resize(NAMES, 40), "</title><script>": data["y"]}
    data["x"][0] = np.nan
    lsqkit.fit("`</title><script>` ~ 0 + g + x", data).report(data, tmp_path / "fit.html")
    html = (tmp_path / "fit.html").read_text(encoding="utf-8")
    page = Page(html)
    assert {f"g[{name}]" for name in NAMES} <= set(page.texts)
    assert any(text.startswith("Dropped 1 row") for text in page.texts)
    assert not {"script", "link", "iframe", "object", "a"} & {tag for tag, _ in page.tags}
    assert not re.search(r"://|url\(|@import|href=", html)
    assert len(page.pictures) == 7 and len(html) < 1_000_000
    for picture in page.pictures:
        assert base64.b64decode(picture["src"].removeprefix("data:image/png;base64,")).startswith(b"\x89PNG")


def test_the_page_is_fit_to_hand_on(data, tmp_path):
    table = pl.DataFrame({"the y": data["y"], "dose (mg)": data["x"], "g": ["a", "b", "null", "a"] * 10})
    table.write_csv(tmp_path / "trial.csv")
    fit = lsqkit.fit("`the y` ~ log(`dose (mg)`) + g", tmp_path / "trial.csv")
    asked = {"anova": 3, "vif": True, "test": "g[b] = 0", "means": "g", "pairwise": "g"}
    fit.report(tmp_path / "trial.csv", tmp_path / "fit.html", title="Trial <4>", **asked)
    text = " ".join(Page((tmp_path / "fit.html").read_text(encoding="utf-8")).texts)
    assert f"trial.csv · {datetime.date.today()} · lsqkit {lsqkit.__version__}" in text
    assert f"the y = {fit.coef[0]:#.6g} + {fit.coef[1]:#.6g} × log(dose (mg))" in text
    assert all(words in text for words in ("Trial <4>", "Type 3", "GVIF", "Test of g[b] = 0", "a - b"))
    assert f"{fit.means('g')['estimate'][0]:.3f}" in text
    assert "`" not in text and "na_values" in "".join(fit.notes) and "na_values" not in text


def test_a_penalised_fit_gets_its_path(data, tmp_path):
    lsqkit.fit("y ~ x + z", data, ridge="auto").report(data, tmp_path / "fit.html")
    pictures = Page((tmp_path / "fit.html").read_text(encoding="utf-8")).pictures
    assert [picture["alt"] for picture in pictures[-2:]] == ["Coefficients along the path", "Held-out error"]


@pytest.mark.parametrize("columns", [3, 30])
@pytest.mark.parametrize(("kind", "peer"), [("ridge", Ridge(4)), ("lasso", Lasso(4 / 20, tol=1e-12))])
def test_the_path_passes_through_the_fit(kind, peer, columns):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(20, columns)), rng.normal(size=(20, 2))
    model = lsqkit.fit_arrays(X, Y, **{kind: [1, 4]})._model
    (trace,) = model.path(new_rows(model.encoder, X, Y, {}, DIAGNOSING)).traces([1], None, np.array([4.0]))
    peer.fit(X, Y[:, 1])
    assert trace.kind == kind
    assert_allclose(trace.coef[:, trace.penalties == 4].ravel(), [peer.intercept_, *peer.coef_], atol=1e-8)


def test_a_failed_report_leaves_the_old_one(data, tmp_path):
    (tmp_path / "fit.html").write_text("old")
    with pytest.raises(lsqkit.DataError, match="no rows"):
        lsqkit.fit("y ~ x", data).report({"x": [np.nan], "y": [1.0]}, tmp_path / "fit.html")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_notebook_summary_has_the_numbers_and_styles_only_itself(data):
    html = lsqkit.fit("y ~ x", data)._repr_html_()
    texts, peer = Page(html).texts, sm.OLS(data["y"], sm.add_constant(data["x"])).fit()
    estimate, error = texts[texts.index("x") + 1 :][:2]
    assert_allclose([float(estimate), float(error)], [peer.params[1], peer.bse[1]], rtol=1e-3)
    rules = re.findall(r"([^{}]+)\{", re.search("<style>(.*)</style>", html, re.DOTALL)[1])
    assert rules and all(part.split()[0] == ".lsqkit" for rule in rules for part in rule.split(","))


def test_the_summary_needs_no_matplotlib_and_plots_no_pyplot():
    script = """
import sys, lsqkit
fit = lsqkit.fit_arrays([1, 2, 3], [1, 3, 2])
fit._repr_html_()
print("matplotlib" in sys.modules)
fit.plot_coefficients()
print("matplotlib.pyplot" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "False"]


def test_group_fits_show_in_a_notebook_with_their_keys_as_text(data):
    data |= {"<b>": np.resize(NAMES, 40), "<i>": data["x"]}
    page = Page(lsqkit.fit_by("y ~ `<i>`", data, "<b>")._repr_html_())
    assert {*NAMES, "<b>", "<i>"} <= set(page.texts)
    assert not {"script", "img", "b", "i"} & {tag for tag, _ in page.tags}
    slope = float(page.texts[page.texts.index(NAMES[0]) + 3])
    assert_allclose(slope, np.polyfit(data["x"][::6], data["y"][::6], 1)[0], rtol=1e-3)


def test_decimal_points_line_up(data):
    fit = lsqkit.fit("y ~ I(x / 100) + I(z * 1e9)", data)
    lines = fit.summary(width=100).splitlines()[5:8]
    assert len({tuple(point.start() for point in re.finditer(r"\.", line)) for line in lines}) == 1
    assert lines[0].count(".") == 6 and max(map(len, fit.summary(width=70).splitlines())) <= 70
    found = re.findall(r'--before: (\d+)ch; --after: (\d+)ch">(.*?)</td>', fit._repr_html_())
    cells = [" " * int(before) + cell + " " * int(after) for before, after, cell in found]
    assert all(len({(cell.index("."), len(cell)) for cell in cells[k::6]}) == 1 for k in range(6))
