"""Bounds the time and the connections that clients can take up before a request is complete."""

import asyncio
from http import HTTPStatus
from typing import Any

import orjson
from starlette.responses import JSONResponse
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from textknn.server.limits import SMALL_BYTES, TRANSFER_TIMEOUTS

_MAX_CONNECTIONS = 512
_TOO_MANY_CONNECTIONS = JSONResponse(
    {"error": f"the server has {_MAX_CONNECTIONS} connections open: try again soon"},
    503,
    {"Connection": "close", "Retry-After": "5"},
)


class TimedProtocol(HttpToolsProtocol):
    """uvicorn's HTTP protocol, with the limits on headers and on unread replies that it lacks.

    The parent class is not public, so pyproject.toml caps uvicorn at the last version tested.
    """

    _header_timer: asyncio.TimerHandle
    _reply_timer: asyncio.TimerHandle | None = None
    _header_bytes: int | None = None  # None except while headers are arriving.

    def _drop(self, status: HTTPStatus, cause: str) -> None:
        """Close the connection. If a request has begun on it, first say why."""
        if self._header_bytes is not None and not self.transport.is_closing():
            body = orjson.dumps({"error": cause})
            head = (
                f"HTTP/1.1 {status.value} {status.phrase}\r\nconnection: close\r\n"
                f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
            )
            self.transport.write(head.encode() + body)
        self.transport.abort()

    def _drop_after(self, timeouts: int) -> asyncio.TimerHandle:
        refusal = HTTPStatus.REQUEST_TIMEOUT, "the headers came too slowly: send them again"
        return self.loop.call_later(timeouts * self.timeout_keep_alive, self._drop, *refusal)

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._header_timer = self._drop_after(1)
        if len(self.connections) > _MAX_CONNECTIONS:
            self.app = _TOO_MANY_CONNECTIONS

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._header_bytes = 0

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        if self._header_bytes is not None:
            self._header_bytes += len(data)
            if self._header_bytes > SMALL_BYTES:
                cause = f"the headers are over {SMALL_BYTES:,} bytes: send fewer"
                self._drop(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, cause)

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        self._header_timer.cancel()
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.cycle.response_complete:  # Otherwise the next request has already arrived.
            # After an early refusal, many clients read the reply only once they have sent the body.
            self._header_timer = self._drop_after(TRANSFER_TIMEOUTS if self.cycle.more_body else 1)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._reply_timer = self._drop_after(TRANSFER_TIMEOUTS)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._reply_timer:
            self._reply_timer.cancel()
