"""Zip and tar archives, read as the folders that they hold. No member is written to disk."""

import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import IO, Any, NamedTuple

from textknn.errors import InputError
from textknn.readers.content import Content, failures_named
from textknn.readers.context import Batches, ReadContext, UnsupportedError
from textknn.readers.formats import read_content, read_listed
from textknn.readers.layout import Place, is_hidden, is_maildir, requiring_labels
from textknn.readers.report import display_path
from textknn.util.display import printable

_OFFICE_PARTS = {
    "word/document.xml": "a Word document",
    "ppt/presentation.xml": "a PowerPoint presentation",
    "META-INF/manifest.xml": "an OpenDocument file",
    "META-INF/container.xml": "an EPUB book",
}
_UTF8_NAME, _ENCRYPTED = 0x800, 0x1


class _Member(NamedTuple):
    """`open` is None for what is neither a folder nor a regular file."""

    path: tuple[str, ...]
    is_folder: bool
    open: Callable[[], Any] | None


def _path(name: str) -> tuple[str, ...]:
    parts = display_path(name).replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", ".", ".."))


def read_zip(content: Content, context: ReadContext) -> Batches:
    with content.random_access() as file:
        with failures_named(context.file):
            archive = zipfile.ZipFile(file)
        names = set(archive.namelist())
        if "xl/workbook.xml" in names:
            from textknn.readers.tables.workbook import read_workbook_file

            yield from read_workbook_file(file, content, context)
            return
        for part, kind in _OFFICE_PARTS.items():
            if part in names:
                raise UnsupportedError(context.file, kind)
        if any(info.flag_bits & _ENCRYPTED for info in archive.infolist()):
            raise InputError(f"{context.file} needs a password: unpack it first")
        content.check_expansion(sum(info.file_size for info in archive.infolist()))
        members = [_zip_member(archive, info) for info in archive.infolist()]
        members.sort(key=lambda member: member.path)
        yield from _read_archive(lambda: members, content, context)


def _zip_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> _Member:
    name = info.filename
    if not info.flag_bits & _UTF8_NAME:
        # macOS and Linux write UTF-8 names without setting the flag that says so.
        utf8 = name.encode("cp437", "replace").decode("utf-8", "replace")
        name = name if "\ufffd" in utf8 else utf8
    opener = None if stat.S_ISLNK(info.external_attr >> 16) else partial(archive.open, info)
    return _Member(_path(name), name.endswith(("/", "\\")), opener)


def read_tar(content: Content, context: ReadContext) -> Batches:
    if content.seekable():
        yield from _read_archive(partial(_tar_members, content), content, context)
        return
    # The names are needed before the files, and a stream cannot be read twice.
    with content.random_access() as file:
        copy = Content(file, context.file, container=content, rewindable=True)
        yield from read_tar(copy, context)


def _tar_members(content: Content) -> Iterator[_Member]:
    content.seek(0)
    stream: Any = content
    with failures_named(content.file), tarfile.open(fileobj=stream, mode="r|") as archive:
        while info := archive.next():
            opener = partial(archive.extractfile, info) if info.isfile() else None
            yield _Member(_path(info.name), info.isdir(), opener)
            # tarfile would remember every member.
            archive.members.clear()  # type: ignore[attr-defined]
        # tarfile takes a missing or broken header for the end. The true end is zeros, and only
        # reading on to it makes a decompressor verify its checksum.
        has_end = content.position > archive.offset
        if not has_end or any(chunk.strip(b"\0") for chunk in content.chunks()):
            raise EOFError("its list of files breaks off")


class _Tree:
    """The folders of an archive, as its members' names imply them."""

    def __init__(self, members: Iterable[_Member], context: ReadContext) -> None:
        self._folders: dict[tuple[str, ...], set[str]] = {}
        self._places: dict[tuple[str, ...], Place] = {}
        self.files = 0
        top_files: dict[tuple[str, ...], list[str]] = {}
        for path, is_folder, _ in members:
            for depth in range(len(path) - (not is_folder)):
                self._folders.setdefault(path[:depth], set()).add(path[depth])
            if path and not is_folder and not any(map(is_hidden, path)):
                self.files += 1
                few = top_files.setdefault(path[:-1], [])
                few += path[-1:] if len(few) < 10 else ()
        self._top = top = self._unwrapped(context)
        self._places[top] = Place.top(context, self._inside(top), top_files.get(top, []))
        if top:
            context.note(f"labels are taken from within {'/'.join(top)}/")

    def _inside(self, path: tuple[str, ...]) -> set[str]:
        return self._folders.get(path, set())

    def _visible(self, path: tuple[str, ...]) -> list[str]:
        return [name for name in self._inside(path) if not is_hidden(name)]

    def _unwrapped(self, context: ReadContext) -> tuple[str, ...]:
        """An archive usually holds the folder that was packed, and the labels are inside that."""
        top: tuple[str, ...] = ()
        while context.needs_labels and len(names := self._visible(top)) == 1:
            inner = (*top, names[0])
            if not self._visible(inner) or (top and is_maildir(self._inside(inner))):
                break
            top = inner
        return top

    def place(self, path: tuple[str, ...]) -> Place:
        top = self._places[self._top]
        if path[: len(self._top)] != self._top:
            return top._replace(left_out="hidden" if any(map(is_hidden, path)) else top.left_out)
        if path not in self._places:
            place = top
            for depth in range(len(self._top), len(path)):
                if place.hides_folder(path[depth]):
                    place = place._replace(left_out="hidden")
                    break
                place = place.enter(path[depth]).holding(self._inside(path[: depth + 1]))
            self._places[path] = place
        return self._places[path]


def _read_archive(
    members: Callable[[], Iterable[_Member]], content: Content, context: ReadContext
) -> Batches:
    tree = _Tree(members(), context)
    return requiring_labels(_read_members(members(), tree, content, context), context)


def _read_members(
    members: Iterable[_Member], tree: _Tree, content: Content, context: ReadContext
) -> Batches:
    for path, is_folder, opener in members:
        if is_folder or not path:
            continue
        file = printable("/".join((context.file, *path)))
        place = tree.place(path[:-1])
        reason = place.why_not_file(path[-1])
        if reason or opener is None:
            context.report.skip(reason or "a link or special file in an archive", file)
            continue
        with failures_named(file):
            stream: IO[bytes] = opener()
        with stream:
            member = Content(stream, file, container=content)
            if tree.files == 1 and len(path) == 1:
                # An archive of one file is only that file, compressed.
                yield from read_content(member, context._replace(file=file))
            else:
                yield from read_listed(member, place.context._replace(file=file), place.kind)
