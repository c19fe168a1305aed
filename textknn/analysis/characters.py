"""What each character means to the tokeniser, worked out when it is first met.

A character folds to a few units. They are decomposed (NFKD), which makes the same texts equal as
NFKC does but, Hangul aside, needs no look at the neighbouring characters.
"""

import functools
import threading
import unicodedata
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

# Characters are folded to units: a code point, with one of these kinds in the top byte.
BREAK, LETTER, MARK, UNSPACED, SYMBOL, FLAG_HALF = range(6)
KIND_SHIFT = 24


CODE_POINTS = 0x110000
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
# Invisible characters, Hebrew points, and Arabic vowel marks and tatweel.
_DROPPED = (
    r"[\p{Default_Ignorable_Code_Point}\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"
    r"\u0610-\u061a\u0640\u064b-\u0652\u0656-\u065f\u0670\u06d6-\u06dc\u06df-\u06e8\u06ea-\u06ed]"
)


class Foldings(NamedTuple):
    """`entries[c]` is 0 until `c` is learned; then its place in `units` * 32 + its length."""

    entries: np.ndarray
    units: np.ndarray


@functools.cache
def _matcher(pattern: str) -> Callable[[str], object]:
    import regex  # slow to import, and ASCII text never needs it

    return regex.compile(pattern).match


def _is(pattern: str, character: str) -> bool:
    return not character.isascii() and _matcher(pattern)(character) is not None


def _kind(character: str) -> int:
    category = unicodedata.category(character)
    if category[0] == "M":
        return MARK
    if _is(_UNSPACED, character) and category[0] in "LN":
        return UNSPACED
    if category[0] in "LN" or character == "_":
        return LETTER
    if "\U0001f1e6" <= character <= "\U0001f1ff":
        return FLAG_HALF
    # An emoji newer than this Python's Unicode tables is still an emoji.
    if (
        category in ("So", "Sc")
        or character in "!?"
        or _is(r"\p{Extended_Pictographic}", character)
    ):
        return SYMBOL
    return BREAK


def _fold(character: str) -> list[int]:
    folded = character
    if not "가" <= character <= "힣":
        folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    if len(folded) > 1 and unicodedata.category(character) == "So":
        folded = f" {folded} "  # ™ is a word of its own, not the end of the one before
    return [_kind(unit) << KIND_SHIFT | ord(unit) for unit in folded if not _is(_DROPPED, unit)]


class _Table:
    def __init__(self) -> None:
        # Sized for all of Unicode, but only the pages that get written take memory.
        self.foldings = Foldings(
            np.zeros(CODE_POINTS, np.uint32), np.zeros(2 * CODE_POINTS, np.uint32)
        )
        self._lock = threading.Lock()
        self._used = 0
        self.learn(range(128))  # so that an ASCII character's unit is at its own code

    def learn(self, code_points: Iterable[int]) -> None:
        entries, units = self.foldings
        with self._lock:
            for code_point in code_points:
                if not entries[code_point]:
                    folded = _fold(chr(code_point))
                    units[self._used : self._used + len(folded)] = folded
                    entries[code_point] = self._used * 32 + len(folded)
                    self._used += len(folded)


TABLE = _Table()
