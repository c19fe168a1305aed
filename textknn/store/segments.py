"""A segment: up to 65,536 texts with their posting lists. Only its mask ever changes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba import int64

from textknn.analysis.bags import Bags
from textknn.compiled.jit import inlined, kernel
from textknn.compiled.pieces import damped
from textknn.compiled.sparse import Sparse, spans, transpose
from textknn.limits import LABELS
from textknn.store import tables
from textknn.store.columns import Column, Columns
from textknn.store.counts import summed
from textknn.store.postings import encode_postings
from textknn.store.records import Headers, decode_headers, decode_vectors, encode_records
from textknn.store.tables import Entries, Table, TableWriter
from textknn.texts import Texts, count_postings, join_texts

MOST_TEXTS = 2**16
PIECE_TEXTS = MOST_TEXTS // 8  # the most that are handled at a time


class Segment(NamedTuple):
    """Texts are numbered in the order of their keys; terms are ranked by how many hold them."""

    postings: Table  # by term
    records: Table  # by key
    ranked_terms: Column  # uint64
    serials: Column  # int64: each text's number in the `documents` and `texts` tables
    l1: Column  # float64 norms of the damped counts
    l2: Column
    peak: Column
    mask: Column  # a bit for each forgotten text; empty when there is none
    entries: int  # postings, with those of forgotten texts
    forgotten: int

    @property
    def texts(self) -> int:
        return self.records.length

    @property
    def all_columns(self) -> list[Column]:
        return [*self.postings, *self.records, *(part for part in self if isinstance(part, Column))]


class Numbered(NamedTuple):
    """Texts with their serial numbers."""

    serials: np.ndarray
    texts: Texts


class Draft(NamedTuple):
    """A segment in memory, ready to be written."""

    postings: Entries
    records: Entries
    arrays: tuple[np.ndarray, ...]  # from `ranked_terms` to `mask`
    entries: int
    counts: Entries | None  # what it adds to the term counts


@inlined
def _add_exactly(whole: int, fraction: int, value: float) -> tuple[int, int]:
    """Integer sums do not depend on the order of the terms, which differs between segments."""
    scaled = value * 2.0**20
    return whole + int64(scaled), fraction + int64((scaled - int64(scaled)) * 2.0**32)


@kernel
def _measure(vectors: Sparse, norms: np.ndarray) -> None:
    for text in range(len(vectors.offsets) - 1):
        total = total_rest = squares = squares_rest = peak = 0
        for count in vectors.values[vectors.offsets[text] : vectors.offsets[text + 1]]:
            value, peak = damped(count), max(peak, int64(count))
            total, total_rest = _add_exactly(total, total_rest, value)
            squares, squares_rest = _add_exactly(squares, squares_rest, value * value)
        norms[0, text] = total * 2.0**-20 + total_rest * 2.0**-52
        norms[1, text] = np.sqrt(squares * 2.0**-20 + squares_rest * 2.0**-52)
        norms[2, text] = damped(np.uint32(peak))


def draft(parts: list[Numbered], counted: bool, regression: bool) -> Draft:
    """Build a segment, emptying `parts` to free their memory. Every term must be in some text."""
    serials = np.concatenate([part.serials for part in parts])
    keys, targets, (terms, vectors) = join_texts([part.texts for part in parts])
    parts.clear()
    by_key, by_hash = np.argsort(keys), np.argsort(terms)
    postings = transpose(vectors, len(terms), by_key)
    del vectors
    targets = targets.take(by_key)
    lists = encode_postings(terms, postings, by_hash, len(keys))
    counts = summed([(terms, count_postings(postings, targets, regression))]) if counted else None
    # Frequent terms get small ranks, and one text's rare terms get ranks next to each other.
    rarity = (MOST_TEXTS - postings.lengths) * MOST_TEXTS + postings.columns[postings.offsets[:-1]]
    by_rank = by_hash[np.sort(rarity[by_hash] << 30 | np.arange(len(terms))) & (2**30 - 1)]
    vectors = transpose(postings, len(keys), by_rank)
    del postings
    norms = np.empty((3, len(keys)))
    _measure(vectors, norms)
    records = encode_records(keys[by_key], targets, vectors)
    arrays = terms[by_rank], serials[by_key], *norms, np.empty(0, np.uint8)
    return Draft(lists, records, arrays, len(vectors.columns), counts)


def write_segment(columns: Columns, numbers: Iterator[int], drafted: Draft) -> Segment:
    postings, records = (TableWriter(columns, numbers).append(e).finish() for e in drafted[:2])
    terms, serials, l1, l2, peak, mask = (columns.write(next(numbers), a) for a in drafted.arrays)
    return Segment(postings, records, terms, serials, l1, l2, peak, mask, drafted.entries, 0)


class SegmentReader:
    def __init__(self, columns: Columns, segment: Segment) -> None:
        self.columns = columns
        self.segment = segment

    def keys(self) -> np.ndarray:
        return self.columns.load(self.segment.records.hashes, np.uint64)

    def forgotten(self) -> np.ndarray:
        """For each text, whether it is masked."""
        if not self.segment.forgotten:
            return np.zeros(self.segment.texts, np.bool_)
        bits = self.columns.load(self.segment.mask, np.uint8)
        return np.unpackbits(bits, count=self.segment.texts).view(np.bool_)

    def find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of the keys are held here, and as which texts."""
        places = tables.find(self.columns, self.segment.records, keys)
        which = np.flatnonzero(places >= 0)
        if self.segment.forgotten and len(which):
            which = which[~self.forgotten()[places[which]]]
        return which, places[which]

    def serials(self, places: np.ndarray) -> np.ndarray:
        return self.columns.load(self.segment.serials, np.int64, (places, places + 1))[places]

    def headers(self, places: np.ndarray) -> Headers:
        headers = decode_headers(tables.slices(self.columns, self.segment.records, places))
        if not headers.targets.lengths.all() or headers.targets.columns.max(initial=0) > LABELS:
            raise self.columns.connection.damaged("a text has no label")
        return headers

    def bags(self, headers: Headers) -> Bags:
        decoded = decode_vectors(headers, self.segment.ranked_terms.size // 8)
        if decoded is None:
            raise self.columns.connection.damaged("a text has a term that its segment lacks")
        ranks, counts = decoded
        terms = self.columns.load(self.segment.ranked_terms, np.uint64, (ranks, ranks + 1))
        return Bags(terms[ranks], counts)

    def read(self, places: np.ndarray, most_entries: int) -> Iterator[Numbered]:
        """The texts at these places, in pieces of bounded size."""
        lengths = self.headers(places).lengths
        for start, end in spans(lengths + most_entries // PIECE_TEXTS + 1, most_entries):
            piece = places[start:end]
            headers = self.headers(piece)
            keys = self.columns.load(self.segment.records.hashes, np.uint64, (piece, piece + 1))
            texts = Texts(keys[piece], headers.targets, self.bags(headers))
            yield Numbered(self.serials(piece), texts)

    def scan(self, most_entries: int) -> Iterator[Numbered]:
        return self.read(np.flatnonzero(~self.forgotten()), most_entries)
