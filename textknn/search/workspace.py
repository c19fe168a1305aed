"""The arrays that scoring reads beside the posting lists, and those that it works in."""

from typing import NamedTuple

import numpy as np

from textknn.compiled.arrays import aligned_zeros
from textknn.compiled.top import SHORTLIST
from textknn.search.measure import Measure
from textknn.store.postings import padded
from textknn.store.segments import SegmentReader


class Mode(NamedTuple):
    manhattan: bool
    unit_sized: bool  # there are no offsets, and only a text that shares a term can be a hit
    count_candidates: bool


class Scales(NamedTuple):
    """For each text, score = overlap * scale + offset. Padded to whole vectors."""

    scale: np.ndarray
    offset: np.ndarray
    rough_scale: np.ndarray  # float32
    rough_factor: np.ndarray  # that, or 1 under Manhattan; 0 for a text that is not there
    rough_offset: np.ndarray  # rounded up; minus infinity for a text that is not there

    @classmethod
    def of(cls, reader: SegmentReader, measure: Measure) -> "Scales":
        segment, texts = reader.segment, reader.segment.texts
        norm = {"l1": segment.l1, "l2": segment.l2, "max": segment.peak}.get(measure.norm)
        norms = reader.columns.read(norm, np.float64) if norm else np.ones(texts)
        there = ~reader.forgotten()
        scale = np.zeros(padded(texts))
        np.divide(1, norms, out=scale[:texts], where=there & (norms >= 1))
        offset = np.zeros(0 if measure.unit_sized else len(scale))
        rough_offset = offset.astype(np.float32)
        if not measure.unit_sized:
            sizes = reader.columns.read(segment.l1 if measure.manhattan else segment.l2, np.float64)
            offset[:texts] = -0.5 * (sizes * scale[:texts]) ** (1 if measure.manhattan else 2)
            rough_offset[:] = offset * (1 - 1e-6)
            rough_offset[texts:] = rough_offset[:texts][~there] = -np.inf
        rough_scale = aligned_zeros(len(scale), np.float32)
        rough_scale[:] = scale
        rough_factor = np.sign(rough_scale) if measure.manhattan else rough_scale
        return cls(scale, offset, rough_scale, rough_factor, rough_offset)


class Scratch(NamedTuple):
    overlaps: np.ndarray  # int64 for each text; all zero between queries
    bounds: np.ndarray  # float32 for each text of a stretch
    peaks: np.ndarray  # the highest bound in each of some interleaved groups of those texts
    met_at: np.ndarray  # where the bytes of the query's dense lists start
    met_weight: np.ndarray  # their weights, in query units
    dense_at: np.ndarray  # the same two, heaviest first
    dense_weight: np.ndarray
    rough_weight: np.ndarray  # for each list under Manhattan, else for each bundle of them
    short_weight: np.ndarray  # a list's share of its bundle
    listed_texts: np.ndarray  # the shortlist, which waits for its exact scores
    listed_overlaps: np.ndarray
    listed_scores: np.ndarray
    listed_keys: np.ndarray
    places: np.ndarray

    @classmethod
    def sized(cls, texts: int, terms: int, k: int) -> "Scratch":
        by_text = (aligned_zeros(texts, kind) for kind in (np.int64, np.float32, np.float32))
        kinds = np.int64, np.float64, np.int64, np.float64, np.float32, np.uint16
        by_term = (np.empty(terms, kind) for kind in kinds)
        listed = (
            np.empty(SHORTLIST, kind) for kind in (np.uint32, np.int64, np.float64, np.uint64)
        )
        return cls._make([*by_text, *by_term, *listed, np.empty(k + SHORTLIST, np.int64)])
