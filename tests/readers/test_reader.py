"""Sources as a whole: pipes, what is left unread, labels from folders, and files to be moved."""

import io
import os
import queue
import subprocess
import sys
import threading

import office_files
import pytest
from reading import pairs, texts, write

from textknn import Index
from textknn.common.errors import InputError, UsageError
from textknn.readers import read


@pytest.fixture
def piped(monkeypatch):
    def pipe(data):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))

    return pipe


def test_standard_input_can_be_read_again_if_short(piped, monkeypatch):
    piped(b"text,label\nsome words,a\n")
    reader = read("-")
    assert pairs(reader) == pairs(reader) == [("some words", "a")]
    monkeypatch.setattr("textknn.readers.pipes._BYTES_KEPT", 4)
    piped(b"one\n\nthree")
    reader = read("-", labelled=False, lines=True)
    assert [document.text for document in reader] == ["one", "", "three"]
    with pytest.raises(InputError, match="read twice"):
        list(reader)
    piped(b"")
    assert texts("-") == [""]


def test_no_pipe_can_be_synced(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    reading, writing = os.pipe()
    with Index() as index, open(reading), open(writing, "w"):
        for path in "-", tmp_path / "fifo", f"/dev/fd/{reading}":
            assert read(path).sources == ["-"]
            with pytest.raises(UsageError, match="pipe"):
                index.add_documents(read(path), sync=True)


def test_wrong_arguments_fail_before_reading(tmp_path):
    with pytest.raises(InputError, match=r"missing\.csv"):
        read(tmp_path, tmp_path / "missing.csv")
    for options in {"format": "x"}, {"encoding": "rot13"}, {"label": " "}, {"label_depth": 0}:
        with pytest.raises(UsageError):
            read(tmp_path, **options)


def test_a_plain_file_loads_no_heavy_module(tmp_path):
    script = """
import sys, textknn
before = set(sys.modules)
assert len(list(textknn.read(sys.argv[1], labelled=False))) == 1
print(*set(sys.modules) - before)"""
    command = [sys.executable, "-c", script, write(tmp_path, {"doc": b"hello"}) / "doc"]
    heavy = "chardet numpy email selectolax tarfile zipfile pyarrow orjson psutil subprocess"
    assert not set(heavy.split()) & set(subprocess.check_output(command, text=True).split())


SLOW = {
    "lines": ({"lines": True}, ["one\ntw", "ó\n", "\n", "four\n"], ["one", "twó", "", "four"]),
    "jsonl": ({}, ['{"text": "one"}\n{"te', 'xt": "two"}\n'], ["one", "two"]),
    "csv": ({"format": "csv"}, ['id,text\n1,one\n2,"t\n', 'wo"\n', "3,é\n"], ["one", "t\nwo", "é"]),
}


@pytest.mark.parametrize("form", SLOW)
def test_a_slow_pipe_is_answered_before_it_sends_more(form):
    options, pieces, expected = SLOW[form]
    reading, writing = os.pipe()
    bursts = queue.SimpleQueue()

    def consume():
        for burst in read(f"/dev/fd/{reading}", labelled=False, **options).bursts():
            bursts.put([document.text for document in burst])
        bursts.put("end")

    threading.Thread(target=consume, daemon=True).start()
    with open(reading):
        with open(writing, "wb", buffering=0) as pipe:
            for piece, text in zip(pieces, expected, strict=True):
                pipe.write(piece.encode())
                assert bursts.get(timeout=30) == [text]
        assert bursts.get(timeout=30) == "end"


def test_a_slow_pipe_of_one_document_is_read_whole():
    reading, writing = os.pipe()
    os.write(writing, b"Subject: Lunch\n")
    rest = b"From: ann@example.org\n\nAt noon?"
    threading.Timer(0.1, lambda: (os.write(writing, rest), os.close(writing))).start()
    with open(reading):
        (burst,) = map(pairs, read(f"/dev/fd/{reading}", labelled=False).bursts())
    assert burst == [("Lunch\nann@example.org\nAt noon?", None)]


def test_input_that_never_waits_is_one_burst(tmp_path, monkeypatch):
    lines = [f"line {n} é" for n in range(60_000)]
    path = write(tmp_path, {"log": "\n".join(lines).encode()}) / "log"
    with open(path) as file:
        monkeypatch.setattr(sys, "stdin", file)
        for source in path, "-":
            bursts = read(source, labelled=False, lines=True).bursts()
            assert [[document.text for document in burst] for burst in bursts] == [lines]


def test_sync_removes_only_what_is_known_to_be_absent(tmp_path, monkeypatch):
    made = {
        **{f"a/{name}": name.encode() for name in ("deleted", "locked", "binary", "link", "fifo")},
        "a/shut/inner": b"inner",
        "a/cut.pdf": office_files.pdf("cut"),
        "a/cut.zip": office_files.zipped({"x/y": b"member"}),
        "a/rows.jsonl": b'{"text": "row"}',
        "../disk/mounted": b"mounted",
    }
    top = tmp_path / "top"
    top.mkdir()
    write(top, made)
    (top / "b").symlink_to(tmp_path / "disk")

    def refusing(function, name):
        def refuse(path, *args, **options):
            if str(path).endswith(name):  # Root may read anything, whatever its mode.
                raise PermissionError(13, "Permission denied")
            return function(path, *args, **options)

        return refuse

    with Index() as index:
        index.add_documents(read(top))
        before = set(pairs(index.documents()))
        for name in "deleted", "link", "fifo":
            (top / "a" / name).unlink()
        (top / "a/link").symlink_to("nowhere")
        os.mkfifo(top / "a/fifo")
        (tmp_path / "disk").rename(tmp_path / "unmounted")
        write(top, {name: made[name][:9] for name in ("a/cut.pdf", "a/cut.zip", "a/rows.jsonl")})
        write(top, {"a/binary": bytes(range(256)), "a/new": b"new"})
        monkeypatch.setattr("builtins.open", refusing(open, "a/locked"))
        monkeypatch.setattr(os, "scandir", refusing(os.scandir, "a/shut"))
        reader = read(top)
        index.add_documents(reader, sync=True)
        assert set(pairs(index.documents())) ^ before == {("deleted", "a"), ("new", "a")}
        assert reader.skipped == len(before) - 1 == 9


NESTED = {
    "Personal/Car/2020/1": b"tyres",
    "Personal/Mail/cur/2": b"Subject: lunch\n\n",
    "Personal/Mail/new/3": b"Subject: dinner\n\n",
    "Work/4": b"minutes",
}


@pytest.mark.parametrize("packed", [False, True])
def test_label_depth(tmp_path, packed):
    source = write(tmp_path, {"a.zip": office_files.zipped(NESTED)} if packed else NESTED)
    source = source / "a.zip" if packed else source
    mail = ["Personal/Mail"] * 2
    for depth, labels in (
        (1, ["Personal"] * 3),
        (2, ["Personal/Car", *mail]),
        (5, ["Personal/Car/2020", *mail]),
    ):
        assert [document.label for document in read(source, label_depth=depth)] == [*labels, "Work"]


@pytest.mark.parametrize(
    ("files", "options", "labels"),
    [
        ({"year=1/a.csv": b"text,label\nsome words,x\n", "_SUCCESS": b""}, {}, ["x"]),
        ({"label=a%2Fb/year=1/a.jsonl": b'{"text": "some words"}'}, {}, ["a/b"]),
        ({"year=1/spam/a": b"one", "year=2/ham/a": b"two"}, {}, ["spam", "ham"]),
        ({"stars=1/a": b"one", "stars=5/a": b"two"}, {}, ["1", "5"]),
        ({"year=1/topic=art/a": b"one"}, {"label_column": "topic"}, ["art"]),
        ({"E=mc2/a": b"one", "history/a": b"two"}, {}, ["E=mc2", "history"]),
    ],
)
def test_key_value_folders_are_columns(tmp_path, files, options, labels):
    write(tmp_path / "folder", files)
    write(tmp_path, {"packed.zip": office_files.zipped(files)})
    for source in "folder", "packed.zip":
        assert [document.label for document in read(tmp_path / source, **options)] == labels


def test_files_pairs_each_real_path_with_its_document_or_a_reason(tmp_path):
    odd = os.fsdecode(b"b\xff.txt")
    made = {
        "a.pdf": office_files.pdf("one"),
        odd: b"two",
        "c.csv": b"text\nonly row\n",
        "d.pdf": office_files.encrypted_pdf(),
        "e.zip": office_files.zipped({"x": b"member"}),
        "notes": b"three",
        "notes-journal": b"four",
    }
    reader = read(*map(write(tmp_path, made).joinpath, made), labelled=False)
    found = [
        (path, document.text if document else reason) for path, document, reason in reader.files()
    ]
    several = "a table, mailbox or archive, not one document"
    outcomes = ["one", "two", several, "encrypted", several, "three", "four"]
    assert found == [(str(tmp_path / n), what) for n, what in zip(made, outcomes, strict=True)]
    assert reader.skipped == 3


@pytest.mark.parametrize(
    ("source", "option", "is_used"),
    [
        ("rows.csv", {"table": "t"}, False),
        ("rows.csv", {"lines": True}, False),
        ("rows.csv", {"label_column": "label"}, True),
        ("folder", {"text_columns": "body"}, False),
        ("folder", {"lines": True}, True),
    ],
)
def test_the_summary_names_an_option_that_applied_to_no_file(tmp_path, source, option, is_used):
    write(tmp_path, {"rows.csv": b"text,label\nhello,a\n", "folder/a/1.txt": b"hello"})
    reader = read(tmp_path / source, **option)
    assert [document.text for document in reader] == ["hello"]
    assert any(f"`{min(option)}=` had no effect" in line for line in reader.summary()) != is_used
