"""The folder of a sharded index: reading its current version, and replacing that atomically.

Shard files never change. A writer prepares new ones in a run folder of its own, and commits by
renaming its manifest out of that folder. Writers take turns on a lock file. Some network file
systems do not share locks between machines, so a writer also deletes all other run folders before
it reads the manifest. If two writers overlap, one then has nothing to rename, and fails instead of
undoing the other's change.

Each version has a pin file that lists its shards. Readers hold a shared lock on it, and the shards
of a locked pin are not deleted.
"""

import contextlib
import dataclasses
import errno
import functools
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from textknn.cluster.manifest import INDEX_FILE, ShardManifest
from textknn.common.disk import fsync, fsync_path
from textknn.common.errors import MissingIndexError, StorageError, UsageError, damaged
from textknn.engine.storage import locks

MANIFEST = "manifest.json"
_LOCK = "textknn.lock"
_RUN = re.compile(r"run-[0-9a-f]{16}")
_POLL_SECONDS = 0.05


def is_sharded(path: str | os.PathLike[str]) -> bool:
    """Whether a sharded index is there, or is being created there."""
    return any(os.path.isfile(os.path.join(path, name)) for name in (MANIFEST, _LOCK))


def random_name() -> str:
    return os.urandom(8).hex()


def _write_durably(path: Path, data: bytes) -> None:
    with open(path, "xb", opener=locks.open_private) as file:
        file.write(data)
        file.flush()
        fsync(file.fileno())


