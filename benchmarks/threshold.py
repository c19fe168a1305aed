"""Whether the threshold that `tune --precision` stores gives its precision on fresh data.

    python benchmarks/threshold.py CORPORA [NAME] [--precision 0.95] [--size 2000] [--resamples 50]

Each resample shuffles the whole corpus and cuts it into an index, test data of half that size, as
many documents again to grow the index with, and fresh data. Growing the index refits confidence.
"""

import argparse
import random
import statistics
from collections import defaultdict
from collections.abc import Iterator

from measure import header, row

import textknn
from corpora import Corpus, Part, find
from textknn.evaluation.threshold import tune_threshold

FRESH = 5_000
HELD_TARGET = 43 / 50
COVERAGE_TARGET = 0.8


def routed(index: textknn.Index, data: Part) -> tuple[float, float]:
    """The precision and the coverage that `classify` gives, with the stored threshold."""
    answers = zip(index.classify_many(data[0]), data[1], strict=True)
    right = [answer.label == str(label) for answer, label in answers if answer.label is not None]
    return statistics.fmean(right or [0]), len(right) / len(data[0])


def resample(
    corpus: Corpus, seed: int, size: int, precision: float
) -> Iterator[tuple[str, tuple[float, float]]]:
    """What happens on fresh data under each threshold that was found."""
    rows = [*zip(*corpus.train, strict=True), *zip(*corpus.test, strict=True)]
    random.Random(seed).shuffle(rows)
    cuts = rows[:size], rows[size : size * 3 // 2], rows[size : 2 * size], rows[2 * size :][:FRESH]
    first, test, more, fresh = (tuple(map(list, zip(*cut, strict=True))) for cut in cuts)
    with textknn.Index() as index:
        index.add(*first)
        if tune_threshold(index, precision, *test).stored:
            yield "test data", routed(index, fresh)
        if tune_threshold(index, precision).stored:
            yield "leave-one-out", routed(index, fresh)
            index.add(more[0][: size // 8], more[1][: size // 8])
            yield "leave-one-out, then an eighth more documents", routed(index, fresh)
            index.add(*more)
            yield "leave-one-out, then twice the documents", routed(index, fresh)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("name", nargs="?", default="banking77")
    parser.add_argument("--precision", type=float, default=0.95)
    parser.add_argument("--size", type=int, default=2_000, help="the documents in each index")
    parser.add_argument("--resamples", type=int, default=50)
    arguments = parser.parse_args()
    (corpus,), precision = find(arguments.folder, [arguments.name]), arguments.precision

    with textknn.Index() as index:
        index.add(*corpus.train)
        found = tune_threshold(index, precision)
        header("The whole index", "Threshold", "Precision on test data", "Answered", "Target")
        shares = (f"{share:.1%}" for share in routed(index, corpus.test))
        row(corpus.name, found.min_confidence, *shares, f"{COVERAGE_TARGET:.0%} on banking77")

    outcomes = defaultdict(list)
    for seed in range(arguments.resamples):
        for name, outcome in resample(corpus, seed, arguments.size, precision):
            outcomes[name].append(outcome)
    header("Chosen on", "Found", "Held", "Target", "Mean precision", "Mean answered")
    for name, seen in outcomes.items():
        held = sum(reached >= precision for reached, _ in seen)
        means = (f"{statistics.fmean(column):.1%}" for column in zip(*seen, strict=True))
        row(name, len(seen), held, round(HELD_TARGET * arguments.resamples), *means)


if __name__ == "__main__":
    main()
