"""The manual's code runs, its links lead somewhere, and the README shows what the command prints."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from lsqkit.cli.commands import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
pytestmark = pytest.mark.filterwarnings("ignore::lsqkit.LsqkitWarning")


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


def run_commands(page):
    for line in "".join(blocks(page, "sh")).splitlines():
        if match := re.fullmatch(r"(?:uv run )?lsqkit (.*)", line):
            assert not app(shlex.split(match[1]), standalone_mode=False)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_the_code_runs(page, scratch):
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)
    run_commands(page)
    assert "lsqkit" in names or "RidgeCV" in names


def test_the_readme_shows_what_its_command_prints(scratch, capsys):
    run_commands(PAGES[0])
    assert capsys.readouterr().out == blocks(PAGES[0], "text")[0]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert anchor in slugs, anchor
