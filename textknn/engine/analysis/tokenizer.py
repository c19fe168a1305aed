"""The tokeniser: from UTF-8 bytes to hashed terms, with no string made for any word.

A text is folded to units (see `characters`), the units are split into terms, and the terms are
counted. The terms' hashes are stored, so any change to them needs a new analyser version.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import int64

from textknn.common import limits
from textknn.common.errors import LimitError
from textknn.common.settings import ANALYZERS
from textknn.common.unicode import without_surrogates
from textknn.engine.analysis import Analysis
from textknn.engine.analysis.bags import Bags
from textknn.engine.analysis.characters import (
    BREAK,
    CODE_POINTS,
    FLAG_HALF,
    KIND_SHIFT,
    LATIN,
    LETTER,
    MARK,
    NEUTRAL,
    SYMBOL,
    UNSPACED,
    Foldings,
    decode_utf8,
    folding_table,
)
from textknn.engine.analysis.lookalikes import unmix
from textknn.engine.kernels import arrays, simd
from textknn.engine.kernels.arrays import fill
from textknn.engine.kernels.csr import Csr, offsets_of
from textknn.engine.kernels.hashtable import hash_table, make_room, slot_for
from textknn.engine.kernels.jit import inlined, kernel

_PAIRS, _CHARS = 1, 2  # positions in ANALYZERS
_GRAM = 4
_WORD_SEED = np.uint64(0x243F6A8885A308D3)
_GRAM_SEED = np.uint64(0x13198A2E03707344)
_MULTIPLIER = np.uint64(0xD1342543DE82EF95)
_CODE = (1 << KIND_SHIFT) - 1
_PLUS, _SHARP = ord("+"), ord("#")
_SMALL_I, _DOT_ABOVE = LETTER << KIND_SHIFT | ord("i"), MARK << KIND_SHIFT | 0x307
_RUN = 16  # This many letters are hashed at once, and this many bytes are folded at once.
_FACTORS = np.cumprod(np.full(_RUN, _MULTIPLIER))
_WINDOW = 64  # The starts of terms are found in this many units at once.
_SECTION_BYTES = 2**16  # To bound memory, a text is cut between words after about this many.


class _Scratch(NamedTuple):
    """The working memory for one section of a text. The last three only locate terms."""

    units: np.ndarray
    terms: np.ndarray
    previous: np.ndarray  # the last word of the section before, for a pair, and 1 if there is one
    origins: np.ndarray  # the character that each unit came from; the last is for that word
    bounds: np.ndarray  # for each of `terms`: its first character << 32 | the one after its last
    first_bounds: np.ndarray  # the same for the first occurrence of each entry of the bags


class Occurrence(NamedTuple):
    """A term, and where it occurs: at `text[start:end]`."""

    term: int
    start: int
    end: int


@inlined
def _ascii_run(data: np.ndarray, at: int, end: int) -> int:
    """How many of the next few bytes are ASCII."""
    return min(simd.lowest_bit(~simd.within_16(data, at, 0, 128)), end - at)


@kernel
def _survey(
    data: np.ndarray, offsets: np.ndarray, foldings: Foldings, found: np.ndarray, new: np.ndarray
) -> bool:
    """Find each text's number of units and its alphabets, or mark the characters not yet met."""
    complete = True
    for text in range(len(offsets) - 1):
        at, size, alphabets = offsets[text], 0, 0
        while at < offsets[text + 1]:
            if data[np.uint64(at)] < 128:
                run = _ascii_run(data, at, offsets[text + 1])
                at, size = at + run, size + run
                continue
            code, at = decode_utf8(data, at)
            size += foldings.entries[code] & 31
            alphabets |= foldings.alphabets[code]
            if not foldings.entries[code]:
                new[code], complete = True, False
        found[0, text], found[1, text] = size, alphabets
    return complete


@inlined
def _combine(last: int, unit: int) -> int:
    """The one unit that two make, or 0. Hangul letters form syllables, and İ folds to i."""
    before, code = last & _CODE, unit & _CODE
    if 0x1100 <= before <= 0x1112 and 0x1161 <= code <= 0x1175:
        return UNSPACED << KIND_SHIFT | 0xAC00 + ((before - 0x1100) * 21 + code - 0x1161) * 28
    if 0x11A8 <= code <= 0x11C2 and 0xAC00 <= before <= 0xD7A3 and (before - 0xAC00) % 28 == 0:
        return last + code - 0x11A7
    return last if unit == _DOT_ABOVE and last == _SMALL_I else 0


