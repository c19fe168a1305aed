"""Walks a folder on disk, in the order of its names."""

import os
import zlib
from collections.abc import Iterable
from operator import attrgetter

from textknn.model.document import Document, tidy
from textknn.readers.containers.layout import Folder
from textknn.readers.content import HEAD_BYTES, Content, failures_named
from textknn.readers.context import Batches, DocumentBatch, ReadContext
from textknn.readers.decoding import is_plain_ascii
from textknn.readers.dispatch import read_file
from textknn.readers.formats import recognise
from textknn.readers.report import display_path

_BATCH_FILES = 256


def same_file(one: str, other: str) -> bool:
    """Compares without opening: closing a descriptor of a live SQLite file drops its locks."""
    try:
        return os.path.samefile(one, other)
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)


class Excluded:
    """The files that must never be opened, with those that SQLite keeps beside them."""

    def __init__(self, paths: Iterable[str]) -> None:
        suffixes = ("", "-wal", "-shm", "-journal", "-lock", "-new")
        self._paths = {os.path.realpath(path) + suffix for path in paths for suffix in suffixes}
        # Names find the files that appear later; inodes find hard links.
        self._names = {os.path.basename(path) for path in self._paths}
        self._inodes = {os.stat(path).st_ino for path in self._paths if os.path.exists(path)}

    def holds(self, path: str) -> bool:
        return any(same_file(path, excluded) for excluded in self._paths)

    def holds_entry(self, entry: os.DirEntry[str]) -> bool:
        suspect = entry.name in self._names or entry.inode() in self._inodes or entry.is_symlink()
        return suspect and self.holds(entry.path)


def read_folder(
    top: str, context: ReadContext, excluded: Excluded, share: int = 0, shares: int = 1
) -> Batches:
    """With several `shares`, each walks the whole folder and reads the names that hash to it."""

    def is_ours(name: str) -> bool:
        return shares == 1 or zlib.crc32(os.fsencode(name)) % shares == share

    # A stack, because folders can nest deeper than Python recurses.
    pending: list[tuple[str, Folder, tuple[str, ...]]] = [(top, Folder(context), ())]
    while pending:
        path, folder, ancestors = pending.pop()
        ancestors += (os.path.join(os.path.realpath(path), ""),)
        with failures_named(folder.context.file), os.scandir(path) as listing:
            entries = sorted(listing, key=attrgetter("name"))
        subfolders = [entry.name for entry in entries if _is_folder(entry)]
        files = [entry for entry in entries if not _is_folder(entry)]
        if path == top:
            folder = Folder.top(context, subfolders, [entry.name for entry in files])
        else:
            folder = folder.with_subfolders(subfolders)
        yield from _read_files([entry for entry in files if is_ours(entry.name)], folder, excluded)
        for name in reversed(subfolders):
            inner = os.path.join(path, name)
            reason = (
                "hidden" if folder.hides_folder(name) else _why_avoid(inner, ancestors, excluded)
            )
            if not reason:
                pending.append((inner, folder.enter(name), ancestors))
            elif is_ours(name):
                folder.context.child(name).skip(reason)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def _why_avoid(path: str, ancestors: tuple[str, ...], excluded: Excluded) -> str | None:
    real_path = os.path.join(os.path.realpath(path), "")
    if any(ancestor.startswith(real_path) for ancestor in ancestors):
        return "symlink loop"
    return "the index itself" if excluded.holds(path) else None


def _why_not_open(entry: os.DirEntry[str], excluded: Excluded) -> str | None:
    if not (os.path.isfile(entry) if entry.is_symlink() else entry.is_file()):
        return "not a regular file" if os.path.exists(entry) else "broken symlink"
    return "the index itself" if excluded.holds_entry(entry) else None


def _read_files(files: list[os.DirEntry[str]], folder: Folder, excluded: Excluded) -> Batches:
    context, options = folder.context, folder.context.options
    prefix = os.path.join(context.file, "")
    # Short ASCII texts bypass the readers, which would cost several times the read itself.
    may_bypass = not (
        options.format or options.encoding or options.lines or folder.format or context.needs_labels
    )
    documents: list[Document] = []
    for entry in files:
        file = prefix + display_path(entry.name)
        if reason := _why_not_open(entry, excluded) or folder.why_skip_file(entry.name):
            context.report.skip(reason, file)
            continue
        try:
            stream = open(entry.path, "rb", buffering=0)  # noqa: SIM115
        except OSError as error:
            context.report.skip(f"cannot be opened: {error.strerror}", file)
            continue
        with stream:
            head = stream.read(HEAD_BYTES)
            is_short_text = (
                may_bypass
                and len(head) < HEAD_BYTES
                and is_plain_ascii(head)
                and recognise(file, head).name == "text"
                and (text := tidy(head.decode("ascii")))
            )
            if is_short_text:
                documents.append(Document(text, context.label, None, context.source, file))
            if documents and (not is_short_text or len(documents) == _BATCH_FILES):
                yield DocumentBatch(documents)
                documents = []
            if not is_short_text:
                content = Content(stream, file, head=head, size=os.fstat(stream.fileno()).st_size)
                yield from read_file(content, context.child(entry.name), folder.format)
    yield DocumentBatch(documents)
