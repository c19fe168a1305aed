"""An archive shows which of its files textknn placed, whatever a careless user does to it."""

import json
import os
import shutil
from pathlib import Path

import pytest

from textknn import Index, file_documents, read, undo_filing

TAX = "tax return for the income of last year with all receipts and forms attached"
CAR = "car engine repair with new brakes and an oil change at the garage nearby"
BY_A_PERSON = {"tax form and income": "Tax", "car engine and brakes": "Car"}


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    os.utime(path, (1e9, 1e9))


def append(path, text):
    with open(path, "a") as file:
        file.write(text)


@pytest.fixture
def index(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for text, label in BY_A_PERSON.items():
        write(f"archive/{label}/own.txt", text)
    for name, text in {"scan.txt": TAX, "car.txt": CAR, "odd.txt": "zzz"}.items():
        write(f"inbox/{name}", text)
    with Index("textknn.db") as index:
        index.add_documents(read("archive"))
        yield index


def file_all(index, **options):
    return file_documents(index, "inbox", "archive", min_confidence=0, **options)


def marks(source="archive", **options):
    """The provenance of each file that has one, by its path in the source."""
    found = list(read(source, **options))
    assert all(d.provenance is None for d in found if d.text in BY_A_PERSON and "own" in d.file)
    return {d.stamp.path: d.provenance for d in found if d.provenance}


PLACED = {"Tax/scan.txt": "answer", "Car/car.txt": "answer"}


@pytest.mark.parametrize("options", [{}, {"copy": True}, {"journal": "elsewhere"}])
def test_the_archive_needs_neither_its_name_nor_the_index_nor_the_journal(index, options):
    file_all(index, **options)
    os.rename("archive", "renamed")
    shutil.copytree("renamed", "deep/copied", copy_function=shutil.copyfile)
    assert marks("renamed") == marks("deep/copied") == PLACED
    assert marks("renamed/Tax", label="tax") == {"scan.txt": "answer"}
    assert set(marks("deep", label_depth=2).values()) == {"answer"}
    reader = read("renamed")
    assert len(list(reader)) == 4 and not reader.skipped


@pytest.mark.parametrize("name", ["scan.txt", "Return 2026.txt", "2026/scan.txt"])
@pytest.mark.parametrize("change", [None, os.utime, lambda path: append(path, " (sent in May)")])
def test_a_file_stays_an_answer_in_its_folder(index, name, change):
    file_all(index)
    os.renames("archive/Tax/scan.txt", f"archive/Tax/{name}")
    if change:
        change(f"archive/Tax/{name}")
    assert marks() == {f"Tax/{name}": "answer", "Car/car.txt": "answer"}


def test_what_a_person_moves_is_a_correction_or_a_hard_case(index):
    file_all(index)
    os.rename("archive/Tax/scan.txt", "archive/Car/moved.txt")
    os.rename("inbox/odd.txt", "archive/Tax/odd.txt")
    write("archive/Tax/scan.txt", "my own note under a name that has become free")
    Path("archive/Tax/alike.txt").write_text(TAX.replace("last", "this"))
    expected = {"Car/moved.txt": "correction", "Tax/odd.txt": "hard", "Car/car.txt": "answer"}
    assert marks() == expected


def test_renaming_or_merging_a_labels_folder_confirms_nothing(index):
    file_all(index)
    os.rename("archive/Tax", "archive/Taxes")
    assert marks() == {"Taxes/scan.txt": "answer", "Car/car.txt": "answer"}
    os.rename("archive/Taxes/scan.txt", "archive/Car/scan.txt")
    assert marks() == {"Car/scan.txt": "correction", "Car/car.txt": "answer"}
    for path in Path("archive/Car").iterdir():
        path.rename(f"archive/Taxes/merged-{path.name}")
    os.rmdir("archive/Car")
    assert marks() == {"Taxes/merged-scan.txt": "answer", "Taxes/merged-car.txt": "answer"}


def test_filing_a_copy_of_a_persons_file_leaves_that_an_example(index):
    shutil.copy2("archive/Tax/own.txt", "inbox/again.txt")
    file_all(index)
    assert marks() == PLACED | {"Tax/again.txt": "answer"}


def test_after_an_undo_a_person_can_file_it(index):
    file_all(index)
    undo_filing(index)
    os.rename("inbox/scan.txt", "archive/Tax/scan.txt")
    assert marks() == {} and sorted(os.listdir("archive")) == ["Car", "Tax"]


def test_the_journal_stands_in_for_a_record_that_was_left_behind(index):
    file_all(index)
    os.mkdir("new")
    for label in "Tax", "Car":
        os.rename(f"archive/{label}", f"new/{label}")
    assert marks("new", exclude=[index.path]) == PLACED
    write("inbox/more.txt", TAX + " again")
    file_documents(index, "inbox", "new", min_confidence=0)
    assert marks("new") == PLACED | {"Tax/more.txt": "answer"}


def file_as_version_0_2(journal):
    lines = []
    for name, label in ("scan.txt", "Tax"), ("car.txt", "Car"):
        source, destination = map(os.path.realpath, [f"inbox/{name}", f"archive/{label}/{name}"])
        os.rename(source, destination)
        entry = {"source": source, "destination": destination, "label": label, "confidence": 0.9}
        entry |= {"target": os.path.realpath("archive"), "copied": False, "created": []}
        lines.append(json.dumps(entry | {"size": os.path.getsize(destination), "modified": 1e9}))
    write(f"{journal}/000000001.jsonl", "\n".join(lines) + "\n")


def test_the_journals_of_the_last_release_are_understood(index):
    file_as_version_0_2(".textknn.db-filing")
    assert marks(exclude=[index.path]) == PLACED
    os.rename("archive", "moved")
    os.rename("moved/Tax/scan.txt", "moved/Tax/renamed.txt")
    os.rename("moved/Car/car.txt", "moved/Tax/car.txt")
    expected = {"Tax/renamed.txt": "answer", "Tax/car.txt": "correction"}
    assert marks("moved", exclude=["renamed.db"]) == expected


def test_the_next_run_copies_an_old_journal_into_the_archive(index):
    file_as_version_0_2("elsewhere")
    file_all(index, journal="elsewhere")
    assert marks() == PLACED
    assert len(undo_filing(index, journal="elsewhere")) == 2 and marks() == {}
