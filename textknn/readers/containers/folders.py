"""Walks a folder on disk, in the order of its names."""

import os
from collections.abc import Iterable, Iterator
from itertools import filterfalse
from operator import attrgetter

from xxhash import xxh3_64_intdigest

from textknn.common.display import display_path
from textknn.common.errors import InputError
from textknn.engine.records.document import Document, Stamp, normalize_text
from textknn.readers.content import HEAD_BYTES, Content
from textknn.readers.context import Batches, DocumentBatch, ReadContext
from textknn.readers.decoding import is_plain_ascii
from textknn.readers.dispatch import is_open_database, read_file, read_open_database
from textknn.readers.formats import recognise
from textknn.readers.layout import Folder, is_hidden
from textknn.readers.placements import RECORD

THE_INDEX = "the index itself"

_BATCH_FILES = 256
_SIDE_FILES = ("-wal", "-shm", "-journal", "-lock", "-new")


def absolute(path: str) -> str:
    """Unlike `os.path.abspath`, this keeps `..`, whose meaning after a symlink would change."""
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def same_file(one: str, other: str) -> bool:
    """Whether two paths name one file. Opening a live SQLite file here would drop its locks."""
    try:
        return os.path.samefile(one, other)
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)


class Excluded:
    """The files that must never be opened, with the side files that an index has."""

    def __init__(self, paths: Iterable[str]) -> None:
        indexes = set(map(os.path.realpath, paths))
        side_files = {index + suffix for index in indexes for suffix in _SIDE_FILES}
        self._paths = indexes | set(filterfalse(os.path.isdir, side_files))
        # Only entries with one of these names or inodes need comparing. A name also matches a side
        # file that appears later, and an inode also matches a hard link.
        self._names = {os.path.basename(path) for path in self._paths}
        self._inodes = {os.stat(path).st_ino for path in self._paths if os.path.exists(path)}

    def holds(self, path: str) -> bool:
        return any(same_file(path, excluded) for excluded in self._paths)

    def holds_entry(self, entry: os.DirEntry[str]) -> bool:
        suspect = entry.name in self._names or entry.inode() in self._inodes or entry.is_symlink()
        return suspect and self.holds(entry.path)


def read_folder(top: str, context: ReadContext, excluded: Excluded) -> Batches:
    for folder, files in walk(top, context, excluded):
        yield from read_files(files, folder, excluded)


def walk(
    top: str, context: ReadContext, excluded: Excluded
) -> Iterator[tuple[Folder, list[os.DirEntry[str]]]]:
    """Each folder, with those of its entries that are not folders."""
    top = absolute(top)
    # Folders can nest deeper than Python recurses, so this uses a stack.
    pending: list[tuple[str, Folder, tuple[str, ...]]] = [(top, Folder(context), ())]
    while pending:
        path, folder, ancestors = pending.pop()
        ancestors += (os.path.join(os.path.realpath(path), ""),)
        try:
            subfolders, files = _list(path)
        except OSError as error:
            if path == top:
                raise InputError(f"cannot read {context.file}: {error.strerror}") from error
            folder.context.leave_unread(f"cannot be opened: {error.strerror}")
            continue
        if path == top:
            folder = Folder.top(context, subfolders, [entry.name for entry in files])
        else:
            folder = folder.with_subfolders(subfolders)
        wals = (entry for entry in files if entry.name.endswith(("-wal", "-journal")))
        names = {wal.name.rpartition("-")[0] for wal in wals if not excluded.holds_entry(wal)}
        databases = {name for name in names if is_open_database(os.path.join(path, name))}
        yield folder._replace(databases=databases), files
        for name in reversed(subfolders):
            inner = os.path.join(path, name)
            hidden = folder.hides_folder(name)
            reason = "hidden" if hidden else _why_avoid(inner, ancestors, excluded)
            if not reason:
                pending.append((inner, folder.enter(name), ancestors))
            else:
                folder.context.child(name).leave_unread(reason)


def _list(path: str) -> tuple[list[str], list[os.DirEntry[str]]]:
    subfolders, files = [], []
    with os.scandir(path) as entries:
        for entry in sorted(entries, key=attrgetter("name")):
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                subfolders.append(entry.name)
            elif entry.name != RECORD:
                files.append(entry)
    return subfolders, files


def _why_avoid(path: str, ancestors: tuple[str, ...], excluded: Excluded) -> str | None:
    real_path = os.path.join(os.path.realpath(path), "")
    if any(ancestor.startswith(real_path) for ancestor in ancestors):
        return "symlink loop"
    return THE_INDEX if excluded.holds(path) else None


def _why_not_open(entry: os.DirEntry[str], folder: Folder, excluded: Excluded) -> str | None:
    if excluded.holds_entry(entry):
        return THE_INDEX
    if is_hidden(entry.name):
        return "hidden"
    if not (os.path.isfile(entry) if entry.is_symlink() else entry.is_file()):
        return "not a regular file" if os.path.exists(entry) else "broken symlink"
    database, _, suffix = entry.name.rpartition("-")
    is_side_file = database in folder.databases and suffix in ("wal", "shm", "journal")
    return "part of a database" if is_side_file else folder.skip_reason


def read_files(files: list[os.DirEntry[str]], folder: Folder, excluded: Excluded) -> Batches:
    """Reads some of the files that lie directly in a folder."""
    context, options = folder.context, folder.context.options
    file_prefix = os.path.join(context.file, "")
    path_prefix = context.path and context.path + "/"
    # Short ASCII texts bypass the readers, which would cost several times the read itself.
    may_bypass = not (
        options.format or options.encoding or options.lines or folder.format or context.needs_labels
    )
    text_stamp = context.stamp([], "text")  # The short texts share its version.
    documents: list[Document] = []
    for entry in files:
        if reason := _why_not_open(entry, folder, excluded):
            context.child(entry.name).leave_unread(reason)
            continue
        if entry.name in folder.databases or (entry.is_symlink() and is_open_database(entry.path)):
            yield DocumentBatch(documents)
            documents = []
            yield from read_open_database(entry.path, context.child(entry.name))
            continue
        name = display_path(entry.name)
        file = file_prefix + name
        try:
            with open(entry.path, "rb", buffering=0) as stream:
                head = stream.read(HEAD_BYTES)
                text = may_bypass and _short_text(file, head)
                if text:
                    stamp = text_stamp and Stamp(
                        path_prefix + name, xxh3_64_intdigest(head), text_stamp.version
                    )
                    documents.append(
                        Document(text, context.label, None, context.source, file, stamp=stamp)
                    )
                if documents and (not text or len(documents) == _BATCH_FILES):
                    yield DocumentBatch(documents)
                    documents = []
                if not text:
                    content = Content.of_file(stream, file, head)
                    yield from read_file(content, context.child(entry.name), folder.format)
        except OSError as error:
            context.child(entry.name).leave_unread(f"cannot be opened: {error.strerror}")
    if documents:
        yield DocumentBatch(documents)


def _short_text(file: str, head: bytes) -> str:
    """The text of a file that is plain ASCII and lies wholly in `head`. Empty for any other."""
    if len(head) < HEAD_BYTES and is_plain_ascii(head) and recognise(file, head).name == "text":
        return normalize_text(head.decode("ascii"))
    return ""
