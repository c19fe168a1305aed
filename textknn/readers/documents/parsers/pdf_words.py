"""Mends the words that PDFium spells wrongly, by where their letters stand on the page.

A PDF file holds glyphs at positions, and PDFium guesses the words. The lines and their order are
left to it. Only a line that shows a sign of one of four known faults is looked at closely.
"""

import ctypes
import math
import re
import unicodedata
from collections.abc import Callable
from functools import partial
from itertools import groupby, pairwise
from statistics import median
from typing import Any, NamedTuple

from pypdfium2 import raw

# PDFium marks the hyphen of a word that is broken across lines with one of these.
_SOFT_HYPHEN = re.compile("[\x02\ufffe\xad]")
_ACCENTS = dict(
    zip(
        "`´ˆ˜¯˘˙¨˚˝ˇ¸˛",
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327\u0328",
        strict=True,
    )
)
# The first accent is also a quotation mark, so it is a sign only before a vowel.
_LOOSE_ACCENT = re.compile(f"[{''.join(_ACCENTS)}](?:(?<!`)|(?= ?[aeiouıAEIOU]))")
_SPACED_LETTERS = re.compile(r" [^\W\d] [^\W\d] [^\W\d]\b")
_RIGHT_TO_LEFT = re.compile("[\u05b0-\u05f2\u0620-\u065f\u066e-\u06d3\u06d5-\u06ef]")
_SYLLABIC = re.compile("[\u0900-\u0eff\u1000-\u109f\u1780-\u17ff]")  # India and South-East Asia
_LAM, _ALLAH = "\u0644", "\u0627\u0644\u0644\u0647"

# Gaps, as shares of the font's size. A space between words is about 0.25 wide.
_TOUCHING = 0.1
_WORD_GAP = 0.15
_STEP_BACK = 2  # The pen moves back less than this within a word.
_LOOSELY_SET = 0.03
_WIDEST_LETTER_SPACING = 0.6


class _Letter(NamedTuple):
    """A character of a line, and where it stands, measured along its baseline.

    Attributes:
        is_guessed: Whether it is a space that PDFium has put in.
        is_unnamed: Whether its font does not say which character it is.
        drawing: The address of the object that draws it.
    """

    text: str
    is_guessed: bool
    is_unnamed: bool
    origin: float
    left: float
    right: float
    size: float
    drawing: int


Line = list[_Letter]


def page_text(characters: Any) -> str:
    """The text of one of PDFium's text pages."""
    text = characters.get_text_range()
    repairs: dict[re.Pattern[str], Callable[[Line], Line]] = {
        _LOOSE_ACCENT: _place_accents,
        _SPACED_LETTERS: _join_spaced_letters,
        _RIGHT_TO_LEFT: _order_right_to_left,
    }
    if not text.isascii() and _SYLLABIC.search(text):
        repairs = {_SYLLABIC: partial(_join_syllables, _drawings(characters.page)), **repairs}

    def mended(found: re.Match[str]) -> str:
        needed = [repair for sign, repair in repairs.items() if sign.search(found[0])]
        if not needed:
            return found[0]
        line = [_letter(characters, at, found.string[at]) for at in range(*found.span())]
        if any(letter.size <= 0 for letter in line if not letter.is_guessed):
            return found[0]
        for repair in needed:
            line = repair(line)
        return _spelt(line)

    if any(sign.search(text) for sign in repairs):
        if len(text) != (count := characters.count_chars()):
            # The text leaves some characters out, so its positions are not those of the page.
            text = "".join(chr(raw.FPDFText_GetUnicode(characters, at)) for at in range(count))
        text = re.sub(r"[^\r\n\x02\ufffe]+", mended, text)
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "ignore")
    return _SOFT_HYPHEN.sub("", text).replace("\0", "").strip()


def _address(pointer: Any) -> int:
    return ctypes.addressof(pointer.contents) if pointer else 0


def _letter(characters: Any, at: int, text: str) -> _Letter:
    x, y, box, matrix = ctypes.c_double(), ctypes.c_double(), raw.FS_RECTF(), raw.FS_MATRIX()
    raw.FPDFText_GetCharOrigin(characters, at, x, y)
    raw.FPDFText_GetLooseCharBox(characters, at, box)
    raw.FPDFText_GetMatrix(characters, at, matrix)
    scale = math.hypot(matrix.a, matrix.b) or 1
    across, up = matrix.a / scale, matrix.b / scale  # A page may be drawn on its side.
    left, right = sorted([box.left * across + box.bottom * up, box.right * across + box.top * up])
    # A mirrored letter gets no size. OCR programs write right-to-left text that way, in good order.
    is_mirrored = matrix.a * matrix.d < matrix.b * matrix.c
    size = 0 if is_mirrored else raw.FPDFText_GetFontSize(characters, at) * scale
    is_guessed = raw.FPDFText_IsGenerated(characters, at) == 1
    is_unnamed = raw.FPDFText_HasUnicodeMapError(characters, at) == 1
    drawing = _address(raw.FPDFText_GetTextObject(characters, at))
    origin = x.value * across + y.value * up
    return _Letter(text, is_guessed, is_unnamed, origin, left, right, size, drawing)


def _spelt(letters: Line) -> str:
    return "".join(letter.text for letter in letters)


def _gap(before: _Letter, after: _Letter) -> float:
    return (after.left - before.right) / after.size


def _words(line: Line) -> list[Line]:
    """The runs between guessed spaces. A space that the file has stays inside its run."""
    runs = groupby(line, lambda letter: letter.is_guessed and letter.text == " ")
    return [list(run) for is_space, run in runs if not is_space]


