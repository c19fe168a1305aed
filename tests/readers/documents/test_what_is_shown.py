"""The parts of Word, Outlook and XML files that a parser easily misses, or should leave out."""

import base64
import struct
import subprocess

import office_files as files
import pytest
from programs import program
from reading import texts, write

from textknn.readers import read

RUN = "<w:r><w:t>{}</w:t></w:r>".format
PARAGRAPH = "<w:p><w:r><w:t>{}</w:t></w:r></w:p>".format
LETTERS = {
    "docx": files.docx_of_markup(*map(PARAGRAPH, ["Dear Ann", "Hill Farm", "Since 1900"])),
    "doc": files.doc("Dear Ann", margins="Hill Farm\rSince 1900\r"),
    "odt": files.open_document(
        "text",
        "{}",
        "Dear Ann",
        master_page="<style:header><text:p>Hill<text:s/><text:span>Farm</text:span></text:p>"
        '</style:header><style:header-left style:display="false"><text:p>unused</text:p>'
        "</style:header-left><style:footer><text:p>Since 1900</text:p></style:footer>",
    ),
    "rtf": rb"{\rtf1\ansi\headery720{\headerf\pard Hill Farm\par}{\footer Since 1900\par}Dear Ann}",
}


@pytest.mark.parametrize("kind", LETTERS)
def test_the_letterhead_and_footer_are_read(tmp_path, kind):
    (text,) = texts(write(tmp_path, {f"a.{kind}": LETTERS[kind]}))
    assert sorted(text.split("\n")) == ["Dear Ann", "Hill Farm", "Since 1900"]


WORD_FILES = {
    "Pay by May.": rb"{\rtf1 Pay by {\b\deleted\revauthdel1 April}{\revised May}{\deleted0 .}}",
    "Pay by June": files.docx_of_markup(
        f"<w:p>{RUN('Pay by&#160;')}<w:del><w:r><w:delText>May</w:delText></w:r></w:del>"
        f"<w:ins>{RUN('June')}</w:ins></w:p>"
    ),
    "家賃の通知": files.docx_of_markup(
        f"<w:p><w:r><w:ruby><w:rt>{RUN('やちん')}</w:rt><w:rubyBase>{RUN('家賃')}</w:rubyBase>"
        f"</w:ruby></w:r>{RUN('の通知')}</w:p>"
    ),
    "in a control": files.docx_of_markup(
        f"<w:tbl><w:sdt><w:sdtContent><w:tr><w:tc>{PARAGRAPH('in a control')}</w:tc></w:tr>"
        "</w:sdtContent></w:sdt></w:tbl>"
    ),
}


def test_tracked_changes_ruby_and_content_controls(tmp_path):
    write(tmp_path, {str(number): data for number, data in enumerate(WORD_FILES.values())})
    assert [" ".join(text.split()) for text in texts(tmp_path)] == list(WORD_FILES)


@pytest.mark.parametrize(
    "text, code_page", [("ใบแจ้งหนี้", 874), ("②領収書㈲", 932), ("Счёт", 1251), ("Gebühr €", 1252)]
)
def test_an_outlook_message_in_a_code_page(tmp_path, text, code_page):
    data = bytearray(text.encode(f"cp{code_page}") + b"\0")
    attached = files.outlook_properties(8, {0x3707: data, 0x3701: b"x"})
    values = {0x37: data, 0x1000: data, 0x3FFD: code_page, 0x3FDE: 65001}
    write(tmp_path, {"a.msg": files.msg_of(values, attached)})
    assert texts(tmp_path) == ["\n".join([text] * 3)]


def stored_rtf(rtf):
    return struct.pack("<2I4sI", len(rtf) + 12, len(rtf), b"MELA", 0) + rtf


MESSAGES = {
    "plain words": {0x1000: "plain words", 0x3FDE: 38598},
    "שלום": {0x1013: "<p>שלום</p>".encode("iso-8859-8"), 0x1000: "other", 0x3FDE: 38598},
    "only in RTF": {0x1009: stored_rtf(files.rtf("only in RTF"))},
    "Ann Lée <ann@example.org>\na.example.org b.example.org": {
        0xC1A: "Ann Lée",
        0xC1F: "/O=OFFICE/CN=ANN",
        0x5D01: "ann@example.org",
        0x7D: "Received: from a.example.org\r\nReceived: from\r\n b.example.org\r\n",
    },
}


def test_the_body_and_sender_of_an_outlook_message(tmp_path):
    write(tmp_path, {f"{n}.msg": files.msg_of(one) for n, one in enumerate(MESSAGES.values())})
    assert texts(tmp_path) == list(MESSAGES)


def test_a_message_attached_in_outlook(tmp_path):
    inner = files.outlook_properties(24, {0x37: "Rent", 0x1000: "is overdue"})
    attached = files.outlook_properties(8, {0x3001: "Old"}) | {"__substg1.0_3701000D": inner}
    write(tmp_path, {"a.msg": files.msg_of({0x37: "Fwd"}, attached)})
    assert texts(tmp_path) == ["Fwd\nOld.eml"]
    assert texts(tmp_path, attachments=True) == ["Fwd\nOld.eml\nRent\nis overdue"]


def test_signed_mail_is_read_and_encrypted_mail_is_named(tmp_path):
    def openssl(arguments):
        command = [program("openssl"), *arguments.split()]
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True).stdout

    write(tmp_path, {"body": b"The permit is ready"})
    openssl("req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key -out cert")
    common = "smime -text -in body -subject Notice -from a@example.org"
    made = {
        "mail/1.eml": openssl(f"{common} -sign -nodetach -stream -signer cert -inkey key"),
        "mail/2.eml": openssl(f"{common} -encrypt -aes128 cert"),
    }
    reader = read(write(tmp_path, made) / "mail", labelled=False)
    assert [d.text.split("\n")[2] for d in reader] == ["The permit is ready", "smime.p7m"]
    assert ["2.eml: encrypted" in line for line in reader.summary()] == [True]


def test_xml_gives_its_words_without_tags_or_embedded_files(tmp_path):
    embedded = base64.encodebytes(bytes(range(250))).decode()
    invoice = f'<a xmlns="urn:x"><b id="1">Geb&#252;hr</b><c>{embedded}</c><![CDATA[<due>]]></a>'
    declared = '<?xml version="1.0" encoding="Shift_JIS"?><a>請求書を送ります</a>'
    made = {
        "1.xml": invoice.encode("utf-16"),
        "2": declared.encode("shift_jis"),
        "3.xml": b'<list><item name="Roof repair"/></list>',
        "4.xml": b"<a>never closed",
    }
    found = texts(write(tmp_path, made))
    assert found == ["Gebühr\n<due>", "請求書を送ります", "Roof repair", "<a>never closed"]
