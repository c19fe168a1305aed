"""The one gate that bounds the memory of requests, however many, large or slow they are.

A small request passes at once. A large one is received into a temporary file, waits for its turn to
be in memory, and leaves its reply in a file too. So a turn lasts only as long as the server's own
work, and a client that sends or reads slowly holds up nobody.
"""

import asyncio
import contextlib
import ctypes
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import IO, TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from textknn.server.access import Level

Result = TypeVar("Result")

SMALL_BYTES = 64 * 2**10  # The most of its headers, body or reply that a request keeps in memory.
TRANSFER_TIMEOUTS = 6  # A whole body or reply may take this many times as long as one pause.
_MAX_LARGE_REQUESTS = 64
_MAX_JSON_VALUES = 200_000
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')

_large_requests = ThreadPoolExecutor(1, "textknn-large")


def spool() -> IO[bytes]:
    """A buffer that moves to an unnamed file once it is large."""
    return tempfile.SpooledTemporaryFile(SMALL_BYTES)


@dataclass
class Gate:
    """What the requests to one server share.

    Attributes:
        max_bytes: The largest body.
        timeout: The seconds for which a client may pause.
    """

    max_bytes: int
    timeout: float
    _large: int = 0
    # A write may wait long for another process, and requests for labels must not wait with it.
    _turns: dict[Level, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))

    @contextlib.contextmanager
    def _place(self) -> Iterator[None]:
        """One of the places for large requests, whose number bounds the temporary files."""
        if self._large >= _MAX_LARGE_REQUESTS:
            cause = "the server is busy with other large requests: try again soon"
            raise HTTPException(503, cause, {"Retry-After": "5"})
        self._large += 1
        try:
            yield
        finally:
            self._large -= 1

    def admit_as_large(self, request: Request) -> None:
        """Give a request a place until its reply is sent, unless it has one."""
        if not request.state.is_large:
            request.state.until_sent.enter_context(self._place())
            request.state.is_large = True

    def turn(self, level: Level) -> asyncio.Lock:
        """What a large request holds while it is in memory."""
        return self._turns[level]

    async def _chunks(self, request: Request) -> AsyncIterator[bytes]:
        stream, clock = request.stream(), asyncio.get_running_loop().time
        deadline = clock() + TRANSFER_TIMEOUTS * self.timeout
        try:
            while True:
                async with asyncio.timeout_at(min(deadline, clock() + self.timeout)):
                    chunk = await anext(stream, b"")
                if not chunk:
                    return
                yield chunk
        except TimeoutError:
            cause = "the body came too slowly: send it again"
            raise HTTPException(408, cause, {"Connection": "close"}) from None
        except ClientDisconnect:
            raise HTTPException(400, "the body was cut short: send it again") from None

    def _check_size(self, size: int) -> None:
        if size > self.max_bytes:
            raise HTTPException(
                413,
                f"the body is over the server's max-body limit of {self.max_bytes:,} bytes: "
                "send less at a time",
            )

    async def receive(self, request: Request, body: IO[bytes]) -> None:
        """Copy the request's body into a `spool`, and rewind that."""
        self._check_size(int(request.headers.get("content-length", 0)))
        async for chunk in self._chunks(request):
            size = body.tell() + len(chunk)
            self._check_size(size)
            if size > SMALL_BYTES:
                self.admit_as_large(request)
            body.write(chunk)
        body.seek(0)


async def run_on_thread(request: Request, work: Callable[[], Result]) -> Result:
    """Do a request's work off the event loop.

    glibc keeps what a thread has freed for that thread to reuse, so the peaks of several threads
    would add up. Large requests therefore share one thread, which first returns freed memory.
    """
    if not request.state.is_large:
        return await asyncio.to_thread(work)
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        _large_requests.submit(libc.malloc_trim, 0)
    return await asyncio.wrap_future(_large_requests.submit(work))


def check_json_size(body: bytes) -> None:
    """Refuse millions of tiny values, which take up to 30 times their size once parsed."""

    def has_too_many(data: bytes) -> bool:
        return len(data) > _MAX_JSON_VALUES and sum(map(data.count, b",[{")) > _MAX_JSON_VALUES

    if has_too_many(body) and has_too_many(_JSON_STRING.sub(b"", body, _MAX_JSON_VALUES)):
        cause = f"the body holds over {_MAX_JSON_VALUES:,} JSON values: send less at a time"
        raise HTTPException(413, cause)
