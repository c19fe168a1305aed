"""A reader's sources as parts, which other processes can read at the same time.

JSON Lines is cut into ranges of bytes, and a folder's files are dealt out by name. Any other file
is one part, since only reading it from the start tells where a row begins.
"""

import contextlib
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import IO, Any

import numpy as np
import orjson

from textknn import limits
from textknn.errors import InputError
from textknn.model.document import Document
from textknn.readers.containers import folders
from textknn.readers.content import BLOCK_BYTES, Content, byte_blocks, failures_named
from textknn.readers.context import Batches, ReadContext, UnlabelledError
from textknn.readers.formats import read_content, recognise
from textknn.readers.layout import LABEL_UNKNOWN, Place
from textknn.readers.reader import STANDARD_INPUT, Reader
from textknn.readers.report import ReadReport, display_path
from textknn.readers.tables import json_rows

_LEAST_BYTES = 4 * 2**20
_MOST_BYTES = 256 * 2**20
_RANGES_PER_WAY = 4  # so that all finish at about the same time

Spread = Callable[[Iterable["partial[Any]"]], Iterable[Any]]  # runs calls; results in order


@contextlib.contextmanager
def _opened(path: str, file: str) -> Iterator[IO[bytes]]:
    try:
        stream = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(
            f"cannot read {file}: {error.strerror}; "
            f"every worker must reach it at {display_path(path)}"
        ) from None
    with stream:
        yield stream


def _content(stream: IO[bytes], file: str) -> Content:
    return Content(stream, file, size=os.fstat(stream.fileno()).st_size)


@dataclass(frozen=True)
class Part:
    """A whole file. Its path is absolute, since other processes work in other folders."""

    path: str
    context: ReadContext

    def _batches(self, context: ReadContext) -> Batches:
        with _opened(self.path, context.file) as stream:
            yield from read_content(_content(stream, context.file), context)

    def documents(self, report: ReadReport) -> Iterator[Document]:
        for batch in self._batches(self.context._replace(report=report)):
            yield from batch.documents


def _chunks(path: str, file: str, start: int, end: int) -> Iterator[bytes]:
    with _opened(path, file) as stream, failures_named(file):
        stream.seek(start)
        for at in range(start, end, BLOCK_BYTES):
            size = min(BLOCK_BYTES, end - at)
            if len(chunk := stream.read(size)) < size:
                raise InputError(f"{file} shrank while it was being read: run this again")
            yield chunk


def count_lines(path: str, file: str, start: int, end: int) -> int:
    blocks = byte_blocks(_chunks(path, file, start, end), file)
    return sum(int(np.count_nonzero(np.frombuffer(b, np.uint8) == ord("\n"))) for b in blocks)


@dataclass(frozen=True)
class _Lines(Part):
    span: tuple[int, int]
    first_line: int
    table: json_rows.Table

    def _batches(self, context: ReadContext) -> Batches:
        chunks = _chunks(self.path, context.file, *self.span)
        return json_rows.read_lines(chunks, self.first_line, self.table, context)


@dataclass(frozen=True)
class _Files(Part):
    """Each share walks the whole folder, and reads the files whose names hash to it."""

    share: int
    shares: int
    excluded: list[str]
    added_prefix: str  # what made the path absolute, and is not to be shown

    def _batches(self, context: ReadContext) -> Batches:
        def read_ours(files: list[os.DirEntry[str]], place: Place, excluded: Any) -> Batches:
            ours = [f for f in files if zlib.crc32(os.fsencode(f.name)) % self.shares == self.share]
            reporting = place._replace(context=place.context._replace(report=context.report))
            return folders.read_files(ours, reporting, excluded)

        walking = (
            context._replace(report=ReadReport()) if self.share else context
        )  # one tells of the folders
        return folders.walk(self.path, walking, folders.Excluded(self.excluded), read_ours)

    def documents(self, report: ReadReport) -> Iterator[Document]:
        for document in super().documents(report):
            yield document._replace(file=str(document.file).removeprefix(self.added_prefix))


def _has_an_object_a_line(stream: IO[bytes], context: ReadContext) -> bool:
    """Whether the file starts as UTF-8 JSON Lines, with a document on its first line."""
    lines = [stream.readline(limits.DOCUMENT_BYTES) for _ in range(2)]
    kind = context.options.format or recognise(context.file, lines[0])
    if kind not in ("json", "jsonl") or context.options.encoding not in (None, "utf-8"):
        return False
    try:
        return all(orjson.loads(line).keys() - {json_rows.SETTINGS_KEY} for line in lines)
    except (orjson.JSONDecodeError, AttributeError):
        return False


def _cuts(stream: IO[bytes], size: int, ways: int) -> list[int]:
    step = min(max(size // (_RANGES_PER_WAY * ways) + 1, _LEAST_BYTES), _MOST_BYTES)
    cuts = [0]
    while cuts[-1] < size:
        stream.seek(cuts[-1] + step)
        while (rest := stream.readline(BLOCK_BYTES)) and not rest.endswith(b"\n"):
            pass
        cuts.append(min(stream.tell(), size))
    return cuts


def _split_file(path: str, context: ReadContext, ways: int, spread: Spread) -> list[Part]:
    sent = context._replace(report=ReadReport())
    with _opened(path, context.file) as stream, failures_named(context.file):
        size = os.fstat(stream.fileno()).st_size
        if ways == 1 or size <= _LEAST_BYTES or not _has_an_object_a_line(stream, context):
            return [Part(path, sent)]
        spans = list(pairwise(_cuts(stream, size, ways)))
        stream.seek(0)
        table = json_rows.open_table(_content(stream, context.file), context)
    assert table is not None
    counts = spread(partial(count_lines, path, context.file, *span) for span in spans[:-1])
    return [
        _Lines(path, sent, span, first_line, table._replace(blocks=()))
        for span, first_line in zip(spans, accumulate(counts, initial=1), strict=True)
    ]


def can_split(reader: Reader) -> bool:
    """False if a source is a pipe, or has a name that means another file in another process."""
    return all(
        path != STANDARD_INPUT
        and not os.path.abspath(path).startswith(("/dev/fd/", "/dev/stdin", "/proc/"))
        and (os.path.isfile(path) or os.path.isdir(path))
        for path in reader.paths
    )


def split(reader: Reader, ways: int, spread: Spread) -> list[Part]:
    """Parts for `ways` processes. This starts a new summary, which `sum_up` completes."""
    parts: list[Part] = []
    excluded = list(map(os.path.realpath, reader.excluded))
    for given, context in reader.jobs():
        path = os.path.join(os.getcwd(), given)
        if os.path.isdir(path):
            sent, added = (
                context._replace(report=ReadReport()),
                display_path(path.removesuffix(given)),
            )
            parts += [_Files(path, sent, share, ways, excluded, added) for share in range(ways)]
        else:
            parts += _split_file(path, context, ways, spread)
    return parts


def sum_up(reader: Reader, read: Sequence[tuple[Part, ReadReport, int]]) -> None:
    """Take each part's report and its number of documents, as if the reader had read them all."""
    fruitful = {part.context.source for part, _, documents in read if documents}
    for part, report, _ in read:
        if part.context.source not in fruitful and report.count(LABEL_UNKNOWN):
            raise UnlabelledError(part.context.file)
        reader.report.merge(report)