@inlined
def _fold(
    data: np.ndarray, at: int, end: int, character: int, foldings: Foldings, scratch: _Scratch
) -> tuple[int, int]:
    """Fold bytes that start at that character. Returns the number of units, and the next one."""
    units, origins = scratch.units, scratch.origins
    size = 0
    while at < end:
        if data[np.uint64(at)] < 128:
            run = _ascii_run(data, at, end)
            for step in range(_RUN):  # A fixed number of steps is faster than `run` of them.
                units[np.uint64(size + step)] = foldings.units[data[np.uint64(at + step)]]
            if len(origins):
                for step in range(run):
                    origins[size + step] = character + step
            at, size, character = at + run, size + run, character + run
            continue
        code, at = decode_utf8(data, at)
        entry = foldings.entries[code]
        for unit in foldings.units[entry >> 5 : (entry >> 5) + (entry & 31)]:
            combined = _combine(int64(units[size - 1]), int64(unit)) if size else 0
            if combined:
                units[size - 1] = combined
                continue
            units[size] = unit
            if len(origins):
                origins[size] = character
            size += 1
        character += 1
    fill(units, size, size + _WINDOW, 0)
    if len(origins):
        origins[size] = character
    return size, character


@inlined
def _mix(state: np.uint64, value: int) -> np.uint64:
    product = (state ^ np.uint64(value)) * _MULTIPLIER
    return product << np.uint64(29) | product >> np.uint64(35)


@inlined
def _kind(units: np.ndarray, at: int) -> int:
    return int64(units[np.uint64(at)] >> KIND_SHIFT)


@inlined
def _add_marks(units: np.ndarray, at: int, state: np.uint64) -> tuple[np.uint64, int]:
    """Hash the marks at `at` with a sum, because their order does not matter in Unicode."""
    while _kind(units, at) == MARK:
        state += _mix(_mix(_GRAM_SEED, units[at]), 0)
        at += 1
    return state, at


@inlined
def _emit(scratch: _Scratch, size: int, state: np.uint64, start: int, end: int) -> int:
    scratch.terms[np.uint64(size)] = _mix(state, 0) * _MULTIPLIER
    if len(scratch.bounds):
        scratch.bounds[size] = scratch.origins[start] << 32 | scratch.origins[end]
    return size + 1


@inlined
def _read_word(units: np.ndarray, at: int) -> tuple[np.uint64, int]:
    start, state = at, _WORD_SEED
    while _kind(units, at) == LETTER:
        run = simd.lowest_bit(~simd.within_16(units, at, LETTER << KIND_SHIFT, MARK << KIND_SHIFT))
        state = _mix(state, simd.dot_first(units, at, run, simd.load(_FACTORS, 0)))
        state, at = _add_marks(units, at + run, state)
    if at == start + 1 and 97 <= units[start] & _CODE <= 122:  # C++, C#, F#
        if units[at] == _PLUS and units[at + 1] == _PLUS:
            return _mix(state, _PLUS), at + 2
        if units[at] == _SHARP and not 97 <= units[at + 1] & _CODE <= 122:
            return _mix(state, _SHARP), at + 1
    return state, at


@inlined
def _emit_grams(scratch: _Scratch, size: int, start: int, end: int) -> int:
    """The 4-grams of a word with a space at each end. One or two letters give only the word."""
    if end - start > 2:
        for first in range(start - 1, end + 2 - _GRAM):
            state = _GRAM_SEED
            for at in range(first, first + _GRAM):
                state = _mix(state, scratch.units[at] if start <= at < end else np.uint32(0))
            size = _emit(scratch, size, state, max(first, start), min(first + _GRAM, end))
    return size


