"""Words and embeddings together, beside logistic regression on the same embeddings.

    python benchmarks/embeddings.py FOLDER NAME ... [--no-times]

It runs the default sentence model on two threads. "Five" is the first five texts of each label.
"""

import argparse
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from measure import header, row, seconds
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

import corpora
import textknn
from textknn.engine.records.vectors import encode, hashes_of

_TIMED_TEXTS = 1_000
_COLUMNS = "Words", "Both", "Logistic", "Five: words", "Five: both", "Five: logistic"


def first_of_each(texts: Sequence[str], labels: Sequence[Any], count: int) -> corpora.Part:
    seen: Counter[Any] = Counter()
    kept = [at for at, label in enumerate(labels) if seen.update([label]) or seen[label] <= count]
    return [texts[at] for at in kept], [labels[at] for at in kept]


def embedded(index: textknn.Index, texts: Sequence[str]) -> np.ndarray:
    return index._runtime.embedder.embed(texts, index._runtime.workers)


def logistic(index: textknn.Index, train: corpora.Part, test: np.ndarray) -> np.ndarray:
    """It is fitted to the embeddings that the index has stored."""
    with index._runtime.snapshot() as searcher:
        batches = list(searcher.scan(10**6))
    stored = {h: e for b in batches for h, e in zip(b.hashes.tolist(), b.embeddings, strict=True)}
    pairs = zip(hashes_of(encode(train[0])).tolist(), train[1], strict=True)
    vectors, labels = zip(*((stored[h], label) for h, label in pairs if h in stored), strict=True)
    model = LogisticRegression(C=20, tol=1e-6, max_iter=5_000)
    model.fit(normalize(np.array(vectors, np.float32)), labels)
    assert model.n_iter_.max() < model.max_iter
    return model.predict(normalize(test.astype(np.float32)))


def accuracies(index: textknn.Index, train: corpora.Part, test: corpora.Part, dense: Any) -> list:
    words, both = ([a.label for a in index.classify_many(test[0], word_share=s)] for s in (1, None))
    answers = words, both, logistic(index, train, dense)
    return [100 * np.mean(np.array(found) == np.array(test[1])) for found in answers]


def speeds(index: textknn.Index, corpus: corpora.Corpus) -> tuple[float, float]:
    """How many times faster classifying is, and how many times slower indexing, than embedding."""
    texts, labels = (part[:_TIMED_TEXTS] for part in corpus.train)
    queries = corpus.test[0][:_TIMED_TEXTS]
    classifying = seconds(lambda: list(index.classify_many(queries)))
    with textknn.Index(embeddings=True, threads=2) as small:
        indexing = seconds(lambda: small.add(texts, labels))
    alone = [seconds(lambda some=some: embedded(index, some)) for some in (queries, [*set(texts)])]
    return alone[0] / classifying, indexing / alone[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("folder")
    parser.add_argument("names", nargs="+")
    parser.add_argument("--no-times", action="store_true")
    given = parser.parse_args()
    header(
        "Corpus", *_COLUMNS, "Calibration error", "Classify, times faster", "Index, times slower"
    )
    table, notes = [], []
    for corpus in corpora.find(given.folder, given.names):
        five = first_of_each(*corpus.train, 5)
        with (
            textknn.Index(embeddings=True, threads=2) as index,
            textknn.Index(embeddings=True, threads=2) as small,
        ):
            index.add(*corpus.train)
            small.add(*five)
            dense = embedded(index, corpus.test[0])
            figures = accuracies(index, corpus.train, corpus.test, dense)
            figures += accuracies(small, five, corpus.test, dense)
            figures.append(textknn.evaluate(index, *corpus.test).calibration_error)
            figures += (1, 1) if given.no_times else speeds(index, corpus)
            if corpus.has("out-of-scope"):
                texts = corpus.test[0] + corpus.read("out-of-scope")[0]
                confidences = [answer.confidence for answer in index.classify_many(texts)]
                area = roc_auc_score(np.arange(len(texts)) < len(dense), confidences)
                notes.append(f"{corpus.name}: AUROC on out-of-scope texts {area:.3f}")
        table.append(figures)
        show(corpus.name, figures)
    columns = list(zip(*table, strict=True))
    show("Mean", [*map(statistics.mean, columns[:7]), *map(statistics.geometric_mean, columns[7:])])
    print("", *notes, sep="\n")


def show(name: str, figures: Sequence[float]) -> None:
    ratios = (f"{ratio:.2f}" for ratio in figures[7:])
    row(name, *(f"{accuracy:.1f}" for accuracy in figures[:6]), f"{figures[6]:.3f}", *ratios)


if __name__ == "__main__":
    main()
