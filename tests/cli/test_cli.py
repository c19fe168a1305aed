"""The command line."""

import csv
import json
import os
import pty
import re
import select
import subprocess
import sys
import tracemalloc
import types

import pytest
import sqlite_utils
from click.testing import CliRunner
from helpers import COMMAND, CORPORA, invoke, json_lines, made_up, process, write_jsonl

from textknn import Document, Index
from textknn.cli import main

UNLABELLED = CORPORA / "unlabelled" / "spam"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def spam():
    assert invoke("index", CORPORA / "spam").exit_code == 0


def test_the_main_job_as_processes():
    indexed = process("index", CORPORA / "spam")
    assert (indexed.returncode, indexed.stdout) == (0, "")
    assert indexed.stderr.split("\n")[-5:] == [
        "150 added",
        "textknn.db holds 150 documents",
        "   80  ham",
        "   70  spam",
        "",
    ]
    label, confidence = process("classify", UNLABELLED / "prize.txt").stdout.split("\t")
    assert label == "spam"
    assert 0.9 < float(confidence) < 1
    assert os.listdir() == ["textknn.db"]


def test_every_way_to_give_a_text(spam, here):
    text = (UNLABELLED / "meeting.txt").read_text()
    lone = invoke("classify", UNLABELLED / "meeting.txt").stdout
    assert lone.startswith("ham\t")
    assert (
        invoke("classify", input=text).stdout == invoke("classify", "--text", text).stdout == lone
    )
    assert f"{lone.strip()}\t{UNLABELLED}/meeting.txt\n" in invoke("classify", UNLABELLED).stdout
    lines = invoke("classify", "--lines", input="claim your prize\n\nzzzz\n").stdout.splitlines()
    assert [line.split("\t")[::2] for line in lines] == [
        ["spam", "stdin:1"],
        ["unsure", "stdin:2"],
        ["unsure", "stdin:3"],
    ]


def test_json_has_the_promised_keys(spam):
    sure, unsure = json_lines(
        invoke("classify", "--json", "--top", 2, "--text", "prize", "--text", "")
    )
    assert (sure["id"], sure["label"], sure["top"][0]["label"]) == ("1", "spam", "spam")
    assert sure["margin"] > 0 and sure["confidence"] == sure["top"][0]["confidence"]
    assert (unsure["label"], unsure["confidence"]) == (None, 0)
    (near,) = json_lines(invoke("neighbors", "--json", "-k", 2, "--text", "prize"))
    holding = json_lines(invoke("postings", "Prize", "--json"))
    assert near["candidates"] == len(holding) > 2
    assert {n["id"] for n in near["neighbors"]} < {posting["id"] for posting in holding}
    assert near["neighbors"][0]["similarity"] >= near["neighbors"][1]["similarity"] > 0
    (far,) = json_lines(invoke("neighbors", "--json", "--metric", "manhattan", "--text", "prize"))
    assert far["neighbors"][0]["distance"] < 2
    (info,) = json_lines(invoke("info", "--json"))
    assert (info["documents"], info["labels"]) == (150, {"ham": 80, "spam": 70})


def test_neighbors_marks_the_same_text_and_counts_candidates(spam):
    result = invoke("neighbors", next((CORPORA / "spam" / "ham").iterdir()), "-k", 1)
    assert "(same text)" in result.stdout
    assert " of 150 texts share a term" in result.stderr


def test_explain_min_confidence_and_least_sure(spam, here):
    explained = invoke("classify", "--explain", "--text", "Claim your PRIZE").stdout
    assert "PRIZE" in explained.splitlines()[1].split("\t")[5]
    assert invoke("classify", "--min-confidence", 1, "--text", "prize").stdout.startswith("unsure")
    (here / "new.csv").write_text(
        "note,text\na,claim your prize now\nb,zzzz\nc,see you at dinner\n"
    )
    assert invoke("classify", "new.csv", "--least-sure", 1).stdout.endswith("new.csv:3\n")
    invoke("classify", "new.csv", "--least-sure", 1, "--output", "next.csv")
    header, row = (here / "next.csv").read_text("utf-8-sig").splitlines()
    assert header.startswith("note,text,label,predicted_label,") and row.startswith("b,zzzz,,")


