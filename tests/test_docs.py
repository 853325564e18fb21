"""The manual's code runs, its links lead somewhere, and it shows what its examples print."""

import re
import shlex
import shutil
from pathlib import Path

import polars as pl
import pytest
from typer.main import get_command

import lsqkit
from lsqkit.cli.commands import app
from lsqkit.options import OPTIONS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
pytestmark = pytest.mark.filterwarnings("ignore::lsqkit.LsqkitWarning")


def blocks(page):
    """(language, code, what the next block says that it prints)"""
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [
        (language, code, after[1] if after[0] == "text" else None)
        for (language, code), after in zip(found, [*found[1:], ("", "")], strict=False)
        if language in ("python", "sh")
    ]


def run_commands(code):
    for line in code.splitlines():
        if match := re.fullmatch(r"(?:uv run (?:--no-dev )?)?lsqkit (.*)", line):
            assert not app(shlex.split(match[1]), standalone_mode=False)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """A page may set polars' options for printing, which end with it."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    with pl.Config():
        yield


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_the_examples_run_and_print_what_is_shown(page, scratch, capsys):
    names = {}
    for language, code, shown in blocks(page):
        exec(code, names) if language == "python" else run_commands(code)
        printed = capsys.readouterr().out
        if shown is not None:
            assert [line.rstrip() for line in printed.splitlines()] == shown.splitlines()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert anchor in slugs, anchor


def test_the_reference_has_every_public_name():
    pages = [
        page for page in PAGES if "reference" in page.relative_to(ROOT).as_posix() or page.stem == "files"
    ]
    code = re.findall("`(.+?)`", " ".join(page.read_text(encoding="utf-8") for page in pages))
    members = [name for kind in (lsqkit.Fit, lsqkit.GroupFits) for name in vars(kind) if name[0] != "_"]
    commands = get_command(app).commands
    flags = {flag for each in commands.values() for own in each.params for flag in own.opts if flag[0] == "-"}
    flags -= {"--" + name.replace("_", "-") for name in OPTIONS}
    names = {*lsqkit.__all__, *lsqkit.sklearn.__all__, *members, *OPTIONS, *commands, *flags}
    assert not names - set(re.findall(r"[\w-]+", " ".join(code)))


def test_nothing_says_to_install_lsqkit_from_an_index():
    for path in *PAGES, ROOT / "CHANGELOG.md", *ROOT.glob("src/**/*.py"):
        assert not re.search(r"pip install ['\"]?lsqkit", path.read_text("utf-8")), path
