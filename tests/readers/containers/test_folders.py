import bz2
import gzip
import io
import lzma
import os
import re
import shutil
import sys

import pytest
from office_files import zipped
from reading import write

from textknn.common import limits
from textknn.common.errors import InputError, LimitError
from textknn.readers import read

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
MAIL = b"From: ann@example.org\nSubject: Lunch\n\nAt noon?\n"


CORPUS = {
    "README.txt": b"about this corpus",
    ".git/config": b"hidden",
    "good news/.DS_Store": b"hidden",
    "good news/a.txt": b"a\tb,c\r\nd\te,f\r\n",
    "good news/deep/er/b": "Un café très agréable à côté de l'hôtel".encode("cp1252"),
    "good news/empty.txt": b" \n",
    "good news/page.html": b"<title>Hi</title><script>x()</script><p><b>W</b>ord</p><p>two",
    "späm/c.txt.gz": gzip.compress(b"packed text"),
    "späm/inner.zip": zipped({"x/y.txt": b"nested text"}),
    "späm/old.7z": b"7z\xbc\xaf",
    "späm/mail/.Junk/cur/2": b"Subject: Pills\n\nCheap\n",
    "späm/mail/.Junk/new/3": b"Subject: More\n\nCheaper\n",
    "späm/mail/cur/1:2,S": MAIL,
    "späm/mail/dovecot-uidlist": b"3 V1 N2",
    "späm/mail/tmp/4": MAIL,
    "späm/paper.txt": b"%!PS\nplain ascii",
    "späm/photo": PNG,
    "späm/rows.csv": b"id,text\n1,first row\n2,second row\n",
}
EXPECTED = {
    ("a\tb,c\nd\te,f", "good news"),
    ("Un café très agréable à côté de l'hôtel", "good news"),
    ("Hi Word two", "good news"),
    ("packed text", "späm"),
    ("nested text", "späm"),
    ("Lunch\nann@example.org\nAt noon?", "späm"),
    ("Pills\nCheap", "späm"),
    ("More\nCheaper", "späm"),
    ("first row", "späm"),
    ("second row", "späm"),
}


def pairs(documents):
    return sorted((document.text, document.label) for document in documents)


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("packing", [None, "zip", "tar", "gztar", "bztar", "xztar"])
def test_a_folder_and_its_archives_read_alike(tmp_path, packing, wrapped):
    source = write(tmp_path / "corpus", CORPUS)
    if packing:
        roots = (tmp_path, "corpus") if wrapped else (source,)
        source = shutil.make_archive(str(tmp_path / "packed"), packing, *roots)
    reader = read(source)
    assert pairs(reader) == sorted(EXPECTED)
    assert reader.skipped == 9
    summary = "\n".join(reader.summary())
    for words in (
        "PostScript",
        "7z",
        "picture",
        "hidden",
        "README.txt",
        "empty.txt",
        "photo",
    ):
        assert words in summary
    assert {document.source for document in reader} == {os.path.realpath(source)}
    texts = {document.text for document in read(source, labelled=False)}
    assert texts == {text for text, _ in EXPECTED} | {"", "about this corpus"}


def test_a_long_tar_on_standard_input(tmp_path, monkeypatch):
    files = {"a/1": b"one " * 2**21, "b/2": b"two"}
    path = shutil.make_archive(str(tmp_path / "packed"), "tar", write(tmp_path / "c", files))
    with open(path, "rb") as file:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(file.read())))
    assert [document.label for document in read("-")] == ["a", "b"]


@pytest.mark.parametrize("packing", ["zip", "tar", "gztar"])
def test_an_archive_cut_short_is_an_error(tmp_path, packing):
    files = {f"{n % 2}/{n}": os.urandom(200).hex().encode() for n in range(40)}
    path = shutil.make_archive(str(tmp_path / "packed"), packing, write(tmp_path / "c", files))
    for size in (10_240, 9_728, 5_000):
        os.truncate(path, min(size, os.path.getsize(path) - 4))
        with pytest.raises(InputError, match="damaged or cut short"):
            list(read(path))


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_a_compressed_table(tmp_path, pack):
    write(tmp_path, {"t.csv.gz": pack(b"text,label\nsome words,a\n")})
    assert [d.text for d in read(tmp_path / "t.csv.gz", labelled=False)] == ["some words"]


def test_an_archive_of_one_table_is_that_table(tmp_path):
    write(tmp_path, {"t.zip": zipped({"sms": b"ham\tsee you at noon\nspam\twin a prize\n"})})
    assert pairs(read(tmp_path / "t.zip")) == [("see you at noon", "ham"), ("win a prize", "spam")]


def test_a_member_name_cannot_break_the_line_of_an_error(tmp_path):
    write(tmp_path, {"t.zip": zipped({"a/one\ntwo.jsonl": b"{oops"})})
    reader = read(tmp_path / "t.zip")
    assert list(reader) == []
    assert "a/one two.jsonl:1" in reader.summary()[-1]


