"""How the time of `evaluate`, `tune` and `audit` grows with the number of labels.

    python benchmarks/labels.py [CORPORA] [--labels 10000 100000] [--only evaluate tune audit]

The corpus is made up, so CORPORA is not read. Each label has two documents, which have one word of
the label's own, one that seven labels share, and eight common words. The target is that the time
for each document does not grow with the labels.

Exact search costs more for each query in a larger index, whatever its labels. So each size is also
timed with the same texts under only as many labels as the first size has (`--control`).
"""

import argparse
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

from measure import command, header, row

import textknn

COMMANDS = {
    "evaluate": ["evaluate"],
    "tune": ["tune", "--dry-run"],
    "audit": ["audit"],
    "report": ["evaluate", "--baselines", "--report", "{folder}/report.html"],
}


def documents(size: int, labels: int) -> Iterator[textknn.Document]:
    rng = random.Random(1)
    for number in [*range(size)] * 2:
        common = " ".join(f"c{int(rng.paretovariate(0.4)) % 20_000}" for _ in range(8))
        yield textknn.Document(f"own{number} group{number // 7} {common}", f"L{number % labels}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--labels", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--only", nargs="+", choices=COMMANDS, default=list(COMMANDS)[:3])
    parser.add_argument("--control", action="store_true")
    arguments = parser.parse_args()
    smallest, *larger = arguments.labels
    shapes = [(size, size) for size in arguments.labels]
    shapes += [(size, smallest) for size in larger if arguments.control]

    header("Command", "Documents", "Labels", "Seconds", "Peak MB", "Growth in time", "Target")
    first: dict[str, float] = {}
    for size, labels in shapes:
        with tempfile.TemporaryDirectory() as folder:
            with textknn.Index(Path(folder, "index.db")) as index:
                index.add_documents(documents(size, labels))
            for name in arguments.only:
                words = [word.format(folder=folder) for word in COMMANDS[name]]
                cost = command(*words, "--db", index.path, "--quiet")
                growth = cost.seconds / first.setdefault(name, cost.seconds)
                figures = f"{cost.seconds:.1f}", f"{cost.megabytes:.0f}", f"{growth:.1f}x"
                row(name, f"{2 * size:,}", f"{labels:,}", *figures, f"{size / smallest:g}x at most")


if __name__ == "__main__":
    main()
