"""Runs the parsers of PDF and office files in other processes, within limits of time and memory.

A parser that crashes, hangs or swells then costs one file, not the run. The processes are started
with `subprocess`, because `multiprocessing` would import the user's script again, and cannot be
used inside a Dask worker.
"""

import json
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from textknn.common import limits
from textknn.common.budget import Budget
from textknn.readers.context import UnreadableError
from textknn.readers.documents.parsers.replies import Reply
from textknn.readers.documents.parsers.worker import kill_with_children

OUT_OF_MEMORY = "needs more memory to read than `memory=` leaves"

_WORKER_BYTES = 48 * 2**20  # a worker with its libraries loaded and an ordinary file open
_CHECK_SECONDS = 0.01
# A worker that gets no processor time at all for this long waits on something that will not come.
_STALLED_SECONDS = 600
_SCRIPT = os.path.join(os.path.dirname(__file__), "parsers", "worker.py")
# The worker finds its libraries where this process does, and loads its folder without textknn.
_START = """
import os, sys, types
_, script, *sys.path = sys.argv
sys.modules["textknn_parsers"] = package = types.ModuleType("textknn_parsers")
package.__path__ = [os.path.dirname(script)]
from textknn_parsers.worker import main
main()
"""


class _Worker:
    """One process, which reads one file at a time."""

    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, _SCRIPT, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._status = psutil.Process(self.process.pid)
        self.has_children = sys.platform == "win32"  # There, a launcher starts the real Python.
        self.failure: str | None = None
        self.start_clock(0)

    def start_clock(self, seconds: float) -> None:
        """Allows the next file this much processor time, so a busy machine only makes it wait."""
        self.started = time.monotonic()
        self._seconds = seconds
        self._first_used = self._latest_used = 0.0
        self._idle_checks = 0

    def check_clock(self) -> None:
        used = self._processor_seconds()
        self._first_used = self._first_used or used
        self._idle_checks = self._idle_checks + 1 if used == self._latest_used else 0
        self._latest_used = used
        if used - self._first_used > self._seconds:
            self.kill(f"takes over {self._seconds:g} seconds to read")
        elif self._idle_checks * _CHECK_SECONDS > _STALLED_SECONDS:
            self.kill("stalled the program that reads it")

    def ask(self, request: tuple[object, ...]) -> Reply:
        assert self.process.stdin and self.process.stdout
        try:
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()
            return json.loads(self.process.stdout.readline())
        except (OSError, ValueError):
            self.failure = self.failure or "crashed the program that reads it"
            return {"error": self.failure}

    def _family(self) -> list[psutil.Process]:
        return [self._status, *(self._status.children(recursive=True) if self.has_children else [])]

    def memory(self) -> int:
        with suppress(psutil.Error):
            return sum(process.memory_info().rss for process in self._family())
        return 0

    def _processor_seconds(self) -> float:
        """The time that it has computed for, with its children, whether running or ended."""
        with suppress(psutil.Error):
            return sum(sum(process.cpu_times()[:4]) for process in self._family())
        return 0

    def kill(self, reason: str) -> None:
        self.failure = reason
        if self.has_children and self.process.poll() is None:
            kill_with_children(self.process.pid)
        self.process.kill()

    def close(self) -> None:
        self.kill("stopped")
        with suppress(OSError), self.process:
            pass  # Leaving the block closes the pipes and waits for the process.


class ExtractorPool:
    """Worker processes that are started when needed. Any number of threads may use it.

    The workers together may use the part of the budget that this process leaves, but always enough
    for one ordinary file. If the caller's own data have already passed the budget, they get half.
    """

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._parent = psutil.Process()
        self._changed = threading.Condition()
        self._one_waiter = threading.Lock()
        self._idle: list[_Worker] = []
        self._busy: list[_Worker] = []
        self._is_reserved = self._is_closed = self._is_watched = False

    def extract(self, file: str | bytes, format_name: str, ocr: bool) -> Reply:
        """The worker's reply for a path or a file's bytes. Raises `UnreadableError`."""
        seconds = limits.OCR_SECONDS if ocr else limits.EXTRACTION_SECONDS
        # A file that runs out of memory beside others gets a second try with all of it.
        for alone in (False, True):
            try:
                with self._worker(alone, seconds) as worker:
                    worker.has_children |= ocr  # tesseract
                    reply = worker.ask((file, format_name, ocr, seconds, limits.DOCUMENT_BYTES))
            except OSError as error:
                reply = {"error": f"no process could be started to read it: {error.strerror}"}
            if reply.get("error") != OUT_OF_MEMORY:
                break
        if "error" in reply:
            raise UnreadableError("a document", reply["error"])
        return reply

    def _allowance(self) -> int:
        """The bytes that all the workers together may use now."""
        memory, used = self._budget.memory, self._parent.memory_info().rss
        if used > memory:
            return memory // 2
        # A tenth is held back for what a worker can take between two checks.
        return max(memory * 9 // 10 - used, _WORKER_BYTES)

    @contextmanager
    def _worker(self, alone: bool, seconds: float) -> Iterator[_Worker]:
        # One caller waits at a time, so that one who needs to run alone is not overtaken.
        with self._one_waiter, self._changed:
            room = 1 if alone else min(self._budget.threads, self._allowance() // _WORKER_BYTES)
            self._changed.wait_for(lambda: len(self._busy) < room and not self._is_reserved)
            if self._is_closed:
                raise UnreadableError("a document", "stopped")
            while self._idle and (
                len(self._idle) + len(self._busy) > room
                or self._idle[-1].process.poll() is not None
            ):
                self._idle.pop().close()
            worker = self._idle.pop() if self._idle else _Worker()
            worker.start_clock(seconds)
            self._busy.append(worker)
            self._is_reserved = alone
            if not self._is_watched:
                threading.Thread(target=self._watch, daemon=True).start()
                self._is_watched = True
        is_reusable = False
        try:
            yield worker
            # A worker seldom gives back the memory that a large file took.
            is_reusable = worker.memory() < 2 * _WORKER_BYTES
        finally:
            with self._changed:
                self._busy.remove(worker)
                self._is_reserved = False
                if is_reusable and not worker.failure and not self._is_closed:
                    self._idle.append(worker)
                else:
                    worker.close()
                self._changed.notify_all()

    def _watch(self) -> None:
        """Kills the workers that pass a limit, for as long as any is busy.

        Most files are read in about a millisecond, so they get no thread and no check of their own.
        """
        while True:
            time.sleep(_CHECK_SECONDS)
            with self._changed:
                if not self._busy:
                    self._is_watched = False
                    return
                for worker in self._busy:
                    if worker.failure or time.monotonic() - worker.started < _CHECK_SECONDS / 2:
                        continue
                    worker.check_clock()
                    if not worker.failure and self._is_over_its_share(worker):
                        worker.kill(OUT_OF_MEMORY)

    def _is_over_its_share(self, worker: _Worker) -> bool:
        """A worker may use more than an equal share as long as the others leave it free."""
        workers, allowance = self._busy + self._idle, self._allowance()
        is_large = worker.memory() * len(workers) > allowance
        return is_large and sum(other.memory() for other in workers) > allowance

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            for worker in self._busy:
                worker.kill("stopped")
            while self._idle:
                self._idle.pop().close()
