"""Word, PowerPoint, OpenDocument, RTF and EPUB files, and attached workbooks.

office-oxide reads Word files, because it also gives their headers, footers and text boxes.
anydoc reads the others.
"""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any

import anydoc

from .replies import ENCRYPTED, RefusedError, Reply

_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
_WORD_95 = b"\xdc\xa5"
_WORD_BODY = "word/document.xml"
# A word with its pronunciation printed above it, which is common in Japanese. Group 1 is the word.
_RUBY = re.compile(rb"<w:ruby>.*?<w:rubyBase>(.*?)</w:rubyBase>\s*</w:ruby>", re.DOTALL)
_RTF_MARGIN = re.compile(rb"(?<!\\)\{\\(?:header|footer)[lrf]?(?![a-z]) ?")
_RTF_DELETED = re.compile(rb"(?<!\\)\{(?=(?:\\[a-z]+-?\d* ?|\s)*?\\deleted(?![a-z0]))")
_ODF_STYLE = "{urn:oasis:names:tc:opendocument:xmlns:style:1.0}"
_ODF_TEXT = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}"


def read_office(data: bytes) -> Reply:
    if data.startswith(_COMPOUND_FILE):
        return _compound_file(data)
    if data.startswith(b"{\\rtf"):
        return {"text": _rtf_text(data)}
    if not data.startswith(b"PK"):
        raise RefusedError("not the kind of document that its name says")
    with zipfile.ZipFile(io.BytesIO(data)) as package:
        kind = anydoc.format_from_bytes(data)
        if kind == "docx":
            return {"text": _word_text(_without_ruby(package) or data, kind)}
        text = _anydoc_text(data)
        return {"text": _lines([*_odt_margins(package), text]) if kind == "odt" else text}


def _compound_file(data: bytes) -> Reply:
    import olefile

    with olefile.OleFileIO(io.BytesIO(data)) as compound:
        if compound.exists("EncryptedPackage"):
            raise RefusedError(ENCRYPTED)
        if compound.exists("__properties_version1.0"):
            from .outlook import as_mime

            return {"mail": as_mime(compound, _rtf_text)}
        if not compound.exists("WordDocument"):
            return {"text": _anydoc_text(data)}
        if compound.openstream("WordDocument").read(2) == _WORD_95:
            raise RefusedError("a Word 6 or Word 95 file; save it in a newer format")
    return {"text": _word_text(data, "doc")}


def _lines(lines: Iterable[str]) -> str:
    return "\n".join(filter(None, map(str.strip, lines)))


def _word_text(data: bytes, kind: Any) -> str:
    import office_oxide

    try:
        return _lines(office_oxide.Document.from_bytes(data, kind).plain_text().split("\n"))
    except office_oxide.OfficeOxideError as error:
        if "encrypted" in str(error):
            raise RefusedError(ENCRYPTED) from None
        raise


def _without_ruby(package: zipfile.ZipFile) -> bytes | None:
    """A copy of a Word file with plain words for those with ruby, which the parser would drop."""
    names = package.namelist()
    if _WORD_BODY not in names or b"<w:ruby>" not in (body := package.read(_WORD_BODY)):
        return None
    with zipfile.ZipFile(copy := io.BytesIO(), "w") as plain:
        plain.writestr(_WORD_BODY, _RUBY.sub(rb"</w:r>\1<w:r>", body))
        for name in set(names) - {_WORD_BODY}:
            plain.writestr(name, package.read(name))
    return copy.getvalue()


def _rtf_text(data: bytes) -> str:
    """anydoc skips headers and footers, and keeps deleted text, so those groups are marked anew."""
    # A reader of RTF skips any group that starts with \* and a word that it does not know.
    shown = _RTF_DELETED.sub(rb"{\\*\\skipped", data) if b"\\deleted" in data else data
    return _anydoc_text(_RTF_MARGIN.sub(b"{", shown))


def _odt_margins(package: zipfile.ZipFile) -> Iterable[str]:
    """The distinct lines of the headers and footers, which OpenDocument keeps among the styles."""
    from xml.etree import ElementTree

    if "styles.xml" not in package.namelist():
        return []
    styles = ElementTree.fromstring(package.read("styles.xml"))
    for name, gap in ("s", " "), ("tab", " "), ("line-break", " "), ("p", "\n"), ("h", "\n"):
        for element in styles.iter(_ODF_TEXT + name):
            element.text, element.tail = gap + (element.text or ""), gap + (element.tail or "")
    margins = (margin for page in styles.iter(_ODF_STYLE + "master-page") for margin in page)
    shown = (margin for margin in margins if margin.get(_ODF_STYLE + "display") != "false")
    lines = (line for margin in shown for line in "".join(margin.itertext()).split("\n"))
    return dict.fromkeys(" ".join(line.split()) for line in lines)


def _anydoc_text(data: bytes) -> str:
    try:
        # Unlike `to_markdown`, this call has no option that uploads the file.
        document = anydoc.to_document(data)
    except anydoc.EncryptedError:
        raise RefusedError(ENCRYPTED) from None
    except anydoc.ResourceLimitError:
        raise RefusedError("too large when unpacked") from None
    except anydoc.UnsupportedError:
        raise RefusedError("a kind of office file that textknn does not read") from None
    blocks = document.blocks + [block for note in document.notes for block in note.blocks]
    return _lines(_paragraphs(blocks))


def _paragraphs(blocks: Iterable[Any]) -> Iterator[str]:
    for block in blocks:
        if block.kind == "list":
            for item in block.list.items:
                yield from _paragraphs(item.blocks)
        elif block.kind == "table":
            for row in block.table.grid:
                cells = (slot.cell for slot in row)
                yield "\t".join(" ".join(_paragraphs(cell.blocks)) for cell in cells if cell)
        elif block.kind == "block_quote":
            yield from _paragraphs(block.blocks)
        elif block.kind != "math":
            yield block.text or _inline_text(block.content or ())


def _inline_text(inlines: Iterable[Any]) -> str:
    """The words as they are printed: no link targets, image descriptions or formula source."""
    pieces = []
    for inline in inlines:
        if inline.kind == "text":
            pieces.append(inline.text)
        elif inline.kind == "link":
            pieces.append(_inline_text(inline.content))
        elif inline.kind != "anchor":
            pieces.append("\n" if inline.kind == "line_break" else " ")
    return "".join(pieces)
