"""`--fast` beside the exact search: speed on two threads, accuracy and calibration.

    python benchmarks/fast.py FOLDER [NAME ...] [--turns 5]

The two searches take turns on each corpus's test texts, and each one's median pass counts.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from measure import header, row, seconds

import corpora
import textknn

_MOST_TIMED = 8_000


def compare(corpus: corpora.Corpus, turns: int) -> tuple[float, float, float]:
    """Print the corpus's row. Returns the gain in speed, the loss and the calibration error."""
    texts = corpus.test[0][:_MOST_TIMED]
    with (
        tempfile.TemporaryDirectory() as folder,
        textknn.Index(Path(folder, "index.db"), threads=2) as index,
    ):
        index.add(*corpus.train)
        scores = textknn.evaluate(index, *corpus.test, fast=True)

        def timed(fast: bool) -> float:
            return seconds(lambda: [a.label for a in index.classify_many(texts, fast=fast)])

        passes = [(timed(False), timed(True)) for _ in range(turns)]
    exact, fast = map(statistics.median, zip(*passes, strict=True))
    accuracies = 100 * scores.exact_search["accuracy"], 100 * scores.accuracy
    f1s = 100 * scores.exact_search["macro_f1"], 100 * scores.macro_f1
    pairs = (1e6 * exact / len(texts), 1e6 * fast / len(texts)), accuracies, f1s
    cells = (f"{one:.1f}, {other:.1f}" for one, other in pairs)
    error = scores.calibration_error
    row(corpus.name, f"{scores.settled:.0%}", f"{exact / fast:.1f}x", *cells, f"{error:.3f}")
    return exact / fast, accuracies[0] - accuracies[1], error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("folder")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--turns", type=int, default=5)
    given = parser.parse_args()
    paired = (f"{name}: exact, fast" for name in ("µs a text", "Accuracy, %", "Macro F1, %"))
    header("Corpus", "Settled", "Gain", *paired, "Calibration error")
    results = [compare(corpus, given.turns) for corpus in corpora.find(given.folder, given.names)]
    gains, losses, errors = zip(*results, strict=True)
    print(
        f"\ngain: geometric mean {statistics.geometric_mean(gains):.2f}x, least {min(gains):.2f}x"
    )
    print(f"points lost: mean {statistics.mean(losses):.2f}, most {max(losses):.2f}")
    print(f"calibration error: at most {max(errors):.3f}")


if __name__ == "__main__":
    main()