def test_bombs_and_deep_nesting_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "EXPANDED_BYTES", 2**20)
    nested = b"text"
    for _ in range(limits.ARCHIVE_DEPTH + 1):
        nested = zipped({"a": nested})
    files = {"a.gz": gzip.compress(b"a" * 2**22), "a.zip": zipped({"a": b"a" * 2**22}), "b": nested}
    for name in files:
        with pytest.raises(LimitError):
            list(read(write(tmp_path, files) / name, label="x"))


def test_a_long_text_is_refused_but_a_long_binary_is_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "DOCUMENT_BYTES", 2**19)
    write(tmp_path, {"a/film": PNG[8:] * 3_000, "a/text": b"word " * 20_000})
    assert [len(document.text) for document in read(tmp_path)] == [99_999]
    reader = read(write(tmp_path, {"a/long": b"word " * 120_000}))
    assert len(list(reader)) == 1
    assert re.search(r"binary data.*film.*long holds a document", " ".join(reader.summary()))
    with pytest.raises(LimitError, match="long"):
        list(read(tmp_path / "a/long", label="x"))


@pytest.mark.parametrize(
    "files",
    [{"a.txt": b"one", "b.txt": b"two"}, {"cur/1": MAIL, "new/2": MAIL}],
    ids=["flat", "maildir"],
)
def test_a_folder_without_labels_asks_for_one(tmp_path, files):
    with pytest.raises(InputError, match=r"`label=`.*FOLDER/LABEL/FILE"):
        list(read(write(tmp_path, files)))
    assert [document.label for document in read(tmp_path, label="x")] == ["x", "x"]


def test_label_folders_of_unreadable_files_are_not_blamed_on_their_layout(tmp_path):
    reader = read(write(tmp_path, {"README": b"x", "a/1": PNG}))
    assert list(reader) == []
    assert reader.skipped == 2


def test_a_page_of_very_many_tags_loses_no_word(tmp_path):
    words = [f"w{n}" for n in range(25_000)]
    write(tmp_path, {"a/page.html": "<div>".join(words).encode()})
    assert pairs(read(tmp_path)) == [(" ".join(words), "a")]


def test_a_flat_folder_of_tables_uses_their_labels(tmp_path):
    write(tmp_path, {"1.csv": b"text,label\none,a\n", "2.jsonl": b'{"text": "two", "label": "b"}'})
    assert pairs(read(tmp_path)) == [("one", "a"), ("two", "b")]


def test_train_and_test_are_questioned(tmp_path):
    write(tmp_path, {"Train/a/1": b"one", "test/a/2": b"two", "README": b"x"})
    with pytest.raises(InputError, match="not labels"):
        list(read(tmp_path))
    assert len(list(read(write(tmp_path, {"bus/3": b"three"})))) == 3


def test_an_unsupported_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"paper\.txt is a PostScript"):
        list(read(write(tmp_path, CORPUS) / "späm/paper.txt", labelled=False))


def test_links_pipes_and_odd_names(tmp_path):
    folder = write(tmp_path / "corpus", {"a/1": b"one", os.fsdecode(b"b\xff/2"): b"two"})
    (folder / "a/loop").symlink_to(folder)
    (folder / "a/above").symlink_to(tmp_path)
    (folder / "a/self").symlink_to("self")
    (folder / "a/gone").symlink_to("nowhere")
    (folder / "c").symlink_to("a")
    os.mkfifo(folder / "pipe")
    reader = read(folder)
    assert pairs(reader) == [("one", "a"), ("one", "c"), ("two", "b\\xff")]
    assert reader.skipped == 9


def test_a_folder_named_like_a_side_file_of_the_index_is_read(tmp_path):
    write(tmp_path, {"mail-new/a/1": b"one"})
    assert pairs(read(tmp_path / "mail-new", exclude=[tmp_path / "mail"])) == [("one", "a")]


def test_the_index_is_never_opened(tmp_path, monkeypatch):
    write(tmp_path, {"a/1": b"one", "a/my.db": b"index", "a/my.db-wal": b"log"})
    (tmp_path / "a/soft").symlink_to("my.db")
    os.link(tmp_path / "a/my.db", tmp_path / "a/hard")
    opened = []
    real_open = open
    monkeypatch.setattr(
        "builtins.open", lambda p, *a, **k: opened.append(p) or real_open(p, *a, **k)
    )
    assert pairs(read(tmp_path, exclude=[tmp_path / "a/my.db"])) == [("one", "a")]
    assert opened == [str(tmp_path / "a/1")]
    with pytest.raises(InputError, match="index itself"):
        read(tmp_path / "a/soft").exclude(tmp_path / "a/my.db")


def test_a_label_folder_that_is_a_dangling_link_is_named_as_one(tmp_path):
    write(tmp_path, {"a/1.txt": b"one"})
    (tmp_path / "b").symlink_to("unmounted")
    reader = read(tmp_path)
    assert pairs(reader) == [("one", "a")]
    assert reader.summary() == [f"skipped 1 (broken symlink): {tmp_path / 'b'}"]
