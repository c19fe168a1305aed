import random
from base64 import b64encode, encodebytes
from email.message import EmailMessage

import pytest

from textknn.common.errors import InputError
from textknn.readers import read
from textknn.readers.documents.mail import message_text

ENVELOPE = b"From ann@example.org Mon Jan  6 10:00:00 2020\n"
PLAIN = (
    b"Received: from relay.example.net by mx.example.org with ESMTP; Mon, 6 Jan 2020\n"
    b"From: Ann <ann@example.org>\nSubject: Lunch\n today\nList-Id: <chat.example.org>\n\n"
    b"See you.\n\nFrom here on it is easy.\n"
)


def test_a_message_gives_what_people_read_and_where_it_came_from():
    message = EmailMessage()
    message["Subject"] = "Grüße aus Köln"
    message["From"] = "Zoë <zoe@example.org>"
    message["Received"] = "from relay.example.net by mx.example.org"
    message["X-Spam-Status"] = "Yes"
    message.set_content("Plain naïve words", cte="base64")
    html = '<style>p{}</style><p>Rich</p><a href="https://shop.example.com/x?y">click</a>'
    message.add_alternative(html, subtype="html")
    message.add_attachment(b"\0secret", "application", "pdf", filename="reçu.pdf")
    assert message_text(bytes(message)).split("\n") == [
        "Grüße aus Köln",
        "Zoë <zoe@example.org>",
        "relay.example.net mx.example.org",
        "Rich click",
        "shop.example.com",
        "reçu.pdf",
    ]


STORED_AS = {
    "crlf": PLAIN.replace(b"\n", b"\r\n"),
    "envelope": ENVELOPE + PLAIN.replace(b"\nFrom here", b"\n>From here") + b"\n",
    "filtered": ENVELOPE + b"X-TextKNN: spam 0.99\nX-Bogosity: Spam\nX-Spam-Flag: YES\n" + PLAIN,
    "tagged": PLAIN.replace(b"Subject:", b"Subject: *****SPAM*****"),
}


@pytest.mark.parametrize("form", STORED_AS)
def test_storage_and_filters_do_not_change_the_text(tmp_path, form):
    (tmp_path / "1234").write_bytes(STORED_AS[form])
    (document,) = read(tmp_path / "1234", labelled=False)
    assert document.text == message_text(STORED_AS[form]) == message_text(PLAIN)
    assert document.row is None


PLIST = b'<?xml version="1.0"?>\n<plist><dict><key>flags</key></dict></plist>\n'


@pytest.mark.parametrize("name", ["7.emlx", "7.partial.emlx", "renamed"])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("plist", [PLIST, b""])
def test_apple_mail_is_read_without_its_count_and_property_list(tmp_path, name, newline, plist):
    message = PLAIN + b"<?xml is how it starts.\n"
    emlx = b"%-10d\n" % len(message) + message + plist
    (tmp_path / name).write_bytes(emlx.replace(b"\n", newline))
    assert [document.text for document in read(tmp_path, label="ham")] == [message_text(message)]


@pytest.mark.parametrize("charset", [b"", b"us-ascii", b"unknown-8bit", b"hex", b"\xff\0"])
def test_a_missing_or_false_charset_is_detected(charset):
    raw = "Subject: Grüße\nContent-Type: text/plain; name*; charset=%s\n\nÀ bientôt".encode()
    assert message_text(raw % charset) == "Grüße\nÀ bientôt"


def test_the_text_of_a_broken_multipart_is_kept():
    assert message_text(b"Content-Type: multipart/mixed; boundary=b\n\nwords") == "words"
    nested = b"Content-Type: message/rfc822\n\n" * 2_000 + b"words"
    assert message_text(nested).endswith("words")


@pytest.mark.parametrize(
    "text",
    [
        "Subject: budget\nNote: keep this line\n\nAnd this one.",
        "From: Ann\nTo: Bob\nDate: Monday\nSubject: a memo\n\nHello.",
        "From: ann@example.org\nSubject: comets\nOrganization: Observatory\nLines: 1\n\nHello.",
        "2024\nSubject: the year\n\nHello.",
        "From here to there\nis a long way.",
    ],
)
def test_text_that_only_resembles_mail_loses_nothing(tmp_path, text):
    (tmp_path / "note").write_text(text)
    assert [document.text for document in read(tmp_path / "note", label="x")] == [text]


