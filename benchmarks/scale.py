"""Memory and time as an index outgrows the budget.

    python benchmarks/scale.py CORPUS WORK_FOLDER [--documents 5000000] [--reuse] [--changes]

Documents are made from the corpus's: the first half of one, the second half of another with the
same label, and five words that no other document has, so the vocabulary never stops growing.
The work folder needs about six times the generated text's size.
"""

import argparse
import os
import random
from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import orjson
from measure import MB, apart, command, header, own_status, row, seconds, write_rows

import corpora

_NEW_WORDS = 5
_QUERIES = 4_000, 20_000  # The test texts are repeated if they are fewer.


def generated(corpus: corpora.Corpus, count: int) -> Iterator[tuple[str, str]]:
    rng, (texts, labels), alike = random.Random(0), corpus.train, defaultdict(list)
    for text, label in zip(texts, labels, strict=True):
        alike[label].append(text)
    for number in range(count):
        place = rng.randrange(len(texts))
        one, other = texts[place], rng.choice(alike[labels[place]])
        head, tail = one[: one.find(" ", len(one) // 2)], other[other.find(" ", len(other) // 2) :]
        words = " ".join(f"x{number:x}{letter}" for letter in "ghijklmnop"[:_NEW_WORDS])
        yield f"{head}{tail} {words}", labels[place]


def generate(corpus: corpora.Corpus, path: Path, count: int, step: int = 1) -> Path:
    if not path.exists():
        with path.with_suffix(".part").open("wb") as file:
            for number, (text, label) in enumerate(generated(corpus, count)):
                if number % step == 0:
                    file.write(orjson.dumps({"text": text, "label": label}) + b"\n")
        path.with_suffix(".part").rename(path)
    return path


def cold_query(db: Path, small: Path, text: str) -> tuple[float, float]:
    """Seconds, and megabytes read from the disk, with the kernels loaded but nothing cached."""
    import textknn

    textknn.Index(small).classify(text)
    descriptor = os.open(db, os.O_RDONLY)
    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    os.close(descriptor)
    before = own_status("read_bytes", "io")
    taken = seconds(lambda: textknn.Index(db).classify(text))
    return taken, (own_status("read_bytes", "io") - before) / MB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("corpus")
    parser.add_argument("work", type=Path)
    parser.add_argument("--documents", type=int, default=5_000_000)
    parser.add_argument("--memory", default="512MB")
    parser.add_argument("--reuse", action="store_true", help="keep the indexes of an earlier run")
    parser.add_argument("--changes", action="store_true", help="also forget a tenth, and compact")
    given = parser.parse_args()
    corpus, work, count = corpora.load(given.corpus), given.work, given.documents
    work.mkdir(exist_ok=True)
    queries = {
        n: write_rows(work / f"queries-{n}.jsonl", *(islice(cycle(p), n) for p in corpus.test))
        for n in _QUERIES
    }
    (work / "doc.txt").write_text(corpus.test[0][0])
    options = ("--memory", given.memory, "--threads", 2, "--quiet")

    header("Step", "Seconds", "Peak MB", "Notes")

    def step(name: str, db: Path, *arguments: object, each: int = 0) -> float:
        cost = command(*arguments, "--db", db, *options)
        note = f"{1e6 * cost.seconds / each:,.1f} µs a document; " if each else ""
        note += f"file {db.stat().st_size / MB:,.0f} MB"
        row(name, f"{cost.seconds:.2f}", f"{cost.megabytes:.0f}", note)
        return cost.seconds

    def classify(db: Path, number: int, search: str) -> tuple[float, float]:
        """Seconds, and the accuracy in percent."""
        (output := work / "answers.jsonl").unlink(missing_ok=True)
        arguments = "classify", queries[number], search, "--output", output
        taken = step(f"classify {number:,} {search}", db, *arguments, each=number)
        rows = list(map(orjson.loads, output.read_bytes().splitlines()))
        return taken, 100 * sum(r["predicted_label"] == str(r["label"]) for r in rows) / len(rows)

    dbs = {size: work / f"{size}.db" for size in (count // 25, count // 5, count)}
    for size, db in dbs.items():
        if not (given.reuse and db.exists()):
            db.unlink(missing_ok=True)
            source = generate(corpus, work / f"{size}.jsonl", size)
            step(f"index {size:,}", db, "index", source, each=size)
            step("compact", db, "compact", each=size)
        # Compiling is not timed.
        command("classify", queries[_QUERIES[0]], "--fast", "--db", db, *options)
        for search in "--exact", "--fast":
            step(f"classify one {search}", db, "classify", work / "doc.txt", search)
        for number in _QUERIES:
            slow, before = classify(db, number, "--exact")
            quick, after = classify(db, number, "--fast")
            note = f"{slow / quick:.1f}x; accuracy {before:.2f}% exact, {after:.2f}% fast"
            row(f"**{size:,} documents, {number:,} queries**", "", "", note)
    if given.changes:
        small, _, large = dbs.values()
        taken, read = apart(cold_query, large, small, corpus.test[0][1])
        row("one query, nothing cached", f"{taken:.2f}", "", f"{read:,.0f} MB read")
        tenth = generate(corpus, work / f"{count}-tenth.jsonl", count, step=10)
        step("forget every tenth", large, "forget", tenth, each=count // 10)
        step("compact", large, "compact")


if __name__ == "__main__":
    main()
