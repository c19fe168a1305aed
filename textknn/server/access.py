"""Decides which requests are allowed.

A request with the token may do anything. One without it may get labels, and only if it comes
straight from this machine: over loopback or the Unix socket, and not through a proxy or from
another site's page.
"""

import enum
import hmac
import ipaddress
import logging
import re
from dataclasses import dataclass, field

from starlette.exceptions import HTTPException
from starlette.requests import Request

_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::\d+)?")
_PROXY_HEADERS = (b"forwarded", b"via", b"x-forwarded-", b"x-real-ip")
_HOW = "send the server's token as `Authorization: Bearer TOKEN`"

log = logging.getLogger("textknn.server")


class Level(enum.Enum):
    """What an operation reveals or changes, which decides who may call it."""

    PUBLIC = "nothing about the index's contents"
    LABELS = "label names and counts"
    DOCUMENTS = "stored texts, ids or paths, or any change"


def is_loopback(name: str) -> bool:
    """Names are not resolved, because whoever owns a name can point it at this machine."""
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name.lower() == "localhost"


def _is_on_unix_socket(request: Request) -> bool:
    _, port = request.scope.get("server") or (None, None)
    return port is None


def client_name(request: Request) -> str:
    """Who sent a request, for the log."""
    return request.client.host if request.client else "the socket"


def _is_proxied(request: Request) -> bool:
    """Most proxies add a header. With no settings, nginx adds none, but speaks HTTP/1.0."""
    return request.scope["http_version"] == "1.0" or any(
        name.startswith(_PROXY_HEADERS) for name, _ in request.scope["headers"]
    )


def _foreign_header(request: Request) -> str | None:
    """The header, if any, which shows that a browser sent this for another site's page."""
    host = request.headers.get("host", "")
    parts = _HOST.fullmatch(host)
    if not (_is_on_unix_socket(request) or (parts and is_loopback(parts[1] or parts[2]))):
        return "Host"
    return None if request.headers.get("origin") in (None, f"http://{host}") else "Origin"


@dataclass(frozen=True)
class Access:
    """The rules for one server.

    Attributes:
        is_local: Whether its TCP address, if it has one, is a loopback address.
        is_private: Whether labels need the token even in a request straight from this machine.
    """

    token: str = field(repr=False)
    is_local: bool
    is_private: bool

    def has_token(self, request: Request) -> bool:
        return hmac.compare_digest(self._given(request).encode(), self.token.encode())

    def check(self, request: Request, level: Level) -> None:
        """Raise a 401 or 403 error, and log it, unless the request may reach this level."""
        if level is Level.PUBLIC or self.has_token(request):
            return
        status = 401
        if self._given(request):
            cause = "the token is wrong"
        elif _is_proxied(request):
            cause = "a request through a proxy needs the token"
        elif self.is_private or not (self.is_local or _is_on_unix_socket(request)):
            cause = "this server is private"
        elif header := _foreign_header(request):
            status, cause = 403, f"the {header} header names another site"
        elif level is Level.DOCUMENTS:
            cause = "stored texts and changes need the token"
        else:
            return
        log.warning("refused %s from %s: %s", request.scope["path"], client_name(request), cause)
        raise HTTPException(status, f"{cause}: {_HOW}", {"WWW-Authenticate": "Bearer"})

    @staticmethod
    def _given(request: Request) -> str:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        return token.strip() if scheme.lower() == "bearer" else ""
