import os
import subprocess
from html.parser import HTMLParser

import pytest
from helpers import COMMAND, invoke, json_lines, made_up, write_jsonl

import textknn

MARKUP = "<img src=x>&amp;\"'</svg>"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build(texts, labels, **options):
    with textknn.Index("textknn.db", **options) as index:
        index.add(texts, labels)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data + "\n"


def test_the_commands_say_what_the_library_does(tmp_path):
    build(*made_up(1, 100))
    test = made_up(2, 40)
    source = write_jsonl(tmp_path / "test.jsonl", *test)
    with textknn.Index("textknn.db") as index:
        scored, found = textknn.evaluate(index, *test, k=3), textknn.audit(index, 4)
        tuned = textknn.tune(index, dry_run=True, sample=50)
    (record,) = json_lines(invoke("evaluate", source, "-k", 3, "--json"))
    assert (record["documents"], record["accuracy"]) == (40, scored.accuracy)
    assert record["macro_f1"] == scored.macro_f1
    assert invoke("evaluate", source, "-k", 3).stdout.startswith(f"accuracy\t{scored.accuracy:.4f}")
    assert json_lines(invoke("audit", "--top", 4, "--json")) == [s.record() for s in found.suspects]
    listed = json_lines(invoke("audit", "--top", 4, "--duplicates", "--json"))
    assert [row["id"] for row in listed] == [one.id for group in found.groups for one in group]
    assert json_lines(invoke("tune", "--dry-run", "--sample", 50, "--json")) == [tuned.record()]
    assert "a sample of 50" in invoke("tune", "--sample", 50).stderr


@pytest.mark.parametrize("kind", ["one label", "several labels", "regression"])
def test_the_report_is_self_contained_and_keeps_text_as_text(kind, tmp_path):
    texts, labels = made_up(3, 80, labels="123")
    if kind != "regression":
        labels = [MARKUP + label for label in labels]
    if kind == "several labels":
        labels = [[label, "all"] for label in labels]
    build([f"{MARKUP} {text}" for text in texts], labels, regression=kind == "regression")
    result = invoke("evaluate", "--baselines", "--report", "report.html", "--json")
    page = Page(tmp_path / "report.html")
    assert not page.tags & {"img", "script", "link"}
    assert not page.attributes & {"src", "href"}
    assert json_lines(result)[0]["mistakes"][0]["neighbors"][0]["snippet"] in page.text
    assert "against k" in page.text
    assert ("Confusion matrix" in page.text) == (kind == "one label")


def test_a_report_needs_no_answers(tmp_path):
    build(["one", "two"], ["a", "b"])
    assert invoke("evaluate", "--baselines", "--report", "report.html").exit_code == 0
    text = Page(tmp_path / "report.html").text
    assert "2 unsure" in text
    assert "calibration error" not in text


def test_corrections_are_written_though_the_pipe_closes(tmp_path):
    build(["red apple", "green apple"], ["a", "b"])
    reading, writing = os.pipe()
    os.close(reading)
    subprocess.run([*COMMAND, "audit", "--output", "fixes.csv"], stdout=writing, timeout=180)
    os.close(writing)
    assert "green apple" in (tmp_path / "fixes.csv").read_text(encoding="utf-8")


@pytest.mark.parametrize("ordinal", [False, True])
def test_only_a_rounded_estimate_can_be_said_to_disagree(ordinal):
    build(["red apple", "green apple", "red saw"], [1, 2, 5], regression=True, ordinal=ordinal)
    assert ("disagrees" in invoke("audit").stderr) == ordinal


def test_a_wrong_stored_label_is_shown_as_its_own_neighbour():
    with textknn.Index() as index:
        index.add(["red apple", "red saw"], ["fruit", "tool"])
        (mistake,) = textknn.evaluate(index, ["red apple"], ["tool"]).mistakes
    assert [(near.snippet, near.vote) for near in mistake.neighbors] == [("red apple", 1)]


@pytest.mark.parametrize(
    "arguments",
    [
        ("evaluate", "--report", "textknn.db"),
        ("evaluate", "test.jsonl", "--report", "test.jsonl"),
        ("evaluate", "test.jsonl", "--folds", 2, "--report", "new.html"),
        ("evaluate", "--label", "a"),
        ("evaluate", "--report", "test.jsonl"),
        ("audit", "--output", "test.jsonl"),
        ("audit", "--output", "textknn.db"),
    ],
)
def test_wrong_usage_changes_no_file(arguments, tmp_path):
    build(*made_up(1, 20))
    write_jsonl(tmp_path / "test.jsonl", *made_up(2, 5))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = invoke(*arguments)
    assert (result.exit_code, len(result.stderr.splitlines())) == (2, 1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    "arguments", [("evaluate", "--report", "new.html"), ("audit", "--output", "new.csv")]
)
def test_an_output_is_readable_by_its_owner_alone(arguments):
    build(*made_up(1, 20))
    assert invoke(*arguments).exit_code == 0
    assert os.stat(arguments[-1]).st_mode & 0o777 == 0o600
