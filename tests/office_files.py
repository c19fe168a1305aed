"""Writes small PDF, office and Outlook files, for the tests and the benchmark."""

import io
import struct
import textwrap
import zipfile
import zlib
from html import escape

_OOXML = "http://schemas.openxmlformats.org"
_RELATIONS = f"{_OOXML}/officeDocument/2006/relationships"
_ODF = "urn:oasis:names:tc:opendocument:xmlns"
_FONT = b"/Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>>>"
_LINES_A_PAGE = 50


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _stream(data, keys=b""):
    data = zlib.compress(data)
    return b"<<%b/Filter/FlateDecode/Length %d>>stream\n%b\nendstream" % (keys, len(data), data)


def pdf_of_pages(contents, xobjects=(), trailer=b"", catalog=b"", page_keys=b"", font=_FONT):
    """Each page is a content stream, which may draw the `xobjects` as /X0, /X1 and so on.

    Those are the objects from number 4 on, so the further keys can refer to them too.
    """
    first = 4 + len(xobjects)
    kids = b" ".join(b"%d 0 R" % (first + 2 * n) for n in range(len(contents)))
    named = b"".join(b"/X%d %d 0 R" % (n, 4 + n) for n in range(len(xobjects)))
    objects = [
        b"<</Type/Catalog/Pages 2 0 R%b>>" % catalog,
        b"<</Type/Pages/Kids[%b]/Count %d>>" % (kids, len(contents)),
        b"<<%b/XObject<<%b>>>>" % (font, named),
        *xobjects,
    ]
    page = b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Resources 3 0 R/Contents %d 0 R%b>>"
    for content in contents:
        objects += [page % (len(objects) + 2, page_keys), _stream(content)]
    data, offsets = b"%PDF-1.4\n", b"0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        offsets += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%b\nendobj\n" % (number, body)
    size = len(objects) + 1
    end = b"xref\n0 %d\n%btrailer<</Size %d/Root 1 0 R%b>>\nstartxref\n%d\n%%%%EOF\n"
    return data + end % (size, offsets, size, trailer, len(data))


def printed(lines):
    shown = (b"<%b>'" % line.encode("cp1252", "replace").hex().encode() for line in lines)
    return b"BT /F 11 Tf 14 TL 50 760 Td %b ET" % b"\n".join(shown)


def pdf(text):
    lines = [part for line in text.split("\n") for part in textwrap.wrap(line, 85)] or [""]
    starts = range(0, len(lines), _LINES_A_PAGE)
    return pdf_of_pages([printed(lines[start : start + _LINES_A_PAGE]) for start in starts])


def encrypted_pdf():
    keys = b"/O<%b>/U<%b>" % (b"11" * 32, b"22" * 32)
    trailer = b"/ID[<00><00>]/Encrypt<</Filter/Standard/V 1/R 2/P -4%b>>" % keys
    return pdf_of_pages([printed(["secret"])], trailer=trailer)


def endless_pdf():
    """Forms that each draw the next ten times: a billion objects from two kilobytes."""
    keys = b"/Subtype/Form/BBox[0 0 9 9]/Resources 3 0 R"
    forms = [_stream(b"/X%d Do " % (n + 1) * 10, keys) for n in range(9)]
    return pdf_of_pages([b"/X0 Do"], [*forms, _stream(printed(["x"]), keys)])


def picture(text):
    import pypdfium2

    return pypdfium2.PdfDocument(pdf(text))[0].render(2, grayscale=True).to_pil()


def image_object(image):
    keys = b"/Subtype/Image/Width %d/Height %d/ColorSpace/DeviceGray/BitsPerComponent 8"
    return _stream(image.tobytes(), keys % image.size)


def form_object(content):
    return _stream(content, b"/Subtype/Form/BBox[0 0 612 792]/Resources 3 0 R")


WHOLE_PAGE = b"q 612 0 0 792 0 0 cm /X0 Do Q "


def scanned_pdf(text, *other_pages):
    pages = [WHOLE_PAGE, *(printed([page]) for page in other_pages)]
    return pdf_of_pages(pages, [image_object(picture(text))])


def _each_line(text, template):
    lines = ("".join(c if c.isprintable() else " " for c in line) for line in text.split("\n"))
    return "".join(template.format(escape(line)) for line in lines)


def _relations(*targets):
    rows = "".join(
        f'<Relationship Id="r{n}" Type="{_RELATIONS}/{kind}" Target="{target}"{more}/>'
        for n, (kind, target, more) in enumerate(targets)
    )
    return f'<Relationships xmlns="{_OOXML}/package/2006/relationships">{rows}</Relationships>'


