"""Respelling a word that mixes alphabets, as in "pаypаl" with a Cyrillic а, in just one of them.

A word that is wholly in one alphabet is never changed, so Russian "сор" stays apart from "cop".
These tables decide terms, so they are part of the file format.
"""

import functools
import unicodedata

import numpy as np

from textknn.engine.analysis.characters import (
    CYRILLIC,
    GREEK,
    LATIN,
    NEUTRAL,
    SMALL_CAPITALS,
    decode_utf8,
    folding_table,
)
from textknn.engine.kernels.jit import kernel

# Letters that look the same. Each group has the Latin, Cyrillic and Greek one, or - for none.
_TWINS = (
    "AАΑ BВΒ CС- EЕΕ HНΗ IІΙ KКΚ MМΜ N-Ν OОΟ PРΡ TТΤ XХΧ YУΥ Z-Ζ ËЁ- ÏЇΪ -ГΓ -ПΠ -ФΦ "
    "aа- cс- eе- iі- oоο pр- xх- yу- ëё- ïї- ó-ό"
)
_COLUMNS = LATIN, CYRILLIC, GREEK


def _twins_in(alphabet: int) -> dict[str, str]:
    column = _COLUMNS.index(alphabet)
    groups = (group for group in _TWINS.split() if group[column] != "-")
    return {letter: group[column] for group in groups for letter in group}


def _pairs(text: str) -> dict[str, str]:
    return {pair[0]: pair[1] for pair in text.split()}


_SAME = {alphabet: _twins_in(alphabet) for alphabet in _COLUMNS}
# These look the same too, but are too rare to be what a Latin letter stands for.
_SAME[LATIN] |= _pairs(
    "ЅS ЈJ ԚQ ԜW ҮY ҺH ӀI ԌG ѕs јj ԁd ԛq ԝw һh ӏl үy ѵv ϹC ϜF ͿJ ϲc ϳj ՕO ՏS ՍU օo սu ոn հh ցg զq "
    "ᎪA ᏴB ᏟC ᎠD ᎬE ᏀG ᎻH ᎫJ ᏦK ᏞL ᎷM ᏢP ᏒR ᏚS ᎢT ᏙV ᎳW ᏃZ"
)
# Letters that only resemble another.
_SIMILAR = {
    LATIN: _pairs(
        "вb гr ғf иu кk мm нh пn тt ьb яr єe ѡw шw ԍg αa βb γy εe ηn ιi κk μu µu νv ρp σo τt υu "
        "χx ωw"
    ),
    CYRILLIC: _pairs("bь kк mм nп rг uи αа κк πп ρр τт φф χх"),
    GREEK: {},
}
_LONGEST_BYTES = 256  # A longer run of letters is no word, and is left as it is.
_WORDS_PER_SCAN = 4096


@kernel
def _find_mixed(data: np.ndarray, at: int, alphabets: np.ndarray, spans: np.ndarray) -> int:
    """Fill `spans` with the byte ranges of the next mixed words. `data` must end with a break."""
    count, start, seen = 0, at, 0
    while at < len(data) and count < len(spans):
        code, after = np.int64(data[np.uint64(at)]), at + 1
        if code >= 128:
            code, after = decode_utf8(data, at)
        alphabet = alphabets[np.uint64(code)]
        if seen & (seen - 1) and not alphabet and at - start <= _LONGEST_BYTES:
            spans[count, 0], spans[count, 1] = start, at
            count += 1
        start, seen = (start, seen | alphabet & ~NEUTRAL) if alphabet else (after, 0)
        at = after
    return count


@functools.lru_cache(4096)
def _respell(encoded: bytes, version: int) -> bytes:
    """Choose the alphabet that needs the fewest merely similar letters, and Latin in a tie."""
    typed, folding = encoded.decode(), folding_table(version)
    # Padding with an invisible character keeps the later characters in their positions.
    word = unicodedata.normalize("NFC", typed).ljust(len(typed), "\u200d")
    word = word.replace("ǫᴜ", "qᴜ")  # Fonts lack a small capital Q, so ǫ is typed for it.
    folding.learn(codes := list(map(ord, word)))
    own = [LATIN if each == SMALL_CAPITALS else each for each in folding.foldings.alphabets[codes]]
    choices = []
    for alphabet in filter(own.__contains__, _COLUMNS):
        foreign = [c for c, its in zip(word, own, strict=True) if its not in (alphabet, NEUTRAL)]
        table = {c: _SAME[alphabet].get(c) or _SIMILAR[alphabet].get(c) for c in foreign}
        if all(table.values()) and len(word) == len(typed):
            similar = sum(letter not in _SAME[alphabet] for letter in foreign)
            choices.append((similar, alphabet, word.translate(str.maketrans(table))))
    return min(choices)[-1].encode() if choices else encoded


def unmix(text: bytes, version: int) -> bytes | None:
    """The text with its mixed words respelled, or None if it has none. Characters do not move.

    The folding table must have learned all of the text's characters.
    """
    data, alphabets = (
        np.frombuffer(text + b" ", np.uint8),
        folding_table(version).foldings.alphabets,
    )
    spans, result, done = np.empty((_WORDS_PER_SCAN, 2), np.int64), bytearray(), 0
    while count := _find_mixed(data, done, alphabets, spans):
        for start, end in spans[:count].tolist():
            result += text[done:start] + _respell(text[start:end], version)
            done = end
    return b"".join((result, text[done:])) if done else None
