"""Left running night after night, textknn learns from people and never from itself."""

import os
import random
import shutil
from pathlib import Path

import pytest
from helpers import invoke, made_up
from mailboxes import HAM, SPAM

from textknn import Index, file_documents, mail, read, undo_filing

NIGHTS, FILES = 6, 60
TEXTS, LABELS = made_up(7, (NIGHTS + 1) * FILES, words=300, longest=60, labels="abcde")
TEXTS = [f"{text} number{number}" for number, text in enumerate(TEXTS)]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, data):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data if isinstance(data, bytes) else data.encode())
    os.utime(path, (0, 0))


def held(index):
    return {document.text: document.label for document in index.documents()}


def nights(index, **options):
    """Runs the nightly recipe. Yields what the index made of the archive, and what was filed."""
    for night in range(NIGHTS + 1):
        for number in range(night * FILES, (night + 1) * FILES):
            folder = "inbox" if night else f"archive/{LABELS[number]}"
            write(f"{folder}/{number}.txt", TEXTS[number])
        if night:
            changes = index.add_documents(read("archive"), sync=True)
            yield changes, file_documents(index, "inbox", "archive", min_confidence=0.6, **options)


def number_of(path):
    return int(Path(path).stem.split()[0])


@pytest.mark.parametrize("copy", [False, True])
def test_with_no_person_it_learns_nothing_however_the_files_are_handled(copy):
    rng, placed = random.Random(0), 0
    with Index("textknn.db") as index:
        for changes, results in nights(index, copy=copy, journal="elsewhere"):
            assert held(index) == dict(zip(TEXTS[:FILES], LABELS, strict=False))
            assert (changes.unconfirmed, changes.gone) == (placed, 0)
            paths = [Path(result.destination) for result in results if result.destination]
            placed += len(paths)
            for path in paths:
                if rng.random() < 0.3:
                    path.write_text(path.read_text() + " seen")
                if rng.random() < 0.3:
                    path.rename(path.with_stem(f"{path.stem} renamed"))
    assert placed > FILES
    shutil.copytree("archive", "restored")
    with Index() as rebuilt:
        assert rebuilt.add_documents(read("restored")).unconfirmed == placed
        assert len(rebuilt) == FILES


def test_it_learns_exactly_what_a_person_files_or_moves():
    taught = dict(zip(TEXTS[:FILES], LABELS, strict=False))
    with Index("textknn.db") as index:
        for _, results in nights(index):
            assert held(index) == taught
            for result in results:
                number = number_of(result.source)
                if not result.destination or result.label != LABELS[number]:
                    right = f"archive/{LABELS[number]}/{number}.txt"
                    os.rename(result.destination or result.source, right)
                    taught[TEXTS[number]] = LABELS[number]
        kinds = {document.provenance for document in index.documents()}
    assert kinds == {None, "hard", "correction"}


@pytest.fixture
def filed():
    """An index, and the paths of the files that it has filed."""
    with Index("textknn.db") as index:
        _, results = next(nights(index))
        placed = [Path(result.destination) for result in results if result.destination]
        yield index, placed


def test_confirmed_files_stay_learned_and_are_no_longer_counted(filed):
    index, placed = filed
    summary = invoke("index", "archive", "--sync").stderr
    assert f"{len(placed)} unconfirmed" in summary and "--confirm" in summary
    invoke("index", "archive", "--confirm")
    changes = index.add_documents(read("archive"), sync=True)
    assert (changes.unconfirmed, len(index)) == (0, FILES + len(placed))
    old = placed[0].parent
    old.rename("archive/renamed")
    index.add_documents(read("archive"), sync=True)
    assert old.name not in index.info().labels


@pytest.mark.parametrize("kind", ["zip", "gztar"])
@pytest.mark.parametrize("where", [("archive",), (".", "archive")])
def test_a_packed_archive_teaches_what_its_folder_does(filed, kind, where):
    _, (moved, edited, renamed, *_) = filed
    moved.rename(Path("archive", "a" if moved.parent.name != "a" else "b", "x"))
    edited.write_text(edited.read_text() + " seen")
    renamed.rename(renamed.with_name("new name.txt"))
    in_folder = {document.text: document.provenance for document in read("archive")}
    for path in Path("archive").rglob("*"):
        os.utime(path)  # A zip file cannot hold a date before 1980.
    packed = shutil.make_archive("packed", kind, *where)
    in_packed = {document.text: document.provenance for document in read(packed)}
    assert in_packed == in_folder and set(in_packed.values()) == {None, "answer", "correction"}
    with Index() as index:
        index.add_documents(read(packed))
        assert len(index) == FILES + 1


def test_a_file_that_is_moved_and_moved_back_keeps_no_wrong_label(filed):
    index, (path, *_) = filed
    text, other = path.read_text(), Path("archive", "a" if path.parent.name != "a" else "b", "x")
    path.rename(other)
    index.add_documents(read("archive"), sync=True)
    assert held(index)[text] == other.parent.name
    other.rename(path)
    index.add_documents(read("archive"), sync=True)
    assert held(index).get(text, path.parent.name) == path.parent.name