@inlined
def _starts(units: np.ndarray, first: int) -> np.uint64:
    """A bit for each unit of a window that may start a term."""
    letters = simd.within_64(units, first, LETTER << KIND_SHIFT, MARK << KIND_SHIFT)
    others = simd.within_64(units, first, UNSPACED << KIND_SHIFT, FLAG_HALF + 1 << KIND_SHIFT)
    return letters & ~(letters << np.uint64(1)) | others


@inlined
def _split(length: int, analyzer: int, scratch: _Scratch) -> int:
    """Turn units into terms, at most two for each unit, and return their number."""
    units = scratch.units
    size = at = 0
    last, last_start, last_kind = scratch.previous[0], len(scratch.origins) - 1, 0
    last_end = int64(scratch.previous[1]) - 1  # It is negative until the text has had a word.
    window, starts = -_WINDOW, np.uint64(0)
    while starts or window + _WINDOW < length:
        if not starts:
            window += _WINDOW
            starts = _starts(units, window)
            continue
        start, starts = window + simd.lowest_bit(starts), starts & starts - np.uint64(1)
        if start < at:
            continue
        kind, at = _kind(units, start), start
        if kind == LETTER:
            state, at = _read_word(units, at)
        elif kind == UNSPACED:
            state, at = _add_marks(units, at + 1, _mix(_WORD_SEED, units[at]))
        elif kind == FLAG_HALF and _kind(units, at + 1) == FLAG_HALF:
            state, at = _mix(_mix(_WORD_SEED, units[at]), units[at + 1]), at + 2
        elif kind >= SYMBOL:
            state, at = _mix(_WORD_SEED, units[at]), at + 1
        else:
            continue
        size = _emit(scratch, size, state, start, at)
        adjacent = kind == UNSPACED and last_kind == UNSPACED and last_end == start
        if adjacent or (analyzer == _PAIRS and last_end >= 0):
            size = _emit(scratch, size, _mix(_mix(last, 1), state), last_start, at)
        elif analyzer == _CHARS and kind == LETTER:
            size = _emit_grams(scratch, size, start, at)
        last, last_start, last_end, last_kind = state, start, at, kind
    scratch.previous[0], scratch.previous[1] = last, last_end >= 0
    if len(scratch.origins):
        scratch.origins[len(scratch.origins) - 1] = scratch.origins[last_start]
    return size


@inlined
def _section_end(data: np.ndarray, at: int, end: int, foldings: Foldings) -> int:
    """The first position from `at` on where no word goes on: at a break or at a symbol."""
    while at < end:
        if not 0x80 <= data[at] < 0xC0:
            entry = foldings.entries[decode_utf8(data, at)[0] if data[at] >= 128 else data[at]]
            unit = foldings.units[entry >> 5]
            if entry & 31 and unit >> KIND_SHIFT in (BREAK, SYMBOL) and unit not in (_PLUS, _SHARP):
                return at
        at += 1
    return end


@kernel
def _tokenize(
    data: np.ndarray,
    offsets: np.ndarray,
    foldings: Foldings,
    analyzer: int,
    section_bytes: int,
    max_terms: int,
    scratch: _Scratch,
    table: np.ndarray,
    latest: np.ndarray,
    bags: Bags,
) -> int:
    """Fill the bags. `latest` is for each term's last entry in them.

    Returns the number of distinct terms, or `~text` for a text that has over `max_terms`.
    """
    counts = bags.counts
    distinct = size = bits = 0
    for text in range(len(offsets) - 1):
        first, end, character = size, offsets[text], 0
        scratch.previous[1] = 0
        while end < offsets[text + 1]:
            start, end = end, _section_end(data, end + section_bytes, offsets[text + 1], foldings)
            length, character = _fold(data, start, end, character, foldings, scratch)
            terms = scratch.terms[: _split(length, analyzer, scratch)]
            bits = make_room(table, bits, bags.terms, distinct, len(terms))
            for at, term in enumerate(terms):
                slot = slot_for(table, bits, bags.terms, term)
                if not table[slot]:
                    bags.terms[distinct], latest[distinct] = term, -1
                    distinct += 1
                    table[slot] = distinct
                position = np.uint32(table[slot] - 1)
                # This avoids a branch, which would be mispredicted for every other word.
                is_new = latest[position] < first
                entry = np.uint64(size if is_new else latest[position])
                if len(scratch.bounds):
                    scratch.first_bounds[size] = scratch.bounds[at]
                counts.values[np.uint64(size)] = 0
                counts.values[entry] += 1
                counts.columns[entry] = position
                latest[position] = entry
                size += is_new
            if size - first > max_terms:
                return ~text
        counts.offsets[text + 1] = size
    return distinct


