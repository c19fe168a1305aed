"""The arrays that scoring reads beside the posting lists, and those that it works in."""

import functools
from typing import NamedTuple

import numpy as np

from textknn.kernels.arrays import aligned_zeros
from textknn.kernels.simd import FLOATS
from textknn.kernels.tf import sublinear_tfs
from textknn.search.algorithms.topk import CandidateBuffer
from textknn.search.metric import Metric
from textknn.search.searcher import Hits
from textknn.segments.postings import padded
from textknn.segments.segment import MAX_SEGMENT_DOCS, SegmentReader

SHORTLIST = 256  # the most texts that wait for their exact scores
# Overlaps count up from here, so that their high 32 bits are their ceiling.
NO_OVERLAP = 2**32 - 1
WALKED = NO_OVERLAP - 1  # in place of the overlap of a text that a sweep must pass over


class Mode(NamedTuple):
    manhattan: bool
    unit_sized: bool  # there are no offsets, and only a text that shares a term can be a hit
    count_candidates: bool


class Scales(NamedTuple):
    """For each text, score = overlap * scale + offset. Padded to whole tiles."""

    scale: np.ndarray
    offset: np.ndarray
    rough_scale: np.ndarray  # float32
    rough_factor: np.ndarray  # that, or 1 under Manhattan; 0 for a text that is not there
    rough_offset: np.ndarray  # rounded up; minus infinity for a text that is not there

    @classmethod
    def of(cls, reader: SegmentReader, metric: Metric) -> "Scales":
        segment, texts = reader.segment, reader.segment.num_docs
        norm = {"l1": segment.l1, "l2": segment.l2, "max": segment.peak}.get(metric.norm)
        norms = reader.columns.read(norm, np.float64) if norm else np.ones(texts)
        there = ~reader.is_deleted()
        scale = np.zeros(padded(texts))
        np.divide(1, norms, out=scale[:texts], where=there & (norms >= 1))
        offset = np.zeros(0 if metric.unit_sized else len(scale))
        rough_offset = offset.astype(np.float32)
        if not metric.unit_sized:
            sizes = reader.columns.read(segment.l1 if metric.manhattan else segment.l2, np.float64)
            offset[:texts] = -0.5 * (sizes * scale[:texts]) ** (1 if metric.manhattan else 2)
            rough_offset[:] = offset * (1 - 1e-6)
            rough_offset[texts:] = rough_offset[:texts][~there] = -np.inf
        rough_scale = aligned_zeros(len(scale), np.float32)
        rough_scale[:] = scale
        rough_factor = np.sign(rough_scale) if metric.manhattan else rough_scale
        return cls(scale, offset, rough_scale, rough_factor, rough_offset)


class Lists(NamedTuple):
    """Some of a query's posting lists in one segment, heaviest first. Places are in words."""

    first: np.ndarray  # where the texts with a count of 1 start, or a dense list's bytes end
    middle: np.ndarray  # where the pairs start
    last: np.ndarray
    weights: np.ndarray  # in the query's units

    @classmethod
    def sized(cls, terms: int) -> "Lists":
        first, middle, last = np.empty((3, terms + 1), np.int64)
        return cls(first, middle, last, np.empty(terms + 1))


class Shortlist(NamedTuple):
    """Texts that wait for their exact scores."""

    texts: np.ndarray
    overlaps: np.ndarray
    scored: CandidateBuffer  # those that then wait to be merged into the hits
    pooled: np.ndarray  # one number: how many they are


class Bounds(NamedTuple):
    """What a sweep works in."""

    values: np.ndarray  # float32 for each text of a stretch
    peaks: np.ndarray  # the highest of those in each of some interleaved groups
    flags: np.ndarray  # a bit for each text worth scoring, for each vector that has one
    flagged: np.ndarray  # where those vectors start
    rough_weights: np.ndarray  # for each dense list under Manhattan, else for each bundle of them
    short_weights: np.ndarray  # a list's share of its bundle


@functools.cache
def _damped_words() -> np.ndarray:
    return sublinear_tfs(np.arange(2**16, dtype=np.uint32))


class Scratch(NamedTuple):
    overlaps: np.ndarray  # int64 for each text; all `NO_OVERLAP` between queries
    sublinear_tf: np.ndarray  # for every 16-bit count
    passed: np.ndarray  # the overlaps of the texts that a walk has just passed
    rest: np.ndarray  # the most that each sparse list and all lighter ones can add to a score
    sparse: Lists
    dense: Lists
    shortlist: Shortlist
    bounds: Bounds

    @classmethod
    def sized(cls, width: int, terms: int, k: int) -> "Scratch":
        texts, listed = (np.empty(SHORTLIST, kind) for kind in (np.uint32, np.int64))
        bounds = Bounds(
            *(aligned_zeros(width, np.float32) for _ in range(2)),
            *(np.empty(width // FLOATS + 1, kind) for kind in (np.uint64, np.int64)),
            *(np.empty(terms, kind) for kind in (np.float32, np.uint16)),
        )
        overlaps = aligned_zeros(
            MAX_SEGMENT_DOCS, np.int64
        )  # so that no 16-bit number can lie outside
        overlaps[:width] = NO_OVERLAP
        return cls(
            overlaps,
            _damped_words(),
            np.empty(SHORTLIST, np.int64),
            np.empty(terms),
            Lists.sized(terms),
            Lists.sized(terms),
            Shortlist(
                texts, listed, CandidateBuffer.sized(2 * SHORTLIST, k), np.zeros(1, np.int64)
            ),
            bounds,
        )


class Task(NamedTuple):
    """One query against one segment."""

    query: int
    units: float  # the whole number that stands for an overlap of 1
    sparse: int  # how many of `scratch.sparse` are in use
    dense: int
    mode: Mode
    payload: np.ndarray
    words: np.ndarray  # the payload as uint16
    hashes: np.ndarray
    excluded: np.ndarray
    scales: Scales
    scratch: Scratch
    hits: Hits
