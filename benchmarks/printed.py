"""How many of pdftotext's distinct words textknn finds in PDF files of four scripts.

python benchmarks/printed.py [FOLDER]

It prints letters in several fonts and layouts with LibreOffice and with Chromium, and keeps them in
FOLDER if that is given. It needs those two programs, pdftotext, and the fonts named below (Debian:
fonts-liberation, fonts-noto-core and fonts-wqy-microhei). Each Chinese character counts as a word.

pdftotext misreads some words itself, such as those with an Arabic ligature. So the table also has
the share of the words that it reads rightly, and each reader's share of what the letters say.
"""

import subprocess
import sys
import tempfile
import unicodedata
from itertools import product
from pathlib import Path

import regex
from measure import header, row

import textknn

# For each script: its direction, its fonts, and the paragraphs of a letter.
LETTERS = {
    "Latin": (
        "ltr",
        ["Liberation Serif", "Noto Sans"],
        [
            "Final notice about the office fittings",
            "Our staff confirmed that the first floor suffers from an inefficient boiler, and we "
            "offer to replace it before winter. The quotation of 1,250.00 euros covers labour.",
            "Die Kündigung Ihres Mietvertrags für die größere Wohnung bestätigen wir fristgemäß. "
            "Bitte übergeben Sie sämtliche Schlüssel spätestens am 31. März unserem Hausmeister.",
            "Veuillez trouver ci-joint le relevé détaillé de vos dépenses d'électricité, déjà "
            "réglées par prélèvement. Dziękujemy za terminową wpłatę. Hóa đơn đã được thanh toán.",
        ],
    ),
    "Arabic": (
        "rtl",
        ["Noto Naskh Arabic", "Noto Sans Arabic", "DejaVu Sans"],
        [
            "إشعار بتجديد عقد الإيجار السنوي",
            "نود إعلامكم بأن عقد الشقة ينتهي في آخر الشهر القادم، ويمكن تجديده بالشروط نفسها لمدة "
            "سنة كاملة. قيمة الدفعة الأولى 2500 ريال، وتسدد عن طريق التحويل إلى حساب الشركة.",
            "تشمل خدمات الصيانة إصلاح المصعد وتنظيف الخزانات وفحص أجهزة التكييف مرتين كل عام. لا "
            "يتحمل المالك تكاليف الأضرار الناتجة عن سوء الاستعمال أو الإهمال.",
            "للاستفسار يرجى الاتصال بمكتب خدمة العملاء خلال ساعات العمل الرسمية، أو استخدام تطبيق "
            "Sakan على الهاتف. وتفضلوا بقبول فائق الاحترام والتقدير.",
        ],
    ),
    "Devanagari": (
        "ltr",
        ["Noto Sans Devanagari", "Noto Serif Devanagari"],
        [
            "स्वास्थ्य बीमा के नवीनीकरण की सूचना",
            "प्रिय ग्राहक, आपकी पॉलिसी की अवधि अगले महीने समाप्त हो रही है। कृपया निर्धारित तिथि से पहले "
            "वार्षिक किस्त जमा करें, ताकि आपके परिवार की सुरक्षा बिना किसी रुकावट के जारी रहे।",
            "अस्पताल में भर्ती होने पर चिकित्सक का प्रमाणपत्र, दवाइयों की रसीदें और पहचान पत्र प्रस्तुत करना "
            "आवश्यक है। दावे का भुगतान पंद्रह दिनों के भीतर सीधे बैंक खाते में किया जाएगा।",
            "अधिक जानकारी के लिए हमारे क्षेत्रीय कार्यालय से संपर्क कीजिए। आपके विश्वास के लिए धन्यवाद।",
        ],
    ),
    "Chinese": (
        "ltr",
        ["WenQuanYi Micro Hei"],
        [
            "关于缴纳本年度物业管理费的通知",
            "尊敬的业主：本年度的物业管理费已经开始收取，请您在月底之前到服务中心办理，也可以通过银行转账支付。"
            "每平方米的收费标准为 3.5 元，与去年相同。",
            "小区将于下周更换电梯的钢丝绳，并清洗地下车库的排水管道。施工期间可能产生噪音，给您带来不便，敬请谅解。",
            "如有疑问，请在工作时间拨打客服电话，"
            "或者使用 Wuye 应用程序留言。感谢您长期以来的支持与配合。",
        ],
    ),
}
LAYOUTS = {
    "plain": "<h1>{0}</h1><p>{1}</p><p>{2}</p><p>{3}</p>",
    "justified": '<h2><i>{0}</i></h2><p align="justify">{1} <b>{2}</b> {3}</p>',
    "table": '<p>{0}</p><table cellpadding="12"><tr><td>{1}</td><td>{2}</td></tr></table>{3}',
}
_WORD = regex.compile(r"\p{Han}|[[\p{L}\p{M}\p{N}]--\p{Han}]+", regex.V1)
_CHROMIUM = (
    "chromium --headless --no-sandbox --disable-gpu --disable-background-networking "
    "--disable-component-update --no-first-run --no-pdf-header-footer"
)


