"""The HTTP service: a JSON interface to an index, a mail filter, and a page that uses them."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from textknn.common.errors import MissingExtraError

if TYPE_CHECKING:
    from textknn.server.listener import Server

__all__ = ["Server"]


def __getattr__(name: str) -> Any:
    """`Server` is imported on first use, so that `--help` can read `defaults` cheaply."""
    if name != "Server":
        raise AttributeError(name)
    if not all(map(find_spec, ("prometheus_client", "pydantic", "starlette", "uvicorn"))):
        raise MissingExtraError("the HTTP service", "serve")
    from textknn.server.listener import Server

    return Server
