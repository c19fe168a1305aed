"""`Server`: opens the sockets, and runs the application on them with uvicorn."""

import contextlib
import os
import re
import secrets
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Self

import uvicorn

from textknn.common.budget import parse_size
from textknn.common.errors import UsageError
from textknn.index.base import BaseIndex
from textknn.server import defaults, limits
from textknn.server.access import Access, is_loopback
from textknn.server.app import create_app
from textknn.server.labelling import LabellingService
from textknn.server.operations import Service
from textknn.server.protocol import TimedProtocol
from textknn.server.sockets import notify_systemd, tcp_socket, unix_socket
from textknn.server.trial import TrialService

if TYPE_CHECKING:
    from textknn.labelling import Session

_TOKEN = re.compile(r"[!-~]+")
_SECONDS_TO_FINISH = 10


class Server:
    """An index behind a TCP port, a Unix socket, or both. It listens as soon as it is made.

    Args:
        index: What is served. Other processes may change its file meanwhile.
        host: Where to listen; loopback by default. Any other address needs `token`.
        port: 8000 by default, and 0 for any free one.
        token: What a request must show to see stored texts or to write. By default, a new one.
        private: Whether labels need the token too, even in requests from this machine.
        max_body: The largest request, as bytes or like `"16MB"`.
        timeout: The seconds for which a client may pause while it sends a request.
        socket: The path of a Unix socket to listen on, which only this user can connect to. With
            one, there is no TCP port unless `host` or `port` is given.
        socket_group: A group whose members can connect to the socket too.

    Attributes:
        url: The TCP address; None if there is only a socket.
        link: The page's address, which carries the token if that was made here.
        new_token: The token, if it was made here.
    """

    def __init__(
        self,
        index: BaseIndex,
        host: str | None = None,
        port: int | None = None,
        token: str | None = None,
        *,
        private: bool = False,
        max_body: int | str = defaults.MAX_BODY,
        timeout: float = defaults.TIMEOUT,
        socket: str | os.PathLike[str] | None = None,
        socket_group: str | None = None,
    ) -> None:
        has_port = socket is None or host is not None or port is not None
        host = defaults.HOST if host is None else host
        if not (token or is_loopback(host)):
            raise UsageError(
                f"listening on {host!r} opens the index to other machines, so it needs a token: "
                "set TEXTKNN_TOKEN, or `token=`, to a long secret"
            )
        if token and not _TOKEN.fullmatch(token):
            raise UsageError("the token must fit in a header: use ASCII, without spaces")
        if socket is None and socket_group is not None:
            raise UsageError("`socket_group=` applies to a Unix socket: give `socket=` too")
        self.new_token = None if token else secrets.token_urlsafe(24)
        self._access = Access(str(token or self.new_token), is_loopback(host), private)
        self._gate = limits.Gate(parse_size(max_body), timeout)
        self._index, self._timeout = index, timeout
        self.url = self.link = None
        self._sockets = []
        with contextlib.ExitStack() as opened:
            if socket is not None:
                self._sockets.append(opened.enter_context(unix_socket(Path(socket), socket_group)))
            if has_port:
                listener = tcp_socket(host, defaults.PORT if port is None else port)
                self._sockets.append(opened.enter_context(listener))
                name = f"[{host}]" if ":" in host else host
                self.url = f"http://{name}:{listener.getsockname()[1]}"
                # A browser does not send the fragment, so the token reaches no log on the way.
                self.link = f"{self.url}/" if token else f"{self.url}/#token={self.new_token}"
            self._opened = opened.pop_all()

    def run(
        self, on_ready: Callable[[], object] = lambda: None, session: "Session | None" = None
    ) -> None:
        """Serve until SIGINT, SIGTERM or `stop`, and then finish the requests under way.

        Args:
            on_ready: Called when the first request can be answered without delay.
            session: The texts for the page to offer for labelling.
        """
        with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as running:
            if threading.current_thread() is threading.main_thread():
                # uvicorn raises the signal again once it has stopped, which must not kill us.
                previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
                running.callback(signal.signal, signal.SIGTERM, previous)
            # Writes may wait long for another process, so they must not use the readers' threads.
            writer = ThreadPoolExecutor(1, "textknn-writer")
            labelling = LabellingService(self._index, session, writer)
            running.enter_context(labelling.resources)
            running.callback(writer.shutdown, cancel_futures=True)
            service = Service(self._index, writer)
            service.warm_up()
            trial = TrialService(self._index, writer)
            operations = service.operations() + labelling.operations() + trial.operations()
            config = uvicorn.Config(
                create_app(operations, self._access, self._gate, service.monitor),
                http=TimedProtocol,
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=self._timeout,  # type: ignore[arg-type]
                timeout_graceful_shutdown=_SECONDS_TO_FINISH,
            )
            self._uvicorn = uvicorn.Server(config)
            on_ready()
            notify_systemd()
            self._uvicorn.run(self._sockets)

    def stop(self) -> None:
        """Make `run` return. Call it from another thread, after `on_ready`."""
        self._uvicorn.should_exit = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._opened.close()
