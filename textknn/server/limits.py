"""Bounds the memory and the time that clients can take up, however many or slow they are."""

import asyncio
import contextlib
import ctypes
import re
import sys
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

Result = TypeVar("Result")

MAX_CONNECTIONS = 512
_SMALL_BYTES = 64 * 2**10  # The most that headers may take, and a body without a reservation.
_LARGE_BYTES = 2**20
_MAX_WAITING = 64
_TRANSFER_TIMEOUTS = 6  # A whole body or reply may take this many times as long as one pause.
_MAX_JSON_VALUES = 200_000
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')

_large_requests = ThreadPoolExecutor(1, "textknn-large")


class TimedProtocol(HttpToolsProtocol):
    """uvicorn's HTTP protocol, with the limits on headers and on unread replies that it lacks."""

    _header_timer: asyncio.TimerHandle
    _reply_timer: asyncio.TimerHandle | None = None
    _header_bytes: int | None = None  # None except while headers are arriving.

    def _abort_after(self, timeouts: int) -> asyncio.TimerHandle:
        return self.loop.call_later(timeouts * self.timeout_keep_alive, self.transport.abort)

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._header_timer = self._abort_after(1)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._header_bytes = 0

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        if self._header_bytes is not None:
            self._header_bytes += len(data)
            if self._header_bytes > _SMALL_BYTES:
                self.transport.abort()

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        self._header_timer.cancel()
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.cycle.response_complete:  # Otherwise the next request has already arrived.
            # After an early refusal, many clients read the reply only once they have sent the body.
            self._header_timer = self._abort_after(
                _TRANSFER_TIMEOUTS if self.cycle.more_body else 1
            )

    def pause_writing(self) -> None:
        super().pause_writing()
        self._reply_timer = self._abort_after(_TRANSFER_TIMEOUTS)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._reply_timer:
            self._reply_timer.cancel()


class BodyReader:
    """Reads request bodies within one memory budget.

    A body that outgrows `_SMALL_BYTES` reserves its full size before any more of it is read. While
    it waits for room, its bytes stay with the client. Small requests never wait.

    Args:
        max_bytes: The largest body. The budget is half as much again, so that one body of this
            size does not hold up all the others.
        timeout: The seconds for which a client may pause.
    """

    def __init__(self, max_bytes: int, timeout: float) -> None:
        self._max_bytes, self._timeout = max_bytes, timeout
        self._free = max_bytes * 3 // 2
        self._waiting = 0
        self._last_body_size = 0  # The size of the latest large body, or 0 if a body stalled since.
        self._released = asyncio.Event()

    @contextlib.asynccontextmanager
    async def _reserved(self, size: int) -> AsyncIterator[None]:
        self._waiting += 1
        try:
            max_wait = _TRANSFER_TIMEOUTS * self._timeout if self._waiting <= _MAX_WAITING else 0
            async with asyncio.timeout(max_wait) as deadline:
                while size > self._free:
                    self._released.clear()
                    await self._released.wait()
                    # Keep waiting while bodies like this one get served, but not behind stalls.
                    if 2 * self._last_body_size >= size and not deadline.expired():
                        deadline.reschedule(asyncio.get_running_loop().time() + max_wait)
        except TimeoutError:
            cause = "the server is busy with other large requests: try again soon"
            raise HTTPException(503, cause, {"Retry-After": "5"}) from None
        finally:
            self._waiting -= 1
        self._free -= size
        try:
            yield
        finally:
            self._free += size
            self._released.set()

    async def _receive(self, chunks: AsyncIterator[bytes], body: bytearray, limit: int) -> bool:
        """Add to the body until it ends, which returns True, or is over the limit."""
        try:
            async with asyncio.timeout(_TRANSFER_TIMEOUTS * self._timeout):
                while len(body) <= limit:
                    async with asyncio.timeout(self._timeout):
                        if not (chunk := await anext(chunks, b"")):
                            return True
                    body += chunk
        except TimeoutError:
            self._last_body_size = 0
            cause = "the body came too slowly: send it again"
            raise HTTPException(408, cause, {"Connection": "close"}) from None
        except ClientDisconnect:
            raise HTTPException(400, "the body was cut short: send it again") from None
        return False

    async def read(self, request: Request, held: contextlib.AsyncExitStack) -> bytearray:
        """The body. Its reservation lasts until `held` closes, to cover the work and the reply."""
        size = int(request.headers.get("content-length", self._max_bytes))
        chunks, body = request.stream(), bytearray()
        if size <= self._max_bytes:
            if await self._receive(chunks, body, min(_SMALL_BYTES, size)):
                return body
            await held.enter_async_context(self._reserved(size))
            if await self._receive(chunks, body, size):
                self._last_body_size = size
                return body
        raise HTTPException(
            413,
            f"the body is over the server's max-body limit of {self._max_bytes:,} bytes: "
            "send less at a time",
        )


async def run_on_thread(request: Request, work: Callable[[], Result]) -> Result:
    """Do a request's work off the event loop.

    glibc keeps what a thread has freed for that thread to reuse, so the peaks of several threads
    would add up. Large requests therefore share one thread, which first returns freed memory.
    """
    if request.state.body_bytes <= _LARGE_BYTES:
        return await asyncio.to_thread(work)
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        _large_requests.submit(libc.malloc_trim, 0)
    return await asyncio.wrap_future(_large_requests.submit(work))


def check_json_size(body: bytearray) -> None:
    """Refuse millions of tiny values, which take up to 30 times their size once parsed."""

    def has_too_many(data: bytes | bytearray) -> bool:
        return len(data) > _MAX_JSON_VALUES and sum(map(data.count, b",[{")) > _MAX_JSON_VALUES

    if has_too_many(body) and has_too_many(_JSON_STRING.sub(b"", body, _MAX_JSON_VALUES)):
        cause = f"the body holds over {_MAX_JSON_VALUES:,} JSON values: send less at a time"
        raise HTTPException(413, cause)
