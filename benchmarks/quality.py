"""How good the answers are: calibration, leave-one-out, tuning and the audit.

    python benchmarks/quality.py CORPORA [NAME...] [--only scores tune audit] [--most 50000]
    python benchmarks/quality.py CORPORA [NAME...] --only word-share [--sample 20000]

What is measured follows from each corpus: lists of labels are scored by micro F1, numbers by RMSE
if they are graded (see `is_graded`), and a corpus with out-of-scope.jsonl also by AUROC.
`word-share` runs the embedding model, so it is measured only on request.
"""

import argparse
import random
import statistics
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from scipy.stats import mannwhitneyu

import textknn
from corpora import Corpus, find
from textknn.evaluation.batches import DEFAULT_SAMPLE

Figures = dict[str, Any]
FLIPPED_SHARE = 0.05
SEED = 0


def is_graded(labels: list[Any]) -> bool:
    """Numbers are measurements unless they are just 0 to n - 1, as class numbers are."""
    if not all(isinstance(label, int | float) for label in labels):
        return False
    return len(set(labels)) > 2 and set(labels) != set(range(len(set(labels))))


def built(texts: list[str], labels: list[Any], ids: range | None = None) -> textknn.Index:
    index = textknn.Index(regression=is_graded(labels))
    index.add(texts, labels, ids)
    return index


def out_of_scope_auroc(index: textknn.Index, corpus: Corpus) -> float:
    inside, outside = (
        [answer.confidence for answer in index.classify_many(texts)]
        for texts, _ in (corpus.test, corpus.read("out-of-scope"))
    )
    return mannwhitneyu(inside, outside).statistic / (len(inside) * len(outside))


def scores(corpus: Corpus) -> Figures:
    texts, labels = corpus.train
    with built(texts, labels) as index:
        tested = textknn.evaluate(index, *corpus.test)
        if tested.primary_metric != "accuracy":
            return {tested.primary_metric: getattr(tested, tested.primary_metric)}
        figures = {"accuracy": tested.accuracy, "calibration error": tested.calibration_error}
        figures["leave-one-out"] = textknn.evaluate(index).accuracy
        if corpus.has("out-of-scope"):
            figures["out-of-scope AUROC"] = out_of_scope_auroc(index, corpus)
    with built(texts, random.Random(SEED).sample(labels, len(labels))) as index:
        figures["shuffled leave-one-out"] = textknn.evaluate(index).accuracy
        figures["largest label"] = max(index.info().labels.values()) / len(index)
    return figures


def tuned(corpus: Corpus) -> Figures:
    with built(*corpus.train) as index:
        before = textknn.evaluate(index, *corpus.test)
        chosen = textknn.tune(index)
        after = textknn.evaluate(index, *corpus.test) if chosen.improved else before
    return {
        f"{before.primary_metric} before tune": getattr(before, before.primary_metric),
        f"{before.primary_metric} after tune": getattr(after, before.primary_metric),
        "chosen": " ".join(map(str, chosen.settings[:3])),
    }


def word_share(corpus: Corpus, embeddings: Any = True, sample: int = DEFAULT_SAMPLE) -> Figures:
    """Whether `tune` keeps embeddings from doing harm. Graded labels are split in two halves."""
    (texts, labels), (test_texts, test_labels) = corpus.train, corpus.test
    if is_graded(labels):
        middle = (min(labels) + max(labels)) / 2
        labels, test_labels = ([value > middle for value in part] for part in (labels, test_labels))
    with textknn.Index(embeddings=embeddings) as index:
        index.add(texts, labels)
        words = textknn.evaluate(index, test_texts, test_labels, word_share=1).accuracy
        before = textknn.evaluate(index, test_texts, test_labels).accuracy
        chosen = textknn.tune(index, sample=sample).settings
        after = textknn.evaluate(index, test_texts, test_labels).accuracy
    return {
        "words alone": words,
        "with embeddings": before,
        "with embeddings, after tune": after,
        "gain over words (target: -0.005 or more)": after - words,
        "chosen": " ".join(map(str, (*chosen[:3], chosen.word_share or ""))),
    }


def near_copy(text: str, rng: random.Random) -> str:
    """The text with one of its words replaced by a new one, or one added if it is short."""
    words = text.split()
    if len(words) > 5:
        words.pop(rng.randrange(len(words)))
    return " ".join([*words, f"edit{rng.randrange(10**6)}"])


def audited(corpus: Corpus) -> Figures:
    """The share of the audit's top that was flipped, when it lists as many as were."""
    texts, labels = map(list, corpus.train)
    if is_graded(labels) or any(isinstance(label, list) for label in labels):
        return {}
    rng, names = random.Random(SEED), sorted(set(labels))
    flipped = rng.sample(range(len(texts)), round(FLIPPED_SHARE * len(texts)))
    for row in flipped:
        labels[row] = rng.choice([name for name in names if name != labels[row]])

    def precision(wrong: list[int]) -> float:
        with built(texts, labels, range(len(texts))) as index:
            suspects = textknn.audit(index, len(wrong)).suspects
        return len({int(suspect.id) for suspect in suspects} & set(wrong)) / len(wrong)

    alone, originals = precision(flipped), len(texts)
    texts += [near_copy(texts[row], rng) for row in flipped]
    labels += [labels[row] for row in flipped]
    return {
        "audit": alone,
        "audit, near-copies": precision([*flipped, *range(originals, len(texts))]),
    }


MEASURES: dict[str, Callable[[Corpus], Figures]] = {
    "scores": scores,
    "tune": tuned,
    "audit": audited,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("names", nargs="*", help="by default, every corpus in the folder")
    parser.add_argument(
        "--only", nargs="+", choices=[*MEASURES, "word-share"], default=list(MEASURES)
    )
    parser.add_argument("--most", type=int, default=50_000, help="skip larger training sets")
    parser.add_argument("--sample", type=int, default=DEFAULT_SAMPLE, help="for word-share")
    arguments = parser.parse_args()
    measures = MEASURES | {"word-share": lambda one: word_share(one, sample=arguments.sample)}
    seen = defaultdict(list)
    for corpus in find(arguments.folder, arguments.names):
        if len(corpus.train[0]) > arguments.most:
            print(f"{corpus.name}\tskipped\tover --most")
            continue
        for measure in arguments.only:
            for name, value in measures[measure](corpus).items():
                if isinstance(value, float):
                    seen[name].append(value)
                    value = f"{value:.4f}"
                print(corpus.name, name, value, sep="\t", flush=True)
    for name, values in seen.items():
        if len(values) > 1:
            print(f"mean of {len(values)}\t{name}\t{statistics.fmean(values):.4f}")


if __name__ == "__main__":
    main()