def _prepare(texts: Sequence[bytes], version: int, unmixed: bool) -> tuple[np.ndarray, ...]:
    """The texts' bytes in a row, where each text starts, and how many units each folds to."""
    joined = b"".join([*texts, bytes(_RUN)])  # Kernels read a little past the end.
    data, table = np.frombuffer(joined, np.uint8), folding_table(version)
    sizes = np.fromiter(map(len, texts), np.int64, len(texts))
    offsets = offsets_of(sizes)
    if joined.isascii():
        return data, offsets, sizes
    found, new = np.empty((2, len(texts)), np.int64), np.zeros(CODE_POINTS, np.bool_)
    while not _survey(data, offsets, table.foldings, found, new):
        table.learn(np.flatnonzero(new).tolist())
    if not unmixed:
        suspects = np.flatnonzero(found[1] & ~(LATIN | NEUTRAL)).tolist()
        if changed := {at: text for at in suspects if (text := unmix(texts[at], version))}:
            return _prepare([changed.get(*each) for each in enumerate(texts)], version, True)
    return data, offsets, found[0]


def _analyze(
    texts: Sequence[bytes], analysis: Analysis, located: bool, section_bytes: int
) -> tuple[Bags, _Scratch]:
    analyzer, version = analysis
    data, offsets, sizes = _prepare(texts, version, unmixed=version == 1)
    # These are upper bounds. Only the memory that the kernel touches is ever allocated.
    room, most = int(sizes.max(initial=0)) + _WINDOW, 2 * int(sizes.sum()) + 1
    scratch = _Scratch(
        arrays.empty(room, np.uint32),
        arrays.empty(2 * room, np.uint64),
        np.zeros(2, np.uint64),
        *(arrays.empty(size * located, np.int64) for size in (room, 2 * room, most)),
    )
    bags = Bags(arrays.empty(most, np.uint64), Csr.with_capacity(len(texts), most, np.uint32))
    foldings, style = folding_table(version).foldings, ANALYZERS.index(analyzer)
    table, latest = hash_table(most), arrays.empty(most, np.int32)
    limit = limits.DOCUMENT_TERMS
    count = _tokenize(
        data, offsets, foldings, style, section_bytes, limit, scratch, table, latest, bags
    )
    if count < 0:
        start = texts[~count][:30].decode(errors="ignore")
        raise LimitError(
            f"the text {start!r}... is over the limit of {limit:,} distinct terms: split it"
        )
    return Bags(arrays.first(bags.terms, count), bags.counts.trimmed()), scratch


def tokenize(texts: Sequence[bytes], analysis: Analysis) -> Bags:
    """The bags of words of some texts, which must be valid UTF-8."""
    return _analyze(texts, analysis, False, _SECTION_BYTES)[0]


def _unpacked(bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    starts = bounds >> 32
    return starts, np.maximum(bounds & 2**32 - 1, starts + 1)  # One character may give many terms.


def first_occurrences(texts: Sequence[bytes], analysis: Analysis) -> tuple[Bags, Csr]:
    """The texts' bags, and for each of their entries, where the term first occurs in its text.

    In the second matrix, an entry's term is at `text[column:value]`.
    """
    bags, scratch = _analyze(texts, analysis, True, _SECTION_BYTES)
    offsets = bags.counts.offsets
    return bags, Csr(offsets, *_unpacked(scratch.first_bounds[: offsets[-1]]))


def locate(text: str, analysis: Analysis) -> list[Occurrence]:
    """Every term of a text, in order, with the characters that it came from."""
    bags, scratch = _analyze([without_surrogates(text).encode()], analysis, True, 2**40)
    size = int(bags.counts.values.sum())
    starts, ends = _unpacked(scratch.bounds[:size])
    return list(map(Occurrence, scratch.terms[:size].tolist(), starts.tolist(), ends.tolist()))
