"""Timing, peak memory and tables, for every benchmark."""

import contextlib
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import orjson

MB = 2**20
TEXTKNN = [sys.executable, "-m", "textknn"]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def median_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    return statistics.median(seconds(work) for _ in range(repeats))


def own_status(field: str, file: str = "status") -> int:
    """A figure that Linux keeps on this process."""
    lines = Path("/proc/self", file).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def peak_megabytes() -> float:
    return own_status("VmHWM") / 1024


def _send(pipe: Any, work: Callable[..., Iterator[Any]], *args: Any) -> None:
    for result in work(*args):
        pipe.send(result)
        pipe.recv()


def steps_apart(
    work: Callable[..., Iterator[Any]], *args: Any, limit: float | None = None
) -> Generator[Any, None, None]:
    """A generator's items, from a fresh process that waits between them.

    They end early if one takes over the limit, in seconds.
    """
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_send, args=(theirs, work, *args))
    process.start()
    theirs.close()
    try:
        while ours.poll(limit):
            yield ours.recv()
            ours.send(None)
    finally:
        process.kill()
        process.join()


def _once(work: Callable[..., Any], *args: Any) -> Iterator[Any]:
    yield work(*args)


def apart(work: Callable[..., Any], *args: Any) -> Any:
    """The result of a call in a fresh process."""
    with contextlib.closing(steps_apart(_once, work, *args)) as steps:
        return next(steps)


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def _run(arguments: list[str]) -> Cost:
    start = time.perf_counter()
    process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{arguments} failed")
    return Cost(time.perf_counter() - start, usage.ru_maxrss / 1024)


def command(*arguments: object, program: Sequence[str] = TEXTKNN) -> Cost:
    """What a whole process costs. A small one starts it, since a child inherits a peak."""
    return apart(_run, [*program, *map(str, arguments)])


def write_rows(path: Path, texts: Iterable[str], labels: Iterable[Any]) -> Path:
    with path.open("wb") as file:
        for text, label in zip(texts, labels, strict=True):
            file.write(orjson.dumps({"text": text, "label": label}) + b"\n")
    return path


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*names: str) -> None:
    print()
    row(*names)
    print("|---" * len(names) + "|")
