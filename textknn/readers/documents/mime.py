"""Takes a mail message apart into the texts that its reader would see, and its attachments."""

import re
from collections.abc import Iterator
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.parser import BytesParser
from email.policy import Compat32
from email.utils import collapse_rfc2231_value
from itertools import chain
from typing import Any, NamedTuple

from textknn.readers.content import unix_line_ends
from textknn.readers.documents.charsets import decode_declared
from textknn.readers.formats import recognise

_SUBJECT_VERDICT = re.compile(r"\A(?:\s*(?:\*{2,5} ?spam ?\*{2,5}|[\[{]spam\??[\]}]))+", re.I)
_RELAY = re.compile(
    r"(?<![\w.@-])(?:[a-z0-9-]+\.)+[a-z][a-z0-9-]+(?![\w.@-])|\b\d+(?:\.\d+){3}\b", re.I
)
_RELAY_CLAUSES_END = re.compile(r"\s(?:with|id|for)\s|;")
_LINK_HOST = re.compile(r"\s*(?:https?:|ftp:)?//(?:[^/?#@\s]*@)?([^/?#:\s]+)", re.IGNORECASE)
_ENCODED_WORDS = re.compile(
    r"(?:=\?[^?\s]+\?[bq]\?[^?]*\?=\s*(?==\?))*=\?[^?\s]+\?[bq]\?[^?]*\?=", re.I
)
# A comment in a MIME header. One inside quotes or in the middle of a file name is not a comment.
_COMMENT = re.compile(r'("[^"]*")|\s*\((?:[^()]|\([^()]*\))*\)(?![^;]*\.\w+\s*(?:;|\Z))')
_PGP_BLOCK = re.compile(
    r"-----BEGIN PGP [A-Z ]{1,30}-----((?:(?!-----).)*+)-----END PGP [A-Z ]{1,30}-----"
    r"|-----BEGIN PGP SIGNED MESSAGE-----(?:[\s>]*Hash: \S+)?",
    re.DOTALL,
)
_BASE64_LINE = re.compile(r"[A-Za-z0-9+/]{40,}")
_HEADER = re.compile(rb"[\w-]+:")
_MAX_NESTING = 30
_NEW_WORDS_SHARE = 0.25
_HEADER_CHARACTERS = 4_096


class Attachment(NamedTuple):
    """A part of a message that is not plain text or HTML."""

    name: str
    data: bytes


Parts = list[str | Attachment]


class _RawHeaders(Compat32):
    """The modern policy fails on malformed headers, and the old one hides their 8-bit bytes."""

    def header_fetch_parse(self, name: str, value: str) -> str:
        value = value[:_HEADER_CHARACTERS]
        # The standard allows comments and spaces in these two, and the `email` package does not.
        if name.lower() == "content-transfer-encoding":
            return _COMMENT.sub(r"\1", value).strip(' \t\n";')
        if "(" in value and name.lower() == "content-type":
            return _COMMENT.sub(r"\1", value)
        return value


_PARSER = BytesParser(policy=_RawHeaders())


def message_parts(raw: bytes) -> Parts:
    """The subject, sender and relay hosts, then each part's name, text and link hosts."""
    try:
        message = _PARSER.parsebytes(raw)
        parts = _parts(message)
    except (RecursionError, ValueError, TypeError):
        # The parts are nested too deeply, or their boundary cannot be decoded. Read it as one part.
        message = _PARSER.parsebytes(raw, headersonly=True)
        del message["content-type"]
        parts = _parts(message)
    subject = _SUBJECT_VERDICT.sub("", _header(message, "subject"))
    return [subject, _header(message, "from"), _relays(message), *parts]


