"""The peak memory of indexing data of awkward shapes, and the WAL's size under busy readers.

python benchmarks/growth.py [--scale 1.0] [--only NAME ...]
"""

import argparse
import multiprocessing
import os
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from measure import MB, command, header, row, write_rows

import textknn

Rows = Iterator[tuple[str, Any]]


def words(chance: random.Random, count: int) -> str:
    return " ".join(f"w{int(chance.paretovariate(0.4)) % 20_000}" for _ in range(count))


def copies(scale: float) -> Rows:
    """A million copies of one text"""
    yield "another text", "a"
    yield from (("thanks for your help", "ab"[n % 10 == 0]) for n in range(int(1e6 * scale)))


def labels(scale: float) -> Rows:
    """10,000 documents of 200 labels each"""
    chance = random.Random(0)
    for _ in range(int(10_000 * scale)):
        yield words(chance, 15), [f"label{n}" for n in chance.sample(range(5_000), 200)]


def distinct(scale: float) -> Rows:
    """64 documents of 100,000 distinct words each"""
    for number in range(max(int(64 * scale), 2)):
        yield " ".join(f"w{number}x{n}" for n in range(100_000)), "ab"[number % 2]


SHAPES = {shape.__name__: shape for shape in (copies, labels, distinct)}


def _classify_until(path: Path, queries: list[str], done: Any, ready: Any) -> None:
    with textknn.Index(path, threads=1) as index:
        index.classify(queries[0])
        ready.wait()
        while not done.is_set():
            list(index.classify_many(queries))


def longest_wal(path: Path, changes: int) -> int:
    """The WAL's largest size over small changes, while two processes classify without a pause."""
    chance, context = random.Random(0), multiprocessing.get_context("spawn")
    texts, done, ready = (
        [words(chance, 20) for _ in range(10_000)],
        context.Event(),
        context.Barrier(3),
    )
    with textknn.Index(path) as index:
        index.add(texts, chance.choices("abc", k=len(texts)))
        arguments = path, texts[:1_000], done, ready
        readers = [context.Process(target=_classify_until, args=arguments) for _ in range(2)]
        for reader in readers:
            reader.start()
        ready.wait()
        longest = 0
        for number in range(changes):
            index.add([f"change{number} {words(chance, 20)}"], ["a"])
            longest = max(longest, os.path.getsize(f"{path}-wal"))
        done.set()
        for reader in readers:
            reader.join()
    return longest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the full sizes")
    parser.add_argument("--only", nargs="+", choices=[*SHAPES, "wal"], default=[*SHAPES, "wal"])
    given = parser.parse_args()
    header(f"Shape, at {given.scale:g} of its size", "Step", "MB", "Target")
    for name in given.only:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "index.db")
            if name == "wal":
                size = longest_wal(path, int(600 * given.scale)) / MB
                row("600 changes under two busy readers", "longest WAL", f"{size:.1f}", "8")
                continue
            source = write_rows(
                Path(folder, "rows.jsonl"), *zip(*SHAPES[name](given.scale), strict=True)
            )
            steps = {"index": ["index", source], "index again": ["index", source]}
            for step, arguments in (steps | {"rebuild": ["rebuild"]}).items():
                cost = command(*arguments, "--db", path, "--memory", "512MB", "--quiet")
                row(SHAPES[name].__doc__, step, f"{cost.megabytes:.0f}", "512")


if __name__ == "__main__":
    main()
