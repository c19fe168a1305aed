"""The text of a mail or a document. Each can hold the other, so one class reads both."""

import atexit
import functools
import os
import re
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from textknn.common import limits
from textknn.common.budget import Budget
from textknn.common.unicode import without_surrogates
from textknn.engine.records.document import normalize_text
from textknn.readers.content import unix_line_ends
from textknn.readers.context import Extracted, UnreadableError
from textknn.readers.formats import BY_NAME, recognise

if TYPE_CHECKING:
    from textknn.readers.documents.extraction import ExtractorPool

UNREAD_ATTACHMENT = "attached document, which `attachments=True` would read"

_FIRST_LINE = re.compile(rb"\A(?:\xef\xbb\xbf)?\n*(?:From (?! *:).*\n)?")
# Writing to an mbox puts ">" before such lines, and not every program takes it off again.
_QUOTED_FROM = re.compile(rb"\n>+From ")
_TEXT_FILE = re.compile(r"\.(?:txt|text|md|log|csv|tsv)\Z", re.IGNORECASE)


def message_text(raw: bytes, attachments: bool = False, ocr: bool = False) -> str:
    """A message's subject, sender, relay hosts, text, link hosts and attachment names.

    No other header is read, so no filter's verdict can be learned. The text is the same however
    the message was stored. An attachment that cannot be read is left out.

    Args:
        raw: The message, with or without an mbox's `From ` line.
        attachments: Whether the text of attached documents is added.
        ocr: Whether attached scans are read as well, with tesseract.
    """
    extractor = _shared_extractor(os.getpid(), bool(attachments), bool(ocr))
    return extractor.message(as_delivered(raw)).text


@functools.cache
def _shared_extractor(process: int, attachments: bool, ocr: bool) -> "TextExtractor":
    """A service keeps its worker processes between messages. A forked process needs its own."""
    extractor = TextExtractor(attachments, ocr)
    atexit.register(lambda: extractor.close() if os.getpid() == process else None)
    return extractor


def as_delivered(raw: bytes) -> bytes:
    """The message without what storing it in a file or an mbox has changed."""
    raw = _FIRST_LINE.sub(b"", unix_line_ends(raw), count=1)
    return _QUOTED_FROM.sub(b"\nFrom ", raw).rstrip(b"\n") + b"\n"


class TextExtractor:
    """Gets the text of messages and documents. Any number of threads may use it."""

    def __init__(self, attachments: bool, ocr: bool, budget: Budget | None = None) -> None:
        self._attachments = attachments
        self._ocr = ocr
        self._budget = budget
        self._pool: ExtractorPool | None = None
        self._starting = threading.Lock()
        self._is_closed = False

    def document(self, file: str | bytes, format_name: str, depth: int = 0) -> Extracted:
        """Reads a path or a file's bytes in a worker process. Raises `UnreadableError`."""
        from textknn.readers.documents.extraction import ExtractorPool

        with self._starting:
            if self._is_closed:
                raise UnreadableError("a document", "stopped")
            self._pool = self._pool or ExtractorPool(self._budget or Budget.of())
        reply = self._pool.extract(file, format_name, self._ocr and format_name in ("pdf", "image"))
        if "mail" in reply:
            return self.message(reply["mail"].encode(), depth)
        notes = [reply["note"]] if "note" in reply else []
        return Extracted(normalize_text(reply["text"]), notes, [])

    def message(self, raw: bytes, depth: int = 0) -> Extracted:
        """Reads a message that `as_delivered` has prepared."""
        from textknn.readers.documents.mime import message_parts

        found = Extracted("", [], [])
        texts: list[str] = []
        room = limits.DOCUMENT_BYTES // 4  # For the characters of all attachments together.
        attached = 0
        for part in message_parts(raw):
            if isinstance(part, str):
                texts.append(part)
                continue
            try:
                attached += 1
                for text in self._attachment(*part, found, depth + 1, attached):
                    texts.append(text[:room])
                    room -= len(texts[-1])
            except UnreadableError as error:
                found.left_out.append(f"attached document: {error.reason}")
        text = "\n".join(filter(None, map(normalize_text, texts)))
        return found._replace(text=without_surrogates(text))

    def _attachment(
        self, name: str, data: bytes, found: Extracted, depth: int, number: int
    ) -> Iterator[str]:
        """The texts of a message's `number`th attachment. Its notes are added to `found`."""
        from textknn.readers.documents.charsets import decode_declared
        from textknn.readers.documents.mime import html_texts
        from textknn.readers.documents.plain import xml_text

        if name == "smime.p7m":
            found.notes.append("encrypted, so only its subject and sender are read")
        format = recognise(name, data[:4096])
        if format.name == "xlsx" and data.lstrip().startswith(b"<"):
            format = BY_NAME["html"]  # Many programs save a table as markup, and call it .xls.
        is_document = format.kind == "document" or format.name == "xlsx"
        is_text = (name and format.name in ("html", "xml", "mail")) or _TEXT_FILE.search(name)
        if not data or not (is_document or is_text) or (format.name == "image" and not self._ocr):
            return
        if not self._attachments:
            found.left_out.append(UNREAD_ATTACHMENT)
        elif depth > limits.ARCHIVE_DEPTH or number > limits.ATTACHMENTS:
            raise UnreadableError(name, "one of too many")
        elif is_document or format.name == "mail":
            if is_document:
                inner = self.document(data, format.name, depth)
            else:
                inner = self.message(as_delivered(data), depth)
            found.notes.extend(inner.notes)
            found.left_out.extend(inner.left_out)
            yield inner.text
        else:
            text = decode_declared(data, None)
            if format.name == "html":
                yield from html_texts(text)
            else:
                yield xml_text(text) if format.name == "xml" else text

    def close(self) -> None:
        """Stops the worker processes."""
        with self._starting:
            self._is_closed = True
        if self._pool:
            self._pool.close()