def _parts(part: Message, depth: int = 0) -> Parts:
    if depth > _MAX_NESTING:
        raise RecursionError
    if part.get_content_subtype().endswith("pkcs7-mime") or _file_name(part) == "smime.p7m":
        part = _signed_content(part) or part
    if not part.is_multipart():
        return list(_contents(part))
    children: Any = part.get_payload()
    inner = [
        [_header(child, "subject"), _header(child, "from"), *_parts(child, depth + 1)]
        for child in children
    ]
    if part.get_content_subtype() == "alternative":
        # A mail program shows the last alternative that it can, and spam pads the others with good
        # words. So those are read only if they say much the same.
        shown = [parts for child, parts in zip(children, inner, strict=True) if _has_body(child)]
        words = _words(shown[-1]) if shown else []
        known = set(words)
        for parts in inner:
            new = sum(word not in known for word in _words(parts))
            if shown and new > _NEW_WORDS_SHARE * len(words):
                parts[:] = [piece for piece in parts if isinstance(piece, Attachment)]
    return [_file_name(part), *chain.from_iterable(inner)]


def _signed_content(part: Message) -> Message | None:
    """The message inside an S/MIME signature, which is not checked. None if it is encrypted."""
    from asn1crypto.cms import ContentInfo

    try:
        data = ContentInfo.load(_payload(part))["content"]["encap_content_info"]["content"].native
        # A signed file, such as an invoice, has no headers, and stays an attachment.
        return _PARSER.parsebytes(unix_line_ends(data)) if _HEADER.match(data) else None
    except (ValueError, TypeError, KeyError):
        return None


def _has_body(part: Message) -> bool:
    texts = (leaf for leaf in part.walk() if leaf.get_content_type() in ("text/plain", "text/html"))
    return any(_payload(leaf).strip() for leaf in texts)


def _words(parts: Parts) -> list[str]:
    return re.findall(r"\w+", " ".join(part for part in parts if isinstance(part, str)).lower())


def _relays(message: Message) -> str:
    clauses = (_RELAY_CLAUSES_END.split(line, 1)[0] for line in message.get_all("received", []))
    return " ".join(dict.fromkeys(chain.from_iterable(map(_RELAY.findall, clauses))))


def _payload(part: Message) -> bytes:
    payload = part.get_payload(decode=True)
    return payload if isinstance(payload, bytes) else b""


def _file_name(part: Message) -> str:
    name = _parameter(part, "filename", "content-disposition") or _parameter(part, "name")
    return _decoded_words(name)


def _contents(part: Message) -> Iterator[str | Attachment]:
    name = _file_name(part)
    data = _payload(part)
    yield name
    # A multipart whose boundary never comes is all text. A PDF or RTF file may be declared as text.
    is_text = part.get_content_maintype() in ("text", "multipart")
    is_file = name or part.get_content_subtype() not in ("plain", "html")
    if not is_text or (is_file and recognise("", data).kind == "document"):
        yield Attachment(name, data)
        return
    text = decode_declared(data, _parameter(part, "charset"))
    if part.get_content_subtype() == "html":
        yield from html_texts(text)
    else:
        yield _without_pgp(text)


def html_texts(markup: str) -> Iterator[str]:
    """The visible text of an HTML part, and then the hosts that it links to."""
    from textknn.readers.documents.html import parse_html

    page = parse_html(markup, in_mail=True)
    yield _without_pgp(page.text)
    yield " ".join(dict.fromkeys(link[1] for link in map(_LINK_HOST.match, page.links) if link))


def _without_pgp(text: str) -> str:
    def unless_prose(block: re.Match[str]) -> str:
        inside = block[1] or ""
        # Words between the markers stay, or spam could hide from the filter there.
        return "" if 3 * sum(map(len, _BASE64_LINE.findall(inside))) >= len(inside) else inside

    return _PGP_BLOCK.sub(unless_prose, text)


def _parameter(part: Message, name: str, header: str = "content-type") -> str:
    try:
        value = part.get_param(name, "", header)
        if isinstance(value, tuple):
            return decode_declared(value[2].encode("latin-1", "surrogateescape"), value[0])
        return collapse_rfc2231_value(value)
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
        return "".join(
            decode_declared(piece, charset) if isinstance(piece, bytes) else piece
            for piece, charset in pieces
        )

    if re.search("[\x1b\udc80-\udcff]", value):
        value = decode_declared(value.encode("utf-8", "surrogateescape"), None)
    return " ".join(_ENCODED_WORDS.sub(decoded, value).split())
