"""Folding: what each character becomes before a text is split into terms.

A character folds to a few units. A unit is a code point with its kind in the top byte. Folding
decomposes (NFKD) and ignores case. That makes the same texts equal as NFKC does but, apart from
Hangul, needs no look at the neighbouring characters. A character is folded when it is first met.
"""

import bisect
import functools
import threading
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
from numba import int64

from textknn.engine.kernels.jit import inlined

# The kinds of unit. A word is a run of letters and marks. An UNSPACED letter belongs to a script
# that is written without spaces. A symbol is a term by itself, and so are two halves of a flag.
BREAK, LETTER, MARK, UNSPACED, SYMBOL, FLAG_HALF, DROPPED = range(7)
KIND_SHIFT = 24
CODE_POINTS = 0x110000

# The alphabets whose letters can pass for each other, as bits. NEUTRAL is for what may stand in a
# word of any of them: digits, marks and invisible characters.
NEUTRAL, LATIN, SMALL_CAPITALS, CYRILLIC, GREEK, OTHER_ALPHABET = (1 << bit for bit in range(6))
_ALPHABETS = [
    ("0", "9", NEUTRAL),
    ("a", "\u02af", LATIN),
    ("\u0370", "\u03ff", GREEK),
    ("\u0400", "\u052f", CYRILLIC),
    ("\u0531", "\u0586", OTHER_ALPHABET),  # Armenian
    ("\u13a0", "\u13f5", OTHER_ALPHABET),  # Cherokee
]

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
# Invisible characters, Hebrew points, and Arabic vowel marks and tatweel.
_DROPPED = (
    r"[\p{Default_Ignorable_Code_Point}\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"
    r"\u0610-\u061a\u0640\u064b-\u0652\u0656-\u065f\u0670\u06d6-\u06dc\u06df-\u06e8\u06ea-\u06ed]"
)

# From version 2 on, these other ways to type a letter fold to the letter itself.
_ABC = "abcdefghijklmnopqrstuvwxyz"
_SMALL_CAPITALS = "ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘꞯʀꜱᴛᴜᴠᴡxʏᴢ"
_SPELLINGS = {
    **str.maketrans(_SMALL_CAPITALS, _ABC),
    **{first + at: ord(letter) for first in (0x1F150, 0x1F170) for at, letter in enumerate(_ABC)},
    # The capital of Turkish ı is I, so ı must match i. The others are Latin variants of a letter.
    **str.maketrans("ıȷɩɑɡ", "ijiag"),
    # Arabic and Persian keyboards differ in yeh, kaf and heh, and writers differ in the rest:
    # alef maksura, teh marbuta, alef wasla, and the madda and hamza above or below a letter.
    **str.maketrans("\u06cc\u0649\u06a9\u0671", "\u064a\u064a\u0643\u0627", "\u0653\u0654\u0655"),
    **str.maketrans("\u0629\u06c1\u06c3\u06d5", "\u0647" * 4),
    **{zero + digit: ord("0") + digit for zero in (0x660, 0x6F0) for digit in range(10)},
}


@functools.cache
def _matcher(pattern: str) -> Callable[[str], object]:
    import regex  # It is slow to import, and only old indexes need it.

    return regex.compile(pattern).match


def _is(pattern: str, character: str) -> bool:
    return not character.isascii() and _matcher(pattern)(character) is not None


class InstalledUnicode:
    """Unicode's data as this installation has it. Version 1 uses it, so its terms can vary."""

    def __init__(self, tables: Any = unicodedata, casefold: Callable[[str], str] = str.casefold):
        self._tables, self._casefold = tables, casefold

    def fold(self, character: str) -> str:
        if "가" <= character <= "힣":
            return character
        normalize = self._tables.normalize
        folded = normalize("NFKD", self._casefold(normalize("NFKD", character)))
        # ™ is a word of its own, not the end of the one before.
        is_sign = len(folded) > 1 and self._tables.category(character) == "So"
        return f" {folded} " if is_sign else folded

    def kind(self, character: str) -> int:
        category = self._tables.category(character)
        if _is(_DROPPED, character):
            return DROPPED
        if category[0] == "M":
            return MARK
        if category[0] in "LN" or character == "_":
            return UNSPACED if _is(_UNSPACED, character) else LETTER
        if "\U0001f1e6" <= character <= "\U0001f1ff":
            return FLAG_HALF
        # An emoji that is newer than the tables is still an emoji.
        is_emoji = _is(r"\p{Extended_Pictographic}", character)
        return SYMBOL if category in ("So", "Sc") or character in "!?" or is_emoji else BREAK


