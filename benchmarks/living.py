"""One document at a time: queries, adds and forgets in a running process, and whole processes.

python benchmarks/living.py CORPUS [--adds 10000]
"""

import argparse
import pickle
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from measure import command, header, median_seconds, row, seconds, write_rows
from systems import FastText, ScikitLearn

import corpora
import textknn

_LOAD_PIPELINE = (
    "import pickle, sys; model = pickle.load(open(sys.argv[1], 'rb')); "
    "print(model.predict([open(sys.argv[2]).read()]))"
)
_LOAD_FASTTEXT = (
    "import fasttext, sys; model = fasttext.load_model(sys.argv[1]); "
    "print(model.predict([' '.join(open(sys.argv[2]).read().split())]))"
)


def each(name: str, work: Callable[[Any], object], items: Iterable[Any]) -> None:
    times = sorted(seconds(lambda item=item: work(item)) for item in items)
    slowest = f"99th percentile {1e3 * times[len(times) * 99 // 100]:.1f} ms"
    row(name, f"{1e3 * statistics.median(times):.2f} ms; {slowest}")


def whole(name: str, *arguments: object, **program: Any) -> float:
    taken = statistics.median(command(*arguments, **program).seconds for _ in range(7))
    row(f"whole process: {name}", f"{taken:.2f} s")
    return taken


def processes(corpus: corpora.Corpus, index: textknn.Index, work: Path, peers: bool) -> None:
    doc, db = work / "doc.txt", ("--db", index.path, "--quiet")
    doc.write_text(corpus.test[0][0])
    whole("textknn --help", "--help")
    start_up = whole("textknn classify doc.txt", "classify", doc, *db)
    texts = (corpus.test[0] * 10)[:10_000]
    many = write_rows(work / "many.jsonl", texts, ["x"] * len(texts))
    taken = whole(f"textknn classify, {len(texts):,} documents", "classify", many, *db)
    library = median_seconds(lambda: list(textknn.Index(index.path).classify_many(texts)))
    row("that, less start-up, over the library's time", f"{(taken - start_up) / library:.2f}x")
    if peers:
        source, python = write_rows(work / "train.jsonl", *corpus.train), [sys.executable, "-c"]
        pipeline, fasttext = ScikitLearn(work), FastText(work)
        pipeline.index(source)
        (work / "pipeline").write_bytes(pickle.dumps(pipeline.model))
        whole(
            "a pickled scikit-learn pipeline",
            _LOAD_PIPELINE,
            work / "pipeline",
            doc,
            program=python,
        )
        fasttext.index(source)
        fasttext.disk()
        whole("fastText", _LOAD_FASTTEXT, work / "model.bin", doc, program=python)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("corpus")
    parser.add_argument("--adds", type=int, default=10_000)
    parser.add_argument("--peers", action="store_true", help="also start scikit-learn and fastText")
    given = parser.parse_args()
    corpus = corpora.load(given.corpus)
    (texts, labels), queries = corpus.train, corpus.test[0]
    adds, raw = min(given.adds, len(texts) // 2), sum(len(text.encode()) for text in texts)
    header("What", corpus.name)
    with tempfile.TemporaryDirectory() as folder, textknn.Index(Path(folder, "index.db")) as index:
        index.add(texts[adds:], labels[adds:])

        def add_and_classify(position: int) -> None:
            index.add([texts[position]], [labels[position]])
            index.classify(texts[position] + " again")

        def batch() -> float:
            return median_seconds(lambda: list(index.classify_many(queries[:4000])))

        each("add one document, then classify", add_and_classify, range(adds))
        loose, grown = batch(), index.info().bytes
        index.compact()
        row(f"batch time after {adds:,} adds, over compacted", f"{loose / batch():.2f}x")
        row("file over raw text", f"{grown / raw:.2f}x; compacted {index.info().bytes / raw:.2f}x")
        with textknn.Index(keep_text=False) as bare:
            bare.add(texts, labels)
            row("file over raw text, with --no-text", f"{bare.info().bytes / raw:.2f}x")
        each("classify one document", index.classify, queries[-2000:])
        processes(corpus, index, Path(folder), given.peers)
        each("forget one document", lambda text: index.forget([text]), texts[-200:])


if __name__ == "__main__":
    main()
