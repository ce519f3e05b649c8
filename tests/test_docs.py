"""The examples in the README and the docs run as written, and their links resolve."""

import re
import shlex
from pathlib import Path

import pytest

from mlbench.cli import main
from mlbench.study.plugin_scope import isolate_plugins

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Pages whose shell examples need nothing but mlbench.
SELF_CONTAINED = ("README.md", "commands.md", "studies.md")


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_code_blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_run(page):
    names = {"__name__": "__main__"}
    for block in extract_code_blocks(page, "python"):
        exec(compile(block, page.name, "exec", dont_inherit=True), names)
    assert "mlbench" in names


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.name in SELF_CONTAINED], ids=lambda page: page.name
)
def test_commands_run(page):
    lines = [
        line
        for block in extract_code_blocks(page, "sh")
        for line in block.splitlines()
        if line.startswith("mlbench ")
    ]
    assert lines
    for line in lines:
        with isolate_plugins():
            assert main(shlex.split(line, comments=True)[1:]) == 0, line


def test_documented_study_file_plans_120_trials(capsys):
    Path("paper.yaml").write_text(extract_code_blocks(ROOT / "docs/commands.md", "yaml")[0])
    assert main(["plan", "paper.yaml"]) == 0
    assert "paper: 120 trials" in capsys.readouterr().out


@pytest.mark.parametrize("page", [*PAGES, ROOT / "results/README.md"], ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
