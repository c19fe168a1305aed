"""The HTTP service: its peak memory, its mail filter's latency, and its speed under load.

python benchmarks/service.py CORPORA [memory] [filter] [load] [--corpus 20ng]

It starts its own servers, on loopback and on a socket in a temporary folder.
"""

import argparse
import asyncio
import contextlib
import http.client
import itertools
import multiprocessing
import os
import re
import secrets
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import measure
import numpy as np
import orjson
import uvloop

from corpora import Corpus, find
from textknn import Index

LOOPBACK = "127.0.0.1"
TOKEN = secrets.token_hex()
BATCH_TEXTS = 4_000
BODY_BYTES = 15 * measure.MB
PATIENCE_SECONDS = 600


class Service(NamedTuple):
    port: int
    pid: int

    def peak_megabytes(self) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) // 1024

    def post(self, path: str, body: bytes) -> tuple[int, bytes]:
        connection = http.client.HTTPConnection(LOOPBACK, self.port, timeout=PATIENCE_SECONDS)
        with contextlib.closing(connection):
            connection.request("POST", path, body, {"Authorization": f"Bearer {TOKEN}"})
            reply = connection.getresponse()
            return reply.status, reply.read()


@contextlib.contextmanager
def serving(*arguments: object) -> Iterator[Service]:
    """`textknn serve` or `textknn label`, on a free port."""
    command = [*measure.TEXTKNN, *map(str, arguments), "--port", "0"]
    environment = os.environ | {"TEXTKNN_TOKEN": TOKEN}
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server,
        ThreadPoolExecutor(1) as log_reader,
    ):
        try:
            assert server.stderr
            for line in server.stderr:
                if port := re.search(rf"http://{LOOPBACK}:(\d+)", line):
                    break
            else:
                raise SystemExit(f"the server did not start: {line}")
            log_reader.submit(server.stderr.read)
            yield Service(int(port[1]), server.pid)
        finally:
            server.kill()


