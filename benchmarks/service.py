"""The HTTP service under load, and batch HTTP and the estimator against the library.

python benchmarks/service.py CORPUS [--seconds 30] [--clients 16]

It starts its own server on loopback, on a temporary index, and prints one JSON object.
"""

import argparse
import asyncio
import contextlib
import http.client
import itertools
import multiprocessing
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import uvloop

from corpora import load
from textknn import Index
from textknn.sklearn import TextKNNClassifier

LOOPBACK = "127.0.0.1"
BATCH_TEXTS = 4_000
PATIENCE_SECONDS = 120


@contextlib.contextmanager
def serving(db: Path) -> Iterator[int]:
    command = [sys.executable, "-m", "textknn", "serve", "--db", str(db), "--port", "0"]
    with subprocess.Popen([*command, "--max-body", "64MB"], stderr=subprocess.PIPE) as server:
        try:
            assert server.stderr
            line = server.stderr.readline().decode()
            port = re.search(rf"http://{LOOPBACK}:(\d+)", line)
            if not port:
                raise SystemExit(f"the server did not start: {line}")
            yield int(port[1])
        finally:
            server.kill()


def classify_in_batches(port: int, texts: list[str]) -> list[str | None]:
    labels = []
    connection = http.client.HTTPConnection(LOOPBACK, port, timeout=PATIENCE_SECONDS)
    with contextlib.closing(connection):
        for start in range(0, len(texts), BATCH_TEXTS):
            body = orjson.dumps({"texts": texts[start : start + BATCH_TEXTS]})
            connection.request("POST", "/classify", body)
            results = orjson.loads(connection.getresponse().read())["results"]
            labels += [result["label"] for result in results]
    return labels


def best_times(ways: dict[str, Callable[[], Any]], repeats: int) -> dict[str, float]:
    """The ways take turns, so that a busy moment does not fall on one alone."""
    best = dict.fromkeys(ways, float("inf"))
    for _, (name, way) in itertools.product(range(repeats), ways.items()):
        start = time.perf_counter()
        way()
        best[name] = min(best[name], time.perf_counter() - start)
    return best


def write(db: Path, documents: list[tuple[str, Any]], seconds: float, rate: float) -> int:
    """Add new documents, one to a transaction. Returns how many."""
    start, added = time.monotonic(), 0
    with Index(db, threads=1) as index:
        for number, (text, label) in enumerate(itertools.cycle(documents)):
            time.sleep(max(start + number / rate - time.monotonic(), 0))
            if time.monotonic() >= start + seconds:
                break
            added += index.add([f"{text} {start} {number}"], [label]).added
    return added


async def ask(port: int, texts: list[str], clients: int, seconds: float) -> dict[str, Any]:
    """Each client sends its next request when it has the last reply. Bare sockets cost least."""
    head = b"POST /classify HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    bodies = (orjson.dumps({"text": text}) for text in texts)
    requests = itertools.cycle([head % len(body) + body for body in bodies])
    waits: list[float] = []
    errors = 0
    start = time.perf_counter()

    async def client() -> None:
        nonlocal errors
        reader, writer = await asyncio.open_connection(LOOPBACK, port)
        with contextlib.closing(writer):
            while (sent := time.perf_counter()) < start + seconds:
                writer.write(next(requests))
                headers = await reader.readuntil(b"\r\n\r\n")
                size = int(headers.partition(b"content-length: ")[2].partition(b"\r")[0])
                reply = orjson.loads(await reader.readexactly(size))
                errors += not (headers.startswith(b"HTTP/1.1 200") and "label" in reply)
                waits.append(time.perf_counter() - sent)

    async with asyncio.timeout(seconds + PATIENCE_SECONDS):
        await asyncio.gather(*(client() for _ in range(clients)))
    median, slowest = (1000 * np.percentile(waits, [50, 99])).round(1).tolist()
    return {
        "requests_per_second": round(len(waits) / (time.perf_counter() - start)),
        "errors": errors,
        "median_ms": median,
        "p99_ms": slowest,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="a folder with train.jsonl[.xz] and test.jsonl[.xz]")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--writes", type=float, default=10, help="the writer's documents a second")
    parser.add_argument("--repeats", type=int, default=5, help="of each batch timing")
    options = parser.parse_args()
    corpus = load(options.corpus)
    texts = corpus.test[0]
    model = TextKNNClassifier().fit(*corpus.train)
    spawn = multiprocessing.get_context("spawn")

    with tempfile.TemporaryDirectory() as folder, Index(Path(folder, "index.db")) as index:
        index.add(*corpus.train)
        with serving(index.path) as port, ProcessPoolExecutor(1, spawn) as writer:
            ways: dict[str, Callable[[], Any]] = {
                "library": lambda: [answer.label for answer in index.classify_many(texts)],
                "batch_http": lambda: classify_in_batches(port, texts),
                "estimator": lambda: model.predict(texts),
            }
            if ways["batch_http"]() != ways["library"]():
                raise SystemExit("the service and the library disagree")
            seconds = best_times(ways, options.repeats)

            # Training texts, changed a little: a stored test text would be cheaper to answer.
            documents = list(zip(*corpus.train, strict=True))[:: len(index) // 1000 + 1]
            writer.submit(write, index.path, documents, 0.1, options.writes).result()  # start it up
            writing = writer.submit(write, index.path, documents, options.seconds, options.writes)
            single = uvloop.run(ask(port, texts, options.clients, options.seconds))
            single["documents_added"] = writing.result()

    report = {"corpus": corpus.name, "clients": options.clients, **single}
    for name, taken in seconds.items():
        report[name] = {"seconds": round(taken, 3), "ratio": round(taken / seconds["library"], 2)}
    print(orjson.dumps(report).decode())


if __name__ == "__main__":
    main()