def test_top_under_a_threshold_shows_the_first_choice_and_stays_unsure(here):
    invoke("index", CORPORA / "topics.jsonl")
    (here / "new.csv").write_text("text\nthe price of the match\n")
    (plain,) = json_lines(invoke("classify", "new.csv", "--top", 3, "--json"))
    likeliest = [choice["label"] for choice in plain["top"]]
    options = "classify", "new.csv", "--top", 3, "--min-confidence", 0.999
    cells = invoke(*options).stdout.split("\t")
    assert cells[:-1:2] == ["unsure", *likeliest]
    invoke(*options, "-o", "out.csv")
    (row,) = csv.DictReader((here / "out.csv").read_text("utf-8-sig").splitlines())
    assert [row[name] for name in ("label", "label_1", "label_2", "label_3")] == ["", *likeliest]
    assert invoke("classify", "new.csv", "--top", 3).stdout.split("\t")[:-1:2] == likeliest


def test_the_stored_threshold_applies_unless_another_is_given(spam):
    with Index("textknn.db") as index:
        index.configure(min_confidence=1)
    assert invoke("classify", "--text", "prize").stdout.startswith("unsure")
    assert invoke("classify", "--text", "prize", "--min-confidence", 0).stdout.startswith("spam")
    assert "min_confidence\t1" in invoke("info").stdout


def test_least_sure_does_not_grow_with_its_input():
    def retained(count):
        texts = (f"w{n % 59} w{n % 53} w{n % 47} new{n}" for n in range(count))
        tracemalloc.start()
        chosen = index.least_sure(map(Document, texts), 100)
        size, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert len(chosen) == 100
        return size

    with Index(threads=1) as index:
        index.add(*made_up(0, 30))
        retained(100)
        # One of the interpreter's own tables may happen to grow during a run, but not during two.
        assert min(retained(20_000), retained(20_000)) < retained(2_000) + 300_000


def test_least_sure_is_the_smallest_margins_of_the_new_texts():
    texts, labels = made_up(1, 200)
    pool = [*texts, *texts[100:], " "]
    with Index() as index:
        index.add(texts[:100], labels[:100])
        new = list(set(texts) - set(texts[:100]))
        for vote in "ridge", "weighted":
            margins = sorted(answer.margin for answer in index.classify_many(new, vote=vote))
            chosen = index.least_sure(map(Document, pool), 1000, vote=vote)
            assert [answer.margin for _, answer in chosen] == margins
            assert {document.text for document, _ in chosen} == set(new)
            few = index.least_sure(map(Document, pool), 7, vote=vote)
            assert [answer.margin for _, answer in few] == margins[:7]


@pytest.mark.parametrize(
    ("arguments", "terminal"),
    [("classify", False), ("classify", True), ("classify --json", False), ("neighbors", False)],
)
def test_each_line_of_a_slow_pipe_is_answered_before_the_next_comes(spam, arguments, terminal):
    ours, theirs = pty.openpty() if terminal else os.pipe()
    command = [*COMMAND, *arguments.split(), "--lines", "-q"]
    shown = b""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=theirs, bufsize=0) as running:
        for number in 1, 2, 3:
            running.stdin.write(b"claim your prize\n")
            while b"stdin:%d" % number not in shown:
                assert select.select([ours], [], [], 120)[0], "the line was never answered"
                shown += os.read(ours, 10_000)
    assert running.returncode == 0
    assert shown.count(b"document") == terminal
    os.close(ours)
    os.close(theirs)


