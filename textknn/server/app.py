"""The ASGI application: what happens to every request, and the page's files."""

import contextlib
import os
import time
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import PurePath
from typing import IO, Any

import orjson
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from textknn.common.errors import InputError, LimitError, TextKNNError, UsageError
from textknn.server import openapi
from textknn.server.access import Access, Level, log
from textknn.server.limits import SMALL_BYTES, Gate, check_json_size, spool
from textknn.server.monitoring import Monitor
from textknn.server.operations import JSON, Operation

_MEDIA_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "cache-control": "no-store",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
_PAGE_HEADERS = _HEADERS | {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "cross-origin-opener-policy": "same-origin",
}
_ROUTING_ERRORS = {
    404: "there is no such path: /openapi.json lists them",
    405: "this path does not take that method: the Allow header names the one it does",
}
_LARGE_REPLY_ROWS = 10_000


def _error(status: int, cause: str, headers: Mapping[str, str] | None = None) -> Response:
    return Response(orjson.dumps({"error": cause}), status, {**_HEADERS, **(headers or {})}, JSON)


def _error_reply(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        cause = _ROUTING_ERRORS.get(error.status_code, error.detail)
        return _error(error.status_code, cause, error.headers)
    if isinstance(error, ValidationError):
        first = error.errors(include_input=False)[0]
        field = ".".join(map(str, first["loc"][:3])) or "the body"
        cause = first["msg"].removeprefix("Value error, ")
        return _error(400, f"{field:.100}: {cause}; see /openapi.json")
    if isinstance(error, InputError | UsageError):
        return _error(413 if isinstance(error, LimitError) else 400, str(error))
    if isinstance(error, TextKNNError):
        log.error("%s failed: %s", request.scope["path"], error)
        vague = "the index cannot be used: the server's log says why"  # The cause names its path.
        return _error(503, str(error) if request.state.has_token else vague)
    # The error's own message is left out, because it may quote a text, an id or a label.
    frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    log.error("%s failed with %s\n%s", request.scope["path"], type(error).__name__, frames)
    return _error(500, "an unexpected failure: the server's log shows where")


@dataclass
class _FileReply:
    """A reply that waits in a file, and is sent as fast as the client reads it."""

    file: IO[bytes]
    media_type: str
    status_code = 200

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size = {"content-length": str(self.file.seek(0, os.SEEK_END))}
        headers = Response(None, 200, _HEADERS | size, self.media_type).raw_headers
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        self.file.seek(0)
        while chunk := self.file.read(SMALL_BYTES):
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})


@dataclass(eq=False)
class _Endpoint:
    """Checks, reads, runs, answers and counts the requests for one operation."""

    operation: Operation
    access: Access
    gate: Gate
    monitor: Monitor

    async def _body(self, request: Request, held: contextlib.AsyncExitStack) -> Any:
        """The parsed body. If it or its reply is large, the request's turn is added to `held`."""
        operation, turn = self.operation, self.gate.turn(self.operation.level)
        if operation.body is None:
            return None
        with spool() as received:
            await self.gate.receive(request, received)
            if request.state.is_large:
                await held.enter_async_context(turn)
            data = received.read()
        if operation.media_type != JSON:
            return data
        check_json_size(data)
        body = operation.body.model_validate_json(data)
        if body.shows_documents:
            self.access.check(request, Level.DOCUMENTS)
        if body.reply_rows > _LARGE_REPLY_ROWS and not request.state.is_large:
            self.gate.admit_as_large(request)
            await held.enter_async_context(turn)
        return body

    async def _response(self, request: Request) -> Response | _FileReply:
        operation = self.operation
        self.access.check(request, operation.level)
        async with contextlib.AsyncExitStack() as held:
            reply = await operation.run(request, await self._body(request, held))
            if operation.media_type == JSON:
                reply = orjson.dumps(reply)
            if not isinstance(reply, bytes):
                file = request.state.until_sent.enter_context(reply)
            elif len(reply) > SMALL_BYTES:
                file = request.state.until_sent.enter_context(spool())
                file.write(reply)
            else:
                return Response(reply, 200, _HEADERS, operation.media_type)
        return _FileReply(file, operation.media_type)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, request = time.perf_counter(), Request(scope, receive)
        request.state.has_token, request.state.is_large = self.access.has_token(request), False
        with contextlib.ExitStack() as request.state.until_sent:
            try:
                response = await self._response(request)
            except Exception as error:
                response = _error_reply(request, error)
                error.__traceback__ = None  # Its frames hold the body, in a reference cycle.
            seconds = time.perf_counter() - started
            self.monitor.count_request(self.operation.path, response.status_code, seconds)
            await response(scope, receive, send)


def create_app(
    operations: Sequence[Operation], access: Access, gate: Gate, monitor: Monitor
) -> Starlette:
    routes = [
        Route(op.path, _Endpoint(op, access, gate, monitor), methods=[op.method])
        for op in operations
    ]
    description = orjson.dumps(openapi.describe(operations))
    # These are the same for every request, and need no token.
    static = {"openapi.json": (description, JSON)}
    for file in (files("textknn.server") / "static").iterdir():
        if media_type := _MEDIA_TYPES.get(PurePath(file.name).suffix):
            static["" if file.name == "index.html" else file.name] = file.read_bytes(), media_type
    for name, (content, media_type) in static.items():
        response = Response(content, 200, _PAGE_HEADERS, media_type)
        routes.append(Route(f"/{name}", response, methods=["GET"]))
    app = Starlette(routes=routes, exception_handlers={HTTPException: _error_reply})
    app.router.redirect_slashes = False  # A redirect would repeat an unchecked Host header.
    return app
