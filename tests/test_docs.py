"""The manual is true: its links lead somewhere and its examples run."""

import re
import runpy
import shlex

import pytest
from helpers import CORPORA, ROOT, invoke

PAGES = [ROOT / "README.md", CORPORA / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    (tmp_path / "corpora").symlink_to(CORPORA)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    assert all(f"docs/{page.name}" in PAGES[0].read_text() for page in PAGES[2:])


def test_the_command_reference_is_current():
    generator = runpy.run_path(str(ROOT / "docs" / "generate.py"))
    assert generator["PAGE"].read_text() == generator["reference"](), "run `make docs`"


def test_the_readme_commands(clone):
    lines = [shlex.split(line, comments=True) for line in blocks(PAGES[0], "sh")[0].splitlines()]
    results = [invoke(*line[1:]) for line in lines if line[0] == "textknn"]
    assert [result.stdout.split("\t")[0] for result in results] == ["", "spam", "ham", "ham"]
    assert f"# {results[1].stdout.strip().expandtabs(6)}" in PAGES[0].read_text()


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("README.md", "spam\n"),
        ("docs/method.md", "3 4.0 2.449"),
        ("docs/library.md", "prize"),
        ("docs/sources.md", "topics.jsonl:1"),
    ],
)
def test_the_python_examples(clone, capsys, name, printed):
    exec("\n".join(blocks(ROOT / name, "python")), {})
    assert printed in capsys.readouterr().out


def test_the_architecture_page_names_every_part():
    page = (ROOT / "docs/architecture.md").read_text()
    for package in "textknn", "textknn/engine":
        named = set(re.findall(rf"\]\(\.\./{package}/([\w.]+)\)", page.partition("## Packages")[2]))
        parts = {
            path.relative_to(ROOT / package).parts[0] for path in (ROOT / package).rglob("*.py")
        }
        assert named == parts - {"__init__.py"}
