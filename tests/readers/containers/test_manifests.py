"""A table whose rows name their documents' files."""

import csv
import json
import shlex
import shutil

import office_files as files
import pytest
from click.testing import CliRunner
from helpers import ROOT
from reading import pairs, write

from textknn import Index
from textknn.cli import main
from textknn.common.errors import InputError
from textknn.readers import read

TEXTS = {
    "scans/1.pdf": "water board invoice amount due",
    "scans/2 b.docx": "hill dental reminder still unpaid",
    "scans/3.txt": "water board reminder still unpaid",
    "scans/4.rtf": "hill dental invoice amount due",
}
ROWS = [(path, " ".join(t.split()[:2]).title(), t.split()[2]) for path, t in TEXTS.items()]
KINDS = [(TEXTS[path], kind) for path, _, kind in ROWS]


def save(path, rows, header=("file", "sender", "kind")):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


@pytest.fixture
def manifest(tmp_path):
    for path, text in TEXTS.items():
        writer = files.WRITERS.get(path.rpartition(".")[2], str.encode)
        write(tmp_path / "papers", {path: writer(text)})
    return save(tmp_path / "papers/manifest.csv", ROWS)


def test_the_files_are_read_however_the_table_names_them(manifest, monkeypatch):
    folder = manifest.parent
    reader = read(manifest, label_column="kind")
    assert pairs(reader) == KINDS
    assert reader.summary() == [f"{manifest}: text from the files in 'file'; label from 'kind'"]
    absolute = [{"path": str(folder / path), "label": kind} for path, _, kind in ROWS]
    write(folder, {"deep/a.json": json.dumps(absolute).encode()})
    windows = [("..\\" + path.replace("/", "\\"), "Our letter", kind) for path, _, kind in ROWS]
    save(folder / "deep/b.csv", windows, ["Datei", "title", "label"])
    save(folder / "deep/c.csv", [(path, kind) for path, _, kind in ROWS], ["document", "label"])
    monkeypatch.chdir(folder)
    for name in "a.json", "b.csv", "c.csv":
        assert pairs(read(f"deep/{name}")) == KINDS


def test_an_accent_may_be_spelt_either_way(tmp_path):
    write(tmp_path, {"caf\u00e9.txt": b"one", "the\u0301.txt": b"two"})
    save(tmp_path / "m.csv", [("cafe\u0301.txt", "a"), ("th\u00e9.txt", "b")], ["file", "label"])
    assert pairs(read(tmp_path / "m.csv")) == [("one", "a"), ("two", "b")]


def test_a_table_that_has_the_texts_keeps_them(manifest):
    save(manifest, ROWS, ["file", "body", "label"])
    assert pairs(read(manifest)) == [row[1:] for row in ROWS]
    assert pairs(read(manifest, text_columns="file")) == KINDS
    save(manifest, ROWS, ["text", "sender", "label"])
    assert pairs(read(manifest)) == [row[::2] for row in ROWS]


def test_paths_are_never_learned_for_want_of_their_files(manifest):
    save(manifest, [row[::2] for row in ROWS], ["file", "label"])
    shutil.rmtree(manifest.parent / "scans")
    with Index() as index:
        with pytest.raises(InputError, match="no such file"):
            index.add_documents(read(manifest))
        with pytest.raises(InputError, match="given by itself"):
            index.add_documents(read(manifest.parent))


def test_a_bad_row_costs_only_itself_and_still_gets_an_answer(manifest):
    write(manifest.parent, {"locked.pdf": files.encrypted_pdf()})
    bad = ["gone.pdf", "locked.pdf", "", "scans", "manifest.csv\0"]
    save(manifest, [(path, "x", "y") for path in bad] + ROWS)
    reader = read(manifest, label_column="kind")
    assert (pairs(reader), reader.skipped) == (KINDS, len(bad))
    found = [(d.text, row["file"]) for d, row in read(manifest, labelled=False).with_records()]
    assert found == [("", path) for path in bad] + [(text, path) for path, text in TEXTS.items()]


def test_an_index_follows_the_table_and_its_files(manifest):
    def sync():
        return index.add_documents(reader := read(manifest, label_column="kind"), sync=True), reader

    scans = manifest.parent / "scans"
    with Index() as index:
        sync()
        index.relabel(to="bill", texts=[KINDS[0][0]])
        changes, reader = sync()
        assert (changes.unchanged, reader.report.unchanged) == (4, 3)  # Plain text is read again.

        write(scans, {"1.pdf": files.pdf(KINDS[0][0] + " today")})
        (scans / "4.rtf").unlink()  # It is still listed, so it may come back.
        save(manifest, [ROWS[0], (*ROWS[1][:2], "letter"), ROWS[3]])
        sync()
        kept = [(KINDS[1][0], "letter"), (KINDS[0][0] + " today", "bill")]
        assert sorted(pairs(index.documents())) == [KINDS[3], *kept]
        index.forget(paths=[scans / "4.rtf"])
        assert sorted(pairs(index.documents())) == kept


def test_the_two_indexes_of_the_filing_guide(manifest, monkeypatch):
    def run(command):
        result = CliRunner().invoke(main, shlex.split(command))
        assert result.exit_code == 0, result.output
        return result.stdout

    monkeypatch.chdir(manifest.parent)
    write(manifest.parent, {"inbox/new.pdf": files.pdf("hill dental invoice amount due now")})
    section = (ROOT / "docs/filing.md").read_text().split("## One archive")[1].split("\n## ")[0]
    commands = [line[8:] for line in section.split("\n") if line.startswith("textknn ")]
    outputs = [run(command + " --min-confidence 0" * ("--to" in command)) for command in commands]
    assert "Hill Dental" in outputs[2]
    assert (manifest.parent / "sorted/invoice/new.pdf").exists()

    run("classify manifest.csv --db kinds.db -o answers.csv")
    answers = (manifest.parent / "answers.csv").read_text()
    assert all(path in answers and text not in answers for path, text in TEXTS.items())
