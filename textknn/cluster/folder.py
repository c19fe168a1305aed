"""The folder of a sharded index: how a state is read, replaced and cleared away.

Shard files never change. A run works in a folder of its own, and takes effect by one rename, of its
manifest out of that folder. Runs queue on a lock. In case a file system's locks do not reach
across machines, a run also removes the folders of all others before it reads the manifest: of two
that overlap, one then has nothing to rename, and fails instead of undoing the other.

A reader locks its state's pin, a file that lists the shards. Those of a locked pin are not cleared.
"""

import contextlib
import dataclasses
import errno
import logging
import os
import re
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from textknn.cluster.manifest import INDEX_FILE, ShardManifest
from textknn.errors import MissingIndexError, StorageError, UsageError, damaged

if sys.platform != "win32":
    import fcntl

MANIFEST = "manifest.json"
_LOCK = "textknn.lock"
_RUN = re.compile(r"run-[0-9a-f]{16}")
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)

_log = logging.getLogger("textknn")
_writing: set[tuple[int, Path]] = set()  # (thread, folder)


def is_sharded(path: str | os.PathLike[str]) -> bool:
    """Whether a sharded index is there, or was begun there."""
    return any(os.path.isfile(os.path.join(path, name)) for name in (MANIFEST, _LOCK))


def token() -> str:
    return os.urandom(8).hex()


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


@contextlib.contextmanager
def new_file(path: Path, durable: bool = True) -> Iterator[IO[bytes]]:
    """A file that only its owner can read."""
    with open(path, "xb", opener=_private) as file:
        yield file
        if durable:
            file.flush()
            os.fsync(file.fileno())