def print_letters(folder: Path) -> None:
    """Writes FOLDER/PROGRAM/SCRIPT-FONT-LAYOUT.pdf, from web pages in FOLDER."""
    (folder / "Chromium").mkdir(parents=True)
    for script, (direction, fonts, paragraphs) in LETTERS.items():
        for font, (layout, markup) in product(fonts, LAYOUTS.items()):
            style = f"<style>body, p, td, h1, h2 {{font-family: '{font}'}}</style>"
            body = f'<body dir="{direction}">{markup.format(*paragraphs)}</body>'
            page = f'<!doctype html><html><head><meta charset="utf-8">{style}</head>{body}</html>'
            (folder / f"{script}-{font}-{layout}.html").write_text(page, "utf-8")
    pages = sorted(folder.glob("*.html"))
    convert = ["soffice", "--headless", "--infilter=HTML (StarWriter)", "--convert-to", "pdf"]
    output_of(*convert, "--outdir", folder / "LibreOffice", *pages)
    for page in pages:
        pdf = folder / "Chromium" / f"{page.stem}.pdf"
        output_of(*_CHROMIUM.split(), f"--print-to-pdf={pdf}", page.as_uri())


def output_of(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, check=True)
    return done.stdout.decode()


def words(text: str) -> set[str]:
    """Case and presentation forms are ignored, as the index ignores them."""
    return set(_WORD.findall(unicodedata.normalize("NFKC", text).casefold()))


def share_found(wanted: list[set[str]], found: list[set[str]]) -> str:
    shared = sum(len(theirs & ours) for theirs, ours in zip(wanted, found, strict=True))
    return f"{100 * shared / sum(map(len, wanted)):.1f}"


def main() -> None:
    with tempfile.TemporaryDirectory() as work:
        folder = Path(sys.argv[1] if sys.argv[1:] else work).resolve()
        if not (folder / "Chromium").exists():
            print_letters(folder)
        header("Letters", "% of pdftotext's", "of its right ones", "of the true", "pdftotext's")
        for script, program in product(LETTERS, ("LibreOffice", "Chromium")):
            files = sorted((folder / program).glob(f"{script}-*.pdf"))
            ours = [words(" ".join(d.text for d in textknn.read(f, labelled=False))) for f in files]
            theirs = [words(output_of("pdftotext", file, "-")) for file in files]
            written = [words("\n".join(LETTERS[script][2]))] * len(files)
            right = [found & written[0] for found in theirs]
            pairs = (theirs, ours), (right, ours), (written, ours), (written, theirs)
            row(f"{script}, {program}", *(share_found(*pair) for pair in pairs))


if __name__ == "__main__":
    main()
