"""The table of formats, and how a file's name and first bytes tell its format."""

import re
from codecs import BOM_UTF8
from typing import Literal, NamedTuple

from textknn.readers.content import unix_line_ends


class Format(NamedTuple):
    """One row of the table of formats.

    Attributes:
        kind: A "table" has labels of its own. A "text" has none, and can also be read by lines.
            A "document" is a binary file whose text a worker process extracts.
        reader: The `module:function` in this package that reads it, imported on first use so that
            a run loads only the libraries it needs. For a compression, the function that opens it.
        signature: A pattern for its first bytes. It overrules the file's extension.
        zip_member: A member that marks a zip file as this format.
        refusal: For an unsupported format, what to call it and what the user can do.
    """

    name: str
    kind: Literal["text", "table", "document", "archive", "compression", "unsupported"]
    reader: str = ""
    extensions: str = ""
    signature: bytes = b""
    zip_member: str = ""
    refusal: tuple[str, ...] = ()


_OFFICE = "documents.office:read_office"
_WORKBOOK = "tables.workbook:read_workbook"
_TAR = rb"(?=.{0,256}\0).{257}ustar[\0 ]"
# PNG, JPEG, TIFF, GIF, WebP and BMP.
_PICTURE = rb"\x89PNG\r\n|\xff\xd8\xff|II\*\0|MM\0\*|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0.{3}\0"
_EXCEL_2003 = rb".{0,400}?<(?:\w+:)?Workbook\s[^>]*urn:schemas-microsoft-com:office:spreadsheet"
_EXPORT = "export it as PDF or as a Word file"
_ARFF = rb"(?:\xef\xbb\xbf)?\s*+(?:%[^\r\n]*+\s*+)*+@(?i:relation)\s"
_TABLE = (
    Format("text", "text", "documents.plain:read_text"),
    Format("html", "text", "documents.plain:read_html", "html htm xhtml"),
    Format("xml", "text", "documents.plain:read_xml", "xml"),
    Format("csv", "table", "tables.delimited:read_csv", "csv tsv psv tab"),
    Format("tsv", "table", "tables.delimited:read_tsv"),
    Format("jsonl", "table", "tables.json_rows:read_json"),
    Format("json", "table", "tables.json_rows:read_json", "json jsonl ndjson"),
    Format("fasttext", "table", "documents.plain:read_fasttext"),
    Format("xlsx", "table", _WORKBOOK, "xlsx xlsm xlsb xls ods", zip_member="xl/workbook.xml"),
    Format("parquet", "table", "tables.parquet:read_parquet", "parquet", rb"PAR1\x15"),
    Format("sqlite", "table", "tables.sqlite:read_sqlite", "", rb"SQLite format 3\0"),
    Format("arff", "table", "tables.arff:read_arff", "arff", _ARFF),
    Format("mail", "text", "documents.mailbox:read_message", "eml emlx"),
    Format("mbox", "text", "documents.mailbox:read_mbox", "mbox"),
    Format("zip", "archive", "containers.archives:read_zip", "", rb"PK\x03\x04|PK\x05\x06"),
    Format("tar", "archive", "containers.archives:read_tar", "", _TAR),
    Format("gzip", "compression", "gzip:open", "", rb"\x1f\x8b\x08"),
    Format("bzip2", "compression", "bz2:open", "", rb"BZh[1-9](?:1AY&SY|\x17rE8P)"),
    Format("xz", "compression", "lzma:open", "", rb"\xfd7zXZ\0"),
    Format("pdf", "document", "documents.office:read_pdf", "pdf", rb"%PDF-\d"),
    # These three go by content alone, since plain text and HTML are often saved under their names.
    Format("rtf", "document", _OFFICE, "", rb"\{\\rtf"),
    Format("doc", "document", _OFFICE, "", rb"\xd0\xcf\x11\xe0"),  # also .ppt
    Format("msg", "document", _OFFICE),
    Format("docx", "document", _OFFICE, "docx docm dotx", zip_member="word/document.xml"),
    Format("pptx", "document", _OFFICE, "pptx pptm ppsx", zip_member="ppt/presentation.xml"),
    Format("odt", "document", _OFFICE, "odt odp", zip_member="META-INF/manifest.xml"),
    Format("epub", "document", _OFFICE, "epub", zip_member="META-INF/container.xml"),
    Format("image", "document", "documents.office:read_image", "", _PICTURE),
    Format("postscript", "unsupported", signature=rb"%!PS", refusal=("a PostScript file",)),
    Format(
        "shortcut",
        "unsupported",
        extensions="gdoc gsheet gslides gdraw gform gmap gsite gscript gjam url webloc lnk",
        refusal=("a shortcut to a document that lies elsewhere", "download or copy the document"),
    ),
    Format(
        "iwork",
        "unsupported",
        extensions="pages numbers",
        zip_member="Index/Document.iwa",
        refusal=("an Apple Pages, Numbers or Keynote file", _EXPORT),
    ),
    # Word, Excel and PowerPoint files have this member too, but their rows come first.
    Format(
        "package",
        "unsupported",
        zip_member="[Content_Types].xml",
        refusal=("an XPS, Visio or similar file", _EXPORT),
    ),
    Format(
        "heif",
        "unsupported",
        signature=rb"\0\0\0.ftyp(?:hei[cx]|mif1|avif)",
        refusal=("a HEIC or AVIF picture", "save it as JPEG"),
    ),
    Format("djvu", "unsupported", signature=rb"AT&TFORM", refusal=("a DjVu file",)),
    Format(
        "packed",
        "unsupported",
        signature=rb"7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd",
        refusal=("a 7z, RAR or Zstandard archive", "unpack it first"),
    ),
)
BY_NAME = {row.name: row for row in _TABLE}
FORMATS = tuple(row.name for row in _TABLE if row.kind in ("text", "table", "document"))
_BY_EXTENSION = {extension: row for row in _TABLE for extension in row.extensions.split()}
_SIGNATURE = re.compile(
    b"|".join(
        b"(?P<%b>%b)" % (row.name.encode(), row.signature) for row in _TABLE if row.signature
    ),
    re.DOTALL,
)