def large_bodies(corpus: Corpus) -> dict[str, tuple[str, bytes]]:
    """Requests of about 15 MB in each shape, as their paths and bodies."""
    whole = " ".join(corpus.train[0])
    whole *= BODY_BYTES // len(whole) + 1
    text = whole[: BODY_BYTES * BODY_BYTES // len(orjson.dumps(whole[:BODY_BYTES]))]
    texts = [text[start : start + 2000] for start in range(0, len(text), 2000)]
    documents = [{"text": text, "label": "added"} for text in texts]
    return {
        "many texts": ("/classify", orjson.dumps({"texts": texts})),
        "one text": ("/classify", orjson.dumps({"text": text})),
        "one text, explained": ("/classify", orjson.dumps({"text": text, "explain": True})),
        "one message": ("/filter?min_messages=0", f"Subject: long\n\n{text}".encode()),
        "documents to add": ("/add", orjson.dumps({"documents": documents})),
    }


def memory(corpus: Corpus, db: Path, options: argparse.Namespace) -> None:
    """Each row has a server of its own, so that its peak is that row's alone."""
    db = Path(shutil.copy(db, db.with_name("copy.db")))
    measure.header("Sent at once", "Answered", "Peak MB", "Target MB")
    for shape, (path, body) in large_bodies(corpus).items():
        count = 32 if shape == "one text" or options.every_shape else 4
        with serving("serve", "--db", db) as service, ThreadPoolExecutor(count) as clients:
            replies = clients.map(service.post, [path] * count, [body] * count)
            answered = sum(status == 200 for status, _ in replies)
            measure.row(
                f"{count} bodies of 15 MB: {shape}", answered, service.peak_megabytes(), 512
            )

    def stall(port: int) -> socket.socket:
        """Send all of a body but its last byte, or as much as the server takes."""
        line = socket.create_connection((LOOPBACK, port), timeout=3)
        head = b"POST /classify HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
        with contextlib.suppress(TimeoutError):
            line.sendall(head % (len(body) + 1))
            line.sendall(body)
        return line

    with serving("serve", "--db", db) as service, ThreadPoolExecutor(60) as clients:
        lines = list(clients.map(stall, [service.port] * 60))
        status, _ = service.post("/classify", b'{"text": "still there?"}')
        measure.row(
            "60 stalled uploads, and one query", int(status == 200), service.peak_megabytes(), 512
        )
        for line in lines:
            line.close()


def filter_latency(corpus: Corpus, db: Path, options: argparse.Namespace) -> None:
    """Each message is a run of the script in docs/mail.md, which starts curl."""
    page = (Path(__file__).parent.parent / "docs/mail.md").read_text()
    path, script = db.with_name("filter.sock"), db.with_name("filter.sh")
    recipe = page.partition("```wrapper\n")[2].partition("```")[0]
    recipe = recipe.replace("/run/textknn/filter.sock", str(path))
    script.write_text(recipe.replace("localhost/filter", "localhost/filter?min_messages=0"))
    waits = []
    with serving("serve", "--db", db, "--socket", path):
        for text in corpus.test[0][: options.messages]:
            message = f"From: a@example.com\nSubject: news\n\n{text}\n".encode()
            start = time.perf_counter()
            reply = subprocess.check_output(["sh", script], input=message)
            waits.append(1000 * (time.perf_counter() - start))
            if not (reply.startswith(b"X-TextKNN: ") and reply.endswith(message)):
                raise SystemExit("the filter changed a message")
    measure.header("Messages through the socket, curl included", "Median ms", "Target ms")
    measure.row(len(waits), f"{statistics.median(waits):.1f}", 15)


def classify_in_batches(service: Service, texts: list[str]) -> list[str | None]:
    labels = []
    for start in range(0, len(texts), BATCH_TEXTS):
        _, reply = service.post(
            "/classify", orjson.dumps({"texts": texts[start : start + BATCH_TEXTS]})
        )
        labels += [result["label"] for result in orjson.loads(reply)["results"]]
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


def load(corpus: Corpus, db: Path, options: argparse.Namespace) -> None:
    """Batches against the library and the estimator, then single texts beside a writer."""
    from textknn.sklearn import TextKNNClassifier

    texts, model = corpus.test[0], TextKNNClassifier().fit(*corpus.train)
    with (
        Index(db) as index,
        serving("serve", "--db", db) as service,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as writer,
    ):
        ways: dict[str, Callable[[], Any]] = {
            "library": lambda: [answer.label for answer in index.classify_many(texts)],
            "batch HTTP": lambda: classify_in_batches(service, texts),
            "estimator": lambda: model.predict(texts),
        }
        if ways["batch HTTP"]() != ways["library"]():
            raise SystemExit("the service and the library disagree")
        seconds = best_times(ways, options.repeats)

        # These are training texts, changed a little: a stored test text is cheaper to answer.
        documents = list(zip(*corpus.train, strict=True))[:: len(index) // 1000 + 1]
        writer.submit(write, db, documents, 0.1, options.writes).result()  # This warms it up.
        writing = writer.submit(write, db, documents, options.seconds, options.writes)
        single = uvloop.run(ask(service.port, texts, options.clients, options.seconds))
        single["documents_added"] = writing.result()

    measure.header("The test set through", "Seconds", "Against the library")
    for name, taken in seconds.items():
        measure.row(name, f"{taken:.3f}", f"{taken / seconds['library']:.2f}x")
    measure.header("clients", *single)
    measure.row(options.clients, *single.values())


def main() -> None:
    parts = {"memory": memory, "filter": filter_latency, "load": load}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", help="a folder of corpora")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--corpus", default="20ng")
    parser.add_argument("--every-shape", action="store_true", help="32 bodies of each shape")
    parser.add_argument("--messages", type=int, default=300)
    parser.add_argument("--seconds", type=float, default=15, help="of load")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--writes", type=float, default=10, help="the writer's documents a second")
    parser.add_argument("--repeats", type=int, default=3, help="of each batch timing")
    options = parser.parse_args()
    (corpus,) = find(options.corpora, [options.corpus])
    with tempfile.TemporaryDirectory() as folder:
        with Index(Path(folder, "index.db")) as index:
            index.add(*corpus.train)
        for name in options.parts or parts:
            parts[name](corpus, index.path, options)


if __name__ == "__main__":
    main()
