"""Files that are one document, files of one document a line, and fastText's format."""

import re
from collections.abc import Iterator, Sequence
from itertools import tee

from textknn.engine.records.document import Label, normalize_text
from textknn.readers.content import Content, numbered
from textknn.readers.context import Batches, DocumentBatch, ReadContext
from textknn.readers.decoding import decode, text_blocks, text_chunks

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S*)[ \t]*")
# An embedded file or a signature. Its lines are far longer than words.
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{60,}+\s*+)++[A-Za-z0-9+/]*+=*")


def read_text(content: Content, context: ReadContext) -> Batches:
    if context.options.lines:
        for lines, numbers in _numbered_lines(content, context):
            yield DocumentBatch(context.documents(list(map(str.strip, lines)), numbers))
        return
    chunks, raw = tee(content.document_chunks())
    # The bytes are decoded as they come, so a large binary file is called binary, not too long.
    text = "".join(text_chunks(chunks, context, context.options.encoding, sample_bytes=None))
    yield context.one_document(normalize_text(text), context.stamp(raw, "text"))


def read_html(content: Content, context: ReadContext) -> Batches:
    data = content.whole()
    stamp = context.stamp([data], "html")
    if not context.is_unchanged(stamp):
        from textknn.readers.documents.html import parse_html

        yield context.one_document(parse_html(decode(data, context)).text, stamp)


def read_xml(content: Content, context: ReadContext) -> Batches:
    data = content.whole()
    stamp = context.stamp([data], "xml")
    if not context.is_unchanged(stamp):
        yield context.one_document(xml_text(decode(data, context)), stamp)


def xml_text(markup: str) -> str:
    """The text in an XML file's elements or, if it has none there, in their attributes."""
    from xml.etree import ElementTree

    try:
        root = ElementTree.fromstring(markup.lstrip())
    except ElementTree.ParseError:
        return normalize_text(markup)  # It is a text file that only looks like XML.
    pieces = list(filter(None, map(str.strip, root.itertext())))
    if not pieces:
        attributes = (item for element in root.iter() for item in element.items())
        pieces = [value for name, value in attributes if "XMLSchema-instance}" not in name]
    return normalize_text("\n".join(piece for piece in pieces if not _BASE64.fullmatch(piece)))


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
            labels = [(names if several else names[0]) if names else None for names in found]
        yield DocumentBatch(context.documents(texts, numbers, labels))


def _numbered_lines(
    content: Content, context: ReadContext
) -> Iterator[tuple[list[str], Sequence[int]]]:
    return numbered(block[:-1].split("\n") for block in text_blocks(content, context))