def test_an_mbox_splits_at_envelopes_only(tmp_path, monkeypatch):
    chance = random.Random(1)
    messages = [PLAIN + b"word\n" * chance.randrange(30) + b"%d\n" % n for n in range(200)]
    path = tmp_path / "box"
    path.write_bytes(b"".join(ENVELOPE + m + chance.choice([b"", b"\n"]) for m in messages))
    # Tiny chunks put a block's end at every kind of place.
    monkeypatch.setattr("textknn.readers.content.Content.read.__defaults__", (61,))
    found = [(document.row, document.text) for document in read(path, label="ham")]
    assert found == list(enumerate(map(message_text, messages), 1))
    with pytest.raises(InputError, match="`label=`"):
        list(read(path))


@pytest.mark.parametrize(
    ("plain", "html", "expected"),
    [
        ("See you at noon", "<p>See you <b>at noon", "See you at noon\nSee you at noon"),
        ("Other words entirely", "<p>Cheap pills", "Cheap pills"),
        ("The only words", "", "The only words"),
    ],
)
def test_an_alternative_that_is_not_shown_must_agree_with_the_one_that_is(plain, html, expected):
    message = EmailMessage()
    message.set_content(plain)
    message.add_alternative(html, subtype="html")
    assert message_text(bytes(message)) == expected


@pytest.mark.parametrize("value", [b"base64 (a (b))", b"base64 ", b"(a)\n BASE64", b'"base64";'])
def test_a_transfer_encoding_may_have_comments_and_spaces(value):
    headers = (
        b"Content-Type: text/html (web); charset=cp1251 (Cyrillic)\nContent-Transfer-Encoding: "
    )
    assert message_text(headers + value + b"\n\n" + b64encode("<p>да".encode("cp1251"))) == "да"


def test_brackets_in_a_file_name_are_not_a_comment():
    assert message_text(b"Content-Type: image/gif; name=logo (2).gif\n\n") == "logo (2).gif"


JAPANESE = "来週の会議は火曜日の午後三時から第二会議室で行います。"
RUSSIAN = "Встреча переносится на вторник, принесите документы."


@pytest.mark.parametrize(
    ("declared", "codec", "text"),
    [
        ("windows-874", "cp874", "สวัสดี"),
        ("iso-8859-8-i", "iso8859-8", "שלום"),
        ("ISO-2022-JP", "iso2022_jp_ext", "ｶﾀｶﾅ日本"),
        ("big5", "cp950", "裏恒€"),
        ("big5", "big5hkscs", "香港嘅"),
        ("gb2312", "gb18030", "镕€"),
        ("ks_c_5601-1987", "cp949", "똠방"),
        ("x-sjis", "cp932", "①髙"),
        ("euc-jp", "euc_jis_2004", "①日本"),
        ("iso-8859-1", "cp1252", "“œuf”"),
        ("latin-1", "cp1252", "“œuf”"),
        ("iso-2022-kr", "iso2022_kr", "안녕"),
        ("utf-7", "utf-7", "été"),
        ("utf-16", "utf-16", "été"),
        # The rest are declared wrongly.
        ("ISO-2022-JP", "cp932", JAPANESE),
        ("shift_jis", "iso2022_jp", JAPANESE),
        ("utf-8", "euc_jp", JAPANESE),
        ("utf-8", "cp1251", RUSSIAN),
        ("iso-8859-1", "utf-8", "Grüße aus Köln"),
    ],
)
def test_charsets_mean_what_browsers_take_them_for(declared, codec, text):
    data = b64encode(text.encode(codec)).decode()
    raw = (
        f"Subject: =?{declared}?b?{data}?=\nContent-Type: text/plain; charset={declared}\n"
        f"Content-Transfer-Encoding: base64\n\n{data}"
    )
    assert message_text(raw.encode()) == f"{text}\n{text}"


def test_one_broken_byte_does_not_overrule_the_charset():
    raw = b"Content-Type: text/plain; charset=utf-8\n\n" + RUSSIAN.encode() + b"\xd0"
    assert message_text(raw) == RUSSIAN + "\ufffd"


@pytest.mark.parametrize("kind", ["MESSAGE", "SIGNATURE", "PUBLIC KEY BLOCK"])
@pytest.mark.parametrize("quote", ["", "> "])
def test_inline_pgp_is_left_out_but_cannot_hide_words(kind, quote):
    def words(inside):
        block = f"-----BEGIN PGP {kind}-----\n{inside}\n-----END PGP {kind}-----"
        body = f"-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA1\n\none\n{block}\ntwo"
        return (
            message_text(("\n" + body.replace("\n", "\n" + quote)).encode())
            .replace(">", "")
            .split()
        )

    armour = encodebytes(random.Random(0).randbytes(130)).decode()
    assert words(f"Version: GnuPG v1\n\n{armour}=njUN") == ["one", "two"]
    assert words("cheap pills") == ["one", "cheap", "pills", "two"]