def _joined(words: list[Line], is_joined: list[bool]) -> Line:
    """The line again, with a space after each word that is not joined to the next."""
    line = list(words[0])
    for word, joins in zip(words[1:], is_joined, strict=True):
        line += word if joins else [word[0]._replace(text=" ", is_guessed=True), *word]
    return line


def _place_accents(line: Line) -> Line:
    """TeX draws an accent as a character of its own, over the letter before or after it."""
    line = list(line)
    for at, accent in enumerate(line):
        if accent.text not in _ACCENTS:
            continue
        for near in at + 1, at - 1, at + 2:
            if not 0 <= near < len(line) or (base := line[near]).text in _ACCENTS:
                continue
            if base.text.isalpha() and base.left < (accent.left + accent.right) / 2 < base.right:
                marked = base.text.replace("ı", "i") + _ACCENTS[accent.text]
                line[near] = base._replace(text=unicodedata.normalize("NFC", marked))
                line[at] = accent._replace(text="")
                break
    # PDFium may have guessed a space where the pen moved back for an accent.
    words = _words([letter for letter in line if letter.text]) or [line]
    return _joined(words, [abs(_gap(a[-1], b[0])) < _TOUCHING for a, b in pairwise(words)])


class _Drawing(NamedTuple):
    """An object that draws text. Several may draw one syllable, whose spelling the file then gives.

    Attributes:
        syllable: The number of its syllable, in the order of the file.
        overhang: How much further to the right the whole syllable reaches.
        follows_space: Whether the object before that syllable draws only a space.
    """

    syllable: int
    overhang: float
    follows_space: bool


def _drawings(page: Any) -> dict[int, _Drawing]:
    def spelling(drawn: Any) -> int:
        marks = (
            raw.FPDFPageObj_GetMark(drawn, n) for n in range(raw.FPDFPageObj_CountMarks(drawn))
        )
        spelt = (m for m in marks if raw.FPDFPageObjMark_GetParamValueType(m, b"ActualText"))
        return _address(next(spelt, drawn.raw))

    drawings, follows_space = {}, False
    syllables = groupby(page.get_objects([raw.FPDF_PAGEOBJ_TEXT]), spelling)
    for place, (_, group) in enumerate(syllables):
        boxes = {_address(drawn.raw): drawn.get_bounds() for drawn in group}
        end = max(right for _, _, right, _ in boxes.values())
        for address, (_, _, right, _) in boxes.items():
            drawings[address] = _Drawing(place, end - right, follows_space)
        follows_space = all(left == right for left, _, right, _ in boxes.values())
    return drawings


def _join_syllables(drawings: dict[int, _Drawing], line: Line) -> Line:
    """PDFium takes a syllable to end with its first glyph, and so guesses a space after it.

    It also sorts the glyphs from left to right, which can move a vowel sign or repeat a syllable.
    """
    letters = [letter for letter in line if not letter.is_guessed]
    if not all(letter.drawing in drawings for letter in letters):
        return line
    syllables: dict[int, Line] = {}
    for address, drawn in groupby(letters, lambda letter: letter.drawing):
        place, overhang, _ = drawings[address]
        syllable = syllables.setdefault(place, [])
        more = [letter._replace(right=letter.right + overhang) for letter in drawn]
        if _spelt(more) != _spelt(syllable) or syllable[0].drawing == address:
            syllable += more
    mended: Line = []
    end = -math.inf
    for place in sorted(syllables):
        for at, letter in enumerate(syllables[place]):
            gap = (letter.left - end) / letter.size
            follows_space = at == 0 and drawings[letter.drawing].follows_space
            is_apart = follows_space or not -_STEP_BACK < gap < _WORD_GAP
            is_apart &= not unicodedata.category(letter.text).startswith("M")
            if is_apart and mended and " " not in (letter.text, mended[-1].text):
                mended.append(letter._replace(text=" ", is_guessed=True))
            end = letter.right if is_apart else max(end, letter.right)
            mended.append(letter)
    return mended


def _join_spaced_letters(line: Line) -> Line:
    """In a heading whose letters are set wide, only the wider gaps are between words."""

    def is_loose(word: Line) -> bool:
        letters = [letter for letter in word if letter.text != " "]
        return bool(letters) and all(_gap(*pair) > _LOOSELY_SET for pair in pairwise(letters))

    words = _words(line)
    is_joined: list[bool] = []
    for loose, group in groupby(words, is_loose):
        run = list(group)
        gaps = [_gap(a[-1], b[0]) if b[0].text != " " else 1 for a, b in pairwise(run)]
        usual = median(gaps) if loose and len(run) >= 4 else _WIDEST_LETTER_SPACING
        is_spaced = usual < _WIDEST_LETTER_SPACING
        is_joined += [is_spaced and gap < usual + _WORD_GAP for gap in gaps] + [False]
    return _joined(words, is_joined[:-1])


def _order_right_to_left(line: Line) -> Line:
    """PDFium gives some Arabic and Hebrew words backwards, and the letters of most ligatures."""
    # The strokes that stretch a word in justified Arabic are glyphs with no character.
    line = [letter for letter in line if letter.text == " " or not letter.is_unnamed]
    ordered: Line = []
    for is_word, run in groupby(line, lambda letter: bool(_RIGHT_TO_LEFT.match(letter.text))):
        if not is_word:
            ordered += run
            continue
        from_the_right = sorted(run, key=lambda one: (-round(one.origin, 1), -one.right))
        for _, glyph in groupby(from_the_right, lambda one: (one.origin, one.right)):
            letters = list(glyph)
            # A ligature that Unicode has a character for comes in the right order.
            ordered += letters if _spelt(letters).startswith((_LAM, _ALLAH)) else letters[::-1]
    return ordered
