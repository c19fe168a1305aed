"""Opens the listening socket, and runs the application on it with uvicorn."""

import contextlib
import re
import secrets
import socket
from collections.abc import Callable
from typing import Self

import uvicorn

from textknn.errors import TextKNNError, UsageError
from textknn.index.base import BaseIndex
from textknn.server.access import Access, is_loopback
from textknn.server.app import create_app

_TOKEN = re.compile(r"[!-~]+")
_SECONDS_TO_FINISH = 10


class Server:
    """An index behind a listening socket.

    Args:
        index: What is served. Other processes may change its file meanwhile.
        host: Where to listen. Any but a loopback address needs `token`, for every request.
        port: 0 takes any free one.
        token: What a request must show to write. Without one, a new one is made.
        private: Whether reading needs the token on loopback too.
        max_body: The largest request, in bytes.

    Attributes:
        url: Where it listens.
        link: The page's address. It carries the token if that was made here.
    """

    def __init__(
        self,
        index: BaseIndex,
        host: str = "127.0.0.1",
        port: int = 8000,
        token: str | None = None,
        *,
        private: bool = False,
        max_body: int = 16 * 2**20,
    ) -> None:
        is_local = is_loopback(host)
        if not (token or is_local):
            raise UsageError(
                f"listening on {host!r} opens the index to other machines: "
                "set TEXTKNN_TOKEN to a long secret first"
            )
        if token and not _TOKEN.fullmatch(token):
            raise UsageError("the token must fit in a header: use ASCII, without spaces")
        access = Access(token or secrets.token_urlsafe(24), is_local, private or not is_local)
        self._index, self._app = index, create_app(index, access, max_body)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family)
        except OSError as error:
            cause = str(error.strerror).partition(" (")[0]
            raise TextKNNError(
                f"cannot listen on {host} port {port}: {cause}; choose another `port=` or `host=`"
            ) from error
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"
        # A browser sends no fragment, so the token reaches the page and no log on the way.
        self.link = f"{self.url}/" if token else f"{self.url}/#token={access.token}"

    def run(self, on_ready: Callable[[], object] = lambda: None) -> None:
        """Serve until interrupted."""
        # A missing index fails now, and the first request does not wait for the kernels to load.
        self._index.classify("the first request", explain=True)
        config = uvicorn.Config(
            self._app,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
        with contextlib.suppress(KeyboardInterrupt):
            on_ready()
            uvicorn.Server(config).run([self._socket])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._socket.close()
