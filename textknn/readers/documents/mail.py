"""Mail: the text of a message, and the messages of an mbox."""

import codecs
import re
from collections.abc import Iterator
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.parser import BytesParser
from email.policy import Compat32
from email.utils import collapse_rfc2231_value
from itertools import chain

from textknn.model.document import tidy
from textknn.readers.content import Content, byte_blocks, check_document_size, unix_line_ends
from textknn.readers.context import Batches, DocumentBatch, ReadContext
from textknn.readers.decoding import detect, is_plain_ascii
from textknn.readers.formats import EMLX_COUNT, ENVELOPE
from textknn.util.unicode import without_surrogates

_NEXT_MESSAGE = re.compile(rb"\n" + ENVELOPE)
_FIRST_LINE = re.compile(rb"\A(?:\xef\xbb\xbf)?\n*(?:From (?! *:).*\n)?")
# Writing to an mbox puts ">" before such lines, and not every program takes it off again.
_QUOTED_FROM = re.compile(rb"\n>+From ")
_SUBJECT_VERDICT = re.compile(r"\A(?:\s*(?:\*{2,5} ?spam ?\*{2,5}|[\[{]spam\??[\]}]))+", re.I)
_RELAY = re.compile(
    r"(?<![\w.@-])(?:[a-z0-9-]+\.)+[a-z][a-z0-9-]+(?![\w.@-])|\b\d+(?:\.\d+){3}\b", re.I
)
_RELAY_CLAUSES_END = re.compile(r"\s(?:with|id|for)\s|;")
_LINK_HOST = re.compile(r"\s*(?:https?:|ftp:)?//(?:[^/?#@\s]*@)?([^/?#:\s]+)", re.IGNORECASE)
_ENCODED_WORDS = re.compile(
    r"(?:=\?[^?\s]+\?[bq]\?[^?]*\?=\s*(?==\?))*=\?[^?\s]+\?[bq]\?[^?]*\?=", re.I
)
_HEADER_CHARACTERS = 4_096
# Mail programs put the older name on text in the later, larger character set.
_SUPERSETS = {"iso8859-1": "cp1252", "gb2312": "gb18030", "euc_kr": "cp949", "shift_jis": "cp932"}


class _RawHeaders(Compat32):
    """The modern policy fails on malformed headers, and the old one hides their 8-bit bytes."""

    def header_fetch_parse(self, name: str, value: str) -> str:
        return value[:_HEADER_CHARACTERS]


_PARSER = BytesParser(policy=_RawHeaders())


def message_text(raw: bytes, attachments: bool = False, ocr: bool = False) -> str:
    """A message's subject, sender, relay hosts, text, link hosts and attachment names.

    No other header is read, so no filter's verdict can be learned. The text is the same however
    the message was stored.
    """
    raw = _FIRST_LINE.sub(b"", unix_line_ends(raw), count=1)
    raw = _QUOTED_FROM.sub(b"\nFrom ", raw).rstrip(b"\n") + b"\n"
    try:
        message = _PARSER.parsebytes(raw)
        parts = list(message.walk())
    except (RecursionError, ValueError, TypeError):
        # Parts nested past all reason, or a boundary that cannot be decoded: one part, then.
        message = _PARSER.parsebytes(raw, headersonly=True)
        del message["content-type"]
        parts = [message]
    pieces = [_SUBJECT_VERDICT.sub("", _header(message, "subject")), _header(message, "from")]
    pieces.append(_relays(message))
    for part in parts:
        if part is not message:
            pieces += [_header(part, "subject"), _header(part, "from")]
        pieces += _part_texts(part)
    return without_surrogates("\n".join(filter(None, map(tidy, pieces))))


def _relays(message: Message) -> str:
    clauses = (_RELAY_CLAUSES_END.split(line, 1)[0] for line in message.get_all("received", []))
    return " ".join(dict.fromkeys(chain.from_iterable(map(_RELAY.findall, clauses))))


def _part_texts(part: Message) -> Iterator[str]:
    if name := _parameter(part, "filename", "content-disposition") or _parameter(part, "name"):
        yield _decoded_words(name)
    # A multipart whose boundary never comes is all text.
    if part.is_multipart() or part.get_content_maintype() not in ("text", "multipart"):
        return
    payload = part.get_payload(decode=True)
    text = _decode(payload if isinstance(payload, bytes) else b"", _parameter(part, "charset"))
    if part.get_content_subtype() != "html":
        yield text
        return
    from textknn.readers.documents.html import parse_html

    page = parse_html(without_surrogates(text))
    yield page.text
    hosts = (link.group(1) for link in map(_LINK_HOST.match, page.links) if link)
    yield " ".join(dict.fromkeys(hosts))


def _parameter(part: Message, name: str, header: str = "content-type") -> str:
    try:
        return collapse_rfc2231_value(part.get_param(name, "", header))
    except (ValueError, TypeError):
        return ""


def _header(message: Message, name: str) -> str:
    return _decoded_words(message.get(name, ""))


def _decoded_words(value: str) -> str:
    def decoded(words: re.Match[str]) -> str:
        try:
            pieces = decode_header(words.group())
        except (HeaderParseError, ValueError):
            return words.group()
        return "".join(_decode(p, charset) if isinstance(p, bytes) else p for p, charset in pieces)

    if re.search("[\udc80-\udcff]", value):
        value = _decode(value.encode("utf-8", "surrogateescape"), None)
    return " ".join(_ENCODED_WORDS.sub(decoded, value).split())


def _decode(data: bytes, charset: str | None) -> str:
    """Never fails, since mail is delivered whatever its bytes are."""
    try:
        encoding = codecs.lookup(charset or "ascii").name
        if encoding != "ascii":
            return data.decode(_SUPERSETS.get(encoding, encoding), "replace")
    except (LookupError, ValueError):
        pass  # Spam names character sets that do not exist.
    return data.decode("ascii" if is_plain_ascii(data) else detect(data) or "ascii", "replace")


def _without_emlx_wrapping(data: bytes) -> bytes:
    count = EMLX_COUNT.match(data)
    if count is None:
        return data
    # The count is wrong once line ends have been converted, so the list is found from the end.
    message, found, rest = data[count.end() :].rpartition(b"<?xml")
    return message if found and rest.rstrip().endswith(b"</plist>") else data[count.end() :]


def read_message(content: Content, context: ReadContext) -> Batches:
    yield DocumentBatch(
        context.documents([message_text(_without_emlx_wrapping(content.whole()))], [None])
    )


def read_mbox(content: Content, context: ReadContext) -> Batches:
    number = 0
    pieces: list[bytes] = []
    size = 0
    held = b""
    for block in byte_blocks(content.chunks(), context.file):
        # The last line waits, since the line after it decides whether it starts a message.
        block = held + block
        *finished, rest = _NEXT_MESSAGE.split(block)
        cut = max(rest.rfind(b"\n", 0, -1), 0)
        held = rest[cut:]
        if finished:
            finished[0] = b"".join([*pieces, finished[0]])
            pieces, size = [], 0
            numbers = range(number + 1, number + 1 + len(finished))
            number += len(finished)
            yield DocumentBatch(context.documents(list(map(message_text, finished)), numbers))
        pieces.append(rest[:cut])
        size += cut
        check_document_size(size, context.place(number + 1))
    if last := b"".join([*pieces, held]).strip(b"\n"):
        # A file of one message is that message, not a mailbox with a first row.
        yield DocumentBatch(
            context.documents([message_text(last)], [number + 1 if number else None])
        )