class FrozenUnicode:
    """The same data for one version of Unicode, from a file, so that terms never vary."""

    def __init__(self) -> None:
        data = orjson.loads(Path(__file__).with_name("unicode.json").read_bytes())
        self._folded, self._starts, self._kinds = data["folded"], data["starts"], data["kinds"]

    def fold(self, character: str) -> str:
        return self._folded.get(character, character).translate(_SPELLINGS)

    def kind(self, character: str) -> int:
        return self._kinds[bisect.bisect(self._starts, ord(character)) - 1]


class Foldings(NamedTuple):
    """The characters met so far, as arrays for kernels."""

    entries: np.ndarray  # by code point: 32 * its start in `units` + its length; 0 if not yet met
    units: np.ndarray
    alphabets: np.ndarray  # by code point: one of the bits above, or 0 if it ends a word


def _alphabet(character: str, units: list[int]) -> int:
    if not units or units[0] >> KIND_SHIFT == MARK:
        return NEUTRAL
    if units[0] >> KIND_SHIFT != LETTER:
        return 0
    if character in _SMALL_CAPITALS and not character.isascii():
        return SMALL_CAPITALS
    first = chr(units[0] - (LETTER << KIND_SHIFT))
    return next((alphabet for low, high, alphabet in _ALPHABETS if low <= first <= high), 0)


class FoldingTable:
    """The foldings of one analyser version, which grow as characters are met."""

    def __init__(self, version: int) -> None:
        # The arrays cover all of Unicode, but only the pages that are written take memory.
        entries, units = np.zeros(CODE_POINTS, np.uint32), np.zeros(2 * CODE_POINTS, np.uint32)
        self.foldings = Foldings(entries, units, np.zeros(CODE_POINTS, np.uint8))
        self._version, self._lock, self._used = version, threading.Lock(), 0
        # ASCII is the same in every version, and comes first so that `units[code]` is its unit.
        self._learn(range(128), InstalledUnicode())

    @functools.cached_property
    def _unicode(self) -> InstalledUnicode | FrozenUnicode:
        return InstalledUnicode() if self._version == 1 else FrozenUnicode()

    def learn(self, code_points: Iterable[int]) -> None:
        with self._lock:
            self._learn(code_points, self._unicode)

    def _learn(self, code_points: Iterable[int], unicode: InstalledUnicode | FrozenUnicode) -> None:
        entries, units, alphabets = self.foldings
        for code in code_points:
            if not entries[code]:
                kinds = [(unicode.kind(each), ord(each)) for each in unicode.fold(chr(code))]
                folded = [kind << KIND_SHIFT | each for kind, each in kinds if kind != DROPPED]
                units[self._used : self._used + len(folded)] = folded
                alphabets[code] = _alphabet(chr(code), folded)
                entries[code] = self._used * 32 + len(folded)
                self._used += len(folded)


_tables: dict[int, FoldingTable] = {}


def folding_table(version: int) -> FoldingTable:
    """The one table of a version. `setdefault` gives the same one to threads that race."""
    return _tables.get(version) or _tables.setdefault(version, FoldingTable(version))


@inlined
def decode_utf8(data: np.ndarray, at: int) -> tuple[int, int]:
    """The multi-byte character at `at`, and the position after it."""
    first = int64(data[at])
    size = 2 + (first >= 0xE0) + (first >= 0xF0)
    code = first & (0xFF >> (size + 1))
    for following in range(at + 1, at + size):
        code = code << 6 | int64(data[np.uint64(following)] & 63)
    return code, at + size
