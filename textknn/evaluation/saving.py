"""Writing a file that appears whole or not at all."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import IO

from textknn.errors import StorageError, UsageError


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], encoding: str = "utf-8") -> Iterator[IO[str]]:
    """A draft that takes the place of `path` if the block ends well."""
    target = os.path.realpath(path)
    if os.path.exists(target) and not os.path.isfile(target):
        raise UsageError(f"{path} is not a regular file: give another name")
    try:
        with tempfile.TemporaryDirectory(prefix=".textknn-", dir=os.path.dirname(target)) as folder:
            draft = os.path.join(folder, "draft")
            with open(draft, "w", encoding=encoding, newline="") as file:
                yield file
            if os.path.exists(target):
                os.chmod(draft, os.stat(target).st_mode)
            os.replace(draft, target)
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror}; give another place") from error
