"""How few labels it takes, with the labeller played from a corpus's true labels.

    python benchmarks/labelling.py CORPORA [PART...]

The parts are `accuracy`, `intervals`, `ending`, `discovery`, `memory`, `answers` and `lines`; by
default, all. The last two are timings. The others take some minutes each.
"""

import functools
import math
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
from measure import TEXTKNN, command, header, row, seconds, write_rows

import corpora
from textknn import Index, evaluate
from textknn.engine.embeddings import embedder_for
from textknn.labelling import Session, discover, pick

POOL, ROUND, TEST_TEXTS = 5_000, 100, 3_100
RUNS, INTERVAL_RUNS, DRAWS = 3, 20, 10
TARGETS = {("words", 300): 55, ("embeddings", 300): 77, ("embeddings", 600): 84}


@functools.cache
def _embedding(text: str) -> np.ndarray:
    return embedder_for(True, None).embed([text])[0]


def model(texts: list[str]) -> list[np.ndarray]:
    """The default model, which is run only once for each text however many indexes use it."""
    return list(map(_embedding, texts))


def new_index(method: str) -> Index:
    return Index(embeddings=model if method == "embeddings" else None)


def draw_pool(corpus: corpora.Corpus, seed: int) -> dict[str, Any]:
    truth = {text: label for text, label in zip(*corpus.train, strict=True) if text.strip()}
    return dict(random.Random(seed).sample(list(truth.items()), min(POOL, len(truth))))


def accuracy_on(index: Index, part: corpora.Part) -> float:
    """On at most `TEST_TEXTS` of the texts, evenly spread."""
    texts, labels = (column[:: math.ceil(len(column) / TEST_TEXTS)] for column in part)
    answers = index.classify_many(texts)
    return statistics.mean(a.label == label for a, label in zip(answers, labels, strict=True))


def by_picks(index: Index, pool: dict[str, Any], labels: int) -> Iterator[int]:
    """Label in rounds, and yield the number of labels after each."""
    for done in range(ROUND, labels + 1, ROUND):
        documents = [each.document for each in pick(index, list(pool), ROUND)]
        index.add_documents([each._replace(label=pool[each.text]) for each in documents])
        yield done


def at_random(index: Index, pool: dict[str, Any], labels: int) -> Iterator[int]:
    for done in range(ROUND, labels + 1, ROUND):
        index.add(*zip(*islice(pool.items(), done - ROUND, done), strict=True))
        yield done


def learning_curve(
    corpus: corpora.Corpus, method: str, labeller: Callable[..., Iterator[int]], seed: int
) -> dict[int, float]:
    with new_index(method) as index:
        rounds = labeller(index, draw_pool(corpus, seed), 600)
        return {done: 100 * accuracy_on(index, corpus.test) for done in rounds if done % 300 == 0}


def accuracy(folder: str, names: Any = ("banking77", "clinc150", "stackoverflow", "20ng")) -> None:
    header("Corpus", "Method", "Labels", "Picked, %", "Random, %", "Gain ± its error", "Target")
    for corpus in corpora.find(folder, names):
        for method in "words", "embeddings":
            picked, drawn = (
                [learning_curve(corpus, method, labeller, seed) for seed in range(RUNS)]
                for labeller in (by_picks, at_random)
            )
            for labels in 300, 600:
                ours, theirs = (np.array([run[labels] for run in runs]) for runs in (picked, drawn))
                gain, error = (ours - theirs).mean(), (ours - theirs).std(ddof=1) / RUNS**0.5
                target = corpus.name == "banking77" and TARGETS.get((method, labels))
                cells = f"{ours.mean():.1f}", f"{theirs.mean():.1f}", f"{gain:+.1f} ± {error:.1f}"
                row(corpus.name, method, labels, *cells, target or "not behind")


def intervals(folder: str, methods: Any = ("words", "embeddings")) -> None:
    (corpus,) = corpora.find(folder, ["banking77"])
    header("Method", "Labels", "Interval holds the test accuracy", "Mean error, points", "Target")
    for method in methods:
        held, errors = Counter[int](), Counter[int]()
        for seed in range(INTERVAL_RUNS):
            with new_index(method) as index:
                for done in by_picks(index, draw_pool(corpus, seed), 600):
                    if done % 300 == 0:
                        found, true = evaluate(index).record(), accuracy_on(index, corpus.test)
                        low, high = found["accuracy_interval"]
                        held[done] += low <= true <= high
                        errors[done] += 100 * (found["accuracy"] - true) / INTERVAL_RUNS
        for done in 300, 600:
            cells = f"{held[done]} of {INTERVAL_RUNS}", f"{errors[done]:+.1f}"
            row(method, done, *cells, "17 of 20")


