"""Walks a folder in the order of its names. A small text file costs one open and one read."""

import os
from collections.abc import Callable, Iterable
from operator import attrgetter

from textknn.model.document import Document, tidy
from textknn.readers.content import HEAD_BYTES, Content, failures_named
from textknn.readers.context import Batches, DocumentBatch, ReadContext
from textknn.readers.decoding import is_plain_ascii
from textknn.readers.formats import read_listed, recognise
from textknn.readers.layout import Place, requiring_labels
from textknn.readers.report import display_path

_BATCH_FILES = 256
_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)


def same_file(one: str, other: str) -> bool:
    """Compares without opening: closing a descriptor of a live SQLite file drops its locks."""
    try:
        return os.path.samefile(one, other)
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)


class Excluded:
    """The files that must never be opened, with those that SQLite keeps beside them."""

    def __init__(self, paths: Iterable[str]) -> None:
        suffixes = ("", "-wal", "-shm", "-journal")
        self._paths = {os.path.realpath(path) + suffix for path in paths for suffix in suffixes}
        # Names find the files that appear later; inodes find hard links.
        self._names = {os.path.basename(path) for path in self._paths}
        self._inodes = {os.stat(path).st_ino for path in self._paths if os.path.exists(path)}

    def holds(self, path: str) -> bool:
        return any(same_file(path, excluded) for excluded in self._paths)

    def holds_entry(self, entry: os.DirEntry[str]) -> bool:
        suspect = entry.name in self._names or entry.inode() in self._inodes or entry.is_symlink()
        return suspect and self.holds(entry.path)


def read_folder(path: str, context: ReadContext, excluded: Excluded) -> Batches:
    return requiring_labels(walk(path, context, excluded, read_files), context)


def walk(
    top: str, context: ReadContext, excluded: Excluded, read: Callable[..., Batches]
) -> Batches:
    skip = context.report.skip
    # A stack, as folders can nest deeper than Python recurses.
    pending: list[tuple[str, Place | None, tuple[str, ...]]] = [(top, None, ())]
    while pending:
        path, place, ancestors = pending.pop()
        real_path = os.path.realpath(path)
        if any(
            os.path.join(above, "").startswith(os.path.join(real_path, "")) for above in ancestors
        ):
            skip("symlink loop", path)
            continue
        with failures_named(display_path(path)):
            folders, files = _list(path, context)
        if place is None:
            place = Place.top(context, folders, [entry.name for entry in files])
        else:
            place = place.holding(folders)
        yield from read(files, place, excluded)
        for name in reversed(folders):
            if place.hides_folder(name):
                skip("hidden", os.path.join(path, name))
            elif excluded.holds(os.path.join(path, name)):
                skip("the index itself", os.path.join(path, name))
            else:
                inside = (os.path.join(path, name), place.enter(name), (*ancestors, real_path))
                pending.append(inside)


def _list(path: str, context: ReadContext) -> tuple[list[str], list[os.DirEntry[str]]]:
    folders, files = [], []
    with os.scandir(path) as entries:
        for entry in sorted(entries, key=attrgetter("name")):
            try:
                if entry.is_file():
                    files.append(entry)
                elif entry.is_dir():
                    folders.append(entry.name)
                else:
                    reason = "broken symlink" if entry.is_symlink() else "not a regular file"
                    context.report.skip(reason, entry.path)
            except OSError:
                context.report.skip("broken symlink", entry.path)
    return folders, files


def read_files(files: list[os.DirEntry[str]], place: Place, excluded: Excluded) -> Batches:
    context, options = place.context, place.context.options
    label, source = context.label, context.source
    as_found = not (options.format or options.encoding or options.lines or place.kind)
    takes_shortcut = as_found and not context.needs_labels
    documents: list[Document] = []
    for entry in files:
        file = display_path(entry.path)
        reason = "the index itself" if excluded.holds_entry(entry) else None
        if reason := reason or place.why_not_file(entry.name):
            context.report.skip(reason, file)
            continue
        try:
            descriptor = os.open(entry.path, _READ_ONLY)
        except OSError as error:
            context.report.skip(f"cannot be opened: {error.strerror}", file)
            continue
        try:
            head = _read_head(descriptor, file)
            if (
                takes_shortcut
                and len(head) < HEAD_BYTES
                and is_plain_ascii(head)
                and recognise(file, head) == "text"
                and (text := tidy(head.decode("ascii")))
            ):
                documents.append(Document(text, label, None, source, file))
                if len(documents) == _BATCH_FILES:
                    yield DocumentBatch(documents)
                    documents = []
                continue
            if documents:
                yield DocumentBatch(documents)
                documents = []
            with open(descriptor, "rb", buffering=0, closefd=False) as stream:
                content = Content(stream, file, head=head, size=os.fstat(descriptor).st_size)
                yield from read_listed(content, context._replace(file=file), place.kind)
        finally:
            os.close(descriptor)
    yield DocumentBatch(documents)


def _read_head(descriptor: int, file: str) -> bytes:
    try:
        return os.read(descriptor, HEAD_BYTES)
    except OSError:
        # Entering the context for every file would cost as much as the read.
        with failures_named(file):
            raise
