"""What the mail filter catches and loses with its defaults, and whether messages survive it.

python benchmarks/mail.py FOLDER

FOLDER holds train/ and test/, each with ham/ and spam/ folders of one message to a file.
With --young, it uses train/ alone: it learns a few messages of each label and judges the rest.
"""

import argparse
import random
import re
from collections import Counter
from pathlib import Path
from typing import Any

import orjson

import textknn
from textknn import mail

LABELS = ("ham", "spam")
YOUNG_SIZES = (50, 100, 200, 300, 400, 500, 750)
YOUNG_DRAWS = 5
HEADER_LINE = re.compile(rb"^X-TextKNN: .*\n", re.MULTILINE)


def with_defaults(folder: Path) -> dict[str, Any]:
    verdicts: dict[str, Counter[str]] = {label: Counter() for label in LABELS}
    altered = 0
    with textknn.Index() as index:
        index.add_documents(textknn.read(folder / "train"))
        for label in LABELS:
            for file in sorted((folder / "test" / label).iterdir()):
                message = file.read_bytes()
                verdict = mail.judge(index, message)
                verdicts[label][verdict.label or mail.UNSURE] += 1
                altered += HEADER_LINE.subn(b"", mail.stamp(message, verdict)) != (message, 1)
    return {
        "spam_caught": verdicts["spam"]["spam"],
        "ham_lost": verdicts["ham"]["spam"],
        "altered": altered,
        "verdicts": verdicts,
    }


def when_young(documents: list[textknn.Document], size: int) -> dict[str, Any]:
    """The messages marked spam in each draw, had the filter trusted `size` of each label."""
    marked: dict[str, list[int]] = {label: [] for label in LABELS}
    for draw in range(YOUNG_DRAWS):
        shuffled = random.Random(draw).sample(documents, len(documents))
        groups = {label: [d for d in shuffled if d.label == label] for label in LABELS}
        with textknn.Index() as index:
            index.add_documents(d for group in groups.values() for d in group[:size])
            for label, group in groups.items():
                texts = (document.text for document in group[size:])
                answers = index.classify_many(texts, min_confidence=mail.MIN_CONFIDENCE)
                marked[label].append(sum(answer.label == "spam" for answer in answers))
    judged = {label: len(group[size:]) for label, group in groups.items()}
    return {"each": size, "spam_caught": marked["spam"], "ham_lost": marked["ham"], "of": judged}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--young", action="store_true")
    options = parser.parse_args()
    if options.young:
        documents = list(textknn.read(options.folder / "train"))
        for size in YOUNG_SIZES:
            print(orjson.dumps(when_young(documents, size)).decode(), flush=True)
    else:
        print(orjson.dumps(with_defaults(options.folder)).decode())


if __name__ == "__main__":
    main()
