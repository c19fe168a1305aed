"""Whether thresholds, confidence and label weights hold on fresh texts.

    python benchmarks/trust.py CORPORA [--only copies|unrelated|weights]

`copies` adds near-copies to 3,000 texts. `unrelated` routes banking77's queries with an index of
other texts. `weights` raises the recall of a small label.
"""

import argparse
import statistics
from collections.abc import Callable

from measure import header, row
from threshold import routed

import textknn
from corpora import find

SIZE = 3_000
Rows = list[tuple[str, str]]
COPIES: dict[str, Callable[[Rows], Rows]] = {
    "none": lambda rows: [],
    "forwards": lambda rows: [(f"Fwd: {text}", label) for text, label in rows],
    "replies": lambda rows: [(f"Could you look into it again?\n> {t}", own) for t, own in rows],
    "templates": lambda rows: [
        (f"{t} case {n}", own) for n, (t, own) in enumerate(rows[:5] * 1200)
    ],
}


def copies(folder: str) -> None:
    header("Corpus", "Copies", "evaluate", "Fresh", "Calibration error", "Precision", "Answered")
    for corpus in find(folder, ["stackoverflow", "banking77", "mr", "r8"]):
        rows = list(zip(*corpus.train, strict=True))[:SIZE]
        for name, copied in COPIES.items():
            with textknn.Index() as index:
                index.add(*zip(*rows + copied(rows), strict=True))
                own, fresh = textknn.evaluate(index), textknn.evaluate(index, *corpus.test)
                shares = [own.accuracy, fresh.accuracy, fresh.calibration_error]
                if textknn.tune_threshold(index, 0.95).stored:
                    shares += routed(index, corpus.test)
                row(corpus.name, name, *(f"{share:.3f}" for share in shares))


def unrelated(folder: str) -> None:
    (queries,) = find(folder, ["banking77"])
    header("Index", "Texts", "Precision asked", "Threshold", "Own answered", "Unrelated answered")
    for corpus in find(folder, ["r8", "20ng"]):
        for size in 300, SIZE:
            with textknn.Index() as index:
                index.add(corpus.train[0][:size], corpus.train[1][:size])
                for precision in 0.5, 0.9:
                    if threshold := textknn.tune_threshold(index, precision).min_confidence:
                        shares = (f"{routed(index, c.test)[1]:.1%}" for c in (corpus, queries))
                        row(corpus.name, size, precision, threshold, *shares)


def weights(folder: str) -> None:
    header("Corpus", "Label", "Weights", "Recall", "Precision", "Accuracy", "Mean recall")
    for name, label in ("trec6", "ENTY"), ("sms", "spam"), ("ohsumed", "C23"), ("r8", "interest"):
        (corpus,) = find(folder, [name])
        with textknn.Index() as index:
            index.add(*corpus.train)
            results = {"none": textknn.evaluate(index, *corpus.test)}
            results["balanced"] = textknn.evaluate(index, *corpus.test, label_weights="balanced")
            if weight := textknn.tune_recall(index, label, 0.9).weight:
                results[f"{weight:g}, for 0.9"] = textknn.evaluate(index, *corpus.test)
        for kind, result in results.items():
            own = next(score for score in result.labels if score.label == label)
            mean = statistics.fmean(score.recall for score in result.labels)
            shares = own.recall, own.precision, result.accuracy, mean
            row(name, label, kind, *(f"{share:.3f}" for share in shares))


def main() -> None:
    parts = {part.__name__: part for part in (copies, unrelated, weights)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else parts:
        parts[name](arguments.folder)


if __name__ == "__main__":
    main()
