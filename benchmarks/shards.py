"""Shards on one and on two one-thread workers, against the single file at two threads.

python benchmarks/shards.py DOCUMENTS.jsonl QUERIES.jsonl [--shards 2] [--memory 512MB]
python benchmarks/shards.py CORPORA  # the unpacked arxiv corpus in that folder

Each set-up runs in a fresh process. Starting the cluster and loading the kernels are not timed.
The scheduler is in the client's process, as it is for a command without --scheduler.
"""

import argparse
import contextlib
import hashlib
import logging
import statistics
import tempfile
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from measure import MB, apart, header, peak_megabytes, row, seconds

import textknn
from textknn.common.budget import DEFAULT_MEMORY, parse_size


class Measured(NamedTuple):
    """The figures of one set-up."""

    documents: int
    queries: int
    indexing: float  # seconds
    classifying: float
    client_peak: float  # megabytes
    worker_peak: float | None
    disk: int
    labels: str  # a digest


def measure(given: argparse.Namespace, workers: int) -> Measured:
    """With no workers, the single file."""
    with contextlib.ExitStack() as held:
        folder = Path(held.enter_context(tempfile.TemporaryDirectory()))
        kind: Any = textknn.Index
        options = {"memory": given.memory, "threads": 2}
        if workers:
            from distributed import Client, LocalCluster

            from textknn.cluster import ShardedIndex as kind

            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                memory_limit=0,
                silence_logs=logging.ERROR,
            )
            client = held.enter_context(Client(held.enter_context(cluster)))
            options |= {"shards": given.shards, "client": client}

        with kind(folder / "warm", **options) as warm:
            some = list(islice(textknn.read(given.documents), 2000))
            warm.add_documents(some)
            list(warm.classify_many(document.text + " ?" for document in some))

        index = held.enter_context(kind(folder / "index", **options))
        labels: list[str | None] = []
        asked = (document.text for document in textknn.read(given.queries, labelled=False))
        indexing = seconds(lambda: index.add_documents(textknn.read(given.documents)))
        classifying = seconds(lambda: labels.extend(a.label for a in index.classify_many(asked)))
        return Measured(
            len(index),
            len(labels),
            indexing,
            classifying,
            peak_megabytes(),
            max(client.run(peak_megabytes).values()) if workers else None,
            index.info().bytes,
            hashlib.sha256(repr(labels).encode()).hexdigest(),
        )


def median_of(runs: tuple[Measured, ...]) -> Measured:
    """The first run, with the median times of all."""
    return runs[0]._replace(
        indexing=statistics.median(run.indexing for run in runs),
        classifying=statistics.median(run.classifying for run in runs),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("documents", type=Path)
    parser.add_argument("queries", type=Path, nargs="?")
    parser.add_argument("--shards", type=int, default=2)
    parser.add_argument("--memory", default=DEFAULT_MEMORY)
    parser.add_argument("--turns", type=int, default=5)
    given = parser.parse_args()
    if given.queries is None:
        corpus = given.documents / "arxiv"
        given.documents, given.queries = corpus / "train.jsonl", corpus / "test.jsonl"

    names = "single file, 2 threads", "1 worker", "2 workers"
    rounds = [[apart(measure, given, workers) for workers in range(3)] for _ in range(given.turns)]
    if len({run.labels for each in rounds for run in each}) > 1:
        raise SystemExit("the shards gave other labels than the single file")
    single, one, two = runs = list(map(median_of, zip(*rounds, strict=True)))
    print(
        f"{single.documents:,} documents, {single.queries:,} queries, {given.shards} shards, "
        f"a budget of {parse_size(given.memory) // MB} MB a process; all gave the same labels"
    )
    header("", "documents/s", "queries/s", "client peak, MB", "worker peak, MB", "disk, MB")
    for name, run in zip(names, runs, strict=True):
        rates = run.documents / run.indexing, run.queries / run.classifying
        figures = *rates, run.client_peak, run.worker_peak, run.disk / MB
        row(name, *("" if figure is None else f"{figure:,.0f}" for figure in figures))
    header("2 workers against", "indexing", "classifying", "target")
    for name, base, target in (names[1], one, 1.3), (names[0], single, 0.7):
        ratios = base.indexing / two.indexing, base.classifying / two.classifying
        row(name, *(f"{ratio:.2f}x" for ratio in ratios), f"{target}x")


if __name__ == "__main__":
    main()
