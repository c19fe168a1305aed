"""Making what has been written survive a loss of power."""

import contextlib
import os
import sys
from pathlib import Path


def fsync(descriptor: int) -> None:
    """Flush an open file. On macOS, `fsync` alone would leave it in the drive's own cache."""
    os.fsync(descriptor)
    if sys.platform == "darwin":
        import fcntl

        with contextlib.suppress(OSError):  # Network file systems have no such request.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def fsync_path(path: Path) -> None:
    """Flush a file to disk, or a folder's entries on the systems that can do that."""
    is_folder = path.is_dir()
    with contextlib.suppress(OSError) if is_folder else contextlib.nullcontext():
        descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
        try:
            fsync(descriptor)
        finally:
            os.close(descriptor)
