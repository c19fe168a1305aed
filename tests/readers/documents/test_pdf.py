"""What a person sees in a PDF file or a picture: filled forms, whole words, and scans."""

import random
import subprocess
import unicodedata

import office_files as files
import pypdfium2
import pytest
from office_files import WHOLE_PAGE, pdf_of_pages, printed
from PIL import Image
from programs import program
from reading import texts, write

from textknn import Index
from textknn.filing import file_documents
from textknn.readers import read

BILL = "The yearly water bill\nPlease pay within thirty days"
SENTENCE = "This copy was signed and stamped by the office on the fourth of March."


def outcome(folder, data, **options):
    """The text of a file, or why it was skipped."""
    reader = read(write(folder, {"a.pdf": data}), labelled=False, memory="4GB", **options)
    return "".join(document.text for document in reader) or reader.summary()[0]


def at(x, y, lines, size=8):
    shown = b" ".join(b"(%b)'" % line.encode() for line in lines)
    return b"BT /F %d Tf %d TL %d %d Td %b ET " % (size, size + 1, x, y, shown)


def test_what_was_typed_into_a_form_is_read_unless_it_is_not_shown(tmp_path):
    annotations = [
        b"/Widget/FT/Tx/T(a)/V(the tap drips)",
        b"/Widget/FT/Tx/T(b)/V<FEFF6F0F6C34>",
        b"/Widget/FT/Ch/Ff 131072/T(c)/Opt[[(1)(Roof)][(2)(Kitchen)]]/V(2)",
        b"/FreeText/Contents(since Monday)",
        b"/Widget/FT/Tx/T(d)/V(hidden)/F 2",
        b"/Widget/FT/Tx/T(e)/V(password)/Ff 8192",
        b"/Widget/FT/Btn/T(f)/V/Off",
        b"/Link/Contents(a link)",
    ]
    objects = [b"<</Type/Annot/Rect[50 50 300 70]/Subtype%b>>" % keys for keys in annotations]
    listed = b" ".join(b"%d 0 R" % (4 + n) for n in range(len(objects)))
    keys = {"catalog": b"/AcroForm<</Fields[%b]>>" % listed, "page_keys": b"/Annots[%b]" % listed}
    found = outcome(tmp_path, pdf_of_pages([printed(["Fault:"])], objects, **keys))
    assert found == "Fault:\nthe tap drips\n漏水\nKitchen\nsince Monday"


def glyph_by_glyph(text, spacing):
    """Each letter is placed by itself, and a space is only a wider gap."""
    shown = (b"-400" if c == " " else b"(%c) %d" % (ord(c), -spacing) for c in text)
    return b"[%b] TJ" % b" ".join(shown)


@pytest.mark.parametrize(
    "shown, text",
    [
        (glyph_by_glyph("FINAL NOTICE for May", 300), "FINAL NOTICE for May"),
        (glyph_by_glyph("INVOICE", 350) + b" [-2000 (of today)] TJ", "INVOICE of today"),
        (b"(the vitamins A B C D E and K) Tj", "the vitamins A B C D E and K"),
        (b"[(A) -2000 (B) -2000 (C) -2000 (D) -2000 (E)] TJ", "A B C D E"),
        (b"[(Geb\xa8) 445 (uhr) -300 (d\xb4) 445 (ej`) 445 (a)] TJ", "Gebühr déjà"),
        (b"[(fac) 420 (\xb8) -90 (ade)] TJ", "façade"),
        (b"(it\xb4s `quoted`) Tj", "it´s `quoted`"),
    ],
)
@pytest.mark.parametrize("matrix", [b"1 0 0 1", b"0 1 -1 0"], ids=["upright", "sideways"])
def test_spaced_letters_and_loose_accents_make_words(tmp_path, shown, text, matrix):
    page = b"BT /F 12 Tf %b 100 100 Tm %b ET" % (matrix, shown)
    assert outcome(tmp_path, pdf_of_pages([page])) == text


