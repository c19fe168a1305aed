"""Peak memory on inputs of awkward shapes, beside the budget.

    python benchmarks/memory.py [--scale 0.1] [CASE...]

Every step is a process of its own, under the default budget and with two threads. The inputs are
made up here, so no corpus is needed. It exits with 1 if any step is over the budget.
"""

import argparse
import random
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice, tee
from pathlib import Path
from typing import Any

import numpy as np
from measure import MB, Cost, apart, command, header, peak_megabytes, row, seconds, write_rows

from textknn import Index, limits, read
from textknn.common.budget import Budget

BUDGET = Budget.of().memory // MB
DIMENSIONS = 384

Steps = Iterator[tuple[str, Cost]]
_random = random.Random(0)


def common_words(length: int) -> str:
    """Words from a vocabulary of 20,000, whose frequencies fall off as in real text."""
    return " ".join(f"w{int(20_000 ** _random.random())}" for _ in range(length))


def ordinary_rows(number: int) -> Iterator[tuple[str, str]]:
    return ((f"{common_words(12)} n{at}", f"label{at % 20}") for at in range(number))


class Work:
    """A temporary folder, with an index in it."""

    def __init__(self, folder: str, scale: float) -> None:
        self.folder, self.db, self._scale = Path(folder), Path(folder, "index.db"), scale

    def scaled(self, number: int) -> int:
        return max(int(number * self._scale), 1)

    def write(self, name: str, rows: Iterable[tuple[str, Any]]) -> Path:
        texts, labels = tee(rows)
        return write_rows(self.folder / name, (t for t, _ in texts), (each for _, each in labels))

    def run(self, *arguments: object) -> Cost:
        return command(*arguments, "--db", self.db, "--threads", 2)


def _distinct(work: Work, documents: int, words: int) -> Steps:
    fresh, words = (f"x{number:x}" for number in count()), work.scaled(words)
    rows = (("hello " + " ".join(islice(fresh, words)), "ab"[at % 2]) for at in range(documents))
    source = work.write("rows.jsonl", rows)
    yield f"index {documents} texts of {words:,} distinct words", work.run("index", source)
    yield "classify one word", work.run("classify", "--text", "hello")


def distinct(work: Work) -> Steps:
    return _distinct(work, 64, 100_000)


def distinct_batch(work: Work) -> Steps:
    """These texts have few enough entries to vote in one batch, but too many distinct terms."""
    return _distinct(work, 64, 50_000)


def limit(work: Work) -> Steps:
    return _distinct(work, 3, limits.DOCUMENT_TERMS - 1)


def multi(work: Work) -> Steps:
    names, number = [f"label{at}" for at in range(5000)], work.scaled(10_000)
    rows = ((common_words(15), _random.sample(names, 200)) for _ in range(number))
    yield f"index {number:,} texts of 200 labels", work.run("index", work.write("a.jsonl", rows))
    queries = work.write("queries.jsonl", ordinary_rows(number // 4))
    yield f"classify {number // 4:,}", work.run("classify", queries)


def labels(work: Work) -> Steps:
    number = work.scaled(limits.LABELS)
    rows = ((f"x{at // 2} {common_words(8)}", f"label{at // 2}") for at in range(2 * number))
    yield f"index {number:,} labels", work.run("index", work.write("rows.jsonl", rows))
    queries = work.write("queries.jsonl", ordinary_rows(number // 20))
    yield f"classify {number // 20:,}", work.run("classify", queries)


def copies(work: Work) -> Steps:
    number = work.scaled(1_000_000)
    source = work.write("rows.jsonl", (("thank you", "aaab"[at % 4]) for at in range(number)))
    yield f"index {number:,} copies of a text", work.run("index", source)
    yield "index them again", work.run("index", source)
    yield "explain a query near them", work.run("classify", "--text", "thank", "--explain")
    work.run("index", work.write("others.jsonl", ordinary_rows(200)))
    yield "evaluate them", work.run("evaluate")
    yield "audit them", work.run("audit")


def long(work: Work) -> Steps:
    work.run("index", work.write("rows.jsonl", ordinary_rows(1000)))
    size, text = work.scaled(30 * MB), work.folder / "long.txt"
    paragraph = common_words(200_000) + "\n"
    text.write_text((paragraph * (size // len(paragraph) + 1))[:size])
    yield f"explain a text of {size / MB:.0f} MB", work.run("classify", text, "--explain")
    for number in work.scaled(20_000), work.scaled(100_000):
        rows = ((f"{common_words(4)} {'long text ' * 200}", "") for _ in range(number))
        cost = work.run("classify", work.write("queries.jsonl", rows), "--least-sure", 1000)
        yield f"the 1,000 least sure of {number:,} texts of 2 KB", cost


def cheap_embeddings(texts: list[str]) -> np.ndarray:
    """Stands in for a model: each text's bytes, repeated to fill a vector."""
    filled = b"".join((text.encode() * DIMENSIONS)[:DIMENSIONS].ljust(DIMENSIONS) for text in texts)
    return np.frombuffer(filled, np.uint8).reshape(-1, DIMENSIONS) - 80.0


def _with_embeddings(db: Path, source: Path, step: str) -> Cost:
    with Index(db, embeddings=cheap_embeddings, threads=2) as index:
        documents = read(source)
        steps = {
            "index": lambda: index.add_documents(documents),
            "classify": lambda: list(index.classify_many(each.text for each in documents)),
        }
        return Cost(seconds(steps[step]), peak_megabytes())


def embeddings(work: Work) -> Steps:
    number = work.scaled(1_000_000)
    source = work.write("rows.jsonl", ordinary_rows(number))
    yield f"index {number:,} embeddings", apart(_with_embeddings, work.db, source, "index")
    queries = work.write("queries.jsonl", ordinary_rows(500))
    yield "classify 500", apart(_with_embeddings, work.db, queries, "classify")


def model(work: Work) -> Steps:
    number = work.scaled(200)
    source = work.write("rows.jsonl", ((common_words(300), "ab"[at % 2]) for at in range(number)))
    yield f"index {number} texts with the real model", work.run("index", source, "--embeddings")


CASES: dict[str, Callable[[Work], Steps]] = {
    case.__name__: case
    for case in (distinct, distinct_batch, limit, multi, labels, copies, long, embeddings, model)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the inputs' sizes")
    arguments, is_over = parser.parse_args(), False
    header("Case", "Step", "Seconds", "Peak, MB", "Budget, MB", "")
    for name in arguments.cases or CASES:
        with tempfile.TemporaryDirectory() as folder:
            for step, (taken, peak) in CASES[name](Work(folder, arguments.scale)):
                row(name, step, f"{taken:.1f}", f"{peak:.0f}", BUDGET, "OVER" * (peak > BUDGET))
                is_over |= peak > BUDGET
    sys.exit(is_over)


if __name__ == "__main__":
    main()
