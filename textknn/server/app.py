"""The ASGI application: what happens to every request, and the page's files."""

import asyncio
import contextlib
import time
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import PurePath
from typing import Any

import orjson
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from textknn.errors import InputError, LimitError, TextKNNError, UsageError
from textknn.server import openapi
from textknn.server.access import Access, Level, log
from textknn.server.limits import BodyReader, check_json_size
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


@dataclass(eq=False)
class _Endpoint:
    """Checks, reads, runs, answers and counts the requests for one operation."""

    operation: Operation
    access: Access
    bodies: BodyReader
    monitor: Monitor
    large_reply_lock: asyncio.Lock

    async def _body(self, request: Request, held: contextlib.AsyncExitStack) -> Any:
        if self.operation.body is None:
            return None
        data = await self.bodies.read(request, held)
        request.state.body_bytes = len(data)
        if self.operation.media_type != JSON:
            return bytes(data)
        check_json_size(data)
        body = self.operation.body.model_validate_json(data)
        if body.shows_documents:
            self.access.check(request, Level.DOCUMENTS)
        if body.reply_rows > _LARGE_REPLY_ROWS:
            await held.enter_async_context(self.large_reply_lock)
        return body

    async def _response(self, request: Request, held: contextlib.AsyncExitStack) -> Response:
        operation = self.operation
        request.state.has_token = self.access.has_token(request)
        try:
            self.access.check(request, operation.level)
            reply = await operation.run(request, await self._body(request, held))
            content = orjson.dumps(reply) if operation.media_type == JSON else reply
            return Response(content, 200, _HEADERS, operation.media_type)
        except Exception as error:
            response = _error_reply(request, error)
            error.__traceback__ = None  # Its frames hold the body, in a reference cycle.
            return response

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        async with contextlib.AsyncExitStack() as held:
            response = await self._response(Request(scope, receive), held)
            status, headers = response.status_code, response.raw_headers
            self.monitor.count_request(self.operation.path, status, time.perf_counter() - started)
            await send({"type": "http.response.start", "status": status, "headers": headers})
            await send({"type": "http.response.body", "body": response.body, "more_body": True})
            # This waits until the client has read the reply, so that its memory stays reserved.
            await send({"type": "http.response.body"})


def create_app(
    operations: Sequence[Operation], access: Access, bodies: BodyReader, monitor: Monitor
) -> Starlette:
    large_reply_lock = asyncio.Lock()  # Replies are built in memory, so large ones take turns.
    routes = [
        Route(
            op.path, _Endpoint(op, access, bodies, monitor, large_reply_lock), methods=[op.method]
        )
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
