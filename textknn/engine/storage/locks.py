"""Taking turns on an index: the file locks of writers and readers, and waiting for them."""

import contextlib
import errno
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from textknn.common.errors import StorageError, UsageError

_log = logging.getLogger("textknn")
_LONG_WAIT_SECONDS = 2.0
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
_held: set[tuple[int, int, Path]] = set()  # The process, thread and path of each exclusive lock.


def try_lock(file: IO[bytes], *, shared: bool = False, wait: bool = False) -> bool:
    """Lock an open file until it is closed. Returns False if another holder prevents that.

    On a file system that has no locks, this always succeeds.
    """
    import portalocker  # Reading a single index takes no lock, so it is spared this import.

    flags = portalocker.LOCK_SH if shared else portalocker.LOCK_EX
    while True:
        try:
            portalocker.lock(file, flags if wait else flags | portalocker.LOCK_NB)
        except portalocker.AlreadyLocked:
            if wait:  # Windows gives up after ten seconds.
                continue
            return False
        except portalocker.LockException as error:
            cause = error.__cause__ if isinstance(error.__cause__, OSError) else OSError(error)
            if cause.errno not in _NO_LOCKS:
                raise cause from None
        return True


def poll(attempt: Callable[[], bool], seconds: float, pause: float) -> bool:
    """Repeat an attempt until it succeeds. Returns False if it still fails after `seconds`."""
    deadline = time.monotonic() + seconds
    while not attempt():
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause)
    return True


def wait_for_readers(
    name: str, try_for: Callable[[float], bool], seconds: float, quiet_seconds: float = 0
) -> None:
    """Wait until the readers of an old version of the index let `compact` remove it.

    Args:
        try_for: Tries to remove it for this many seconds, and returns whether it could.
        quiet_seconds: How long to wait before telling the user.
    """
    if try_for(min(seconds, quiet_seconds)):
        return
    _log.info("waiting for the readers of %s to finish", name)
    if not try_for(max(seconds - quiet_seconds, 0)):
        raise StorageError(
            f"{name} is still being read, so forgotten text may remain in it: "
            "let the reader finish, then compact again"
        )


def is_in_place(file: IO[bytes]) -> bool:
    """Whether an open file is still at its path. It may have been removed while we waited."""
    try:
        return os.path.samestat(os.fstat(file.fileno()), os.stat(file.name))
    except FileNotFoundError:
        return False


def open_private(path: str | Path, flags: int) -> int:
    """An opener for `open`, whose new files only their owner can read."""
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0), 0o600)


def _acquire(path: Path, name: str) -> IO[bytes]:
    notice = threading.Timer(
        _LONG_WAIT_SECONDS, _log.info, ("waiting for another writer of %s to finish", name)
    )
    try:
        while True:
            with contextlib.ExitStack() as opened:
                file = opened.enter_context(open(path, "ab", opener=open_private))
                if not try_lock(file):
                    if notice.ident is None:
                        notice.start()
                    try_lock(file, wait=True)
                if is_in_place(file):
                    opened.pop_all()
                    return file
    except OSError as error:
        raise StorageError(f"{name} cannot be written: {error.strerror}") from error
    finally:
        notice.cancel()


@contextlib.contextmanager
def exclusive(path: Path, name: str) -> Iterator[IO[bytes]]:
    """Hold the lock file at `path`, however long other writers of the index `name` take.

    The holder may remove the file before it lets go.
    """
    import portalocker

    holder = os.getpid(), threading.get_ident(), path
    if holder in _held:
        raise UsageError(f"{name} cannot be changed from inside another change to it")
    with _acquire(path, name) as file:
        _held.add(holder)
        try:
            yield file
        finally:
            _held.discard(holder)
            # A child forked meanwhile shares the lock. So closing the file would not release it,
            # and the child must not release it either.
            if os.getpid() == holder[0]:
                with contextlib.suppress(portalocker.LockException):
                    portalocker.unlock(file)
