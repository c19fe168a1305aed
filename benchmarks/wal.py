"""How long the WAL gets when an index is changed under busy readers.

python benchmarks/wal.py [--changes 600]
"""

import argparse
import multiprocessing
import os
import random
import tempfile
from pathlib import Path
from typing import Any

from measure import MB, header, row

import textknn


def words(chance: random.Random, count: int) -> str:
    return " ".join(f"w{int(chance.paretovariate(0.4)) % 20_000}" for _ in range(count))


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
    parser.add_argument("--changes", type=int, default=600)
    changes = parser.parse_args().changes
    with tempfile.TemporaryDirectory() as folder:
        size = longest_wal(Path(folder, "index.db"), changes) / MB
    header("What", "Longest WAL", "Target")
    row(f"{changes} changes, two processes classifying", f"{size:.1f} MB", "8 MB")


if __name__ == "__main__":
    main()
