"""Opens the sockets that the service listens on, and tells systemd when they are ready."""

import contextlib
import os
import re
import shutil
import socket
from collections.abc import Iterator
from pathlib import Path

from textknn.common.errors import TextKNNError, UsageError


def tcp_socket(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise TextKNNError(
            f"cannot listen on {host} port {port}: {cause}; choose another `port=` or `host=`"
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _remove_if_stale(path: Path) -> None:
    """A killed server leaves its socket behind. Anything else at the path is left alone."""
    if path.is_socket() and not path.is_symlink():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1)
            try:
                probe.connect(str(path))
            except ConnectionRefusedError:
                path.unlink()
                return
        raise TextKNNError(f"a server already listens on {path}: stop it, or use another `socket=`")
    if os.path.lexists(path):
        raise TextKNNError(f"{path} exists and is not a socket: choose another `socket=`")


def _clean_up(path: Path) -> None:
    """While this server finished its last requests, its successor may have taken the path."""
    with contextlib.suppress(OSError, TextKNNError):
        _remove_if_stale(path)


@contextlib.contextmanager
def unix_socket(path: Path, group: str | None) -> Iterator[socket.socket]:
    """A socket that only its owner, and the group if one is given, can connect to."""
    if not hasattr(socket, "AF_UNIX"):
        raise UsageError("this system has no Unix sockets: use `port=` in place of `socket=`")
    with contextlib.ExitStack() as cleanup, socket.socket(socket.AF_UNIX) as listener:
        try:
            _remove_if_stale(path)
            listener.bind(str(path))
            cleanup.callback(_clean_up, path)
            # Nobody can connect before listen(), so the wider mode from bind() admits no one.
            if group is not None:
                shutil.chown(path, group=int(group) if group.isdecimal() else group)
            path.chmod(0o600 if group is None else 0o660)
            listener.listen()
        except LookupError:
            raise UsageError(f"there is no group {group!r}: check `socket_group=`") from None
        except OSError as error:
            cure = "" if group is None else f", and that this user is in the group {group}"
            raise TextKNNError(
                f"cannot listen on {path}: {error.strerror or error}; check `socket=`{cure}"
            ) from error
        yield listener


def notify_systemd() -> None:
    """Say that the service is ready, if a unit of `Type=notify` started it. See sd_notify(3)."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        # A leading @ stands for Linux's abstract namespace. Serving matters more than this notice.
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
            line.sendto(b"READY=1", re.sub("^@", "\0", address))
