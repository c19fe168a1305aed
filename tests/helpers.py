"""Made-up corpora, and running the real command."""

import json
import random
import subprocess
import sys
from pathlib import Path

import textknn

ROOT = Path(__file__).parent.parent
CORPORA = ROOT / "corpora"
COMMAND = [sys.executable, "-m", "textknn"]


def made_up(seed, count, *, words=60, longest=12, labels="abc"):
    """Texts and labels. Words follow Zipf's law, and each label favours some of them."""
    rng = random.Random(seed)
    vocabulary = [f"w{number}" for number in range(words)]
    weights = {
        label: [(4 if word % len(labels) == place else 1) / (word + 1) for word in range(words)]
        for place, label in enumerate(labels)
    }
    given = rng.choices(labels, k=count)
    texts = [
        " ".join(rng.choices(vocabulary, weights[g], k=rng.randint(1, longest))) for g in given
    ]
    return texts, given


def topical(seed, count, labels=4):
    """Texts whose own label's words are commoner, so that some are clear and some are not."""
    rng, texts, names = random.Random(seed), [], []
    for _ in range(count):
        label = rng.randrange(labels)
        topics = [label if rng.random() < 0.4 else rng.randrange(labels) for _ in range(8)]
        texts.append(" ".join(f"t{topic}w{int(rng.expovariate(1 / 40))}" for topic in topics))
        names.append(f"label{label}")
    return texts, names


def write_jsonl(path, texts, labels):
    rows = (json.dumps({"text": t, "label": label}) for t, label in zip(texts, labels, strict=True))
    path.write_text("\n".join(rows) + "\n")
    return path


def build(texts, labels, rng, **options):
    """An index of the documents, shuffled and added in runs of random sizes."""
    pairs = rng.sample(list(zip(texts, labels, strict=True)), len(texts))
    index = textknn.Index(threads=rng.choice([1, 2, 3]), **options)
    while pairs:
        size = rng.choice([1, 7, len(texts) // 3, len(texts)]) or 1
        index.add(*zip(*pairs[:size], strict=True), replace=False)
        pairs = pairs[size:]
    return index


def outcome(index, queries, **options):
    """All that may not depend on an index's history."""
    answers = index.classify_many(queries, **options)
    options.pop("vote", None)
    found = index.neighbors_many(queries, **options)
    return [
        (a.label, a.value, a.scores, [(n.id, n.label, n.similarity, n.copies) for n in near])
        for a, near in zip(answers, found, strict=True)
    ]


def process(*arguments, **options):
    """Run `textknn` as a process of its own."""
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        timeout=180,
        **{"text": True} | options,
    )


def invoke(*arguments, input=None):
    """Run `textknn` in this process, which spares loading the kernels again."""
    from click.testing import CliRunner

    from textknn.cli import main

    return CliRunner().invoke(main, list(map(str, arguments)), input, catch_exceptions=False)


def json_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]
