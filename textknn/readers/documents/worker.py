"""The process that turns PDF and office files into text. `extraction.py` starts and watches it.

It is run as a script and imports nothing from textknn, so that it starts quickly.
A request is a pickled `(file, format name, ocr, seconds, characters)`: a path or a file's bytes,
how to read it, and the limits.
A reply is one line of JSON, which unlike a pickle is safe to parse whatever a file has done here.
"""

import io
import json
import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from typing import Any

ENCRYPTED = "encrypted"
DAMAGED = "damaged"

_OCR_DOTS_PER_POINT = 300 / 72
_OCR_MAX_PIXELS = 9_000_000  # an A4 page at 300 dots an inch
# A scanner may stamp a line of real text on a page that is otherwise a picture.
_STAMP_CHARACTERS = 100
# PDFium marks the hyphen of a word that is broken across lines with one of these.
_SOFT_HYPHEN = re.compile("[\x02\ufffe\xad]")

Reply = dict[str, str]


class _RefusedError(Exception):
    """A file gives no text, for the reason in the message."""


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C means.
    # Libraries may print, and that must not reach the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    # The alarm ends a parser that hangs while holding the GIL, after the parent has been killed.
    alarm = getattr(signal, "alarm", lambda seconds: 0)  # Windows has none.
    while True:
        file, format_name, ocr, seconds, characters = requests.get()
        alarm(int(seconds) + 5)
        reply = _answer(file, format_name, ocr)
        alarm(0)
        if len(reply.get("text", "")) > characters:
            reply = {"error": f"over {characters // 2**20} MB of text"}
        replies.write(json.dumps(reply, ensure_ascii=False).encode(errors="replace") + b"\n")
        replies.flush()
        del file, reply


def _listen(requests: "queue.SimpleQueue[Any]") -> None:
    """Ends this process and any tesseract as soon as the parent has gone, even in mid-file."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        kill_with_children(os.getpid())


def kill_with_children(pid: int) -> None:
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        for member in [*process.children(recursive=True), process]:
            with suppress(psutil.Error):
                member.kill()


def _answer(file: str | bytes, format_name: str, ocr: bool) -> Reply:
    try:
        if format_name == "pdf":
            return _pdf(file, ocr)
        if isinstance(file, str):
            with open(file, "rb") as stream:
                file = stream.read()
        return {"text": _tesseract(file)} if format_name == "image" else _office(file)
    except _RefusedError as error:
        return {"error": str(error)}
    except ImportError as error:
        return {"error": f"needs the package {error.name}; install textknn again"}
    except BaseException:  # A panic in a Rust parser is not an Exception.
        return {"error": DAMAGED}


def _pdf(file: str | bytes, ocr: bool) -> Reply:
    import pypdfium2 as pdfium

    try:
        document = pdfium.PdfDocument(file)
    except pdfium.PdfiumError as error:
        locked = (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY)
        raise _RefusedError(ENCRYPTED if error.err_code in locked else DAMAGED) from None
    texts = []
    has_scans = False
    with closing(document):
        for page in document:
            with closing(page):
                text = _SOFT_HYPHEN.sub("", page.get_textpage().get_text_range()).strip()
                if _is_scanned(page, text):
                    has_scans = True
                    text = _tesseract(_rendered(page)) if ocr else text
            texts.append(text)
    reply = {"text": "\n\n".join(filter(None, texts))}
    if has_scans and not ocr:
        if not reply["text"]:
            raise _RefusedError("a scan, which `ocr=True` would read")
        reply["note"] = "some pages are scans, which `ocr=True` would read"
    return reply


def _is_scanned(page: Any, text: str) -> bool:
    from pypdfium2 import raw

    if len(text) > _STAMP_CHARACTERS:
        return False
    if not text:
        # Anything drawn counts, because some programs print letters as outlines.
        return raw.FPDFPage_CountObjects(page) > 0
    width, height = page.get_size()
    boxes = (image.get_bounds() for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    return 2 * sum((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in boxes) > width * height


def _rendered(page: Any) -> bytes:
    """The page as a grey image in PGM format, which needs no imaging library."""
    width, height = page.get_size()
    scale = min(_OCR_DOTS_PER_POINT, (_OCR_MAX_PIXELS / (width * height)) ** 0.5)
    with closing(page.render(scale, grayscale=True)) as bitmap:
        return b"P5 %d %d 255\n" % (bitmap.stride, bitmap.height) + bytes(bitmap.buffer)


def _tesseract(image: bytes) -> str:
    languages = os.environ.get("TEXTKNN_OCR_LANGUAGES", "eng")
    try:
        done = subprocess.run(
            ["tesseract", "stdin", "stdout", "-l", languages],
            input=image,
            capture_output=True,
            env=os.environ | {"OMP_THREAD_LIMIT": "1"},
            check=False,
        )
    except FileNotFoundError:
        raise _RefusedError("a scan, and the tesseract program is not installed") from None
    if b"Failed loading language" in done.stderr:
        raise _RefusedError(f"a scan, and tesseract lacks the language data for {languages}")
    done.check_returncode()
    return done.stdout.decode(errors="replace").replace("\f", "\n").strip()


def _office(data: bytes) -> Reply:
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        import olefile

        with olefile.OleFileIO(io.BytesIO(data)) as compound:
            if compound.exists("EncryptedPackage"):
                raise _RefusedError(ENCRYPTED)
            if compound.exists("__properties_version1.0"):
                return {"mail": _outlook_as_mime(data)}
    import anydoc

    try:
        # Unlike `to_markdown`, this call has no option that uploads the file.
        document = anydoc.to_document(data)
    except anydoc.EncryptedError:
        raise _RefusedError(ENCRYPTED) from None
    except anydoc.ResourceLimitError:
        raise _RefusedError("too large when unpacked") from None
    except anydoc.UnsupportedError:
        raise _RefusedError("damaged, or not a kind of document that textknn reads") from None
    blocks = document.blocks + [block for note in document.notes for block in note.blocks]
    return {"text": "\n".join(filter(None, map(str.strip, _paragraphs(blocks))))}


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


def _outlook_as_mime(data: bytes) -> str:
    """An Outlook message as ordinary mail, so that it gets the same text as its .eml would."""
    from email.header import Header
    from email.mime.application import MIMEApplication
    from email.mime.multipart import MIMEMultipart
    from email.mime.text import MIMEText

    from oxmsg import Message

    outlook = Message.load(data)
    message = MIMEMultipart()
    received = outlook.message_headers.get("Received")
    headers = {"Subject": outlook.subject, "From": outlook.sender, "Received": received}
    for name, value in headers.items():
        if value := " ".join(str(value or "").split()):
            message[name] = value if value.isascii() else Header(value, "utf-8").encode()
    html = None
    with suppress(UnicodeError, LookupError):
        html = outlook.html_body
    message.attach(MIMEText(html or outlook.body or "", "html" if html else "plain", "utf-8"))
    for attachment in outlook.attachments:
        part = MIMEApplication(attachment.file_bytes or b"")
        part.add_header("Content-Disposition", "attachment", filename=attachment.file_name or "")
        message.attach(part)
    return message.as_string()


if __name__ == "__main__":
    main()
