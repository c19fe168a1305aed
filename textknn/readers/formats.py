"""Tells what a file is, and hands it to the reader for that."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable
from importlib import import_module

from textknn.readers.content import Content, unix_line_ends
from textknn.readers.context import Batches, ReadContext, UnlabelledError, UnsupportedError
from textknn.readers.layout import LABEL_UNKNOWN

# Imported on use, so that classifying one text file loads no other reader.
_READERS = {
    "text": ("documents.plain", "read_text"),
    "html": ("documents.plain", "read_html"),
    "csv": ("tables.delimited", "read_csv"),
    "tsv": ("tables.delimited", "read_tsv"),
    "jsonl": ("tables.json_rows", "read_json"),
    "json": ("tables.json_rows", "read_json"),
    "fasttext": ("documents.plain", "read_fasttext"),
    "xlsx": ("tables.workbook", "read_workbook"),
    "parquet": ("tables.parquet", "read_parquet"),
    "sqlite": ("tables.sqlite", "read_sqlite"),
    "mail": ("documents.mail", "read_message"),
    "mbox": ("documents.mail", "read_mbox"),
    "zip": ("containers.archives", "read_zip"),
    "tar": ("containers.archives", "read_tar"),
    "table": ("tables.delimited", "read_unannounced_table"),
}
FORMATS = tuple(name for name in _READERS if name not in ("zip", "tar", "table", "sqlite"))
_WITHOUT_LABELS = ("text", "html", "mail", "mbox")

_EXTENSIONS = {
    **dict.fromkeys(["csv", "tsv", "psv", "tab"], "csv"),
    **dict.fromkeys(["json", "jsonl", "ndjson"], "json"),
    **dict.fromkeys(["html", "htm", "xhtml"], "html"),
    **dict.fromkeys(["xlsx", "xlsm", "xlsb", "xls", "ods"], "xlsx"),
    "parquet": "parquet",
    **dict.fromkeys(["eml", "emlx"], "mail"),
    "mbox": "mbox",
}
_COMPRESSED_SUFFIX = re.compile(r"(?:\.(?:gz|bz2|xz))+\Z", re.IGNORECASE)
_COMPRESSIONS = ("gzip", "bz2", "lzma")
_SIGNATURE = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P))|(?P<lzma>\xfd7zXZ\0)"
    rb"|(?P<zip>PK\x03\x04|PK\x05\x06)|(?P<parquet>PAR1\x15)|(?P<pdf>%PDF-\d)|(?P<rtf>\{\\rtf)"
    rb"|(?P<postscript>%!PS)|(?P<office>\xd0\xcf\x11\xe0)|(?P<sqlite>SQLite format 3\0)"
    rb"|(?P<packed>7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd)"
)
_UNSUPPORTED = {
    "pdf": ("a PDF file", "extract its text first, for example with pdftotext"),
    "rtf": ("an RTF document",),
    "postscript": ("a PostScript file",),
    "office": ("a Word or other Office document",),
    "sqlite": ("an SQLite database", "give an index after --db, or else export the rows as CSV"),
    "packed": ("a 7z, RAR or Zstandard archive", "unpack it first"),
}

_HTML = re.compile(
    rb"\s*(?:<\?xml[^>]*>\s*)?(?:<!--[^>]*>\s*)*<(?:!doctype\s+html|html[\s>])", re.IGNORECASE
)
_JSON = re.compile(rb'\s*(?:\[\s*)?\{\s*"[^"\n]*"\s*:')
_FASTTEXT = re.compile(rb"(?<!\S)__label__\S")

# A line that starts a message in an mbox. Prose can begin with "From " too, hence the rest.
ENVELOPE = rb"From (?:\S+ *|[^\n]{0,300}\d:\d\d[^\n]{0,80})\n(?=[!-9;-~]+:)"
# Apple Mail's .emlx puts a count of bytes before the message, and a property list after it.
EMLX_COUNT = re.compile(rb"\d{1,10} *(?:\r\n?|\n)")
_HEADERS = re.compile(rb"(?:[!-9;-~]+:.*(?:\n|\Z)(?:[ \t].*\n)*)+")
_MAIL_START = re.compile(rb"From |[!-9;-~]{1,80}:")
_TRANSPORT_HEADER = re.compile(
    rb"^(?:received: *(?:from|by|\()|return-path:|delivered-to:|message-id: *<|mime-version:"
    rb"|content-type: *\w+/|x-textknn:)",
    re.IGNORECASE | re.MULTILINE,
)
_SENDER = re.compile(rb"^from:.*@", re.IGNORECASE | re.MULTILINE)
_USENET_HEADER = re.compile(rb"^(?:lines|newsgroups|organization):", re.IGNORECASE | re.MULTILINE)


def extension(file: str) -> str:
    _, dot, last = file.rpartition(".")
    return last.lower() if dot else ""


def recognise(file: str, head: bytes) -> str:
    """The format of a file, from its name and first bytes. Cheap for plain text."""
    named = _EXTENSIONS.get(extension(file))
    if signature := _SIGNATURE.match(head):
        kind = str(signature.lastgroup)
        return "xlsx" if named == "xlsx" and kind in ("zip", "office") else kind
    if head[257:263] in (b"ustar\0", b"ustar ") and 0 in head[:257]:
        return "tar"
    if named:
        return named
    head = head.removeprefix(BOM_UTF8)
    start = count.end() if (count := EMLX_COUNT.match(head)) else 0
    if _MAIL_START.match(head, start):
        return _mail_format(unix_line_ends(head[start:]))
    return "html" if _HTML.match(head) else "text"


def _mail_format(head: bytes) -> str:
    if re.match(ENVELOPE, head):
        return "mbox"
    headers = _HEADERS.match(head)
    if headers is None:
        return "text"
    block = headers.group()
    # A memo or a news article also starts with "Subject:", and all of its head is worth keeping.
    if _TRANSPORT_HEADER.search(block) or (
        _SENDER.search(block) and not _USENET_HEADER.search(block)
    ):
        return "mail"
    return "text"


def _rows_format(head: bytes, context: ReadContext) -> str:
    """The format of a file that looks like text, but might be meant as many documents."""
    head = unix_line_ends(head.removeprefix(BOM_UTF8))
    options = context.options
    is_plain = options.lines or (extension(context.file) == "txt" and not context.needs_labels)
    if _JSON.match(head) and not is_plain:
        return "json"
    lines = head.strip().split(b"\n", 20)[:20]
    if 2 * sum(bool(_FASTTEXT.search(line)) for line in lines) > sum(map(bool, lines)):
        return "fasttext"
    if options.text_columns or options.label_column or options.id_column:
        return "csv"
    if context.needs_labels and not context.in_folder:
        return "table"
    if len(lines) > 2 and not options.lines and all(b"\t" in line.strip() for line in lines[:-1]):
        context.note("this looks like a table; --format tsv reads it as one")
    return "text"


def read_content(content: Content, context: ReadContext, kind: str | None = None) -> Batches:
    """Reads one file of any format. `kind` is what its place says that it is."""
    found = recognise(context.file, content.head)
    while found in _COMPRESSIONS:
        content = content.decompressed(found)
        found = recognise(_COMPRESSED_SUFFIX.sub("", context.file), content.head)
    asked = context.options.format or kind
    if asked == "xlsx" and found in ("zip", "office"):
        found = asked
    if found in _UNSUPPORTED:
        raise UnsupportedError(context.file, *_UNSUPPORTED[found])
    if asked and found not in ("zip", "tar"):
        found = asked
    elif found == "text" and (context.needs_labels or not context.in_folder):
        found = _rows_format(content.head, context)
    elif found in _WITHOUT_LABELS and context.options.lines:
        found = "text"
    if context.needs_labels and found in _WITHOUT_LABELS:
        raise UnlabelledError(context.file)
    yield from reader_of(found)(content, context)


def reader_of(kind: str) -> Callable[[Content, ReadContext], Batches]:
    module, function = _READERS[kind]
    return getattr(import_module(f"{__package__}.{module}"), function)


def read_listed(content: Content, context: ReadContext, kind: str | None) -> Batches:
    """Reads a file of a folder or an archive, where one of the wrong kind is only skipped."""
    try:
        yield from read_content(content, context, kind)
    except UnsupportedError as error:
        context.skip(error.kind)
    except UnlabelledError:
        context.skip(LABEL_UNKNOWN)
