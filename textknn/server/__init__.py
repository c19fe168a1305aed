"""The HTTP service: a JSON interface to an index, and one page that uses it."""

from importlib.util import find_spec

from textknn.errors import MissingExtraError

if not all(map(find_spec, ("pydantic", "starlette", "uvicorn"))):
    raise MissingExtraError("textknn serve", "serve")

from textknn.server.listener import Server

__all__ = ["Server"]
