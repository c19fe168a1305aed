"""As much of CSS as is needed to tell whether a person can see an element's text."""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import tinycss2
from tinycss2.color3 import RGBA
from tinycss2.color4 import parse_color

_PROPERTIES = frozenset(
    """
    display visibility content-visibility opacity filter font font-size line-height color
    -webkit-text-fill-color background background-color background-image overflow overflow-x
    overflow-y width height max-width max-height position left top right bottom margin-left
    margin-top text-indent clip clip-path transform scale
    """.split()  # noqa: SIM905
)
_WINDOW_PIXELS = 1_000
_OFF_SCREEN_PIXELS = 900
_LEGIBLE_PIXELS = 3
_LEGIBLE_CONTRAST = 0.07  # the largest difference in red, green or blue, from 0 to 1
_PIXELS = {"": 1, "px": 1, "pt": 4 / 3, "pc": 16, "in": 96, "cm": 37.8, "mm": 3.78, "rem": 16}
_PIXELS |= dict.fromkeys(["vw", "vh"], _WINDOW_PIXELS / 100)
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_LENGTH = re.compile(rf"({_NUMBER})([a-z]*|%)")
_SIZE_IN_FONT = re.compile(r"(?<!\S)(0|[\d.]+(?:[a-z]+|%))(?=[\s/])")
_WIDTH_QUERY = re.compile(r"\(\s*(min|max)-(?:device-)?width\s*:\s*([^\s)]+)\s*\)")
_CLIPPED = re.compile(
    r"rect\((?:\s*[01](?:px)?\s*,?){4}\)|inset\((?:[5-9]\d|100)%\)|circle\(0\D*\)"
)
_FLATTENED = re.compile(r"(?:scale[xy]?|opacity)\(\s*0*\.?0+%?\s*[,)]")
_SHIFT = re.compile(r"translate[xy]?\(\s*([^\s,)]+)")
_SELECTOR = re.compile(r"(?:[^,(\[]|\([^)]*\)|\[[^\]]*\])+")

WHITE, BLACK = RGBA(1, 1, 1, 1), RGBA(0, 0, 0, 1)

# A property, its value, and whether it is marked !important.
Declarations = tuple[tuple[str, str, bool], ...]


class Style(NamedTuple):
    """What an element passes on to its children. A colour is None when it cannot be known."""

    color: RGBA | None
    background: RGBA | None
    font_pixels: float = 16
    is_visible: bool = True

    def shows_text(self) -> bool:
        color, background = self.color, self.background
        if not self.is_visible or self.font_pixels < _LEGIBLE_PIXELS:
            return False
        if color is None:
            return True
        contrast = max(abs(color[i] - background[i]) for i in range(3)) if background else 1
        return contrast * color.alpha >= _LEGIBLE_CONTRAST


@functools.lru_cache(maxsize=1024)
def computed_style(parent: Style, declarations: Declarations, in_mail: bool) -> Style | None:
    """An element's style, or None if it is hidden together with all that is in it."""
    values = _cascade(declarations)
    if _removes_element(values):
        return None
    # On a web page, positioned text usually lies over a picture.
    if not in_mail and values.get("position") in ("absolute", "fixed"):
        parent = parent._replace(background=None)
    return _inherit(parent, values)


@functools.lru_cache(maxsize=1024)
def inline_declarations(style: str) -> Declarations:
    return _declarations(style)


def _declarations(content: Any) -> Declarations:
    found = []
    for item in tinycss2.parse_blocks_contents(content, skip_comments=True):
        if item.type == "declaration" and item.lower_name in _PROPERTIES:
            value = tinycss2.serialize(token for token in item.value if token.type != "comment")
            found.append((item.lower_name, value.strip().lower(), item.important))
    return tuple(found)


def style_rules(sheet: str) -> list[tuple[str, Declarations]]:
    """The selectors that apply in a desktop window, with their declarations. Later ones win."""
    rules = _rules(tinycss2.parse_stylesheet(sheet, skip_comments=True))
    return sorted(rules, key=lambda rule: _specificity(rule[0]))


def _rules(items: Iterable[Any]) -> Iterator[tuple[str, Declarations]]:
    for item in items:
        if item.type == "qualified-rule" and (declarations := _declarations(item.content)):
            for selector in _SELECTOR.findall(tinycss2.serialize(item.prelude)):
                yield selector.strip(), declarations
        elif item.type == "at-rule" and item.content:
            kind, condition = item.lower_at_keyword, tinycss2.serialize(item.prelude)
            is_supported = kind == "layer" or (kind == "supports" and "not" not in condition)
            if is_supported or (kind == "media" and media_applies(condition)):
                yield from _rules(tinycss2.parse_rule_list(item.content, skip_comments=True))


