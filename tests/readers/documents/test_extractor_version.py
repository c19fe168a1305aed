"""An index extracts a file again only when `EXTRACTOR_VERSION` changes, so texts must not."""

import office_files as files
import test_pdf
import test_what_is_shown
import xxhash
from reading import write
from test_office import TEXT, mail_with

from textknn.readers import read, stamps

# If a change to the readers alters this hash, raise EXTRACTOR_VERSION and add a line. Never edit a
# line. A library's upgrade extracts files again by itself, but a new line does no harm then either.
TEXTS_OF_VERSION = {
    1: "c1c8bf72edf6891d",
}


def samples():
    yield from (writer(TEXT) for writer in files.WRITERS.values())
    yield from test_what_is_shown.LETTERS.values()
    yield from test_what_is_shown.WORD_FILES.values()
    yield from map(files.msg_of, test_what_is_shown.MESSAGES.values())
    yield from map(test_pdf.over_a_picture, test_pdf.SCANS.values())
    spaced = test_pdf.glyph_by_glyph("FINAL NOTICE", 300)
    yield files.pdf_of_pages([b"BT /F 9 Tf 9 9 Td %b ET" % spaced, files.printed(["in-", "to"])])
    page = b"<html><title>Bill</title><p>Pay <a href='//example.org'>here</a><p hidden>never"
    yield page
    yield b"<?xml version='1.0'?><a b='c'>Roof<d>repair</d></a>"
    yield b"Subject: [SPAM] Bill\nReceived: from a.example.org\nContent-Type: text/html\n\n" + page
    yield mail_with({"a.pdf": files.pdf(TEXT), "b.html": page, "c.txt": b"notes"})


def test_the_texts_change_only_with_the_version(tmp_path):
    write(tmp_path, {f"{number:02}": data for number, data in enumerate(samples())})
    found = [document.text for document in read(tmp_path, labelled=False, attachments=True)]
    assert (
        xxhash.xxh3_64_hexdigest(ascii(found).encode())
        == TEXTS_OF_VERSION[stamps.EXTRACTOR_VERSION]
    )


def test_a_new_version_changes_the_stamps_of_extracted_files(monkeypatch):
    def versions():
        return [stamps.version_of.__wrapped__(kind) for kind in ("text", "html", "mail", "pdf")]

    monkeypatch.setattr(stamps, "_versions", stamps._versions.__wrapped__)  # without its cache
    before = versions()
    monkeypatch.setattr(stamps, "EXTRACTOR_VERSION", stamps.EXTRACTOR_VERSION + 1)
    assert [a == b for a, b in zip(before, versions(), strict=True)] == [True, False, False, False]