def _lock(file: IO[bytes], *, shared: bool = False, wait: bool = False) -> bool:
    """False if another holds the file. Closing it lets go, and so does dying."""
    if sys.platform == "win32":
        return True
    try:
        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        fcntl.flock(file, kind if wait else kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
    return True


def _is_in_place(file: IO[bytes]) -> bool:
    """False if it was removed while we waited for its lock."""
    try:
        return os.path.samestat(os.fstat(file.fileno()), os.stat(file.name))
    except FileNotFoundError:
        return False


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        self.path = Path(path).resolve()

    def missing(self) -> MissingIndexError:
        return MissingIndexError(
            f"there is no sharded index at {self.name}: make one with `textknn index --shards N`, "
            "or name yours with --db"
        )

    @contextlib.contextmanager
    def _failures_named(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(
                f"{self.name} cannot be used: {error.strerror}; check the folder and its disk"
            ) from error

    def current(self) -> ShardManifest | None:
        with self._failures_named():
            if self.path.is_file():
                raise UsageError(
                    f"{self.name} is a file, and shards need a folder: name another with --db, "
                    "or leave out --shards and --scheduler"
                )
            try:
                data = (self.path / MANIFEST).read_bytes()
            except FileNotFoundError:
                return None
        return ShardManifest.from_json(data, self.path, self.name)

    @contextlib.contextmanager
    def reading(self) -> Iterator[ShardManifest]:
        """The current state, whose files stay until this ends."""
        manifest, tried = self.current(), None
        with contextlib.ExitStack() as held:
            while manifest and manifest != tried:
                with self._failures_named(), contextlib.suppress(FileNotFoundError):
                    pin = held.enter_context(open(self.path / manifest.pin, "rb"))
                    if _lock(pin, shared=True, wait=True) and _is_in_place(pin):
                        break
                manifest, tried = self.current(), manifest
            if manifest is None:
                raise self.missing()
            yield manifest

    def _take_turn(self, held: contextlib.ExitStack) -> None:
        while True:
            with contextlib.suppress(FileExistsError):
                self.path.mkdir(0o700)
                held.callback(self._remove_if_empty)
            lock = held.enter_context(open(self.path / _LOCK, "ab", opener=_private))  # noqa: SIM115
            if not _lock(lock):
                _log.info("waiting for another writer of %s to finish", self.name)
                _lock(lock, wait=True)
            if _is_in_place(lock):
                held.callback(self._remove_unused_lock)
                return

    def _remove_unused_lock(self) -> None:
        with contextlib.suppress(OSError):
            if not (self.path / MANIFEST).exists():
                (self.path / _LOCK).unlink()

    def _remove_if_empty(self) -> None:
        with contextlib.suppress(OSError):
            self.path.rmdir()

    def _discard(self, run: Path) -> None:
        """Renamed first, so that tasks still at work can add nothing to it."""
        doomed = self.path / f"run-{token()}"
        with contextlib.suppress(FileNotFoundError):
            run.rename(doomed)
        shutil.rmtree(doomed, ignore_errors=True)

    def _require_vacant(self) -> None:
        names = [n for n in os.listdir(self.path) if n != _LOCK and not _RUN.fullmatch(n)]
        if any(map(INDEX_FILE.fullmatch, names)):
            raise damaged(self.name, "it has shards but no manifest")
        if any(name != "lost+found" and not name.startswith(".") for name in names):
            raise StorageError(f"{self.name} holds other files: name a new folder with --db")

    @contextlib.contextmanager
    def writing(self, create: bool) -> Iterator[tuple[ShardManifest | None, Path]]:
        """The current state, if there is one, and a folder in which to prepare the next."""
        turn = threading.get_ident(), self.path
        if turn in _writing:
            raise UsageError(f"{self.name} cannot be changed from inside another change to it")
        if not self.current() and not create:
            raise self.missing()
        with contextlib.ExitStack() as held:
            _writing.add(turn)
            held.callback(_writing.discard, turn)
            run = self.path / f"run-{token()}"
            with self._failures_named():
                self._take_turn(held)
                run.mkdir(0o700)
                held.callback(self._discard, run)
                for name in os.listdir(self.path):
                    if _RUN.fullmatch(name) and name != run.name:
                        self._discard(self.path / name)
                if not (manifest := self.current()):
                    self._require_vacant()
            try:
                yield manifest, run
            except (StorageError, OSError) as error:
                if not run.exists():
                    raise StorageError(
                        f"another run on {self.name} overtook this one, which has changed "
                        "nothing: run it again"
                    ) from error
                if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                    raise StorageError(
                        f"the disk of {self.name} is full: free some space"
                    ) from error
                raise

    def _sync(self) -> None:
        if sys.platform != "win32":
            descriptor = os.open(self.path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def publish(self, manifest: ShardManifest, run: Path) -> None:
        """Make this the current state. Its new shards are in the run's folder."""
        shards = [dataclasses.replace(s, file=Path(s.file).name) for s in manifest.shards]
        pin = f"{manifest.generation:06d}-{token()}.pin"
        final = dataclasses.replace(manifest, pin=pin).with_shards(shards)
        with self._failures_named():
            with new_file(run / pin) as file:
                file.write("".join(f"{shard.file}\n" for shard in shards).encode())
            with new_file(run / MANIFEST) as file:
                file.write(final.to_json())
            for prepared, shard in zip(manifest.shards, shards, strict=True):
                if prepared != shard:
                    os.rename(self.path / prepared.file, self.path / shard.file)
            os.rename(run / pin, self.path / pin)
            self._sync()
            os.replace(run / MANIFEST, self.path / MANIFEST)
        with contextlib.suppress(OSError, StorageError):  # the run has taken effect, come what may
            self._sync()
            self._sweep()

    def _sweep(self) -> bool:
        """Remove the files of earlier states. False if a reader keeps some of them."""
        manifest = self.current()
        assert manifest is not None
        needed = {manifest.pin, *(shard.file for shard in manifest.shards)}
        # A later generation's files are those of a run that may yet take effect.
        found = filter(None, map(INDEX_FILE.fullmatch, os.listdir(self.path)))
        stale = {match[0] for match in found if int(match[1]) <= manifest.generation} - needed
        kept: set[str] = set()
        for name in sorted(stale, key=lambda name: not name.endswith(".pin")):
            with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as held:
                if name.endswith(".pin"):
                    pin = held.enter_context(open(self.path / name, "r+b"))
                    if not _lock(pin):
                        kept.update(pin.read().decode().split(), [name])
                if name not in kept:
                    (self.path / name).unlink()
        return not kept

    def clear_earlier_states(self, wait_seconds: float) -> None:
        deadline = time.monotonic() + wait_seconds
        with self._failures_named():
            if self._sweep():
                return
            _log.info("waiting for the readers of %s to finish", self.name)
            while not self._sweep():
                if time.monotonic() >= deadline:
                    raise StorageError(
                        f"{self.name} is still being read, so forgotten text may remain in it: "
                        "let the reader finish, then compact again"
                    )
                time.sleep(0.05)
