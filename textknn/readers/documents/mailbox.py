"""Files that hold one mail message, and mbox files that hold many."""

import re
from collections.abc import Iterator
from operator import methodcaller

from textknn.readers.content import Content, byte_blocks, check_document_size
from textknn.readers.context import Batches, DocumentBatch, PendingText, ReadContext
from textknn.readers.documents.mail import as_delivered
from textknn.readers.documents.verdicts import mail_provenance
from textknn.readers.formats import EMLX_COUNT, ENVELOPE

_NEXT_MESSAGE = re.compile(rb"\n" + ENVELOPE)


def read_message(content: Content, context: ReadContext) -> Batches:
    return _batches(_without_emlx_wrapping(content.whole()), None, context)


def read_mbox(content: Content, context: ReadContext) -> Batches:
    for row, raw in _split_mbox(content, context):
        yield from _batches(raw, row, context)


def _batches(raw: bytes, row: int | None, context: ReadContext) -> Batches:
    raw = as_delivered(raw)
    stamp = context.stamp([raw], "mail", row)
    if not context.is_unchanged(stamp):
        needs_workers = bool(context.options.value_of("attachments"))
        work = methodcaller("message", raw)
        provenance = None
        # A single message that is named or piped is a person's choice.
        if stamp and isinstance(context.label, str) and (context.in_folder or row):
            provenance = mail_provenance(raw, context.label, f"{context.source}/{context.path}")
        pending = PendingText(context, work, row, stamp, len(raw), needs_workers, provenance)
        yield DocumentBatch([], pending=pending)


def _without_emlx_wrapping(data: bytes) -> bytes:
    count = EMLX_COUNT.match(data)
    if count is None:
        return data
    # The count is wrong once line ends have been converted, so the list is found from the end.
    message, found, rest = data[count.end() :].rpartition(b"<?xml")
    return message if found and rest.rstrip().endswith(b"</plist>") else data[count.end() :]


def _split_mbox(content: Content, context: ReadContext) -> Iterator[tuple[int | None, bytes]]:
    count = size = 0
    pieces: list[bytes] = []
    last_line = b""
    for block in byte_blocks(content.chunks(), context.file):
        # The last line waits for the next block, whose first line decides if it starts a message.
        *finished, rest = _NEXT_MESSAGE.split(last_line + block)
        cut = max(rest.rfind(b"\n", 0, -1), 0)
        last_line = rest[cut:]
        if finished:
            finished[0] = b"".join([*pieces, finished[0]])
            pieces, size = [], 0
            yield from enumerate(finished, count + 1)
            count += len(finished)
        pieces.append(rest[:cut])
        size += cut
        check_document_size(size, context.place(count + 1))
    if last := b"".join([*pieces, last_line]).strip(b"\n"):
        # A file of one message is that message, not a mailbox with a first row.
        yield count + 1 if count else None, last