def _ooxml(main, content_type, parts):
    types = (
        f'<Types xmlns="{_OOXML}/package/2006/content-types"><Default Extension="rels" '
        'ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        f'<Override PartName="/{main}" ContentType="application/vnd.openxmlformats-'
        f'officedocument.{content_type}.main+xml"/></Types>'
    )
    top = {"[Content_Types].xml": types, "_rels/.rels": _relations(("officeDocument", main, ""))}
    return zipped(top | parts)


def docx_of_markup(body, header="", footer=""):
    link = ("hyperlink", "https://example.org/target", ' TargetMode="External"')
    names = f'xmlns:w="{_OOXML}/wordprocessingml/2006/main" xmlns:r="{_RELATIONS}"'
    parts, relations = {}, [link]
    if header or footer:
        parts["word/header1.xml"] = f"<w:hdr {names}>{header}</w:hdr>"
        parts["word/footer1.xml"] = f"<w:ftr {names}>{footer}</w:ftr>"
        relations += ("header", "header1.xml", ""), ("footer", "footer1.xml", "")
        body += (
            '<w:sectPr><w:headerReference w:type="default" r:id="r1"/>'
            '<w:footerReference w:type="default" r:id="r2"/></w:sectPr>'
        )
    parts["word/document.xml"] = f"<w:document {names}><w:body>{body}</w:body></w:document>"
    parts["word/_rels/document.xml.rels"] = _relations(*relations)
    return _ooxml("word/document.xml", "wordprocessingml.document", parts)


def docx(text):
    return docx_of_markup(_each_line(text, "<w:p><w:r><w:t>{}</w:t></w:r></w:p>"))


def pptx(text):
    names = (
        f'xmlns:p="{_OOXML}/presentationml/2006/main" xmlns:r="{_RELATIONS}" '
        f'xmlns:a="{_OOXML}/drawingml/2006/main"'
    )
    slides = '<p:sldIdLst><p:sldId id="256" r:id="r0"/></p:sldIdLst>'
    lines = _each_line(text, "<a:p><a:r><a:t>{}</a:t></a:r></a:p>")
    shapes = f"<p:cSld><p:spTree><p:sp><p:txBody>{lines}</p:txBody></p:sp></p:spTree></p:cSld>"
    parts = {
        "ppt/presentation.xml": f"<p:presentation {names}>{slides}</p:presentation>",
        "ppt/_rels/presentation.xml.rels": _relations(("slide", "slides/slide1.xml", "")),
        "ppt/slides/slide1.xml": f"<p:sld {names}>{shapes}</p:sld>",
    }
    return _ooxml("ppt/presentation.xml", "presentationml.presentation", parts)


def open_document(kind, template, text="", styles="", master_page=""):
    spaces = {name: name for name in ("office", "text", "style", "table")} | {"draw": "drawing"}
    names = " ".join(f'xmlns:{prefix}="{_ODF}:{name}:1.0"' for prefix, name in spaces.items())
    body = template.format(_each_line(text, "<text:p>{}</text:p>"))
    return zipped(
        {
            "mimetype": f"application/vnd.oasis.opendocument.{kind}",
            "META-INF/manifest.xml": f'<manifest xmlns="{_ODF}:manifest:1.0"/>',
            "styles.xml": f"<office:document-styles {names}><office:master-styles>"
            f"<style:master-page>{master_page}</style:master-page></office:master-styles>"
            "</office:document-styles>",
            "content.xml": f"<office:document-content {names}><office:automatic-styles>{styles}"
            f"</office:automatic-styles><office:body><office:{kind}>{body}</office:{kind}>"
            "</office:body></office:document-content>",
        }
    )


def odt(text):
    return open_document("text", "{}", text)


def odp(text):
    page = "<draw:page><draw:frame><draw:text-box>{}</draw:text-box></draw:frame></draw:page>"
    return open_document("presentation", page, text)


def rtf(text):
    plain = {ord("\n"): "\\par\n", **{ord(c): "\\" + c for c in "\\{}"}}
    body = "".join(c if c.isascii() else f"\\u{ord(c)}?" for c in text.translate(plain))
    return b"{\\rtf1\\ansi{\\fonttbl{\\f0 Helvetica;}}\\f0 %b\\par}" % body.encode()


