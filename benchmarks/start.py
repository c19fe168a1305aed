"""Starting from the labels' names and unlabelled texts.

    python benchmarks/start.py accuracy FOLDER NAME ...    with 0, 1 and 5 examples a label, and all
    python benchmarks/start.py pick FOLDER NAME ...        after each round of `pick`
    python benchmarks/start.py model FOLDER NAME ... --model MODEL    beside words alone
    python benchmarks/start.py table FOLDER NAME ...       the time and memory of the two commands
    python benchmarks/start.py zero-shot FOLDER NAME ...   beside bart-large-mnli; needs PyTorch

The pool is a corpus's first 5,000 training texts, and the examples come from it. The first 2,000
test texts are scored, or with --held-out the training texts after the pool, which is for tuning.
"""

import argparse
import csv
import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from embeddings import first_of_each
from measure import command, header, row, seconds

import corpora
import textknn
from textknn.engine.embeddings import Embedder

_POOL = 5_000
_ROUND = 25
_ROUNDS = 8
_DRAWS = 5  # Five examples of each label are drawn this many times, for a model's comparison.
_ZERO_SHOT_MODEL = "facebook/bart-large-mnli"


class Task(NamedTuple):
    name: str
    pool: corpora.Part
    test: corpora.Part

    @property
    def labels(self) -> list[str]:
        return sorted(set(self.pool[1]))

    def accuracy(self, answers: Sequence[str | None]) -> float:
        return 100 * statistics.mean(a == b for a, b in zip(answers, self.test[1], strict=True))

    def score(self, index: textknn.Index, **options: Any) -> float:
        return self.accuracy([each.label for each in index.classify_many(self.test[0], **options)])


def remembering(model: Any) -> Callable[[list[str]], np.ndarray]:
    """The model as a function that embeds each text once, for all the indexes of a run."""
    embedder, known = Embedder(model, None), {}

    def embed(texts: list[str]) -> np.ndarray:
        new = [text for text in texts if text not in known]
        known.update(zip(new, embedder.embed(new), strict=True))
        return np.array([known[text] for text in texts])

    return embed


def accuracy(task: Task, model: Any) -> Iterator[tuple[str, float]]:
    """Each figure is with the examples alone, then with the names too, then also adapted."""
    embed = remembering(model)
    for count, title in (0, "None"), (1, "One"), (5, "Five"), (_POOL, "All"):
        with textknn.Index(embeddings=embed) as index:
            if count:
                index.add(*first_of_each(*task.pool, count))
                yield title, task.score(index)
            index.describe(task.labels)
            yield f"{title}: names", task.score(index)
            index.adapt(task.pool[0])
            yield f"{title}: adapted", task.score(index)


def pick(task: Task, model: Any) -> Iterator[tuple[str, float]]:
    """The corpus's own labels stand in for the person's."""
    truth = dict(zip(*task.pool, strict=True))
    with textknn.Index(embeddings=remembering(model)) as index:
        index.describe(task.labels)
        for done in range(_ROUND, _ROUND * _ROUNDS + 1, _ROUND):
            picked = (each.document for each in textknn.pick(index, task.pool[0], _ROUND))
            index.add_documents(each._replace(label=truth[each.text]) for each in picked)
            yield f"{done} labels", task.score(index)


def beside_words(task: Task, model: Any) -> Iterator[tuple[str, float]]:
    embed, figures = remembering(model), []
    for start in range(0, _POOL, _POOL // _DRAWS):
        with textknn.Index(embeddings=embed) as index:
            index.add(*first_of_each(*(part[start:] for part in task.pool), 5))
            figures.append([task.score(index, word_share=1), task.score(index)])
    titles = "First five: words", "First five: both", "Mean: words", "Mean: both"
    yield from zip(titles, [*figures[0], *np.mean(figures, axis=0)], strict=True)


def table(task: Task, model: Any) -> Iterator[tuple[str, float]]:
    """From a list of names and the pool, as files, to the pool with labels."""
    chosen = [] if model is True else ["--embedding-model", model]
    with tempfile.TemporaryDirectory() as folder:
        names, pool = Path(folder, "labels.txt"), Path(folder, "pool.csv")
        names.write_text("\n".join(task.labels), encoding="utf-8")
        with pool.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([text] for text in ["text", *task.pool[0]])
        for run in "warm", "timed":  # The first run may compile kernels and download the model.
            output, shared = Path(folder, f"{run}.csv"), ["-q", "--db", Path(folder, f"{run}.db")]
            costs = [
                command("index", "--describe", names, "--adapt", pool, *chosen, *shared),
                command("classify", pool, "-o", output, *shared),
            ]
        with output.open(encoding="utf-8-sig", newline="") as file:
            answers = [each["label"] for each in csv.DictReader(file)]
    yield "Seconds", sum(cost.seconds for cost in costs)
    yield "Peak MB", max(cost.megabytes for cost in costs)
    yield "Accuracy", task._replace(test=task.pool).accuracy(answers)


def zero_shot(task: Task, model: Any) -> Iterator[tuple[str, float]]:
    """Both are given the names in words, and neither's time includes loading or adapting."""
    from transformers import pipeline

    texts, answers = task.test[0], []
    with textknn.Index(embeddings=model) as index:
        index.describe(task.labels)
        index.adapt(task.pool[0])
        yield "textknn", task.score(index)
        yield "Texts a second", len(texts) / seconds(lambda: task.score(index))
        labels = {each.text: each.label for each in index.descriptions()}
    classify = pipeline("zero-shot-classification", _ZERO_SHOT_MODEL)
    taken = seconds(lambda: answers.extend(classify(texts, [*labels], batch_size=len(labels))))
    yield _ZERO_SHOT_MODEL, task.accuracy([labels[each["labels"][0]] for each in answers])
    yield "Its texts a second", len(texts) / taken


_MEASURES = {"accuracy": accuracy, "pick": pick, "model": beside_words, "table": table}
_MEASURES["zero-shot"] = zero_shot


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("measure", choices=_MEASURES)
    parser.add_argument("folder")
    parser.add_argument("names", nargs="+")
    parser.add_argument("--model", default=True)
    parser.add_argument("--texts", type=int, default=2_000, help="how many texts are scored")
    parser.add_argument("--held-out", action="store_true")
    given = parser.parse_args()
    rows: list[list[float]] = []
    for corpus in corpora.find(given.folder, given.names):
        scored = [part[_POOL:] for part in corpus.train] if given.held_out else corpus.test
        parts = (corpus.train, _POOL), (scored, given.texts)
        pool, test = ((texts[:n], list(map(str, labels[:n]))) for (texts, labels), n in parts)
        figures = dict(_MEASURES[given.measure](Task(corpus.name, pool, test), given.model))
        if not rows:
            header("Corpus", *figures)
        rows.append([*figures.values()])
        row(corpus.name, *(f"{figure:.1f}" for figure in rows[-1]))
    if len(rows) > 1:
        row("Mean", *(f"{figure:.1f}" for figure in np.mean(rows, axis=0)))


if __name__ == "__main__":
    main()