def test_queries_use_the_columns_that_the_index_was_built_from(here):
    rows = "subject,body,queue\nrefund,hello there,billing\ncrash,hello there you,bugs\n"
    (here / "a.csv").write_text(rows)
    invoke("index", "a.csv", "--text-column", "subject", "--label-column", "queue")
    (here / "b.csv").write_text("subject,body\ncrash again,a refund is what I would like to have\n")
    assert invoke("classify", "b.csv").stdout.startswith("bugs")
    assert invoke("classify", "b.csv", "--least-sure", 1).stdout.startswith("bugs")
    assert invoke("neighbors", "b.csv").stdout.split("\t")[1] == "bugs"


def test_explain_and_info_show_the_embeddings(here, monkeypatch):
    def model(texts):
        return [[1.0, 0.0] if "cat" in text or "kitten" in text else [0.0, 1.0] for text in texts]

    with Index("textknn.db", embeddings=model) as index:
        index.add(["a cat", "some rain"], ["pets", "weather"])
    monkeypatch.setattr("textknn.index.single.Index", lambda db, **_: Index(db, embeddings=model))
    _, *lines = invoke("classify", "--text", "some kitten", "--explain").stdout.splitlines()
    assert {line.split("\t")[-1] for line in lines} == {"(by embedding) a cat", "some rain"}
    assert re.search("embedding model\t.*model", invoke("info").stdout)


