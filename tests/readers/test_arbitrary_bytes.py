"""Whatever the bytes are, the outcome is documents that can be stored, or a one-line error."""

import gzip
import io
import os
import random
import tarfile
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from office_files import WRITERS

from textknn.common.errors import TextKNNError
from textknn.readers import FORMATS, read
from textknn.readers.documents.html import parse_html
from textknn.readers.documents.mail import message_text

ROUNDS = int(os.environ.get("TEXTKNN_FUZZ_ROUNDS", 120))
CSV = 'id,text,label\n1,"Café, au lait",a\n2,two more words,b\n3,and three more,a\n'.encode()
MAIL = (
    b"From a@b.c Mon Jan  6 10:00:00 2020\nReceived: from a.example.org by b\nFrom: a@b.c\n"
    b"Subject: =?utf-8?b?w6k=?= =?utf-7?q?+2AA-?=\nContent-Type: multipart/mixed; boundary*=''b\n\n"
    b"--b\nContent-Type: text/html; charset=utf-7\nContent-Transfer-Encoding: quoted-printable\n\n"
    b"<a href=//x.y>+2AA-=E9</a>\n--b\nContent-Disposition: attachment; filename*0*=utf-8''%c3\n"
    b"Content-Transfer-Encoding: base64\n\nw6k=\n--b--\n"
)
PIECES = [
    *(bytes([byte]) for byte in b"\"\n\r\t,;|\0\xff\xe9 []{}:*='\\1"),
    *b"\\ud800 null text label __label__ sep= \xef\xbb\xbf \xff\xfe 1e999 \xc2\xb2".split(),
]


def samples():
    buffers = {name: io.BytesIO() for name in ("zip", "tar", "xlsx", "parquet")}
    with zipfile.ZipFile(buffers["zip"], "w") as archive:
        archive.writestr("a/rows.csv", CSV)
        archive.writestr("b/mail", MAIL, zipfile.ZIP_DEFLATED)
    with tarfile.open(fileobj=buffers["tar"], mode="w") as archive:
        info = tarfile.TarInfo("a/rows.csv")
        info.size = len(CSV)
        archive.addfile(info, io.BytesIO(CSV))
    book = openpyxl.Workbook()
    book.active.append(["some words", 1])
    book.save(buffers["xlsx"])
    pq.write_table(pa.table({"text": ["a b"], "label": [["x"]]}), buffers["parquet"])
    return {
        name: buffer.getvalue().rstrip(b"\0" * (name == "tar")) for name, buffer in buffers.items()
    }


SAMPLES = {
    **samples(),
    "csv": CSV,
    "tsv": b'a\t"one two\nb\tthree four\n',
    "csv.gz": gzip.compress(CSV, mtime=0),
    "jsonl": b'{"text": "a b", "label": ["x", 1], "id": 1}\n{"text": "c", "label": 2.5}\n',
    "json": b'[{"textknn": {}, "text": "a b", "label": "x"},\n["c", 1], "d"]',
    "txt": b"__label__a one two\n__label__b three\n",
    "html": b"<!doctype html><title>a</title><table><tr><td><svg><p>b<frameset>&#xd800;",
    "mbox": MAIL * 2,
}
SAMPLES["tar"] += bytes(1_500)


def mutated(data, chance):
    if chance.random() < 0.1:
        return chance.randbytes(chance.randrange(200))
    if chance.random() < 0.15:
        return b"".join(chance.choices(PIECES, k=chance.randrange(30)))
    data = bytearray(data)
    for _ in range(chance.randrange(1, 6)):
        start = chance.randrange(len(data) + 1)
        piece = chance.choice([b"", chance.randbytes(1), *chance.sample(PIECES, 3)])
        data[start : start + chance.choice([0, len(piece), len(piece), 9])] = piece
    return bytes(data)


@pytest.mark.parametrize("extension", SAMPLES)
def test_readers_give_documents_or_an_error(tmp_path, extension):
    chance = random.Random(extension)
    path = tmp_path / f"file.{extension}"
    for _ in range(ROUNDS):
        path.write_bytes(mutated(SAMPLES[extension], chance))
        options = chance.choice([{}, {}, {"label": "x"}, {"labelled": False}, {"lines": True}])
        if chance.random() < 0.2:
            options["format"] = chance.choice(FORMATS)
        if chance.random() < 0.1:
            options["encoding"] = chance.choice(["utf-8", "utf-16", "utf-7", "latin-1"])
        reader = read(path, **options)
        try:
            documents = list(reader)
        except TextKNNError as error:
            assert "\n" not in str(error)
            continue
        assert all("\n" not in line for line in reader.summary())
        for text, label, id_, *_ in documents:
            labels = label if isinstance(label, tuple) else (label or "",)
            "".join([text, *labels, id_ or ""]).encode()
            assert (text and label) or not options.get("labelled", True)


def test_any_bytes_are_a_message():
    chance = random.Random(0)
    for _ in range(5 * ROUNDS):
        raw = mutated(MAIL, chance).replace(b"\r", b"")
        assert message_text(raw).encode() == message_text(raw.replace(b"\n", b"\r\n")).encode()


def test_no_damaged_document_stops_a_folder(tmp_path):
    chance = random.Random(0)
    originals = [write("some words") for write in WRITERS.values()]
    for number in range(ROUNDS):
        (tmp_path / f"{number:04}").write_bytes(mutated(chance.choice(originals), chance))
    (tmp_path / "last").write_bytes(originals[0])
    reader = read(tmp_path, label="x")
    documents = list(reader)
    assert documents[-1].text == "some words"
    assert len(documents) + reader.skipped > ROUNDS


def test_any_markup_is_a_page():
    chance = random.Random(0)
    page = (
        b"<style>@media (min-width:1px){p>b.a,[x='1']{font:0/0 a;color:rgb(1 2 3/50%)}}</style>"
        b"<p style='background:#fff url(a);left:-1e3px;clip:rect(0,0,0,0)'><b class=a>one"
        b"<font color=red size>two</font><td bgcolor><a href>three"
    )
    for _ in range(5 * ROUNDS):
        assert "\n" not in parse_html(mutated(page, chance).decode("latin-1")).text
