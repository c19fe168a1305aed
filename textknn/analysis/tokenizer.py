"""UTF-8 bytes to hashed terms, with no string made for any word.

The hashes are part of the file format: a change to one is a change of format version.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import int64

from textknn.analysis import Analysis
from textknn.analysis.bags import Bags
from textknn.analysis.characters import (
    CODE_POINTS,
    FLAG_HALF,
    KIND_SHIFT,
    LETTER,
    MARK,
    SYMBOL,
    TABLE,
    UNSPACED,
    Foldings,
)
from textknn.kernels import arrays, simd
from textknn.kernels.arrays import fill
from textknn.kernels.csr import Csr, offsets_of
from textknn.kernels.hashtable import hash_table, make_room, slot_for
from textknn.kernels.jit import inlined, kernel
from textknn.settings import ANALYZERS
from textknn.util.unicode import without_surrogates

_PAIRS, _CHARS = 1, 2  # places in ANALYZERS
_GRAM = 4
_WORD_SEED = np.uint64(0x243F6A8885A308D3)
_GRAM_SEED = np.uint64(0x13198A2E03707344)
_MULTIPLIER = np.uint64(0xD1342543DE82EF95)
_CODE = (1 << KIND_SHIFT) - 1
_PLUS, _SHARP = ord("+"), ord("#")
_SMALL_I, _DOT_ABOVE = LETTER << KIND_SHIFT | ord("i"), MARK << KIND_SHIFT | 0x307
_RUN = 16  # letters that are hashed at once, and bytes that are folded at once
_FACTORS = np.cumprod(np.full(_RUN, _MULTIPLIER))
_WINDOW = 64  # units in which the starts of terms are found at once
_LOOKAHEAD = _WINDOW


class _Scratch(NamedTuple):
    """Room for one text."""

    units: np.ndarray
    terms: np.ndarray
    origins: np.ndarray  # each unit's place in the bytes; empty unless wanted
    bounds: np.ndarray  # each term's first unit and the one after its last; empty unless wanted


class Occurrence(NamedTuple):
    """Where a term stands in a text: `text[start:end]`."""

    term: int
    start: int
    end: int


@inlined
def _decode(data: np.ndarray, at: int) -> tuple[int, int]:
    """The multi-byte character at `at`, and the place after it."""
    first = int64(data[at])
    size = 2 + (first >= 0xE0) + (first >= 0xF0)
    code = first & (0xFF >> (size + 1))
    for following in range(at + 1, at + size):
        code = code << 6 | int64(data[np.uint64(following)] & 63)
    return code, at + size


@inlined
def _ascii_run(data: np.ndarray, at: int, end: int) -> int:
    """How many of the next few bytes are ASCII."""
    return min(simd.lowest_bit(~simd.within_16(data, at, 0, 128)), end - at)


@kernel
def _survey(
    data: np.ndarray, offsets: np.ndarray, entries: np.ndarray, sizes: np.ndarray, new: np.ndarray
) -> bool:
    """Count each text's units, or mark the characters that are yet to be learned."""
    complete = True
    for text in range(len(sizes)):
        at, size = offsets[text], 0
        while at < offsets[text + 1]:
            if data[np.uint64(at)] < 128:
                run = _ascii_run(data, at, offsets[text + 1])
                at, size = at + run, size + run
                continue
            code, at = _decode(data, at)
            size += entries[code] & 31
            if not entries[code]:
                new[code], complete = True, False
        sizes[text] = size
    return complete


@inlined
def _combine(last: int, unit: int) -> int:
    """The one unit that two make, or 0: Hangul letters form syllables, and i has its dot."""
    before, code = last & _CODE, unit & _CODE
    if 0x1100 <= before <= 0x1112 and 0x1161 <= code <= 0x1175:
        return UNSPACED << KIND_SHIFT | 0xAC00 + ((before - 0x1100) * 21 + code - 0x1161) * 28
    if 0x11A8 <= code <= 0x11C2 and 0xAC00 <= before <= 0xD7A3 and (before - 0xAC00) % 28 == 0:
        return last + code - 0x11A7
    return last if unit == _DOT_ABOVE and last == _SMALL_I else 0


@inlined
def _fold(data: np.ndarray, at: int, end: int, foldings: Foldings, scratch: _Scratch) -> int:
    units, origins = scratch.units, scratch.origins
    size = 0
    while at < end:
        origin = at
        if data[np.uint64(at)] < 128:
            run = _ascii_run(data, at, end)
            for step in range(_RUN):  # all of them, since a fixed number is quicker
                units[np.uint64(size + step)] = foldings.units[data[np.uint64(at + step)]]
            if len(origins):
                for step in range(run):
                    origins[size + step] = origin + step
            at, size = at + run, size + run
            continue
        code, at = _decode(data, at)
        entry = foldings.entries[code]
        for unit in foldings.units[entry >> 5 : (entry >> 5) + (entry & 31)]:
            combined = _combine(int64(units[size - 1]), int64(unit)) if size else 0
            if combined:
                units[size - 1] = combined
                continue
            units[size] = unit
            if len(origins):
                origins[size] = origin
            size += 1
    fill(units, size, size + _LOOKAHEAD, 0)
    return size


