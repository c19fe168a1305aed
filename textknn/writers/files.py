"""The one way to create an output file, and the check that it will overwrite nothing in use."""

import contextlib
import ctypes
import errno
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from textknn.common.disk import fsync
from textknn.common.errors import StorageError, UsageError
from textknn.engine.records.source import Source
from textknn.readers.containers.folders import Excluded


def check_output(
    path: str | os.PathLike[str],
    *,
    reader: Source | None = None,
    index: str | os.PathLike[str] | None = None,
    argument: str = "output",
    overwrite: bool = True,
) -> None:
    """Refuses a path that is one of the reader's inputs, the index, or inside a folder of shards.

    Args:
        index: The index's path, unless the reader already excludes it.
        argument: What the caller calls `path`, for the message.
        overwrite: If false, also refuses a path that exists.
    """
    path = os.fspath(path)
    indexes = [os.fspath(index)] if index else []
    folders = Path(os.path.realpath(path)).parents
    if (
        Excluded(indexes).holds(path)
        or any(Path(os.path.realpath(one)) in folders for one in indexes)
        or (reader and reader.uses(path))
    ):
        raise UsageError(f"{path} is an input or the index: give `{argument}=` another name")
    if not overwrite and os.path.lexists(path):
        raise _exists(path)


def _exists(path: str | os.PathLike[str]) -> UsageError:
    return UsageError(f"{path} exists, and may hold your edits: remove it, or give another name")


@contextlib.contextmanager
def open_output(path: str | os.PathLike[str], *, overwrite: bool = True) -> Iterator[IO[bytes]]:
    """A binary file that takes the place of `path` if the block raises nothing.

    Outputs quote private texts, so a new file is readable by its owner alone. A file that is
    replaced keeps its permissions. The draft has no name while the block runs, because the block
    may be reading the same folder, and so that a kill leaves nothing behind.
    """
    target = os.path.realpath(path)
    if os.path.exists(target) and not os.path.isfile(target):
        raise UsageError(f"{path} is not a regular file: give another name")
    folder = os.path.dirname(target)
    with failures_named(path), tempfile.TemporaryFile(dir=folder) as draft:
        yield draft
        draft.seek(0)
        descriptor, name = tempfile.mkstemp(prefix=".textknn-", dir=folder)
        try:
            with open(descriptor, "wb") as copy:
                shutil.copyfileobj(draft, copy)
                copy.flush()
                fsync(descriptor)
            if os.path.exists(target):
                copy_permissions(os.stat(target), name)
            (os.replace if overwrite else rename_new)(name, target)
        finally:
            Path(name).unlink(missing_ok=True)


@contextlib.contextmanager
def failures_named(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turns the system's errors in writing an output into messages that name it."""
    try:
        yield
    except FileExistsError:
        raise _exists(path) from None
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror}; give another place") from error


def rename_new(source: str, target: str) -> None:
    """Renames a file, or raises FileExistsError. `os.rename` would replace the target on Unix."""
    if sys.platform == "win32":  # It never replaces, and cannot unlink an open or read-only file.
        os.rename(source, target)
        return
    if sys.platform == "linux" and _rename_no_replace(source, target):
        return
    try:
        os.link(source, target)
    except OSError:
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), target) from None
        os.rename(source, target)  # Some file systems, such as FAT, have no hard links.
        return
    try:
        os.unlink(source)
    except OSError:
        os.unlink(target)
        raise


def remove(path: str) -> None:
    """Removes a file if it exists, also a read-only one, which Windows refuses to unlink."""
    try:
        Path(path).unlink(missing_ok=True)
    except PermissionError:
        mode = os.lstat(path).st_mode
        if mode & stat.S_IWUSR:
            raise
        os.chmod(path, mode | stat.S_IWUSR)
        try:
            os.unlink(path)
        except OSError:
            os.chmod(path, mode)
            raise


def _rename_no_replace(source: str, target: str) -> bool:
    """Tries Linux's rename that refuses to replace. Unlike a link and an unlink, it is one step."""
    current_folder = -100  # AT_FDCWD
    no_replace = 1  # RENAME_NOREPLACE
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    paths = current_folder, os.fsencode(source), current_folder, os.fsencode(target)
    return rename is not None and rename(*paths, no_replace) == 0


def copy_permissions(original: os.stat_result, path: str) -> None:
    """Gives a file another's mode, owner and group. A different group gets no access."""
    if hasattr(os, "chown"):
        for owner, group in (-1, original.st_gid), (original.st_uid, -1):
            with contextlib.suppress(OSError):
                os.chown(path, owner, group)
    withheld = 0 if os.stat(path).st_gid == original.st_gid else stat.S_IRWXG
    os.chmod(path, original.st_mode & 0o777 & ~withheld)