def epub(text):
    return zipped(
        {
            "mimetype": "application/epub+zip",
            "META-INF/container.xml": '<container xmlns="urn:oasis:names:tc:opendocument:xmlns:'
            'container"><rootfiles><rootfile full-path="book.opf"/></rootfiles></container>',
            "book.opf": '<package xmlns="http://www.idpf.org/2007/opf"><manifest><item id="a" '
            'href="a.xhtml" media-type="application/xhtml+xml"/></manifest><spine>'
            '<itemref idref="a"/></spine></package>',
            "a.xhtml": '<html xmlns="http://www.w3.org/1999/xhtml"><body>'
            f"{_each_line(text, '<p>{}</p>')}</body></html>",
        }
    )


def compound_file(tree):
    """Microsoft's container for .doc and .msg. `tree` maps names to short streams or to trees."""
    end, free = -2, -1
    entries, small, small_chain = [], bytearray(), []

    def chain_of(start, size, unit):
        return [*range(start + 1, start - (-size // unit)), end] if size else []

    def add(name, item, kind):
        entries.append(entry := [name, kind, free, free, end, 0])  # right, child, start, size
        if isinstance(item, dict):
            link = (entry, 3)
            for child in sorted(item, key=lambda name: (len(name), name.upper())):
                link[0][link[1]] = len(entries)
                link = (add(child, item[child], 1 if isinstance(item[child], dict) else 2), 2)
        elif item:
            entry[4:] = len(small_chain), len(item)
            small_chain.extend(chain_of(len(small_chain), len(item), 64))
            small.extend(item + bytes(-len(item) % 64))
        return entry

    def table(numbers):
        return struct.pack("<128i", *numbers, *[free] * (128 - len(numbers)))

    # Sector 0 is the allocation table and 1 that of the short streams, which come next.
    root = add("Root Entry", tree, 5)
    root[4:] = 2, len(small)
    small += bytes(-len(small) % 512)
    directory = b"".join(
        struct.pack(
            "<64sHBBiii36xiQ", name.encode("utf-16-le"), 2 * len(name) + 2, kind, 1, free, *rest
        )
        for name, kind, *rest in entries
    )
    directory += bytes(-len(directory) % 512)
    start = 2 + len(small) // 512
    sectors = [-3, end, *chain_of(2, len(small), 512), *chain_of(start, len(directory), 512)]
    fields = 62, 3, 0xFFFE, 9, 6, 1, start, 0, 4096, 1, 1, end, 0, 0, *[free] * 108
    header = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + struct.pack("<16x5H10x117i", *fields)
    return header + table(sectors) + table(small_chain) + small + directory


def doc(text, margins=""):
    body = text.replace("\n", "\r") + "\r"
    text = body + margins
    pieces = struct.pack("<BI2IHIH", 2, 16, 0, len(text), 0, 1024, 0)
    header = bytearray(1024)
    for offset, code, *values in [
        (0, "<2H", 0xA5EC, 0xC1),
        (10, "<H", 0x1204),
        (32, "<H28xH12xI4xI", 14, 22, len(body), len(margins)),
        (152, "<H", 93),
        (418, "<2I", 0, len(pieces)),
    ]:
        struct.pack_into(code, header, offset, *values)
    return compound_file({"WordDocument": header + text.encode("utf-16-le"), "1Table": pieces})


def outlook_properties(header_bytes, values):
    """A value is a number, a string, bytes, or a bytearray for a string in a code page."""
    streams, table = {}, bytes(header_bytes)
    for number, value in values.items():
        kind = {int: 3, str: 0x1F, bytes: 0x102, bytearray: 0x1E}[type(value)]
        if kind != 3:
            data = value.encode("utf-16-le") if kind == 0x1F else value
            streams[f"__substg1.0_{number:04X}{kind:04X}"], value = data, len(data)
        table += struct.pack("<2H2I4x", kind, number, 6, value)
    return streams | {"__properties_version1.0": table}


def msg_of(values, *attachments):
    """Each attachment is a tree, as `outlook_properties` makes it."""
    folders = {f"__attach_version1.0_#{n:08X}": tree for n, tree in enumerate(attachments)}
    return compound_file(outlook_properties(32, values) | folders)


def msg(text, subject="", sender="", attachment=None):
    """`attachment` is a file's name and bytes."""
    attached = [{0x3705: 1, 0x3707: attachment[0], 0x3701: attachment[1]}] if attachment else []
    values = {0x37: subject, 0x1000: text, 0x42: sender}
    return msg_of(values, *(outlook_properties(8, one) for one in attached))


WRITERS = {write.__name__: write for write in (pdf, doc, docx, pptx, odt, odp, rtf, epub, msg)}