_HTML = re.compile(
    rb"\s*(?:<\?xml[^>]*>\s*)?(?:<!--[^>]*>\s*)*<(?:!doctype\s+html|html[\s>])", re.IGNORECASE
)
# The line that starts a message in an mbox. Prose can begin with "From " too, so this also
# requires a lone address or a time, and a header on the next line.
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


def by_extension(file: str) -> Format | None:
    _, dot, extension = file.rpartition(".")
    return _BY_EXTENSION.get(extension.lower()) if dot else None


def recognise(file: str, head: bytes) -> Format:
    """The format of a file, from its name and first bytes. Cheap for plain text."""
    named = by_extension(file)
    if signature := _SIGNATURE.match(head):
        # An Office file is a zip file, or else a compound file as .doc is.
        if named and named.zip_member and signature.lastgroup in ("zip", "doc"):
            return named
        return BY_NAME[str(signature.lastgroup)]
    if named and named.name != "xml":
        return named
    head = head.removeprefix(BOM_UTF8)
    if named or head.startswith(b"<?xml"):
        is_workbook = re.match(_EXCEL_2003, head, re.DOTALL)
        return BY_NAME["xlsx" if is_workbook else "html" if _HTML.match(head) else "xml"]
    start = count.end() if (count := EMLX_COUNT.match(head)) else 0
    if _MAIL_START.match(head, start):
        return BY_NAME[_mail_or_text(unix_line_ends(head[start:]))]
    return BY_NAME["html" if _HTML.match(head) else "text"]


def _mail_or_text(head: bytes) -> str:
    if re.match(ENVELOPE, head):
        return "mbox"
    block = headers.group() if (headers := _HEADERS.match(head)) else b""
    # A memo or a news article also starts with "Subject:". Read as text, it keeps every header.
    has_sender = _SENDER.search(block) and not _USENET_HEADER.search(block)
    return "mail" if has_sender or _TRANSPORT_HEADER.search(block) else "text"
