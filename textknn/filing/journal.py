"""Moves and copies files so that a kill loses none, and records each run so that it can be undone.

The journal is a folder. It holds a lock, a JSON Lines file for each run, and the transfer that is
under way. A file's entry is written first, so nothing moves that could not be undone. Within a file
system, a move is one rename. Otherwise the file is copied under a hidden name, synced and renamed,
and only then is the original removed. If that is interrupted, the next run removes the hidden copy
or the original, whichever is left over.
"""

import contextlib
import errno
import filecmp
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from textknn.common.disk import fsync, fsync_path
from textknn.common.errors import StorageError
from textknn.engine.storage import locks
from textknn.readers.placements import run_entries
from textknn.writers.files import copy_permissions, remove, rename_new

_MTIME_TOLERANCE = 2  # FAT rounds a file's time to two seconds.


class Version(NamedTuple):
    """A file's size and time of modification, which a move or a copy keeps."""

    size: int
    modified: float

    @classmethod
    def of(cls, path: str | Path) -> "Version | None":
        """None if there is no such file."""
        try:
            status = os.lstat(path)
        except OSError:
            return None
        return cls(status.st_size, status.st_mtime)


class Entry(NamedTuple):
    """One file that a run filed.

    Attributes:
        target: The folder that holds the label folders.
        created: The folders that were made for this file, outermost first.
        recorded: Whether it went into the archive's own record too, which version 0.2 did not keep.
    """

    source: str
    destination: str
    target: str
    label: str | None
    confidence: float
    copied: bool
    size: int
    modified: float
    created: list[str]
    recorded: bool = False

    def is_at(self, path: str) -> bool:
        """Whether the file at `path` looks like the one that was filed."""
        found = Version.of(path)
        if found is None or found.size != self.size:
            return False
        return abs(found.modified - self.modified) <= _MTIME_TOLERANCE


def same_bytes(one: str | Path, other: str | Path) -> bool:
    """False also if either cannot be read, or is only a link."""
    try:
        is_link = os.path.islink(one) or os.path.islink(other)
        filecmp.clear_cache()
        return not is_link and filecmp.cmp(one, other, shallow=False)
    except OSError:
        return False


class Journal:
    """The record of past runs. Moves, copies and changes to it belong in a `locked` block."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._pending = folder / "pending.json"
        self._run: str | None = None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs out, and first finishes what a killed one left."""
        with contextlib.ExitStack() as stack:
            with self._failures_named():
                self.folder.mkdir(mode=0o700, exist_ok=True)
                lock = stack.enter_context(
                    open(self.folder / "lock", "ab", opener=locks.open_private)
                )
                if not locks.try_lock(lock):
                    raise StorageError(
                        f"another run is filing with {self.folder}: try again when it has ended"
                    )
                self._recover()
            yield

    @contextlib.contextmanager
    def _failures_named(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(
                f"cannot keep the journal in {self.folder}: {error.strerror}; "
                "give `journal=` a folder that you can write to"
            ) from error

    def exists(self) -> bool:
        return self.folder.is_dir()

    def runs(self) -> list[Path]:
        """The runs' files, oldest first."""
        return sorted(self.folder.glob("[0-9]" * 9 + ".jsonl"))

    def entries(self, run: Path) -> list[Entry]:
        """A run's files in the order filed."""
        with self._failures_named():
            return [Entry(**fields) for fields in run_entries(run)]

    def copied_into(self, target: str) -> set[tuple[str, Version]]:
        """The originals that past runs copied into a folder, as they were then."""
        entries = (entry for run in self.runs() for entry in self.entries(run))
        copies = (entry for entry in entries if entry.copied and entry.target == target)
        return {(copy.source, Version(copy.size, copy.modified)) for copy in copies}

    def transfer(self, source: str, destination: str, entry: Entry | None = None) -> None:
        """Moves a file, or copies it if its entry says so, and adds any entry to this run.

        Raises:
            FileExistsError: The destination is taken.
            StorageError: The journal cannot be written, so the file was left.
        """
        if self._run is None:
            self._run = f"{max((int(run.stem) for run in self.runs()), default=0) + 1:09}.jsonl"
        draft = os.path.join(os.path.dirname(destination), f".textknn-{os.urandom(8).hex()}")
        copy = entry is not None and entry.copied
        try:
            # A move without an entry undoes another, which must work when the disk is full too.
            with self._failures_named() if entry else contextlib.suppress(OSError):
                # Python's JSON, unlike orjson, can spell a file name that is not Unicode.
                self._pending.write_text(json.dumps([source, destination, draft, self._run, entry]))
                if entry:
                    self._append(self._run, entry)
            if copy or not _renamed(source, destination):
                _copy(source, draft, destination)
                if not copy:
                    _remove_original(source, destination)
        except (OSError, StorageError):
            if entry:
                self._withdraw(self._run, entry)
            self._pending.unlink(missing_ok=True)
            raise
        self._pending.unlink(missing_ok=True)

    def _append(self, run: str, entry: Entry) -> None:
        with open(self.folder / run, "ab") as file:
            file.write(_line(entry))

    def _withdraw(self, run: str, entry: Entry) -> None:
        """Takes an entry, or as much of it as was written, off the end of a run."""
        path, line = self.folder / run, _line(entry)
        with contextlib.suppress(FileNotFoundError):
            with open(path, "r+b") as file:
                start = file.seek(max(file.seek(0, os.SEEK_END) - len(line), 0))
                tail = file.read()
                size = file.truncate(start if tail == line else start + tail.rfind(b"\n") + 1)
            if not size:
                path.unlink()

    def _recover(self) -> None:
        try:
            source, destination, draft, run, fields = json.loads(self._pending.read_text())
        except (FileNotFoundError, ValueError):  # No transfer had begun.
            return
        entry = Entry(*fields) if fields else None
        with contextlib.suppress(OSError):
            remove(draft)
            if not (entry and entry.copied) and same_bytes(source, destination):
                _remove_original(source, destination)
        if entry:
            self._withdraw(run, entry)
            if entry.is_at(destination):
                self._append(run, entry)
        self._pending.unlink()


def _line(entry: Entry) -> bytes:
    return json.dumps(entry._asdict()).encode() + b"\n"


def _renamed(source: str, destination: str) -> bool:
    """False if the two are on different file systems."""
    try:
        rename_new(source, destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        return False
    return True


def _copy(source: str, draft: str, destination: str) -> None:
    before = Version.of(source)
    try:
        Path(draft).touch(mode=0o600, exist_ok=False)
        shutil.copyfile(source, draft)
        with open(draft, "r+b") as file:
            with contextlib.suppress(OSError):  # Some file systems have no modes or owners.
                shutil.copystat(source, draft)
                copy_permissions(os.stat(source), draft)
            fsync(file.fileno())
        if Version.of(source) != before:
            raise OSError(errno.EBUSY, "it changed while it was being copied")
        rename_new(draft, destination)
    finally:
        remove(draft)


def _remove_original(source: str, destination: str) -> None:
    """Removes the original once the copy's name is on disk. If it cannot, removes the copy."""
    fsync_path(Path(destination).parent)
    try:
        remove(source)
    except OSError:
        remove(destination)
        raise
