"""PDF files, office documents and scans. Each file is one document."""

from collections.abc import Iterable
from operator import methodcaller

from textknn.common import limits
from textknn.readers.content import Content
from textknn.readers.context import (
    Batches,
    DocumentBatch,
    PendingText,
    ReadContext,
    UnreadableError,
)

# A worker opens a larger file itself, so that it never has to fit in this process.
_SENT_BYTES = 2**20


def read_pdf(content: Content, context: ReadContext) -> Batches:
    return _read(content, context, "pdf")


def read_office(content: Content, context: ReadContext) -> Batches:
    return _read(content, context, "office")


def read_image(content: Content, context: ReadContext) -> Batches:
    if not context.options.value_of("ocr"):
        raise UnreadableError(context.file, "a scan or picture, which `ocr=True` would read")
    return _read(content, context, "image")


def _read(content: Content, context: ReadContext, format_name: str) -> Batches:
    file: str | bytes
    chunks: Iterable[bytes]
    size = content.size or 0
    if not content.head:
        raise UnreadableError(context.file, "empty")
    if size > limits.EXTRACTED_FILE_BYTES:
        raise UnreadableError(context.file, f"over {limits.EXTRACTED_FILE_BYTES // 2**20:,} MB")
    if content.path and size > _SENT_BYTES:
        file = content.path
        chunks = content.chunks()
    else:
        # A read allocates all that it asks for, so it asks for no more than a known size.
        file = content.read(min(size or limits.DOCUMENT_BYTES, limits.DOCUMENT_BYTES) + 1)
        chunks = [file]
        if len(file) > limits.DOCUMENT_BYTES:
            limit = limits.DOCUMENT_BYTES // 2**20
            raise UnreadableError(context.file, f"over {limit} MB; save it as a file of its own")
    stamp = context.stamp(chunks, format_name)
    if not context.is_unchanged(stamp):
        work = methodcaller("document", file, format_name)
        yield DocumentBatch([], pending=PendingText(context, work, None, stamp, len(file), True))
