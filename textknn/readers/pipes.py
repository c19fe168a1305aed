"""Reads pipes, which can be read only once and whose writer may be slow."""

import io
import re
import select
import sys
import time
from contextlib import ExitStack
from typing import Any

from textknn.common.errors import InputError
from textknn.readers.content import BLOCK_BYTES, HEAD_BYTES, Content, failures_named
from textknn.readers.context import STANDARD_INPUT, Batches, DocumentBatch, ReadContext, ReadOptions
from textknn.readers.dispatch import read_file
from textknn.readers.formats import recognise

_BYTES_KEPT = 8 * 2**20
# How long the reader may wait, in all, before what it has read is answered.
_PATIENCE_SECONDS = 0.02
_PIPE_BUFFER_BYTES = 4096
_ROW = re.compile(rb'\s*(?:\{\s*"[^\n]*\}\s*\n|__label__)')


class Pipes:
    """The pipes among a reader's sources. A short one is kept, so that it can be read again."""

    def __init__(self) -> None:
        self._kept: dict[str, bytes | None] = {}
        self.start_pass(in_bursts=False)

    def start_pass(self, in_bursts: bool) -> None:
        self._in_bursts = in_bursts
        self._is_opening = False
        self._slow: _SlowPipe | None = None

    def start_burst(self) -> None:
        if self._slow:
            self._slow.start_burst()

    def is_waiting(self) -> bool:
        """Whether what has been read so far should be answered before reading on."""
        return self._is_opening or bool(self._slow and self._slow.is_waiting())

    def read(self, path: str, context: ReadContext) -> Batches:
        if self._in_bursts:
            # The sources before this one are answered first, since its first line may take long.
            self._is_opening = True
            yield DocumentBatch([])
            self._is_opening = False
        with ExitStack() as opened:
            with failures_named(context.file):
                content = self._open(path, context, opened)
            yield from read_file(content, context._replace(is_waiting=self.is_waiting))
        self._slow = None

    def _open(self, path: str, context: ReadContext, opened: ExitStack) -> Content:
        if context.file in self._kept:
            return self._kept_content(context.file)
        stream: Any
        if path != STANDARD_INPUT:
            stream = opened.enter_context(open(path, "rb"))  # noqa: SIM115
        elif sys.stdin is None:
            raise InputError("standard input is closed: give a file to read")
        else:
            stream = sys.stdin.buffer
        self._kept[context.file] = None  # Unless it proves to be short, it cannot be read again.
        start = b""
        if self._in_bursts:
            pipe: Any = _SlowPipe(stream)
            start = pipe.read(HEAD_BYTES)
            if _has_a_document_a_line(context.file, start, context.options):
                self._slow = pipe
                return Content(pipe, context.file, head=start, is_slow=True)
            start += pipe.rest()
            if pipe.has_ended:  # A terminal would wait for a second Ctrl-D.
                stream = io.BytesIO()
        start += stream.read(_BYTES_KEPT)
        if len(start) >= _BYTES_KEPT:
            return Content(stream, context.file, head=start)
        self._kept[context.file] = start
        return self._kept_content(context.file)

    def _kept_content(self, file: str) -> Content:
        if (data := self._kept[file]) is None:
            raise InputError(f"{file} is too long to be read twice: save it to a file first")
        return Content(io.BytesIO(data), file, size=len(data))


def _has_a_document_a_line(file: str, head: bytes, options: ReadOptions) -> bool:
    """Whether a pipe can be answered before it ends. `head` may be no more than its first line."""
    if recognise(file, head).kind not in ("text", "table"):
        return False
    if options.format in ("csv", "tsv", "jsonl", "json", "fasttext"):
        return True
    if options.format:
        return options.lines and options.format == "text"
    return bool(options.lines or options.text_columns or options.id_column or _ROW.match(head))


class _SlowPipe:
    """A pipe whose `read` returns the whole lines that have come, without waiting long for more."""

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = stream
        self._buffer = bytearray()
        self._last_read = BLOCK_BYTES
        self.start_burst()

    @property
    def has_ended(self) -> bool:
        return not self._last_read

    def start_burst(self) -> None:
        self._patience = _PATIENCE_SECONDS

    def is_waiting(self) -> bool:
        """Whether this burst has waited long enough, and no further line has come."""
        self._top_up(BLOCK_BYTES)
        return not self._has_line(BLOCK_BYTES)

    def read(self, size: int) -> bytes:
        while not self._has_line(size):
            self._receive()
        self._top_up(size)
        return self._take(self._buffer.rfind(b"\n", 0, size) + 1 or size)

    def rest(self) -> bytes:
        """What has been received and not yet read, for a caller that goes on with the stream."""
        return self._take(len(self._buffer))

    def _take(self, size: int) -> bytes:
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data

    def _has_line(self, size: int) -> bool:
        return self.has_ended or len(self._buffer) >= size or b"\n" in self._buffer

    def _receive(self) -> None:
        data = self._stream.read1(BLOCK_BYTES)
        self._buffer += data
        self._last_read = len(data)

    def _top_up(self, size: int) -> None:
        while not self.has_ended and len(self._buffer) < size and self._is_ready():
            self._receive()

    def _is_ready(self) -> bool:
        start = time.monotonic()
        try:
            ready = select.select([self._stream], [], [], max(self._patience, 0))[0]
        except (OSError, ValueError):
            # Windows cannot wait on a pipe. There, a short read is the sign of a slow writer.
            return self._last_read >= _PIPE_BUFFER_BYTES
        self._patience -= time.monotonic() - start
        return bool(ready)
