"""Decides which requests are allowed."""

import hmac
import ipaddress
import re
from dataclasses import dataclass, field

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::\d+)?")


def is_loopback(name: str) -> bool:
    """No name is looked up: whoever owns a name can point it at this machine."""
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name.lower() == "localhost"


def _names_this_machine(host_header: str) -> bool:
    host = _HOST.fullmatch(host_header)
    return host is not None and is_loopback(host[1] or host[2])


@dataclass(frozen=True)
class Access:
    """The rules for requests.

    Attributes:
        is_local: Whether the service listens on loopback, where it knows its own names.
        is_private: Whether reading the index needs the token, as writing always does.
    """

    token: str = field(repr=False)
    is_local: bool
    is_private: bool

    def check_site(self, request: Request) -> None:
        """Refuse what a browser sends on behalf of another site."""
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if self.is_local and not _names_this_machine(host):
            raise HTTPException(403, "the Host header names another site: use localhost")
        if origin is not None and origin not in (f"http://{host}", f"https://{host}"):
            raise HTTPException(403, "the Origin header names another site, which may not ask")

    def check_token(self, request: Request) -> None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.strip().encode(), self.token.encode())
        if not (is_right and scheme.lower() == "bearer"):
            problem = "the token is wrong" if given else "this needs the token"
            raise HTTPException(
                401,
                f"{problem}: send the server's as `Authorization: Bearer TOKEN`",
                {"WWW-Authenticate": "Bearer"},
            )


async def read_body(request: Request, max_bytes: int) -> bytearray:
    """The body, refused as soon as it is known to be too large."""

    def check(size: int) -> None:
        if size > max_bytes:
            raise HTTPException(
                413,
                f"the body is over the limit of {max_bytes:,} bytes: "
                "send less at a time, or raise the server's max-body limit",
            )

    check(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async for chunk in request.stream():
            check(len(body) + len(chunk))
            body += chunk
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut short: send it again") from None
    return body
