"""Turns an Outlook message into ordinary mail, so that it gets the same text as its .eml would.

A .msg file is a compound file, which olefile opens, with one stream for each text. The texts stay
bytes under the name of their character set, since the reader of mail already decodes those well.
"""

import struct
from base64 import b64encode
from collections.abc import Callable
from email import message_from_bytes
from email.message import Message
from email.mime.application import MIMEApplication
from email.mime.multipart import MIMEMultipart
from email.parser import HeaderParser
from typing import Any

# The numbers of the properties, from Microsoft's [MS-OXPROPS].
_SUBJECT, _HEADERS = 0x0037, 0x007D
_SENDER_NAME, _SENDER_ADDRESS = (0x0C1A, 0x0042), (0x5D01, 0x0C1F, 0x0065)
_PLAIN_BODY, _RTF_BODY, _HTML_BODY = 0x1000, 0x1009, 0x1013
_FILE_NAME, _FILE_DATA, _FILE_TYPE = (0x3707, 0x3704, 0x3001), 0x3701, 0x370E
_TEXT_CODE_PAGE, _HTML_CODE_PAGE = 0x3FFD, 0x3FDE
_UNICODE = "utf-16-le"
# The code pages that Python does not know as "cp" and their number.
_CHARSETS = {28590 + part: f"iso-8859-{part}" for part in range(1, 16)} | {
    20866: "koi8-r",
    21866: "koi8-u",
    38598: "iso-8859-8",
    50220: "iso-2022-jp",
    51932: "euc-jp",
    51949: "euc-kr",
    54936: "gb18030",
}


class _Properties:
    """The properties of a message or an attachment, which is the folder `path` of the file."""

    def __init__(self, compound: Any, path: str, charsets: dict[int, str]) -> None:
        self._compound, self._path = compound, path
        # Numbers lie in a table, which follows a header whose size depends on the folder's kind.
        table = self.stream("__properties_version1.0")
        rows = struct.iter_unpack("<2xH4xI4x", table[len(table) % 16 :])
        self.charsets = charsets | {
            number: _CHARSETS.get(value, f"cp{value}")
            for number, value in rows
            if number in (_TEXT_CODE_PAGE, _HTML_CODE_PAGE)
        }

    def stream(self, name: str) -> bytes:
        path = self._path + name
        return self._compound.openstream(path).read() if self._compound.exists(path) else b""

    def binary(self, number: int) -> bytes:
        return self.stream(f"__substg1.0_{number:04X}0102")

    def text(self, *numbers: int) -> tuple[bytes, str]:
        """The first of these texts that is there, and its character set."""
        charset = self.charsets.get(_TEXT_CODE_PAGE) or self.charsets.get(_HTML_CODE_PAGE, "ascii")
        for number in numbers:
            if data := self.stream(f"__substg1.0_{number:04X}001F"):
                return data.decode(_UNICODE, "replace").rstrip("\0").encode(), "utf-8"
            if data := self.stream(f"__substg1.0_{number:04X}001E"):
                return data.rstrip(b"\0"), charset
        return b"", charset

    def header(self, *numbers: int) -> str:
        data, charset = self.text(*numbers)
        return f"=?{charset}?b?{b64encode(data).decode()}?=" if data else ""


def as_mime(
    compound: Any, rtf_text: Callable[[bytes], str], path: str = "", charsets: Any = None
) -> str:
    """The message in the folder `path`. One that is attached inherits the `charsets`."""
    found = _Properties(compound, path, charsets or {})
    headers = HeaderParser().parsestr(found.text(_HEADERS)[0].decode(errors="replace"))
    name, address = found.header(*_SENDER_NAME), found.header(*_SENDER_ADDRESS)
    message = MIMEMultipart()
    message["Subject"] = found.header(_SUBJECT)
    message["From"] = f"{name} <{address}>" if name and address else name or address
    for relay in headers.get_all("Received", []):
        message["Received"] = " ".join(str(relay).split())
    message.attach(_body(found, rtf_text))

    depth = path.count("/")
    folders = ("/".join(names) + "/" for names in compound.listdir(streams=False, storages=True))
    for folder in folders:
        if folder.startswith(path + "__attach") and folder.count("/") == depth + 1:
            attached = _Properties(compound, folder, found.charsets)
            name, data = attached.header(*_FILE_NAME), attached.binary(_FILE_DATA)
            inner = f"{folder}__substg1.0_{_FILE_DATA:04X}000D/"
            if compound.exists(inner + "__properties_version1.0"):
                name += ".eml"
                data = as_mime(compound, rtf_text, inner, found.charsets).encode()
            part: Message = MIMEApplication(data)
            part.add_header("Content-Disposition", "attachment", filename=name)
            # Outlook keeps the whole content of a signed message as one attachment.
            is_signed = attached.text(_FILE_TYPE)[0] == b"multipart/signed"
            message.attach(message_from_bytes(data) if is_signed else part)
    return message.as_string()


def _body(found: _Properties, rtf_text: Callable[[bytes], str]) -> Message:
    kind, (data, charset) = "html", found.text(_HTML_BODY)
    if not data:
        data, charset = found.binary(_HTML_BODY), found.charsets.get(_HTML_CODE_PAGE, "ascii")
    if not data:
        kind, (data, charset) = "plain", found.text(_PLAIN_BODY)
    if not data and (compressed := found.binary(_RTF_BODY)):
        from compressed_rtf import decompress

        data, charset = rtf_text(decompress(compressed)).encode(), "utf-8"
    part = MIMEApplication(data)
    part.replace_header("Content-Type", f"text/{kind}; charset={charset}")
    return part