class ShardFolder:
    """The folder at a path, which need not exist yet."""

    def __init__(self, path: str | os.PathLike[str], name: str = "") -> None:
        self.name = name or os.fspath(path)
        self.path = Path(path).resolve()

    def _missing(self) -> MissingIndexError:
        return MissingIndexError(
            f"there is no sharded index at {self.name}: make one by indexing with `shards=N`, "
            "or name yours with `path=`"
        )

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(
                f"{self.name} cannot be used: {error.strerror}; check the folder and its disk"
            ) from error

    def _read_manifest(self) -> ShardManifest | None:
        with self._translate_errors():
            if self.path.is_file():
                raise UsageError(
                    f"{self.name} is a file, and shards need a folder: name another with `path=`, "
                    "or leave out `shards=` and `client=`"
                )
            try:
                data = (self.path / MANIFEST).read_bytes()
            except FileNotFoundError:
                return None
        return ShardManifest.from_json(data, self.path, self.name)

    @contextlib.contextmanager
    def reading(self) -> Iterator[ShardManifest]:
        """The current version, whose files are not deleted until the block ends."""
        manifest, previous = self._read_manifest(), None
        with contextlib.ExitStack() as stack:
            # If the pin has gone, a writer has just committed, so the manifest is read again.
            while manifest and manifest != previous:
                with self._translate_errors(), contextlib.suppress(FileNotFoundError):
                    pin = stack.enter_context(open(self.path / manifest.pin, "rb"))
                    if locks.try_lock(pin, shared=True, wait=True) and locks.is_in_place(pin):
                        break
                manifest, previous = self._read_manifest(), manifest
            if manifest is None:
                raise self._missing()
            yield manifest

    @contextlib.contextmanager
    def _writer_lock(self) -> Iterator[None]:
        """Create the folder if need be, and lock it. A first run that fails leaves nothing."""
        is_new = not self.path.exists()
        while True:
            self.path.mkdir(0o700, exist_ok=True)
            with contextlib.ExitStack() as stack:
                try:
                    stack.enter_context(locks.exclusive(self.path / _LOCK, self.name))
                except StorageError:
                    if self.path.exists():
                        raise
                    continue  # Another first run has failed, and has removed the folder.
                stack.callback(self._remove_if_never_committed, is_new)
                yield
                return

    def _remove_if_never_committed(self, whole_folder: bool) -> None:
        with contextlib.suppress(OSError):
            if not (self.path / MANIFEST).exists():
                (self.path / _LOCK).unlink()
                if whole_folder:
                    self.path.rmdir()

    def _delete_run(self, run: Path) -> None:
        """The folder is renamed first, so that tasks still running cannot add files to it."""
        renamed = self.path / f"run-{random_name()}"
        with contextlib.suppress(FileNotFoundError):
            run.rename(renamed)
        # A first run that stopped while it committed has left shards that no manifest lists.
        with contextlib.suppress(OSError, StorageError):
            left = ShardManifest.from_json((renamed / MANIFEST).read_bytes(), self.path, self.name)
            if left.generation == 1:
                for name in left.files:
                    (self.path / name).unlink(missing_ok=True)
        shutil.rmtree(renamed, ignore_errors=True)

    def _require_empty(self) -> None:
        names = [n for n in os.listdir(self.path) if n != _LOCK and not _RUN.fullmatch(n)]
        if any(map(INDEX_FILE.fullmatch, names)):
            raise damaged(self.name, "it has shards but no manifest")
        if any(name != "lost+found" and not name.startswith(".") for name in names):
            raise StorageError(f"{self.name} holds other files: name a new folder with `path=`")

    @contextlib.contextmanager
    def writing(self, create: bool) -> Iterator[tuple[ShardManifest, Path]]:
        """The current version, which has no shards in a new index, and a run folder."""
        if not self._read_manifest() and not create:
            raise self._missing()
        with contextlib.ExitStack() as stack:
            run = self.path / f"run-{random_name()}"
            with self._translate_errors():
                stack.enter_context(self._writer_lock())
                run.mkdir(0o700)
                stack.callback(self._delete_run, run)
                for name in os.listdir(self.path):
                    if _RUN.fullmatch(name) and name != run.name:
                        self._delete_run(self.path / name)
                if not (manifest := self._read_manifest()):
                    self._require_empty()
            if not manifest and not create:  # It was deleted while this writer waited.
                raise self._missing()
            try:
                yield manifest or ShardManifest(self.path, self.name), run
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

    def commit(self, manifest: ShardManifest, run: Path) -> None:
        """Make this the current version. Its new files are still in the run folder."""
        parts = {
            n: dataclasses.replace(p, file=Path(p.file).name) for n, p in manifest.parts.items()
        }
        pin = f"{manifest.generation:06d}-{random_name()}.pin"
        final = dataclasses.replace(manifest, pin=pin).with_parts(parts)
        with self._translate_errors():
            _write_durably(run / pin, "".join(f"{part.file}\n" for part in parts.values()).encode())
            _write_durably(run / MANIFEST, final.to_json())
            for number, prepared in manifest.parts.items():
                if prepared != parts[number]:
                    os.rename(self.path / prepared.file, self.path / parts[number].file)
            os.rename(run / pin, self.path / pin)
            fsync_path(self.path)
            os.replace(run / MANIFEST, self.path / MANIFEST)
        # The change has been committed, so a failure to tidy up is not an error.
        with contextlib.suppress(OSError, StorageError):
            fsync_path(self.path)
            self._delete_unpinned()

    def _delete_unpinned(self) -> bool:
        """Delete the files of earlier versions. Returns False if a reader still needs some."""
        manifest = self._read_manifest()
        assert manifest is not None
        # The files of a later generation belong to a writer that may yet commit.
        found = filter(None, map(INDEX_FILE.fullmatch, os.listdir(self.path)))
        old = {match[0] for match in found if int(match[1]) <= manifest.generation}
        old.difference_update(manifest.files)
        pinned: set[str] = set()
        for name in sorted(old, key=lambda name: not name.endswith(".pin")):
            with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as stack:
                if name.endswith(".pin"):
                    pin = stack.enter_context(open(self.path / name, "r+b"))
                    if not locks.try_lock(pin):
                        pinned.update(pin.read().decode().split(), [name])
                    elif sys.platform == "win32":
                        pin.close()  # Windows cannot delete a file that is open.
                if name not in pinned:
                    (self.path / name).unlink()
        return not pinned

    def delete_old_versions(self, wait_seconds: float) -> None:
        """Delete the files of earlier versions, waiting for their readers to finish."""
        delete = functools.partial(locks.poll, self._delete_unpinned, pause=_POLL_SECONDS)
        with self._translate_errors():
            locks.wait_for_readers(self.name, delete, wait_seconds)
