"""Reads PDF files with PDFium: the printed text, what was typed into forms, and scanned pages."""

import ctypes
import mmap
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import pypdfium2 as pdfium
from pypdfium2 import raw

from .pdf_words import page_text
from .replies import DAMAGED, ENCRYPTED, RefusedError, Reply

_OCR_DOTS_PER_POINT = 300 / 72
# A file with more scanned pages than others is a scan, unless it has this many characters of real
# text for each of them, as a letter with a few photographs does.
_CHARACTERS_PER_SCAN = 200
# With no more text than this, pictures need only cover a fifth of a page, as a receipt does.
_CAPTION_CHARACTERS = 100
# Stamps keep to the margins, or are small. Text that covers this share of a page, away from its
# edges, is the page's own, and the picture behind it is stationery. It takes about six lines.
_BODY_SHARE = 0.05
_STAMP_POINTS = 14  # Larger text in a margin is a heading.
_SAMPLED_CHARACTERS = 60
_TYPED_FIELDS = (raw.FPDF_FORMFIELD_TEXTFIELD, raw.FPDF_FORMFIELD_COMBOBOX)
_LISTS = (raw.FPDF_FORMFIELD_LISTBOX, raw.FPDF_FORMFIELD_COMBOBOX)
_PASSWORD_FIELD = 1 << 13
_PORTFOLIO = re.compile(rb"/Collection\s*(?:<<|\d+ \d+ R)")


def read_pdf(file: str | bytes, ocr: bool) -> Reply:
    texts, scans = [], 0
    typed_pages = typed_characters = 0
    with closing(_open(file)) as document:
        _refuse_cover_sheet(document, file)
        document.init_forms()
        for page in document:
            with closing(page):
                text, is_scan = _read_page(page)
                if is_scan:
                    scans += 1
                    text = (_recognised(page, is_stamped=bool(text)) or text) if ocr else text
                elif text:
                    typed_pages += 1
                    typed_characters += len(text)
            texts.append(text)
    reply = {"text": "\n\n".join(filter(None, texts))}
    if scans and not ocr:
        if scans > typed_pages and typed_characters < scans * _CHARACTERS_PER_SCAN:
            raise RefusedError("a scan, which `ocr=True` would read")
        reply["note"] = "some pages are scans, which `ocr=True` would read"
    return reply


def _open(file: str | bytes) -> Any:
    try:
        return pdfium.PdfDocument(file)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise RefusedError(ENCRYPTED) from None
    with _bytes_of(file) as data:
        is_pdf = b"%PDF" in data[:1024]
    raise RefusedError(DAMAGED if is_pdf else "not the kind of document that its name says")