def ending(folder: str) -> None:
    """When the page says that accuracy has levelled off, and what the next 500 labels then add."""
    header("Corpus", "Levelled off at", "Accuracy, %", "Points for each 100 more", "Target")
    names = "sms", "r8", "stackoverflow", "trec6", "mr", "banking77", "clinc150"
    for corpus in corpora.find(folder, names):
        with Index() as index:
            rounds = by_picks(index, draw_pool(corpus, 0), POOL)
            for _ in rounds:
                with Session(index) as session:
                    if session.progress().advice.stage in ("measuring", "finished"):
                        break
            done, before = len(index), 100 * accuracy_on(index, corpus.test)
            more = len(list(islice(rounds, 5)))
            gain = (100 * accuracy_on(index, corpus.test) - before) / max(more, 1)
        row(corpus.name, done, f"{before:.1f}", f"{gain:.2f}", "under 1")


def groups_found(corpus: corpora.Corpus, method: str, seed: int) -> int:
    """How many of the first five groups are, by more than half, one withheld label."""
    withheld = set(random.Random(seed).sample(sorted(set(corpus.train[1])), 5))
    kept = [pair for pair in zip(*corpus.train, strict=True) if pair[1] not in withheld]
    with new_index(method) as index:
        index.add(*zip(*kept, strict=True))
        groups = discover(index, corpus.test[0], 5).groups
    tops = (Counter(corpus.test[1][int(n) - 1] for n in g.ids).most_common(1)[0] for g in groups)
    pairs = zip(groups, tops, strict=True)
    return sum(label in withheld and 2 * count > group.size for group, (label, count) in pairs)


def discovery(folder: str) -> None:
    (corpus,) = corpora.find(folder, ["banking77"])
    header("Method", "First five groups that are one withheld label", "Target")
    for method, target in ("words", "none"), ("embeddings", 3):
        found = statistics.mean(groups_found(corpus, method, seed) for seed in range(DRAWS))
        row(method, f"{found:.1f}", target)


def large_pool(corpus: corpora.Corpus, size: int) -> Iterator[tuple[str, Any]]:
    """The training texts over and over, made distinct by a ticket number."""
    pairs = islice(cycle(zip(*corpus.train, strict=True)), size)
    return ((f"{text} #{number}", label) for number, (text, label) in enumerate(pairs))


def memory(folder: str, size: int = 1_000_000) -> None:
    (corpus,) = corpora.find(folder, ["banking77"])
    header(f"On {size:,} rows", "Method", "Peak, MB", "Target")
    with tempfile.TemporaryDirectory() as scratch:
        texts = (text for text, _ in large_pool(corpus, size))
        pool = write_rows(Path(scratch, "pool.jsonl"), texts, [None] * size)
        for method in "words", "embeddings":
            shared = "--db", Path(scratch, f"{method}.db"), "-q"
            flags = ["--embeddings"] * (method == "embeddings")
            first = command("pick", pool, "-o", Path(scratch, f"{method}.csv"), *flags, *shared)
            row("pick, no index", method, f"{first.megabytes:.0f}", 512)
            with Index(shared[1], embeddings=bool(flags)) as index:
                index.add(*zip(*islice(draw_pool(corpus, 0).items(), 600), strict=True))
            for name in "pick", "discover":
                row(name, method, f"{command(name, pool, *shared).megabytes:.0f}", 512)


def answers(folder: str, size: int = 100_000) -> None:
    header("Corpus", "Method", "Answer and next text, median s", "Slowest", "Target")
    for name, method in ("banking77", "words"), ("banking77", "embeddings"), ("20ng", "words"):
        pool = dict(large_pool(corpora.find(folder, [name])[0], size))
        with (
            Index(embeddings=method == "embeddings") as index,
            Session(index, list(pool)) as session,
        ):

            def answer(pool: dict[str, Any] = pool, session: Session = session) -> None:
                item = session.next()
                session.answer(item.key, [pool[item.text]])
                session.next()

            times = [seconds(answer) for _ in range(150)][5:]
        row(name, method, f"{statistics.median(times):.3f}", f"{max(times):.3f}", 0.15)


def lines(folder: str) -> None:
    (corpus,) = corpora.find(folder, ["banking77"])
    header("classify --lines on a slow pipe, first line s", "Median", "Slowest", "Target")
    with Index() as index:
        index.add(*corpus.train)
        arguments = [*TEXTKNN, "classify", "--lines", "-q", "--db", index.path]
        with subprocess.Popen(arguments, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
            time.sleep(3)
            times = []
            for text in corpus.test[0][:30]:
                run.stdin.write(" ".join(text.split()).encode() + b"\n")
                times.append(seconds(run.stdout.readline))
                time.sleep(0.1)
    row(*(f"{figure:.3f}" for figure in (times[0], statistics.median(times), max(times))), 0.1)


PARTS = {
    part.__name__: part for part in (accuracy, intervals, ending, discovery, memory, answers, lines)
}

if __name__ == "__main__":
    for part in sys.argv[2:] or PARTS:
        PARTS[part](sys.argv[1])