def test_arguments_are_not_expanded_on_windows(spam, monkeypatch):
    monkeypatch.setattr("click.core.os", types.SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setenv("ZZZZ", "prize")
    monkeypatch.setattr(sys, "argv", ["textknn", "classify", "--text", "$ZZZZ"])
    with CliRunner().isolation() as (output, *_), pytest.raises(SystemExit):
        try:
            main()
        finally:
            shown = output.getvalue()
    assert shown == invoke("classify", "--text", "$ZZZZ").stdout_bytes
    assert shown != invoke("classify", "--text", "prize").stdout_bytes


def test_a_long_exact_run_on_a_large_index_mentions_fast(spam, monkeypatch):
    def notes(*options):
        return invoke("classify", CORPORA / "spam", *options).stderr

    monkeypatch.setattr("textknn.cli.query._LONG_RUN", 0)
    assert "--fast" not in notes()
    monkeypatch.setattr("textknn.cli.query.LARGE_INDEX", 10)
    assert notes().count("--fast") == 1
    assert "--fast" not in notes("--fast") + notes("--exact")


@pytest.mark.parametrize("options", [[], ["--top", 2]])
@pytest.mark.parametrize("label", ["unsure", "unsure\u200e"])
def test_a_label_named_unsure_differs_from_no_answer(here, label, options):
    invoke("index", write_jsonl(here / "a.jsonl", ["maybe so", "yes indeed"], [label, "sure"]))
    lines = invoke("classify", "--text", "maybe", "--text", "zzzz", *options).stdout.splitlines()
    assert [line.split("\t")[0] for line in lines] == ['"unsure"', "unsure"]


def test_output_writes_the_rows_back(spam, here):
    (here / "new.csv").write_text("label,text\n=1+1,claim your prize\nx,\n")
    assert invoke("classify", "new.csv", "--output", "out.csv").exit_code == 0
    header, first, second = (here / "out.csv").read_text("utf-8-sig").splitlines()
    assert header == "label,text,predicted_label,confidence,textknn_row"
    assert first.startswith("'=1+1,claim your prize,spam,0.9")
    assert second.startswith("x,,,0.0,")
    for precious in "new.csv", "textknn.db":
        assert invoke("classify", "new.csv", "--output", precious).exit_code == 2


def test_output_inside_the_folder_that_is_read_is_not_reported(spam, here):
    (here / "new").mkdir()
    (here / "new" / "a.txt").write_text("claim your prize")
    assert invoke("classify", "new", "-o", "new/x.csv").stderr == "wrote new/x.csv\n"
    assert sorted(os.listdir("new")) == ["a.txt", "x.csv"]


def test_forget_relabel_compact_and_check(spam):
    gone = next((CORPORA / "spam" / "ham").iterdir())
    assert json_lines(invoke("forget", gone, "--json")) == [{"forgotten": 1}]
    nearest = json_lines(invoke("neighbors", "--json", "--text", "prize"))[0]["neighbors"]
    invoke("forget", "--id", nearest[0]["id"])
    invoke("relabel", "--id", nearest[1]["id"], "--to", "prize")
    invoke("relabel", "--from", "spam", "--to", "junk")
    assert json_lines(invoke("info", "--json"))[0]["labels"] == {"ham": 79, "junk": 68, "prize": 1}
    assert invoke("relabel", "--from", "spam", "--to", "junk").exit_code == 1
    assert invoke("forget", "--label", "junk").stderr == "68 documents forgotten\n"
    assert invoke("compact").exit_code == 0
    assert invoke("check").stdout == "ok\n"


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (lambda n: "abc"[n % 3], ["--analyzer", "pairs"]),
        (lambda n: ["a", "b c"][: 1 + n % 2], []),
        (lambda n: n / 7, ["--regression"]),
        (lambda n: n % 5, ["--ordinal"]),
    ],
)
def test_indexing_an_export_gives_the_same_answers(here, labels, options):
    texts = [f"{text}\r\n\u2028é " for text in made_up(0, 80, longest=3)[0]]
    rows = [{"text": text, "label": labels(n), "key": f"k{n}"} for n, text in enumerate(texts)]
    (here / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    invoke("index", "a.jsonl", "--id-column", "key", *options)
    invoke("index", write_jsonl(here / "b.jsonl", ["w1 w2 nameless"], [labels(1)]))
    (here / "all.jsonl").write_bytes(invoke("export").stdout_bytes)
    assert invoke("index", "all.jsonl", "--db", "copy.db").exit_code == 0
    write_jsonl(here / "asked.jsonl", [*texts[:5], "w1 w2", "w5 w0 w9"], "x" * 7)

    def answers(db):
        found = json_lines(invoke("classify", "asked.jsonl", "--json", "--explain", "--db", db))
        return [
            (
                a["label"],
                a.get("labels"),
                a.get("value"),
                [(n["id"], n["vote"]) for n in a["neighbors"]],
            )
            for a in found
        ]

    assert answers("copy.db") == answers("textknn.db")


def test_db_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("TEXTKNN_DB", "topics.db")
    assert invoke("index", CORPORA / "topics.jsonl", "--quiet", "--threads", 1).stderr == ""
    assert os.listdir() == ["topics.db"]


def test_documents_and_labels_are_plain_tables(spam):
    db = sqlite_utils.Database("textknn.db")
    assert {row["name"]: row["documents"] for row in db["labels"].rows} == {"ham": 80, "spam": 70}
    assert db["documents"].count_where("label = 'spam' AND file LIKE '%.txt'") == 70
    db.close()


@pytest.mark.parametrize(
    ("arguments", "status", "named"),
    [
        ("classify --text x --db none.db", 1, "no index at none.db"),
        ("classify --text x --db bad.jsonl", 1, "bad.jsonl is not a textknn index"),
        ("classify --text x --db empty", 1, "empty is a folder"),
        ("classify nothing.txt", 1, "nothing.txt"),
        ("index empty", 1, "empty"),
        ("index empty --sync", 1, "empty"),
        ("index bad.jsonl", 1, "bad.jsonl:2"),
        ("index bad.jsonl --db new.db", 1, "bad.jsonl:2"),
        ("index good.jsonl --db no/such.db", 1, "no/such.db"),
        ("index good.jsonl --db new.db --regression", 1, "good.jsonl:1"),
        ("index good.jsonl --analyzer chars", 2, "analyzer"),
        ("index good.jsonl --sync --append", 2, "sync"),
        ("classify --text x -k 0", 2, "-k"),
        ("classify --text x --memory lots", 2, "512MB"),
        ("classify --text x --vote ridge --metric euclidean", 2, "cosine"),
        ("forget", 2, "--id"),
        ("forget --label ham --label spam", 2, "only once"),
        ("--db textknn.db info", 2, "after the command"),
        ("nonsense", 2, "nonsense"),
    ],
)
def test_a_failure_is_one_line_and_changes_nothing(spam, here, arguments, status, named):
    (here / "empty").mkdir()
    write_jsonl(here / "good.jsonl", ["x"], ["a"])
    (here / "bad.jsonl").write_text('{"text": "x", "label": "a"}\n{"text": "y", "lab\n' + " " * 200)
    before = {path: path.read_bytes() for path in here.iterdir() if path.is_file()}
    result = invoke(*arguments.split())
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (status, "", 1)
    assert named in result.stderr.replace(", line ", ":")
    assert {path: path.read_bytes() for path in here.iterdir() if path.is_file()} == before


def test_no_control_character_reaches_the_terminal(here):
    hostile = "\x1b]0;title\x07\x9b2J\u202e\tword\n"
    write_jsonl(here / "a.jsonl", [f"x {hostile}", "y"], [f"l{hostile}l", "m"])
    results = [invoke("index", "a.jsonl"), invoke("export"), invoke("info")]
    for command in ["classify", "--explain"], ["neighbors"], ["neighbors", "--json"]:
        results.append(invoke(*command, "--text", f"x {hostile}"))
    for result in results:
        assert "word" in result.stdout + result.stderr
        assert not set(result.stdout + result.stderr) & set("\x1b\x07\x9b\u202e")


def test_a_terminal_gets_a_table_and_a_progress_bar(spam):
    ours, theirs = pty.openpty()
    streams = {"stdin": subprocess.PIPE, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen([*COMMAND, "index", "-", "--label", "ham"], **streams) as slow:
        shown = b""
        while b"indexing: 00:0" not in shown:
            assert select.select([ours], [], [], 120)[0], "no bar appeared"
            shown += os.read(ours, 1000)
        slow.communicate(b"at last")
    subprocess.run([*COMMAND, "classify", UNLABELLED], **streams, check=True)
    os.close(theirs)
    assert b"label  confidence  document\r\nham    0.9" in os.read(ours, 10_000)
    os.close(ours)


def test_a_closed_pipe_ends_quietly(spam, here):
    (here / "many.txt").write_text("claim your prize\n" * 50_000)
    line = subprocess.list2cmdline([*COMMAND, "classify", "many.txt", "--lines"])
    done = subprocess.run(f"{line} | head -1", shell=True, capture_output=True, text=True)
    assert (done.stdout[:4], done.stderr) == ("spam", "")


@pytest.mark.parametrize("command", main.commands)
def test_help_has_an_example(command):
    assert f"textknn {command}" in invoke(command, "--help").stdout.split("Example")[1]


def test_help_imports_no_numerical_library():
    program = "import sys, textknn.cli; print({'numpy', 'sqlite3', 'tqdm'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program]) == b"set()\n"


def test_forget_finds_the_rows_that_index_found_in_a_text_file(here):
    (here / "rows").write_text(
        "ham\tsee you soon\nspam\twin a prize\nham\tcall me\nspam\tfree pills\n"
    )
    assert "4 added" in invoke("index", "rows").stderr
    assert "--format tsv" in invoke("classify", "rows").stderr
    assert json_lines(invoke("forget", "rows", "--json")) == [{"forgotten": 4}]


def test_a_semicolon_file_with_decimal_commas_goes_in_and_comes_out(here):
    (here / "a.csv").write_text("text;rating\nvery good film;4,5\nvery bad film;1\n")
    invoke("index", "a.csv", "--regression")
    invoke("classify", "a.csv", "--output", "b.csv")
    assert (here / "b.csv").read_text().splitlines()[1].startswith("very good film;4,5;4.5;")
    (here / "a.csv").write_text("text;rating\nvery dear film;4,500\n")
    assert "thousands separator" in invoke("index", "a.csv").stderr