@inlined
def _mix(state: np.uint64, value: int) -> np.uint64:
    product = (state ^ np.uint64(value)) * _MULTIPLIER
    return product << np.uint64(29) | product >> np.uint64(35)


@inlined
def _kind(units: np.ndarray, at: int) -> int:
    return int64(units[np.uint64(at)] >> KIND_SHIFT)


@inlined
def _add_marks(units: np.ndarray, at: int, state: np.uint64) -> tuple[np.uint64, int]:
    """Marks on one character count in any order, as Unicode's canonical ordering asks."""
    while _kind(units, at) == MARK:
        state += _mix(_mix(_GRAM_SEED, units[at]), 0)
        at += 1
    return state, at


@inlined
def _emit(scratch: _Scratch, size: int, state: np.uint64, start: int, end: int) -> int:
    scratch.terms[np.uint64(size)] = _mix(state, 0) * _MULTIPLIER
    if len(scratch.bounds):
        scratch.bounds[2 * size], scratch.bounds[2 * size + 1] = start, end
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
    """Turn units into terms: at most two for each unit."""
    units = scratch.units
    size = at = 0
    last, last_start, last_end, last_kind = _WORD_SEED, 0, -1, 0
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
    return size


@kernel
def _tokenize(
    data: np.ndarray,
    offsets: np.ndarray,
    foldings: Foldings,
    analyzer: int,
    scratch: _Scratch,
    table: np.ndarray,
    latest: np.ndarray,
    bags: Bags,
) -> int:
    """Fill the bags. `latest` is each term's most recent entry, which a repeat adds to."""
    counts = bags.counts
    held = size = bits = 0
    for text in range(len(offsets) - 1):
        length = _fold(data, offsets[text], offsets[text + 1], foldings, scratch)
        terms = scratch.terms[: _split(length, analyzer, scratch)]
        bits = make_room(table, bits, bags.terms, held, len(terms))
        first = size
        for term in terms:
            slot = slot_for(table, bits, bags.terms, term)
            if not table[slot]:
                bags.terms[held], latest[held] = term, -1
                held += 1
                table[slot] = held
            position = np.uint32(table[slot] - 1)
            # Written without a branch, which would be mispredicted for every other word.
            is_new = latest[position] < first
            entry = np.uint64(size if is_new else latest[position])
            counts.values[np.uint64(size)] = 0
            counts.values[entry] += 1
            counts.columns[entry] = position
            latest[position] = entry
            size += is_new
        counts.offsets[text + 1] = size
    return held


def _unit_counts(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    sizes = np.empty(len(offsets) - 1, np.int64)
    new = np.zeros(CODE_POINTS, np.bool_)
    while not _survey(data, offsets, TABLE.foldings.entries, sizes, new):
        TABLE.learn(np.flatnonzero(new).tolist())
    return sizes


def _analyze(texts: Sequence[bytes], analysis: Analysis, located: bool) -> tuple[Bags, _Scratch]:
    analyzer = analysis if isinstance(analysis, str) else analysis[0]  # MOVING
    joined = b"".join([*texts, bytes(_RUN)])  # kernels read a little past the end
    data = np.frombuffer(joined, np.uint8)
    sizes = np.fromiter(map(len, texts), np.int64, len(texts))
    offsets = offsets_of(sizes)
    if not joined.isascii():
        sizes = _unit_counts(data, offsets)
    room, most = int(sizes.max(initial=0)) + _LOOKAHEAD, 2 * int(sizes.sum()) + 1
    scratch = _Scratch(
        arrays.empty(room, np.uint32),
        arrays.empty(2 * room, np.uint64),
        np.full(room * located, offsets[-1]),
        np.empty(4 * room * located, np.int64),
    )
    counts = Csr.with_capacity(len(texts), most, np.uint32)
    terms, latest = arrays.empty(most, np.uint64), arrays.empty(most, np.int32)
    style = ANALYZERS.index(analyzer)
    held = _tokenize(
        data, offsets, TABLE.foldings, style, scratch, hash_table(most), latest, Bags(terms, counts)
    )
    return Bags(arrays.first(terms, held), counts.trimmed()), scratch


def tokenize(texts: Sequence[bytes], analysis: Analysis) -> Bags:
    """The bags of words of texts that are valid UTF-8."""
    return _analyze(texts, analysis, located=False)[0]


def locate(text: str, analysis: Analysis, only: np.ndarray | None = None) -> list[Occurrence]:
    """Every term of a text, in order, with the characters that it came from."""
    data = without_surrogates(text).encode()
    bags, scratch = _analyze([data], analysis, located=True)
    size = int(bags.counts.values.sum())
    begins_character = np.frombuffer(data, np.uint8) & 0xC0 != 0x80
    bounds = offsets_of(begins_character)[scratch.origins[scratch.bounds[: 2 * size]]]
    starts = bounds[::2]
    ends = np.maximum(bounds[1::2], starts + 1)  # one character may give several terms
    terms = scratch.terms[:size]
    if only is not None:
        kept = np.flatnonzero(np.isin(terms, only))
        kept = np.sort(kept[np.unique(terms[kept], return_index=True)[1]])
        terms, starts, ends = terms[kept], starts[kept], ends[kept]
    return list(map(Occurrence, terms.tolist(), starts.tolist(), ends.tolist()))
