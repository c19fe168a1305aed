import random

import pytest
from selectolax.lexbor import LexborHTMLParser

from textknn import Index
from textknn.readers.documents.html import parse_html
from textknn.readers.documents.mail import message_text
from textknn.readers.documents.selectors import RuleMatcher

HIDING_STYLES = [
    *("display:none", "DISPLAY : None !important; display: block", r"disp\6c ay:/**/none"),
    *("visibility:hidden", "visibility:collapse", "content-visibility:hidden"),
    *("opacity:0", "opacity:.01", "opacity:0%", "filter:opacity(0)"),
    *("font-size:0", "font-size:1px", "font-size:0.05em", "font-size:1%", "font:0/0 a"),
    *("color:white", "color:#fefefe", "color:transparent", "color:rgba(0,0,0,0)"),
    *("color:rgb(255 255 255)", "color:hsl(0,0%,100%)", "color:#00000000"),
    *("color:red;background:#f00", "background-color:black", "-webkit-text-fill-color:#fff"),
    *("height:0;overflow:hidden", "max-height:0px;overflow-y:hidden", "width:1px;overflow:hidden"),
    *("position:absolute;left:-9999px", "text-indent:-999em", "margin-left:-100vw"),
    *("position:absolute;left:9999px", "transform:translateX(-5000px)", "transform:scale(0)"),
    *("position:absolute;clip:rect(0,0,0,0)", "clip-path:inset(100%)"),
]
HIDDEN = [
    *(f'<div style="{style}"><b>{{}}</b></div>' for style in HIDING_STYLES),
    *(f"<{tag}>{{}}</{tag}>" for tag in ("script", "style", "template", "dialog", "title")),
    "<!-- {} -->",
    "<p hidden>{}</p>",
    '<font color="FFFFFF">{}</font>',
    "<table bgcolor=navy><tr><td><font color=#000080>{}</font></table>",
    "<style>.a, #b > i {{ display: none }}</style><p id=b><i>{}</i></p>",
    "<style><!-- p.a {{ color: #fff }} p {{ color: #000 }} --></style><p class=a>{}</p>",
    "<p class=a style='display:block'>{}</p><style>.a {{ display: none !important }}</style>",
    "<style>@media screen and (min-width: 1px) {{ p {{ font-size: 0 }} }}</style><p>{}</p>",
    "<style>@supports (color: red) {{ .a {{ opacity: 0 }} }}</style><p class=a>{}</p>",
    "<div style='font-size:0'><p style='font-size:2em'>{}</p></div>",
]
SHOWN = [
    "<div style='font-size:0'><p style='font-size:14px'>{}</p></div>",
    "<div style='visibility:hidden'><p style='visibility:visible'>{}</p></div>",
    "<div style='color:#fff'><a href=x>{}</a></div>",
    "<table><tr><td bgcolor=black><font color=white>{}</font></table>",
    "<p style='color:#fff;background:url(a.png)'>{}</p>",
    "<p style='color:#fff;background:linear-gradient(red, blue)'>{}</p>",
    "<p style='color:#fff;background:var(--dark)'>{}</p>",
    "<p style='color:#aaa;font:italic 700 9px/0 a;opacity:0.5;height:0;margin-left:-9px'>{}</p>",
    "<p style='transform:scale(0.5);overflow:hidden;height:1em'>{}</p>",
    "<p hidden style='display:block'>{}</p>",
    "<style>@media print {{ p {{ display: none }} }}</style><p>{}</p>",
    "<style>@media (max-width: 480px) {{ p {{ display: none }} }}</style><p>{}</p>",
    "<style media=print>p {{ display: none }}</style><p>{}</p>",
    "<style>p::before, p:hover, p[ {{ display: none }}</style><p>{}</p>",
    "<style>p::before, p:hover {{ display: none }}</style><p>{}</p>",
    "<style>#a {{ display: block }} p {{ display: none }}</style><p id=a>{}</p>",
    "<!--[if mso]><style>p {{ display: none }}</style><![endif]--><p>{}</p>",
]


def html_mail(markup):
    return b"Content-Type: text/html\n\n" + markup.encode()


@pytest.mark.parametrize("markup", HIDDEN)
def test_hidden_text_is_left_out(markup):
    assert message_text(html_mail(f"<body>one {markup.format('secret')} two")) == "one two"


@pytest.mark.parametrize("markup", SHOWN)
def test_text_that_only_looks_hidden_is_kept(markup):
    assert message_text(html_mail(markup.format("shown"))) == "shown"


def test_hidden_letters_do_not_break_a_word_and_hidden_links_do_not_count():
    markup = (
        'pi<span style="font-size:0">x q<i> </i></span>lls<a hidden href="//good.example">x</a>'
    )
    assert message_text(html_mail(markup)) == "pills"


def test_a_web_page_may_get_its_looks_from_elsewhere():
    assert parse_html("<link rel=stylesheet href=a.css><p style='color:#fff'>one").text == "one"
    assert parse_html("<body style='opacity:0'>two<p hidden>secret").text == "two"


@pytest.mark.parametrize("wrapper", ["<div hidden>{}</div>", "<!--{}-->", "<div class=a>{}</div>"])
def test_text_stays_hidden_across_the_pieces_of_a_long_page(wrapper):
    padding = wrapper.format("<b>secret</b>" * 11_000)
    assert parse_html(f"<style>.a{{opacity:0}}</style>one {padding} two").text == "one two"


def test_selectors_match_as_the_parser_matches_them():
    chance = random.Random(0)
    tags = ["<div>", "<div class=a>", "<span>", "<span class=b>", "</div>", "</span>"]
    compounds = ["div", "span", ".a", "span.b", "*", "div:not(.a)", "span:first-child"]
    for _ in range(300):
        tree = LexborHTMLParser("".join(chance.choices(tags, k=25)))
        first, middle, last = chance.choices(compounds, k=3)
        combinator = chance.choice([" ", " > ", "+", " ~ "])
        selector = combinator.join(chance.choice([[first, last], [first, middle, last]]))
        found = RuleMatcher([(selector, (("opacity", "0", False),))]).declarations(tree, 25)
        assert set(found) == {node.mem_id for node in tree.css(selector)}, selector


def test_a_selector_that_would_backtrack_for_ever():
    markup = "<style>p" + " div" * 40 + "{opacity:0}</style><p>one</p>" + "<div>" * 80 + "two"
    assert parse_html(markup).text == "one two"


def test_padding_a_spam_does_not_change_its_verdict():
    chance = random.Random(0)
    words = {label: [f"{label}{n}" for n in range(50)] for label in ("ham", "spam")}
    labels = ["ham", "spam"] * 30
    spam, padding = " ".join(words["spam"][:6]), " ".join(words["ham"])
    padded = [html_mail(f"<body>{spam} {markup.format(padding)}") for markup in HIDDEN]
    padded.append(
        b"Content-Type: multipart/alternative; boundary=b\n\n--b\n\n%b\n--b\n%b\n--b--"
        % (f"{spam} {padding}".encode(), html_mail(spam))
    )
    with Index() as index:
        index.add([" ".join(chance.sample(words[label], 12)) for label in labels], labels)
        assert index.classify(f"{spam} {padding}").label == "ham"
        answers = index.classify_many(map(message_text, padded))
        assert {(a.label, a.confidence) for a in answers} == {
            ("spam", index.classify(spam).confidence)
        }