@contextmanager
def _bytes_of(file: str | bytes) -> Iterator[Any]:
    if isinstance(file, bytes):
        yield file
        return
    with open(file, "rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data


def _refuse_cover_sheet(document: Any, file: str | bytes) -> None:
    """Two kinds of file have only a page that asks for another viewer, and their text elsewhere."""
    if document.get_formtype() == raw.FORMTYPE_XFA_FULL:
        raise RefusedError("an XFA form; print it to PDF from Adobe Reader")
    if len(document) == 1 and document.count_attachments():
        # PDFium cannot be asked about this mark, which a compressed catalogue would hide.
        with _bytes_of(file) as data:
            is_marked = bool(_PORTFOLIO.search(data))
        if is_marked or "PDF portfolio" in document[0].get_textpage().get_text_range():
            raise RefusedError("a PDF portfolio; save the files in it one by one")


def _read_page(page: Any) -> tuple[str, bool]:
    """The page's text, and whether the page is a scan, of which that is only a small part."""
    characters = page.get_textpage()
    text = page_text(characters)
    if _is_gibberish(characters, text):
        return "", True
    is_scan = _is_picture(page, characters, text)
    return "\n".join(filter(None, [text, *_filled_in(page)])), is_scan


def _is_gibberish(characters: Any, text: str) -> bool:
    """Whether the fonts do not say which letters they draw, so that the text is their own codes."""
    if 7 * sum(map(text.count, "aeiou")) >= len(text):
        return False  # Such codes are often ASCII, and then they read like any Latin text.
    count = characters.count_chars()
    sample = range(0, count, count // _SAMPLED_CHARACTERS + 1)
    codes = {at: chr(raw.FPDFText_GetUnicode(characters, at)) for at in sample}
    unknown = [
        raw.FPDFText_HasUnicodeMapError(characters, at) == 1
        or unicodedata.category(code) in ("Cc", "Co")
        or code == "\ufffd"
        for at, code in codes.items()
        if code not in " \r\n"
    ]
    return 2 * sum(unknown) > len(unknown)


def _is_picture(page: Any, characters: Any, text: str) -> bool:
    if not text:
        # Anything drawn counts, because some programs print letters as outlines.
        return raw.FPDFPage_CountObjects(page) > 0
    left, bottom, right, top = page.get_bbox()
    width, height = right - left, top - bottom
    middle, body = _middle(page), 0.0
    for line in map(characters.get_rect, range(characters.count_rects())):
        body += _overlap(line, middle)
        if body > _BODY_SHARE * width * height:
            return False
    pictures = map(_box_on_page, page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    share = sum(_overlap(box, (left, bottom, right, top)) for box in pictures) / (width * height)
    if share <= (0.5 if len(text) > _CAPTION_CHARACTERS else 0.2):
        return False
    # A scanner that has recognised the text lays it invisibly over the picture.
    modes = map(raw.FPDFTextObj_GetTextRenderMode, page.get_objects([raw.FPDF_PAGEOBJ_TEXT]))
    return raw.FPDF_TEXTRENDERMODE_INVISIBLE not in modes


def _middle(page: Any) -> tuple[float, ...]:
    """The page without its margins."""
    left, bottom, right, top = page.get_bbox()
    side, end = (right - left) / 10, (top - bottom) / 6
    return left + side, bottom + end, right - side, top - end


def _box_on_page(drawn: Any) -> tuple[float, ...]:
    """A program that stamps a page often wraps the old page in a form, which has its own scale."""
    box = drawn.get_bounds()
    while drawn := drawn.container:
        box = drawn.get_matrix().on_rect(*box)
    return box


def _overlap(one: tuple[float, ...], other: tuple[float, ...]) -> float:
    """The area that two boxes share. Each is its left, bottom, right and top."""
    width = min(one[2], other[2]) - max(one[0], other[0])
    height = min(one[3], other[3]) - max(one[1], other[1])
    return max(width, 0) * max(height, 0)


def _filled_in(page: Any) -> Iterator[str]:
    """What was typed into the page's fields or onto the page, which is no part of its text."""
    for number in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, number)
        kind = raw.FPDFAnnot_GetSubtype(annotation)
        if not raw.FPDFAnnot_GetFlags(annotation) & raw.FPDF_ANNOT_FLAG_HIDDEN:
            if kind == raw.FPDF_ANNOT_FREETEXT:
                yield _string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
            elif kind == raw.FPDF_ANNOT_WIDGET and page.formenv:
                yield _field_text(page.formenv, annotation)
        raw.FPDFPage_CloseAnnot(annotation)


def _field_text(*field: Any) -> str:
    kind = raw.FPDFAnnot_GetFormFieldType(*field)
    if kind in _LISTS:
        # The value of a list may be a code for the words that it shows.
        options = range(raw.FPDFAnnot_GetOptionCount(*field))
        if chosen := [n for n in options if raw.FPDFAnnot_IsOptionSelected(*field, n)]:
            return "\n".join(_string(raw.FPDFAnnot_GetOptionLabel, *field, n) for n in chosen)
    if kind in _TYPED_FIELDS and not raw.FPDFAnnot_GetFormFieldFlags(*field) & _PASSWORD_FIELD:
        return _string(raw.FPDFAnnot_GetFormFieldValue, *field)
    return ""


def _string(getter: Callable[..., int], *arguments: Any) -> str:
    """Calls one of PDFium's functions that fill a buffer with UTF-16, first to learn its size."""
    size = getter(*arguments, None, 0)
    buffer = (raw.FPDF_WCHAR * (size // 2))()
    getter(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return bytes(buffer).decode("utf-16-le", "replace").rstrip("\0").strip()


def _recognised(page: Any, is_stamped: bool) -> str:
    """A stamp in the margin is left out, or all scans from one scanner would look alike."""
    from .ocr import MAX_PIXELS, recognise

    middle = _middle(page)
    for drawn in page.get_objects([raw.FPDF_PAGEOBJ_TEXT]) if is_stamped else ():
        left, bottom, right, top = box = _box_on_page(drawn)
        if min(right - left, top - bottom) < _STAMP_POINTS and not _overlap(box, middle):
            raw.FPDFTextObj_SetTextRenderMode(drawn, raw.FPDF_TEXTRENDERMODE_INVISIBLE)
    width, height = page.get_size()
    scale = min(_OCR_DOTS_PER_POINT, (MAX_PIXELS / (width * height)) ** 0.5)
    return recognise(page.render(scale, grayscale=True).to_pil())
