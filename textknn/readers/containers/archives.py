"""Zip and tar archives, read as the folders that they hold. No member is written to disk."""

import os
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from textknn.common.display import display_path, printable
from textknn.readers.content import Content, failures_named
from textknn.readers.context import Batches, ReadContext, UnreadableError
from textknn.readers.formats import BY_NAME, Format
from textknn.readers.layout import (
    Folder,
    are_partitions,
    is_hidden,
    is_maildir,
    require_labels,
    visible,
)
from textknn.readers.placements import RECORD

ReadFile = Callable[[Content, ReadContext, Format | None], Batches]

# The flag bits of a zip member.
_UTF8_NAME = 0x800
_ENCRYPTED = 0x1


class _Member(NamedTuple):
    """An entry of an archive. `open` is None for a link or a special file."""

    path: tuple[str, ...]
    is_folder: bool
    open: Callable[[], Any] | None


def _path(name: str) -> tuple[str, ...]:
    parts = display_path(name).replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", ".", ".."))


def read_zip(content: Content, context: ReadContext, read_file: ReadFile) -> Batches:
    with content.random_access() as file:
        with failures_named(context.file):
            archive = zipfile.ZipFile(file)
        names = set(archive.namelist()) - {""}
        if office := next((row for row in BY_NAME.values() if row.zip_member in names), None):
            size = file.seek(0, os.SEEK_END)
            file.seek(0)
            package = Content(file, context.file, size=size, path=content.path)
            yield from read_file(package, context, office)
            return
        if any(info.flag_bits & _ENCRYPTED for info in archive.infolist()):
            raise UnreadableError(context.file, "an archive that needs a password")
        content.check_expansion(sum(info.file_size for info in archive.infolist()))
        members = [_zip_member(archive, info) for info in archive.infolist()]
        members.sort(key=lambda member: member.path)
        batches = _read_members(lambda: members, content, context, read_file)
        yield from require_labels(batches, context)


def _zip_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> _Member:
    name = info.filename
    if not info.flag_bits & _UTF8_NAME:
        # macOS and Linux write UTF-8 names without setting the flag that says so.
        utf8 = name.encode("cp437", "replace").decode("utf-8", "replace")
        name = name if "\ufffd" in utf8 else utf8
    opener = None if stat.S_ISLNK(info.external_attr >> 16) else partial(archive.open, info)
    return _Member(_path(name), name.endswith(("/", "\\")), opener)


def read_tar(content: Content, context: ReadContext, read_file: ReadFile) -> Batches:
    if content.seekable():
        members = partial(_tar_members, content)
        yield from require_labels(_read_members(members, content, context, read_file), context)
        return
    # The names are needed before the files, and a stream cannot be read twice.
    with content.random_access() as file:
        copy = Content(file, context.file, container=content, rewindable=True)
        yield from read_tar(copy, context, read_file)


def _tar_members(content: Content) -> Iterator[_Member]:
    content.seek(0)
    stream: Any = content
    with failures_named(content.file), tarfile.open(fileobj=stream, mode="r|") as archive:
        while info := archive.next():
            opener = partial(archive.extractfile, info) if info.isfile() else None
            yield _Member(_path(info.name), info.isdir(), opener)
            # tarfile would remember every member.
            archive.members.clear()  # type: ignore[attr-defined]
        # tarfile stops silently at a missing or broken header, so check that only zeros follow.
        # Reading to the end also makes a decompressor verify its checksum.
        has_end = content.position > archive.offset
        if not has_end or any(chunk.strip(b"\0") for chunk in content.chunks()):
            raise EOFError("its list of files breaks off")


class _Tree:
    """The folders of an archive, worked out from the names of its members."""

    def __init__(self, members: Iterable[_Member], context: ReadContext) -> None:
        self._subfolders: dict[tuple[str, ...], set[str]] = {}
        self._folders: dict[tuple[str, ...], Folder] = {}
        self.files = 0
        top_files: dict[tuple[str, ...], list[str]] = {}
        for path, is_folder, opener in members:
            if path[-1:] == (RECORD,) and opener and context.source:
                root = os.path.normpath(os.path.join(context.source, context.path, *path[:-1]))
                with failures_named(context.file), opener() as record:
                    context.report.packed[root] = record.read(), partial(self._has, path[:-1])
            for depth in range(len(path) - (not is_folder)):
                self._subfolders.setdefault(path[:depth], set()).add(path[depth])
            if path and not is_folder and not any(map(is_hidden, path)):
                self.files += 1
                sample = top_files.setdefault(path[:-1], [])
                if len(sample) < 10:
                    sample.append(path[-1])
        self._top = top = self._unwrapped(context)
        self._folders[top] = Folder.top(context, self._inside(top), top_files.get(top, []))
        if top:
            context.note(f"labels are taken from within {'/'.join(top)}/")

    def _inside(self, path: tuple[str, ...]) -> set[str]:
        return self._subfolders.get(path, set())

    def _has(self, top: tuple[str, ...], folder: str) -> bool:
        *parents, name = *top, *folder.split("/")
        return name in self._inside(tuple(parents))

    def _unwrapped(self, context: ReadContext) -> tuple[str, ...]:
        """An archive usually holds the folder that was packed, and the labels are inside that."""
        top: tuple[str, ...] = ()
        while context.needs_labels and len(names := visible(self._inside(top))) == 1:
            inner = (*top, names[0])
            inside = visible(self._inside(inner))
            if not inside or are_partitions(names) or (top and is_maildir(inside)):
                break
            top = inner
        return top

    def folder(self, path: tuple[str, ...]) -> Folder:
        if path not in self._folders:
            folder = self._folders[self._top]
            if path[: len(self._top)] != self._top:
                is_inside_hidden = any(map(is_hidden, path))
                return folder._replace(skip_reason="hidden") if is_inside_hidden else folder
            for depth in range(len(self._top), len(path)):
                if folder.hides_folder(path[depth]):
                    return folder._replace(skip_reason="hidden")
                folder = folder.enter(path[depth]).with_subfolders(self._inside(path[: depth + 1]))
            self._folders[path] = folder
        return self._folders[path]


def _read_members(
    members: Callable[[], Iterable[_Member]],
    content: Content,
    context: ReadContext,
    read_file: ReadFile,
) -> Batches:
    tree = _Tree(members(), context)
    for path, is_folder, opener in members():
        if is_folder or not path:
            continue
        member = context.child(printable("/".join(path)), "/")
        folder = tree.folder(path[:-1])
        reason = "hidden" if is_hidden(path[-1]) else folder.skip_reason
        if reason or opener is None:
            member.leave_unread(reason or "a link or special file in an archive")
            continue
        # An archive of one file is only that file, compressed.
        if tree.files > 1 or len(path) > 1:
            member = folder.context._replace(file=member.file, path=member.path)
        with member.giving_up_on_error():
            with failures_named(member.file):
                stream = opener()
            with stream:
                inner = Content(stream, member.file, container=content)
                yield from read_file(inner, member, folder.format)
