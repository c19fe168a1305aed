import os
import re
import shlex
import subprocess
from html.parser import HTMLParser

import pytest
from helpers import COMMAND, CORPORA, ROOT, invoke, json_lines, made_up, write_jsonl
from programs import program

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
    build(["one", "two"], ["a", "a"])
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
        ("tune", "test.jsonl"),
        ("tune", "--precision", 95),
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


def test_classify_uses_the_threshold_that_tune_stored(tmp_path):
    build(*made_up(1, 300, longest=20))
    texts, labels = made_up(2, 400, longest=20)
    source = write_jsonl(tmp_path / "test.jsonl", [f"{t} new" for t in texts], labels)
    (failed,) = json_lines(invoke("tune", source, "--precision", 0.9999, "--json"))
    assert (failed["min_confidence"], failed["stored"]) == (None, False)
    (found,) = json_lines(invoke("tune", source, "--precision", 0.93, "--json"))
    answers = json_lines(invoke("classify", source, "--json"))
    assert 0 < found["coverage"] < 1
    assert all((a["label"] is None) == (a["confidence"] < found["min_confidence"]) for a in answers)
    shown = invoke("tune", source, "--precision", 0.93)
    assert f"min confidence\t{found['min_confidence']}" in shown.stdout
    assert f"threshold of {found['min_confidence']} answers" in invoke("evaluate", source).stderr


def test_too_few_random_picks_are_said_so():
    with textknn.Index("textknn.db") as index:
        index.add_documents(
            textknn.Document(f"a w{n}", n % 2, provenance="hard") for n in range(50)
        )
    assert json_lines(invoke("evaluate", "--json"))[0]["accuracy"] is None
    for arguments in ["evaluate", "--report", "r.html"], ["tune"], ["tune", "--precision", 0.9]:
        result = invoke(*arguments)
        assert result.exit_code == 0
        assert "too few random picks" in result.stderr


@pytest.mark.parametrize("command", [["evaluate"], ["tune", "--precision", 0.6]])
def test_test_data_is_read_by_the_columns_of_the_index(command, tmp_path):
    for name in "train", "test":
        rows = (f"{name} {n} ticket,{'ab'[n % 2]}word,{'ab'[n % 2]},same\n" for n in range(20))
        (tmp_path / f"{name}.csv").write_text("text,title,queue,label\n" + "".join(rows))
    columns = "--text-column", "text", "--text-column", "title", "--label-column", "queue"
    invoke("index", "train.csv", *columns)
    (record,) = json_lines(invoke(*command, "test.csv", "--json"))
    assert record.get("accuracy", record.get("precision")) == 1


def test_the_report_fits_a_phone_and_shows_the_threshold(tmp_path):
    from playwright.sync_api import sync_playwright

    texts, labels = made_up(3, 120)
    build([f"{text} {'x' * 90}" for text in texts], [label * 120 for label in labels])
    invoke("evaluate", "--baselines", "--min-confidence", 0.55, "--report", "report.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium", "chromium-browser")
        )
        page = browser.new_page(viewport={"width": 390, "height": 800})
        page.goto((tmp_path / "report.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.locator("tr.marked td").first.inner_text() == "0.55"
        assert "a" * 120 + " (" in page.locator("section", has_text="weakest").inner_text()


def test_the_commands_in_the_manual(tmp_path, capsys):
    (tmp_path / "corpora").symlink_to(CORPORA)
    page = (ROOT / "docs" / "evaluation.md").read_text(encoding="utf-8")
    for language, block in re.findall(
        r"^```(sh|python)\n(.*?)^```", page, re.DOTALL | re.MULTILINE
    ):
        if language == "python":
            exec(block, {})
            continue
        for line in block.splitlines():
            name, *arguments = shlex.split(line, comments=True)
            result = invoke(*arguments)
            assert (name, result.exit_code) == ("textknn", 0), result.stderr
    with textknn.Index("textknn.db") as index:
        assert (index.info().analyzer, len(index)) == ("chars", 150)
        assert "min_confidence" in index._runtime.stats.settings.query_options
    assert capsys.readouterr().out.startswith("0.9")


@pytest.mark.parametrize("name", ["fixes.csv", "fixes.xlsx", "fixes.jsonl"])
def test_corrections_ignore_and_keep_the_remembered_columns(name, tmp_path):
    rows = (f"{'ab'[n % 2]}word u{n},{'ab'[n % 2 or n == 0]}\n" for n in range(20))
    (tmp_path / "train.csv").write_text("from,score\n" + "".join(rows))
    invoke("index", "train.csv", "--text-column", "from", "--label-column", "score")
    with textknn.Index("textknn.db") as index:
        before = index.info().labels, index._runtime.stats.settings.reading
        assert "aword u0" in invoke("audit", "--output", name).stdout
        assert invoke("index", name, "--id-column", "id").exit_code == 0
        assert (index.info().labels, index._runtime.stats.settings.reading) == before
