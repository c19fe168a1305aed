"""Files that are one document, files of one document a line, and fastText's format."""

import re
from collections.abc import Iterator

from textknn.model.document import Label, normalize_text
from textknn.readers.content import Content, check_document_size
from textknn.readers.context import Batches, DocumentBatch, ReadContext
from textknn.readers.decoding import decode, text_blocks, text_chunks
from textknn.readers.stamps import hash_of

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S*)[ \t]*")


def read_text(content: Content, context: ReadContext) -> Batches:
    if context.options.lines:
        for lines, numbers in _numbered_lines(content, context):
            yield DocumentBatch(context.documents(list(map(str.strip, lines)), numbers))
        return
    data = bytearray()

    def chunks() -> Iterator[bytes]:
        for chunk in content.chunks():
            data.extend(chunk)
            yield chunk
            check_document_size(len(data), context.file)

    # Decoding as the bytes come finds out that a film is binary before it is too long.
    text = "".join(text_chunks(chunks(), context, context.options.encoding, sample_bytes=None))
    yield context.whole_file(normalize_text(text), bytes(data))


def read_html(content: Content, context: ReadContext) -> Batches:
    data = content.whole()
    stamp = context.stamp(hash_of([data]), "html")
    if not context.is_unchanged(stamp):
        from textknn.readers.documents.html import parse_html

        text = parse_html(decode(data, context)).text
        yield DocumentBatch(context.documents([text], [None], stamp=[stamp]))


def read_fasttext(content: Content, context: ReadContext) -> Batches:
    several = False
    for lines, numbers in _numbered_lines(content, context):
        if context.options.labelled:
            numbers = [number for number, line in zip(numbers, lines, strict=True) if line.strip()]
            lines = list(filter(str.strip, lines))
        pieces = list(map(_FASTTEXT_LABEL.split, lines))
        texts = ["".join(piece[::2]).strip() for piece in pieces]
        labels: list[Label | None] | None = None
        if context.needs_labels:
            found = [tuple(dict.fromkeys(filter(None, piece[1::2]))) for piece in pieces]
            several = several or any(len(names) > 1 for names in found)
            labels = [names if several or not names else names[0] for names in found]
        yield DocumentBatch(context.documents(texts, numbers, labels))


def _numbered_lines(
    content: Content, context: ReadContext
) -> Iterator[tuple[list[str], list[int]]]:
    first = 1
    for block in text_blocks(content, context):
        lines = block[:-1].split("\n")
        yield lines, list(range(first, first + len(lines)))
        first += len(lines)
