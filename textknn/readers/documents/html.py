"""The visible text of a web page or of an HTML mail."""

import re
from contextlib import suppress
from html import escape
from typing import Any, NamedTuple

from selectolax.lexbor import LexborHTMLParser, LexborNode

from textknn.common import limits
from textknn.readers.documents import css
from textknn.readers.documents.selectors import RuleMatcher

_NEVER_SHOWN = frozenset(
    """
    script style template noembed noframes iframe svg datalist rp audio video canvas
    """.split()  # noqa: SIM905
)
# Inline tags join their neighbours, so that "<b>V</b>iagra" stays one word. These separate them.
_BLOCKS = frozenset(
    """
    address article aside blockquote br button caption center dd details div dl dt fieldset
    figcaption figure footer form h1 h2 h3 h4 h5 h6 header hr img label legend li main nav ol
    option p pre section select summary table td textarea th title tr ul
    """.split()  # noqa: SIM905
)
_LINK_ATTRIBUTES = {"a": "href", "img": "src"}
# Parsing is quadratic in the depth of nesting, so a page of very many tags is parsed in pieces.
# A piece never ends inside a comment, a script or a style sheet.
_PIECE = re.compile(
    r"[^<]*+(?:(?:<!--.*?(?:-->|\Z)|<(?:script|style)\b.*?(?:</s(?:cript|tyle)|\Z)|<)[^<]*+)"
    r"{1,10000}|[^<]+",
    re.DOTALL | re.IGNORECASE,
)
_STYLE_SHEET = re.compile(r"<!--.*?(?:-->|\Z)|<style\b([^<>]*)>(.*?)(?:</style|\Z)", re.S | re.I)
_MEDIA = re.compile(r"""\bmedia\s*=\s*(?:["']([^"']*)|(\S*))""", re.IGNORECASE)
_EXTERNAL_SHEET = re.compile(r"<link\b[^<>]*stylesheet|@import", re.IGNORECASE)
_HIDING_PROPERTIES = ("display", "visibility", "opacity")
_DECLARATIONS = 256  # for one element
_END_OF_PIECE = "textknn-end"
_REOPENED_ELEMENTS = 64
_STYLE_CHARACTERS = 4_096


class Page(NamedTuple):
    """The text that a person sees, and the addresses of the links and images that are shown."""

    text: str
    links: list[str]


def parse_html(markup: str, in_mail: bool = False) -> Page:
    """A mail program shows no title, runs no script and loads no style sheet from elsewhere."""
    matcher = RuleMatcher(_style_rules(markup))
    knows_colors = in_mail or not _EXTERNAL_SHEET.search(markup)
    page_style = css.Style(css.BLACK, css.WHITE) if knows_colors else css.Style(None, None)
    texts: list[str] = []
    links: list[str] = []
    pieces = _PIECE.findall(markup)
    still_open = ""
    for number, piece in enumerate(pieces, 1):
        is_last = number == len(pieces)
        tree = LexborHTMLParser(still_open + piece + ("" if is_last else f"<{_END_OF_PIECE}>"))
        matches = matcher.declarations(tree, piece.count("<"))
        _collect(tree, matches, page_style, in_mail, texts, links)
        if not is_last:
            still_open = _start_tags_around(tree.css_first(_END_OF_PIECE))
    return Page(" ".join("".join(texts).split()), links)


def _style_rules(markup: str) -> list[tuple[str, css.Declarations]]:
    sheets = []
    for attributes, sheet in _STYLE_SHEET.findall(markup):
        media = _MEDIA.search(attributes)
        if sheet and (not media or css.media_applies(media[1] or media[2] or "")):
            sheets.append(sheet)
    with suppress(RecursionError):
        rules = css.style_rules("\n".join(sheets)[: limits.STYLE_SHEET_CHARACTERS])
        return rules[-limits.STYLE_RULES :]
    return []


def _start_tags_around(node: LexborNode | None) -> str:
    """Markup that opens the elements around `node` again, so that they still hide what follows."""
    ancestors = []
    while node := node and node.parent:
        ancestors.append(node)
    tags = []
    for element in ancestors[-_REOPENED_ELEMENTS:][::-1]:
        if element.is_element_node:
            pairs = list(element.attributes.items())[:8]
            attributes = "".join(
                f' {name[:40]}="{escape((value or "")[:200])}"' for name, value in pairs
            )
            tags.append(f"<{element.tag}{attributes}>")
    return "".join(tags)


def _own_declarations(tag: str, attributes: dict[str, Any]) -> list[tuple[str, str, bool]]:
    """What HTML's own attributes say about an element's looks. Any style overrules them."""
    found = []
    if "hidden" in attributes or (tag == "dialog" and "open" not in attributes):
        found.append(("display", "none"))
    if tag == "a" and "href" in attributes:
        found.append(("color", "linktext"))
    if color := attributes.get({"font": "color", "body": "text"}.get(tag, "")):
        found.append(("color", color.strip().lower()))
    if tag == "font" and "size" in attributes:
        found.append(("font-size", "medium"))
    if tag in ("body", "table", "tr", "td", "th"):
        if color := attributes.get("bgcolor"):
            found.append(("background-color", color.strip().lower()))
        if attributes.get("background"):
            found.append(("background-image", "url()"))
    return [(name, value, False) for name, value in found]


def _collect(
    tree: LexborHTMLParser,
    matches: dict[int, list[Any]],
    page_style: css.Style,
    in_mail: bool,
    texts: list[str],
    links: list[str],
) -> None:
    """Adds the visible texts and links of a tree to `texts` and `links`."""
    # Elements can nest deeper than Python recurses, so this uses a stack. None ends a block.
    pending: list[tuple[LexborNode | None, css.Style, bool]] = [(tree.root, page_style, True)]
    while pending:
        node, style, is_legible = pending.pop()
        if node is None or node.is_text_node:
            text = " " if node is None else node.text_content or ""
            if is_legible or (text.isspace() and style.font_pixels > 0):
                texts.append(text)
            continue
        tag = node.tag or ""
        if not node.is_element_node or tag in _NEVER_SHOWN or (in_mail and tag == "title"):
            continue
        attributes = node.attributes
        declarations = _own_declarations(tag, attributes) if attributes or tag == "dialog" else []
        declarations += matches.get(node.mem_id, ())
        if inline := attributes.get("style"):
            with suppress(RecursionError):
                declarations += css.inline_declarations(inline[:_STYLE_CHARACTERS])
        if not in_mail and tag in ("html", "body"):
            # A page that hides all of itself does so only until its scripts have loaded.
            declarations = [item for item in declarations if item[0] not in _HIDING_PROPERTIES]
        if declarations:
            own = css.computed_style(style, tuple(declarations[-_DECLARATIONS:]), in_mail)
            if own is None:
                continue
            style, is_legible = own, own.shows_text()
        if tag in _LINK_ATTRIBUTES and style.is_visible:
            links.append(attributes.get(_LINK_ATTRIBUTES[tag]) or "")
        if tag in _BLOCKS:
            texts.append(" ")
            pending.append((None, style, True))
        child = node.last_child
        while child is not None:
            pending.append((child, style, is_legible))
            child = child.prev