def test_mending_words_loses_no_letter_wherever_the_glyphs_stand(tmp_path):
    letters = "abc ˆˇ¨`´لاب\u05d0कि्ก"
    pairs = b" ".join(b"<%02x> <%04x>" % (65 + n, ord(c)) for n, c in enumerate(letters))
    pairs = b"%d beginbfchar %b endbfchar" % (len(letters), pairs)
    names = b"<</Length %d>>stream\n%b\nendstream" % (len(pairs), pairs)
    font = b"/Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica/ToUnicode 4 0 R>>>>"
    rng, pages = random.Random(0), []
    for _ in range(300):
        codes = rng.choices(rng.sample(range(len(letters)), 4), k=rng.randint(1, 12))
        steps = (b"(%c) %d" % (65 + n, rng.choice([0, 0, -300, 400, 900, -3000])) for n in codes)
        pages.append(b"BT /F 12 Tf 200 400 Td [%b] TJ ET" % b" ".join(steps))
    data = pdf_of_pages(pages, [names], font=font)
    unmended = "".join(page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(data))
    mended = unicodedata.normalize("NFD", outcome(tmp_path, data))
    for letter in "abcلاب\u05d0कि्ก":
        assert mended.count(letter) == unmended.count(letter) > 0


def test_a_page_printed_by_a_browser_keeps_its_words_in_other_scripts(tmp_path):
    lines = {
        "dir=rtl": "نرجو إبلاغ الموظفين بموعد الاجتماع قبل نهاية الأسبوع",
        "dir=rtl lang=he": "החשבון נשלח אליכם בדואר",
        "lang=hi": "किराये की रसीद और निर्माण कार्य की सूचना भेजिए",
        "style=font-style:italic": "पिछले महीने का विवरण",
        "style=letter-spacing:0.3em": "YEARLY STATEMENT of fees",
    }
    style = "<meta charset=utf-8><style>p {font-family: 'DejaVu Sans', 'Lohit Devanagari'}</style>"
    page = style + "".join(f"<p {keys}>{line}</p>" for keys, line in lines.items())
    write(tmp_path, {"a.html": page.encode()})
    flags = "--headless --no-sandbox --disable-background-networking --no-pdf-header-footer"
    command = [program("chromium"), *flags.split(), f"--user-data-dir={tmp_path}/profile"]
    command += [f"--print-to-pdf={tmp_path}/a.pdf", (tmp_path / "a.html").as_uri()]
    subprocess.run(command, check=True, capture_output=True)
    assert texts(tmp_path / "a.pdf") == ["\n".join(lines.values())]


SCANS = {
    "short stamp": WHOLE_PAGE + at(50, 30, ["Made with a scanner app"]),
    "long stamp": WHOLE_PAGE + at(50, 125, [SENTENCE * 2] * 12),
    "stamp in the middle": WHOLE_PAGE + at(150, 400, [SENTENCE] * 4),
    "receipt": b"q 306 0 0 396 100 300 cm /X0 Do Q " + at(50, 30, ["Made with a scanner app"]),
    "wrapped and scaled": b"q 612 0 0 792 0 0 cm /X1 Do Q " + at(50, 50, [SENTENCE] * 3),
}


def over_a_picture(*pages, text=BILL):
    return pdf_of_pages(
        pages, [files.image_object(files.picture(text)), files.form_object(b"/X0 Do")]
    )


@pytest.mark.parametrize("kind", SCANS)
def test_a_page_that_is_mostly_picture_is_a_scan_whatever_its_stamp(tmp_path, kind):
    assert outcome(tmp_path, over_a_picture(SCANS[kind])).startswith("skipped 1 (a scan")


def test_ocr_leaves_out_a_stamp_in_the_margin_but_no_other_text(tmp_path):
    program("tesseract")
    page = SCANS["long stamp"] + at(50, 500, ["Paid in cash"], 12) + at(50, 700, ["Reminder"], 24)
    assert outcome(tmp_path, over_a_picture(page), ocr=True) == f"{BILL}\nReminder\nPaid in cash"


def test_text_over_a_picture_is_read_if_it_is_the_page_s_own(tmp_path):
    recognised = WHOLE_PAGE + b"3 Tr " + printed(["water bill"])
    assert outcome(tmp_path, over_a_picture(recognised)) == "water bill"
    on_stationery = WHOLE_PAGE + at(70, 600, [SENTENCE] * 9, size=11)
    assert outcome(tmp_path, over_a_picture(on_stationery)).count(SENTENCE) == 9
    with_logo = b"q 200 0 0 80 50 700 cm /X0 Do Q " + at(70, 600, ["Paid"])
    assert outcome(tmp_path, over_a_picture(with_logo)) == "Paid"


