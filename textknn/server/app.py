"""The ASGI application: routes, the page's files, and failures as JSON."""

from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import orjson
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from textknn.errors import InputError, LimitError, TextKNNError, UsageError
from textknn.index.base import BaseIndex
from textknn.server import openapi
from textknn.server.access import Access, read_body
from textknn.server.operations import Operation, Service

_JSON = "application/json"
_PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_HEADERS = {
    "cache-control": "no-store",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
_PAGE_HEADERS = _HEADERS | {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "cross-origin-opener-policy": "same-origin",
}
_ROUTING_FAILURES = {
    404: "there is no such path: /openapi.json lists them",
    405: "this path does not take that method: the Allow header names the one it does",
}


def _reply(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(orjson.dumps(content), status, {**_HEADERS, **(headers or {})}, _JSON)


def _describe(error: ValidationError) -> str:
    first = error.errors(include_input=False)[0]
    field = ".".join(map(str, first["loc"][:3])) or "the body"
    return f"{field:.100}: {first['msg'].removeprefix('Value error, ')}; see /openapi.json"


async def _error_reply(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        cause = _ROUTING_FAILURES.get(error.status_code, error.detail)
        return _reply({"error": cause}, error.status_code, error.headers)
    if isinstance(error, ValidationError):
        return _reply({"error": _describe(error)}, 400)
    if isinstance(error, InputError | UsageError):
        return _reply({"error": str(error)}, 413 if isinstance(error, LimitError) else 400)
    if isinstance(error, TextKNNError):
        return _reply({"error": str(error)}, 503)
    return _reply({"error": "an unexpected failure: the server's log shows where"}, 500)


def create_app(index: BaseIndex, access: Access, max_body: int) -> Starlette:
    operations = Service(index).operations()
    needs_token = [op for op in operations if op.writes or (op.reads and access.is_private)]

    def operation_route(operation: Operation) -> Route:
        is_guarded = operation in needs_token

        async def answer(request: Request) -> Response:
            access.check_site(request)
            if is_guarded:
                access.check_token(request)
            if operation.body is None:
                return _reply(await operation.run())
            body = operation.body.model_validate_json(await read_body(request, max_body))
            return _reply(await operation.run(body))

        return Route(f"/{operation.name}", answer, methods=[operation.method])

    def fixed_route(path: str, content: bytes, media_type: str) -> Route:
        async def answer(request: Request) -> Response:
            access.check_site(request)
            return Response(content, 200, _PAGE_HEADERS, media_type)

        return Route(path, answer)

    description = orjson.dumps(openapi.describe(operations, needs_token))
    routes = [*map(operation_route, operations), fixed_route("/openapi.json", description, _JSON)]
    for path, (name, media_type) in _PAGE_FILES.items():
        routes.append(
            fixed_route(path, (files("textknn.server") / "static" / name).read_bytes(), media_type)
        )
    failures = HTTPException, ValidationError, TextKNNError, Exception
    app = Starlette(routes=routes, exception_handlers=dict.fromkeys(failures, _error_reply))
    app.router.redirect_slashes = False  # a redirect would echo an unchecked Host
    return app