def media_applies(queries: str) -> bool:
    def tested(width: re.Match[str]) -> str:
        is_wider = (_pixels(width[2]) or 0) <= _WINDOW_PIXELS
        return " all " if is_wider == (width[1] == "min") else " none "

    alternatives = _WIDTH_QUERY.sub(tested, queries.lower()).split(",")
    return any(set(query.split()) <= {"only", "screen", "all", "and"} for query in alternatives)


def _specificity(selector: str) -> tuple[int, int, int]:
    names = len(re.findall(r"(?:^|[\s>+~])[a-zA-Z]", selector))
    return selector.count("#"), sum(map(selector.count, ".[:")), names


def _pixels(value: str | None, relative_to: float = 16) -> float | None:
    length = _LENGTH.fullmatch(value or "")
    if length is None:
        return None
    relative = {"em": relative_to, "%": relative_to / 100}.get(length[2], relative_to / 2)
    return float(length[1]) * _PIXELS.get(length[2], relative)


def _at_most(value: str | None, limit: float, relative_to: float = 16) -> bool:
    pixels = _pixels(value, relative_to)
    return pixels is not None and pixels <= limit


def _removes_element(values: dict[str, str]) -> bool:
    """Whether these properties hide an element and all that is in it."""
    get = values.get
    clips = any(get(f"overflow{axis}") in ("hidden", "clip") for axis in ("", "-x", "-y"))
    is_positioned = get("position") in ("absolute", "fixed", "relative")
    shifts = [get(name) for name in ("margin-left", "margin-top", "text-indent")]
    shifts += _SHIFT.findall(get("transform", ""))
    offsets = [get(side) for side in ("left", "top", "right", "bottom") if is_positioned]
    sizes = (get(name) for name in ("width", "height", "max-width", "max-height", "line-height"))
    return bool(
        get("display") == "none"
        or get("content-visibility") == "hidden"
        or _at_most(get("opacity"), _LEGIBLE_CONTRAST, 1)
        or _at_most(get("scale"), 0)
        or (clips and any(_at_most(size, 0) or size == "1px" for size in sizes))
        or any(_at_most(shift, -_OFF_SCREEN_PIXELS) for shift in shifts + offsets)
        or any((_pixels(offset) or 0) >= 5 * _WINDOW_PIXELS for offset in offsets[::2])
        or _CLIPPED.match(get("clip-path") or get("clip") or "")
        or _FLATTENED.search(get("transform", "") + get("filter", ""))
    )


@functools.lru_cache(maxsize=1024)
def _color(value: str) -> RGBA | None:
    # HTML's attributes, and old pages' styles, may leave out the "#".
    found = parse_color(value) or parse_color("#" + value)
    if getattr(found, "space", None) not in ("srgb", "hsl", "hwb"):
        return None
    return RGBA(*found.to("srgb").coordinates, found.alpha)


def _inherit(parent: Style, values: dict[str, str]) -> Style:
    color, background, font_pixels, is_visible = parent
    inherited = ("inherit", "unset", "currentcolor", "")
    if (value := values.get("-webkit-text-fill-color") or values.get("color", "")) not in inherited:
        color = _color(value)
    if (value := values.get("background-color", "")) not in (*inherited, "none", "initial"):
        found = _color(value)
        if found is None or found.alpha > 0:
            background = found if found and found.alpha > 0.9 else None
    if values.get("background-image", "none") != "none":
        background = None
        # Text that is painted with its background image has a transparent colour of its own.
        color = None if "-webkit-text-fill-color" in values else color
    if (value := values.get("font-size", "")) not in inherited:
        pixels = _pixels(value, font_pixels)
        font_pixels = 16 if pixels is None or pixels < 0 else pixels
    if values.get("visibility") in ("visible", "hidden", "collapse"):
        is_visible = values["visibility"] == "visible"
    return Style(color, background, font_pixels, is_visible)


def _cascade(declarations: Declarations) -> dict[str, str]:
    """The winning value of each property, from declarations in order of rising priority."""
    values = {}
    for name, value, _ in sorted(declarations, key=lambda declaration: declaration[2]):
        if name == "font":
            size = _SIZE_IN_FONT.search(value)
            values["font-size"] = size[1] if size else "medium"
        elif name == "background":
            colors = [word for word in [value, *value.split()] if _color(word)]
            values["background-color"] = colors[0] if colors else "none"
            values["background-image"] = "none" if value in colors or "(" not in value else value
        else:
            values[name] = value
    return values
