"""The bytes of a posting list, as 16-bit words.

A sparse list is the number of texts that hold the term once, then those texts. A dense list is
`DENSE_MARK`, then a byte for every text of the segment. In both, (text, count) pairs follow for
the counts not yet given; those over 16 bits come last, each as three pairs: low word, high word, 0.
"""

import numpy as np

from textknn.compiled import arrays
from textknn.compiled.jit import inlined, kernel
from textknn.compiled.pieces import DENSE_CODES, DENSE_MARK, DENSE_STEPS, DENSE_VALUES, fill
from textknn.compiled.simd import FLOATS
from textknn.compiled.sparse import Sparse
from textknn.store.tables import Entries

_DENSE_SHARE = 20  # a term in over one text of this many is dense
TILE = 4 * FLOATS  # the texts that a sweep takes at a time; the file format pads to this


def padded(texts: int) -> int:
    """The length of arrays with an item for each text, in whole tiles."""
    return -(-texts // TILE) * TILE


@inlined
def _put_pair(words: np.ndarray, at: int, text: int, count: int) -> int:
    words[np.uint64(at)], words[np.uint64(at + 1)] = text, count
    return at + 2


@kernel
def _encode(
    postings: Sparse, order: np.ndarray, width: int, words: np.ndarray, entries: Entries
) -> None:
    at = 0
    for place, term in enumerate(order):
        start, end = postings.offsets[term], postings.offsets[term + 1]
        texts, counts = postings.columns[start:end], postings.values[start:end]
        head, at = at, at + 1
        if len(texts) * _DENSE_SHARE > width:
            words[head], inline = DENSE_MARK, DENSE_STEPS
            codes = entries.payload[2 * at : 2 * at + width]
            fill(codes, 0, width, 0)
            for entry, count in enumerate(counts):
                codes[texts[entry]] = DENSE_CODES[count] if count <= DENSE_STEPS else 0
            at += width // 2
        else:
            for entry, count in enumerate(counts):
                words[np.uint64(at)] = texts[entry]
                at += count == 1
            words[head], inline = at - head - 1, 1
        largest = 0
        for entry, count in enumerate(counts):
            after, largest = _put_pair(words, at, texts[entry], count), max(largest, count)
            at = after if inline < count <= 0xFFFF else at
        for entry in range(len(counts) if largest > 0xFFFF else 0):
            if counts[entry] > 0xFFFF:
                for shift in 0, 16, 32:
                    at = _put_pair(words, at, texts[entry], np.int64(counts[entry]) >> shift)
        entries.offsets[place + 1] = 2 * at


def encode_postings(terms: np.ndarray, postings: Sparse, order: np.ndarray, texts: int) -> Entries:
    """The lists in the given order, which is that of the terms' hashes."""
    most = len(terms) + (_DENSE_SHARE // 2 + 6) * len(postings.columns) + 2
    words = arrays.empty(most, np.uint16)
    entries = Entries(terms[order], np.zeros(len(terms) + 1, np.int64), words.view(np.uint8))
    _encode(postings, order, padded(texts), words, entries)
    return entries._replace(payload=arrays.first(entries.payload, entries.offsets[-1]))


def decode_posting_list(data: np.ndarray, texts: int) -> dict[int, int]:
    """One list as text to count, to show to people."""
    if len(data) < 2:
        return {}
    words = data[: len(data) & ~1].view(np.uint16)
    if words[0] == DENSE_MARK:
        rest = 1 + padded(texts) // 2
        values = DENSE_VALUES[data[2 : 2 * rest]]
        found = {int(text): round(np.exp(values[text] - 1)) for text in np.flatnonzero(values)}
    else:
        rest = 1 + int(words[0])
        found = dict.fromkeys(words[1:rest].tolist(), 1)
    texts_left, counts = words[rest::2].tolist(), words[rest + 1 :: 2].tolist()
    while len(counts) > 2 and not counts[-1]:
        *counts, low, high, _ = counts
        found[texts_left[len(counts)]] = low | high << 16
    return found | dict(zip(texts_left, counts, strict=False))
