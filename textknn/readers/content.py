"""The bytes of one file, wherever they come from: a disk, a pipe, an archive or a decompressor."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import IO, Any, AnyStr, TypeVar

from textknn.common import limits
from textknn.common.errors import InputError, LimitError, TextKNNError

HEAD_BYTES = 64 * 2**10
# Small enough for a block and the rows made of it to stay in the processor's cache.
BLOCK_BYTES = 256 * 2**10

Block = TypeVar("Block", bound=Sized)


@contextmanager
def failures_named(file: str) -> Iterator[None]:
    """Turns any failure into an error that names `file`. Parsers raise almost anything."""
    try:
        yield
    except (TextKNNError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:  # A panic in a Rust parser is not an Exception.
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"cannot read {file}: {error.strerror}") from error
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(f"{file} is damaged or cut short ({cause}): get a new copy") from error


def check_document_size(size: int, place: str) -> None:
    if size > limits.DOCUMENT_BYTES:
        raise LimitError(
            f"{place} holds a document or row over the limit of "
            f"{limits.DOCUMENT_BYTES // 2**20} MB: split it, or name its format with `format=`"
        )


class Content:
    """A stream whose first bytes can be looked at before it is read.

    Args:
        head: Bytes already taken from the start of `stream`.
        size: The size of a file that is not inside another. A pipe has none.
        path: The absolute path of a file that lies on disk as it is.
        container: The archive or compressed file that this one comes out of.
        rewindable: Whether `stream` can go back to its start.
        is_slow: Whether `read` should return what it has, and not wait for more from a pipe.
    """

    def __init__(
        self,
        stream: IO[bytes] | io.BufferedIOBase,
        file: str,
        *,
        head: bytes = b"",
        size: int | None = None,
        path: str | None = None,
        container: "Content | None" = None,
        rewindable: bool = False,
        is_slow: bool = False,
    ) -> None:
        self.file = file
        self.depth: int = container.depth + 1 if container else 0
        if self.depth > limits.ARCHIVE_DEPTH:
            raise LimitError(
                f"{file} is packed more than {limits.ARCHIVE_DEPTH} layers deep: unpack it first"
            )
        self._stream = stream
        self.size = size
        self.path = path
        self._is_slow = is_slow
        self._rewindable = rewindable or size is not None
        self._outermost: Content | None = container and (container._outermost or container)
        self._taken = len(head)
        self._expanded = 0
        start = head or self._take(HEAD_BYTES)
        self.head = start[:HEAD_BYTES]
        self._unread = io.BytesIO(start)

    @classmethod
    def of_file(cls, stream: IO[bytes], file: str, head: bytes = b"") -> "Content":
        """The content of a file on disk, which was opened by its absolute path."""
        size = os.fstat(stream.fileno()).st_size
        return cls(stream, file, head=head, size=size, path=stream.name)

    def _take(self, size: int) -> bytes:
        with failures_named(self.file):
            data = self._stream.read(size)
        self._taken += len(data)
        if self._outermost:
            self._outermost._expanded += len(data)
            self.check_expansion()
        return data

    def check_expansion(self, announced: int = 0) -> None:
        """Refuses a decompression bomb. All layers of one file share one allowance."""
        outermost = self._outermost or self
        packed = outermost.size or outermost._taken
        allowed = max(limits.EXPANDED_BYTES, limits.EXPANSION_RATIO * packed)
        if outermost._expanded + announced > allowed:
            raise LimitError(
                f"{outermost.file} expands to over {limits.EXPANSION_RATIO} times its size: "
                "unpack it first if you trust it"
            )

    def read(self, size: int = BLOCK_BYTES) -> bytes:
        data = self._unread.read(size)
        is_enough = len(data) == size or (data and self._is_slow)
        return data if is_enough else data + self._take(size - len(data))

    @property
    def position(self) -> int:
        return self._taken - len(self._unread.getbuffer()) + self._unread.tell()

    def seekable(self) -> bool:
        return self._rewindable

    def seek(self, start: int) -> None:
        """Goes back to the start, which is the only seek that decompressors ask for."""
        with failures_named(self.file):
            self._stream.seek(start)
        if self._outermost:
            self._outermost._expanded -= self._taken
        self._taken = 0
        self._unread = io.BytesIO()

    def chunks(self) -> Iterator[bytes]:
        return iter(self.read, b"")

    def document_chunks(self) -> Iterator[bytes]:
        """The chunks of a file that is one document, and so must be within that limit."""
        size = 0
        for chunk in self.chunks():
            yield chunk
            size += len(chunk)
            check_document_size(size, self.file)

    def whole(self) -> bytes:
        """All of a file that is one document."""
        check_document_size(self.size or 0, self.file)
        return b"".join(self.document_chunks())

    @contextmanager
    def random_access(self) -> Iterator[Any]:
        """A file for formats that are read from their end. A stream is copied to make one."""
        if self.size is not None:
            self.seek(0)
            yield self._stream
            return
        import tempfile

        with tempfile.SpooledTemporaryFile(limits.DOCUMENT_BYTES) as copy:
            with failures_named(self.file):
                for chunk in self.chunks():
                    copy.write(chunk)
                copy.seek(0)
            yield copy

    def decompressed(self, open_stream: Callable[[Any], IO[bytes]]) -> "Content":
        return Content(open_stream(self), self.file, container=self, rewindable=self._rewindable)


def numbered(blocks: Iterable[Block], first: int = 1) -> Iterator[tuple[Block, range]]:
    """Each block of lines or rows with their numbers, which run on from block to block."""
    for block in blocks:
        numbers = range(first, first + len(block))
        first = numbers.stop
        yield block, numbers


def unix_line_ends(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def byte_blocks(chunks: Iterable[bytes], file: str) -> Iterator[bytes]:
    """Blocks of whole lines, with Unix line ends."""

    def translated() -> Iterator[bytes]:
        split_pair = False
        for chunk in chunks:
            yield unix_line_ends(chunk.removeprefix(b"\n") if split_pair else chunk)
            split_pair = chunk.endswith(b"\r")

    return whole_lines(translated(), b"\n", file)


def whole_lines(chunks: Iterable[AnyStr], newline: AnyStr, file: str) -> Iterator[AnyStr]:
    """Regroups chunks so that each ends with a newline. One is added to the last line."""
    empty = newline[:0]
    unfinished: list[AnyStr] = []
    for chunk in chunks:
        end = chunk.rfind(newline) + 1
        if len(unfinished) > 1:
            line_end = chunk.find(newline) if end else len(chunk)
            check_document_size(sum(map(len, unfinished)) + line_end, file)
        if end:
            unfinished.append(chunk[:end])
            yield empty.join(unfinished)
            unfinished.clear()
        unfinished.append(chunk[end:])
    if any(unfinished):
        yield empty.join(unfinished) + newline
