"""The visible text of a web page or of an HTML mail."""

import re
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser

_INVISIBLE = ["script", "style", "template", "noembed", "noframes", "iframe", "svg"]
# Inline tags join their neighbours, so that "<b>V</b>iagra" stays one word. These part them.
_BLOCKS = (
    "address,article,aside,blockquote,br,button,caption,center,dd,details,div,dl,dt,fieldset,"
    "figcaption,figure,footer,form,h1,h2,h3,h4,h5,h6,header,hr,img,label,legend,li,main,nav,ol,"
    "option,p,pre,section,select,summary,table,td,textarea,th,title,tr,ul"
)
# Parsing takes time by the square of the nesting, so a page of very many tags goes in pieces.
_PIECE = re.compile("[^<]*(?:<[^<]*){1,10000}|[^<]+")


class Page(NamedTuple):
    text: str
    links: list[str]


def parse_html(markup: str) -> Page:
    pages = list(map(_parse_piece, _PIECE.findall(markup)))
    text = " ".join(page.text for page in pages if page.text)
    return Page(text, [link for page in pages for link in page.links])


def _parse_piece(markup: str) -> Page:
    tree = LexborHTMLParser(markup)
    tree.strip_tags(_INVISIBLE)
    links = [
        node.attributes.get("href") or node.attributes.get("src") or ""
        for node in tree.css("a[href],img[src]")
    ]
    for node in tree.css(_BLOCKS):
        node.insert_before(" ")
        node.insert_after(" ")
    return Page(" ".join(tree.root.text().split()) if tree.root else "", links)
