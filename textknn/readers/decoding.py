"""Decodes bytes to text, in the encoding that the caller gives or that chardet detects."""

import codecs
import io
from collections.abc import Iterable, Iterator
from itertools import chain

from textknn.common.errors import InputError
from textknn.common.unicode import without_surrogates
from textknn.readers.content import Content, whole_lines
from textknn.readers.context import ReadContext, UnsupportedError

# How much of a table chardet sees. If it saw more, it would explain one broken byte in a long UTF-8
# table by a code page that garbles the rest. This way, that byte is an error with a line number.
_SAMPLE_BYTES = 16 * 2**10
_SHORT_BYTES = 4 * 2**10


def is_plain_ascii(data: bytes) -> bool:
    """Whether `data` is ASCII, and not UTF-16 or ISO 2022, whose bytes may also be below 128."""
    return data.isascii() and 0 not in data and (27 not in data or b"\x1b$" not in data)


def detect(data: bytes, sample_bytes: int | None = None) -> str | None:
    """The encoding of `data`, or None if it is not text."""
    import chardet

    if len(data) > _SHORT_BYTES and 0 not in data:
        # Lines of plain ASCII fit every encoding, and many of them would outweigh the others.
        data = b"\n".join([line for line in data.split(b"\n") if not is_plain_ascii(line)])
    found = chardet.detect(data, max_bytes=sample_bytes or len(data) + 1, prefer_superset=True)
    return found["encoding"]


def decode(data: bytes, context: ReadContext) -> str:
    """The text of a file that is one document."""
    return "".join(text_chunks([data], context, context.options.encoding, sample_bytes=None))


def text_blocks(content: Content, context: ReadContext) -> Iterator[str]:
    """Blocks of whole lines, with Unix line ends."""
    chunks = text_chunks(content.chunks(), context, context.options.encoding)
    return whole_lines(chunks, "\n", context.file)


def text_chunks(
    chunks: Iterable[bytes],
    context: ReadContext,
    encoding: str | None,
    sample_bytes: int | None = _SAMPLE_BYTES,
) -> Iterator[str]:
    """Decodes a stream, and translates its line ends.

    The encoding is left open until a chunk depends on it, since the first accent of a file can
    be gigabytes in.
    """
    chunks = iter(chunks)
    line_ends = io.IncrementalNewlineDecoder(None, translate=True)
    line = 1
    while encoding is None:
        chunk = next(chunks, b"")
        if is_plain_ascii(chunk):
            yield line_ends.decode(chunk.decode("ascii"), final=not chunk)
            if not chunk:
                return
            line += chunk.count(b"\n")
            continue
        if not chunk.endswith(b"\n"):
            chunk += next(chunks, b"")  # It may end in the middle of its only accented letter.
        chunks = chain([chunk], chunks)
        encoding = detect(chunk, sample_bytes)
        if encoding is None:
            kind = "binary data" if line == 1 else f"binary data after line {line}"
            raise UnsupportedError(context.file, kind, "if it is text, give its `encoding=`")
        context.report.from_spreadsheet |= encoding.lower() != "utf-8"
        if not encoding.lower().startswith("utf"):
            context.note(f"read as {encoding}")

    decoder = codecs.getincrementaldecoder(encoding)()
    # UTF-7 and the escape codecs can spell half of a surrogate pair.
    unchecked = codecs.lookup(encoding).name.endswith(("utf-7", "escape"))
    for chunk in chain(chunks, [b""]):
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeError as error:
            line += chunk.count(b"\n", 0, getattr(error, "start", 0))
            raise InputError(
                f"{context.place(line)} is not valid {encoding}: give the file's `encoding=`, "
                "or save it as UTF-8"
            ) from error
        if line == 1:
            text = text.removeprefix("\ufeff")
        line += chunk.count(b"\n")
        yield line_ends.decode(without_surrogates(text) if unchecked else text, final=not chunk)
