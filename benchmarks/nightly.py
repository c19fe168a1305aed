"""What the nightly recipe of docs/filing.md, and a mail filter's folders, do over twelve nights.

    python benchmarks/nightly.py CORPORA [NAME]
    python benchmarks/nightly.py --mail SPAMASSASSIN

An archive starts with 200 files, and 200 more arrive each night. A mailbox starts with 500 messages
under each label, and the rest of the training mail arrives over the nights.
"""

import argparse
import os
import random
import tempfile
from pathlib import Path

from measure import header, row

import textknn
from corpora import Corpus, find
from textknn import mail

NIGHTS = 12
FILES = 200
# Whether it indexes every night, whether with `confirm`, and whether a person sorts the unsure.
ROUTINES = {
    "indexed once": (False, False, False),
    "indexed every night": (True, False, False),
    "a person sorts the unsure": (True, False, True),
    "confirmed unchecked": (True, True, False),
}


def put(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    os.utime(path, (0, 0))  # Otherwise it would seem to be still being written.


def filing(corpus: Corpus, nightly: bool, confirm: bool, person: bool) -> list[object]:
    texts, labels = corpus.train[0], list(map(str, corpus.train[1]))
    with tempfile.TemporaryDirectory() as folder, textknn.Index(Path(folder, "a.db")) as index:
        archive, inbox = Path(folder, "archive"), Path(folder, "inbox")
        for number in range(FILES):
            put(archive / labels[number] / f"{number}.txt", texts[number].encode())
        filed, misfiled = [], 0
        for night in range(1, NIGHTS + 1):
            for number in range(FILES * night, FILES * (night + 1)):
                put(inbox / f"{number}.txt", texts[number].encode())
            if nightly or night == 1:
                index.add_documents(textknn.read(archive), sync=True, confirm=confirm)
            filed.append(0)
            for result in textknn.file_documents(index, inbox, archive):
                path = Path(result.source)
                label = labels[int(path.stem)]
                if result.destination:
                    filed[-1] += 1
                    misfiled += result.label != label
                elif person:
                    (archive / label).mkdir(exist_ok=True)
                    path.rename(archive / label / path.name)
        answers = zip(index.classify_many(corpus.test[0]), corpus.test[1], strict=True)
        fresh = sum(answer.label == str(label) for answer, label in answers) / len(corpus.test[0])
        accuracy = textknn.evaluate(index).accuracy
    estimate = "none" if accuracy is None else f"{accuracy:.3f}"
    return [f"{misfiled} of {sum(filed)}", filed[0], filed[-1], estimate, f"{fresh:.3f}"]


def filtering(top: Path, nightly: bool, confirm: bool, person: bool) -> list[object]:
    paths = sorted(top.glob("train/*/*"))
    random.Random(0).shuffle(paths)
    first = [[p for p in paths if p.parent.name == label][:520] for label in ("ham", "spam")]
    known = {*first[0], *first[1]}
    rest = [path for path in paths if path not in known]
    with tempfile.TemporaryDirectory() as folder, textknn.Index() as index:
        for path in first[0] + first[1]:
            put(Path(folder, path.parent.name, path.name), path.read_bytes())
        index.add_documents(textknn.read(folder))
        for night in range(NIGHTS if nightly else 0):
            for path in rest[night::NIGHTS]:
                verdict = mail.judge(index, message := path.read_bytes())
                label = verdict.label or (path.parent.name if person else "ham")
                put(Path(folder, label, path.name), mail.stamp(message, verdict))
            index.add_documents(textknn.read(folder), sync=True, confirm=confirm)
        return [
            sum(mail.judge(index, path.read_bytes()).label == "spam" for path in top.glob(pattern))
            for pattern in ("test/spam/*", "test/ham/*")
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("name", nargs="?", default="banking77")
    parser.add_argument("--mail", action="store_true")
    given = parser.parse_args()
    if given.mail:
        header("Routine", "Test spam caught", "Good mail marked")
        for name, routine in ROUTINES.items():
            row(name, *filtering(given.folder, *routine))
        return
    (corpus,) = find(given.folder, [given.name])
    header("Routine", "Misfiled", "Filed on night 1", "On night 12", "`evaluate`", "Fresh texts")
    for name, routine in ROUTINES.items():
        row(name, *filing(corpus, *routine))


if __name__ == "__main__":
    main()
