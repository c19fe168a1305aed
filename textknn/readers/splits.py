"""Cuts a reader's sources into splits, which other processes can read at the same time.

JSON Lines is cut into ranges of bytes, and a folder's files are shared out by name. Any other file
is one split, since only reading it from the start tells where a row begins.
"""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import IO, Any

import numpy as np
import orjson

from textknn import limits
from textknn.errors import InputError
from textknn.model.document import Document, Stamp
from textknn.readers.containers.folders import Excluded, absolute, read_folder
from textknn.readers.content import BLOCK_BYTES, Content, byte_blocks, failures_named
from textknn.readers.context import NO_LABELS, STANDARD_INPUT, Batches, ReadContext, UnlabelledError
from textknn.readers.dispatch import is_open_database, read_file
from textknn.readers.formats import recognise
from textknn.readers.pipeline import with_texts
from textknn.readers.reader import Reader
from textknn.readers.report import ReadReport, display_path
from textknn.readers.tables import json_rows

_LEAST_BYTES = 4 * 2**20
_MAX_BYTES = 256 * 2**20
_RANGES_PER_WAY = 4  # Several small ranges let the processes finish together.

# Runs calls in other processes, and returns their results in order.
MapCalls = Callable[[Iterable["partial[Any]"]], Iterable[Any]]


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


@dataclass(frozen=True)
class Split:
    """What one process reads: a whole file, unless a subclass narrows it. Its path is absolute."""

    path: str
    context: ReadContext

    def _batches(self, context: ReadContext) -> Batches:
        with _opened(self.path, context.file) as stream:
            yield from read_file(Content.of_file(stream, context.file), context)

    def documents(
        self, report: ReadReport, is_unchanged: Callable[[str, Stamp], bool] | None = None
    ) -> Iterator[Document]:
        """Reads the split. `is_unchanged` is as for `Reader.skip_if`."""
        options = self.context.options._replace(is_unchanged=is_unchanged)
        context = self.context._replace(report=report, options=options)
        for batch in with_texts(self._batches(context), options):
            yield from batch.documents


def _to_send(context: ReadContext) -> ReadContext:
    """Each process extracts one document at a time, and has its own report and callback."""
    options = context.options._replace(threads=1, is_unchanged=None)
    return context._replace(report=ReadReport(), options=options)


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
class _LineRange(Split):
    span: tuple[int, int]
    first_line: int
    table: json_rows.Table

    def _batches(self, context: ReadContext) -> Batches:
        chunks = _chunks(self.path, context.file, *self.span)
        return json_rows.read_lines(chunks, self.first_line, self.table, context)


@dataclass(frozen=True)
class _FolderShare(Split):
    share: int
    shares: int
    excluded: list[str]

    def _batches(self, context: ReadContext) -> Batches:
        return read_folder(self.path, context, Excluded(self.excluded), self.share, self.shares)


def _has_an_object_a_line(stream: IO[bytes], context: ReadContext) -> bool:
    """Whether the file starts as UTF-8 JSON Lines, with a document on its first line."""
    lines = [stream.readline(limits.DOCUMENT_BYTES) for _ in range(2)]
    kind = context.options.format or recognise(context.file, lines[0]).name
    if kind not in ("json", "jsonl") or context.options.encoding not in (None, "utf-8"):
        return False
    try:
        return all(orjson.loads(line).keys() - {json_rows.SETTINGS_KEY} for line in lines)
    except (orjson.JSONDecodeError, AttributeError):
        return False


def _boundaries(stream: IO[bytes], size: int, ways: int) -> list[int]:
    step = min(max(size // (_RANGES_PER_WAY * ways) + 1, _LEAST_BYTES), _MAX_BYTES)
    cuts = [0]
    while cuts[-1] < size:
        stream.seek(cuts[-1] + step)
        while (rest := stream.readline(BLOCK_BYTES)) and not rest.endswith(b"\n"):
            pass
        cuts.append(min(stream.tell(), size))
    return cuts


def _split_file(path: str, context: ReadContext, ways: int, map_calls: MapCalls) -> list[Split]:
    sent = _to_send(context)
    with _opened(path, context.file) as stream, failures_named(context.file):
        size = os.fstat(stream.fileno()).st_size
        if ways == 1 or size <= _LEAST_BYTES or not _has_an_object_a_line(stream, context):
            return [Split(path, sent)]
        spans = list(pairwise(_boundaries(stream, size, ways)))
        stream.seek(0)
        table = json_rows.open_table(Content.of_file(stream, context.file), context)
    assert table is not None
    counts = map_calls(partial(count_lines, path, context.file, *span) for span in spans[:-1])
    return [
        _LineRange(path, sent, span, first_line, table._replace(blocks=()))
        for span, first_line in zip(spans, accumulate(counts, initial=1), strict=True)
    ]


def can_split(reader: Reader) -> bool:
    """False if a source is a pipe or a database in use, or has a name that only works here."""
    per_process = ("/dev/fd/", "/dev/stdin", "/proc/")
    return STANDARD_INPUT not in reader.sources and not any(
        os.path.abspath(path).startswith(per_process) or is_open_database(path)
        for path in reader.paths
    )


def split(reader: Reader, ways: int, map_calls: MapCalls) -> list[Split]:
    """Splits for `ways` processes. This starts a new summary, which `merge_reports` completes."""
    splits: list[Split] = []
    excluded = list(map(os.path.realpath, reader.excluded))
    for given, context in reader.start_pass():
        path = absolute(given)
        if os.path.isdir(path):
            sent = _to_send(context)
            splits += [_FolderShare(path, sent, share, ways, excluded) for share in range(ways)]
        else:
            splits += _split_file(path, context, ways, map_calls)
    return splits


def merge_reports(reader: Reader, results: Sequence[tuple[Split, ReadReport, int]]) -> None:
    """Takes each split's report and number of documents, as if the reader had read them all."""
    with_documents = {
        done.context.source for done, report, count in results if count or report.unchanged
    }
    for done, report, _ in results:
        if done.context.source not in with_documents and report.count(NO_LABELS):
            raise UnlabelledError(done.context.file)
        reader.report.merge(report)