def test_a_cover_sheet_does_not_stand_for_a_scan_but_a_letter_does_for_its_photographs(tmp_path):
    scans = [SCANS["long stamp"]] * 3
    assert "(a scan" in outcome(tmp_path, over_a_picture(printed(["Fax, 3 pages"]), *scans))
    letter = printed(["Dear Sir", *[SENTENCE] * 15])
    assert outcome(tmp_path, over_a_picture(letter, *scans)).startswith("Dear Sir")


def test_a_font_that_does_not_name_its_letters_makes_a_scan(tmp_path):
    # The glyphs are right, but the file says that they stand for private characters.
    pairs = b"1 beginbfrange <21> <7e> <e021> endbfrange"
    names = b"<</Length %d>>stream\n%b\nendstream" % (len(pairs), pairs)
    font = b"/Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica/ToUnicode 4 0 R>>>>"
    data = pdf_of_pages([printed(BILL.split("\n"))], [names], font=font)
    assert "(a scan" in outcome(tmp_path, data)
    program("tesseract")
    assert outcome(tmp_path, data, ocr=True) == BILL


def test_a_file_whose_page_only_asks_for_another_viewer_is_named(tmp_path):
    page, stream = [printed(["Use another viewer"])], files.form_object(b"x")
    xfa = b"/NeedsRendering true/AcroForm<</Fields[]/XFA 4 0 R>>"
    assert "(an XFA form" in outcome(tmp_path, pdf_of_pages(page, [stream], catalog=xfa))
    attached = b"/Names<</EmbeddedFiles<</Names[(a)<</F(a.pdf)/EF<</F 4 0 R>>>>]>>>>"
    portfolio = pdf_of_pages(page, [stream], catalog=attached + b"/Collection<</View/T>>")
    assert "(a PDF portfolio" in outcome(tmp_path, portfolio)
    assert outcome(tmp_path, pdf_of_pages(page, [stream], catalog=attached)) == "Use another viewer"


def test_pictures_are_read_whichever_way_up_they_are_stored(tmp_path):
    program("tesseract")
    page = files.picture(BILL).crop((50, 30, 550, 180))
    for degrees in 0, 90, 180, 270:
        page.rotate(degrees, expand=True).save(tmp_path / f"{degrees}.png")
    exif = Image.Exif()
    exif[0x112] = 5  # Mirrored and on its side, which no turn alone would mend.
    page.transpose(Image.Transpose.TRANSPOSE).save(tmp_path / "a.jpg", exif=exif, quality=95)
    ink = Image.new("RGBA", page.size)
    ink.putalpha(page.point(lambda value: 255 - value))
    ink.save(tmp_path / "b.webp", lossless=True)
    page.save(tmp_path / "c.tiff", save_all=True, append_images=[page.rotate(180)])
    assert texts(tmp_path, ocr=True, memory="4GB") == [BILL] * 6 + [f"{BILL}\n\n{BILL}"]


def test_a_scan_is_neither_learned_nor_filed_by_its_stamp(tmp_path):
    stamped = SCANS["stamp in the middle"]
    made = {
        "archive/Car/1.pdf": over_a_picture(stamped, text="New tyres"),
        "archive/Car/2.txt": b"tyres and brakes",
        "archive/House/1.txt": BILL.encode(),
        "archive/House/@eaDir/1.txt/INFO": b"thumbnail",
        "archive/#recycle/Car/old.txt": b"thrown away",
        "inbox/new.pdf": over_a_picture(stamped),
    }
    write(tmp_path, made)

    def filed(**options):
        folders = tmp_path / "inbox", tmp_path / "archive"
        (one,) = file_documents(index, *folders, min_confidence=0, dry_run=True, reading=options)
        return one.reason or one.label

    with Index(tmp_path / "index.db") as index:
        assert index.add_documents(read(tmp_path / "archive")).added == 2
        assert filed().startswith("a scan")
        program("tesseract")
        assert filed(ocr=True, memory="4GB") == "House"


@pytest.mark.parametrize(("ocr", "removed"), [(None, 1), (False, 0)])
def test_sync_removes_a_scan_s_stamp_unless_ocr_may_have_read_it(tmp_path, ocr, removed):
    (folder := tmp_path / "archive" / "bills").mkdir(parents=True)
    (folder / "note.txt").write_text("a plain note")
    (folder / "scan.pdf").write_bytes(files.pdf("Scanned with a phone"))
    with Index() as index:
        index.add_documents(read(folder.parent))
        (folder / "scan.pdf").write_bytes(files.scanned_pdf("Invoice for the roof"))
        assert index.add_documents(read(folder.parent, ocr=ocr), sync=True).removed == removed