def test_what_an_earlier_version_learned_of_its_own_filing_is_unlearned(filed):
    index, placed = filed
    os.rename("archive/.textknn-filed", "aside")
    shutil.rmtree(".textknn.db-filing")
    index.add_documents(read("archive"), sync=True)
    assert len(index) == FILES + len(placed)
    os.rename("aside", "archive/.textknn-filed")
    assert index.add_documents(read("archive"), sync=True).removed == len(placed)
    assert len(index) == FILES


@pytest.mark.parametrize(
    ("verdict", "folder", "label", "provenance"),
    [
        (mail.Verdict("spam", 1), ".Junk/cur", "Spam", "answer"),
        (mail.Verdict("Müll", 1), ".Junk/cur", "Müll", "answer"),
        (mail.Verdict("ham", 1), "cur", "ham", "answer"),
        (mail.Verdict(None, 0.5, "confidence under 0.99"), "cur", "good", "answer"),
        (mail.Verdict(None, 0.5, "confidence under 0.99"), ".Junk/cur", "spam", "hard"),
        (mail.Verdict(None, 0.5, "confidence under 0.99"), ".Work/cur", "work", "hard"),
        (mail.Verdict("spam", 1), "cur", "ham", "correction"),
        (mail.Verdict(None, 0, "young index: it needs two labels"), "cur", "ham", None),
    ],
)
def test_mail_that_the_filter_sorted_is_its_own_answer(verdict, folder, label, provenance):
    write(f"Maildir/{folder}/1", b"Return-Path: <>\n" + mail.stamp(SPAM, verdict))
    write(f"Maildir/{folder}/2", HAM + b"X-TextKNN: ham; confidence=1.000\n")
    found = read(f"Maildir/{folder}", label=label)
    assert [document.provenance for document in found] == [provenance, None]


def test_a_junk_mailbox_teaches_nothing_but_a_piped_message_does():
    stamped = mail.stamp(SPAM, mail.Verdict("spam", 1))
    write("Junk", b"From a@example.com Mon Jan  5 10:00:00 2026\n%b\n" % stamped * 2)
    assert "2 unconfirmed" in invoke("index", "Junk", "--label", "spam").stderr
    assert "1 added" in invoke("index", "-", "--label", "spam", input=stamped).stderr


def test_a_filed_mail_is_not_extracted_until_it_is_confirmed(filed, monkeypatch):
    index, placed = filed
    write("inbox/mail.eml", f"From: a@example.com\nSubject: hello\n\n{TEXTS[0]}\n")
    file_documents(index, "inbox/mail.eml", "archive", min_confidence=0)
    with monkeypatch.context() as patched:
        patched.delattr("textknn.readers.documents.mail.TextExtractor.message")
        assert index.add_documents(read("archive")).unconfirmed == len(placed) + 1
    assert index.add_documents(read("archive"), confirm=True).added == len(placed) + 1
    (path,) = Path("archive").glob("*/mail.eml")
    path.rename(path.with_stem("renamed"))
    assert index.add_documents(read("archive"), sync=True).gone == 0


@pytest.mark.parametrize("journal", [None, "elsewhere"])
@pytest.mark.parametrize("fate", ["kept", "deleted", "renamed", "confirmed", "moved"])
def test_a_forgotten_file_is_named_nowhere_and_is_not_learned(fate, journal):
    with Index("textknn.db") as index:
        next(nights(index, journal=journal))
        write("inbox/secret-name.txt", TEXTS[0] + " more")
        (result,) = file_documents(
            index, "inbox/secret-name.txt", "archive", journal=journal, min_confidence=0
        )
        path = Path(result.destination)
        if fate == "deleted":
            path.unlink()
        elif fate == "renamed":
            path = path.rename(path.with_name("other.txt"))
        elif fate == "moved":
            path = path.rename(Path("archive", min(set("ab") - {result.label}), path.name))
        index.add_documents(read("archive"), confirm=fate == "confirmed")
        assert index.forget(paths=path, dry_run=True) == index.forget(paths=path) == 1
        index.compact()
        if fate != "moved":  # A person put that one where it is.
            index.add_documents(read("archive"))
            assert TEXTS[0] + " more" not in held(index)
        assert all(result.destination for result in undo_filing(index, journal=journal))
    assert not [p for p in Path().rglob("*") if p.is_file() and b"secret-name" in p.read_bytes()]


def test_forgetting_by_label_clears_the_journal_too(filed):
    index, (path, *_) = filed
    index.add_documents(read("archive"), confirm=True)
    index.forget(label=path.parent.name)
    journal = Path(".textknn.db-filing/000000001.jsonl").read_text()
    assert journal and f"{path.parent}/" not in journal
