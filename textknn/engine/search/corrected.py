"""Finding the queries that are near-copies of a text whose label a person has set.

One such text would win their vote, but it moves the term counts too little to be noticed there.
"""

import functools
from typing import NamedTuple

import numpy as np

from textknn.engine.kernels.arrays import fill
from textknn.engine.kernels.csr import Csr, row_entries, transpose
from textknn.engine.kernels.hashtable import HashTable
from textknn.engine.kernels.jit import kernel
from textknn.engine.search.fetching import fetch_within, hashes_with_any
from textknn.engine.search.metric import Metric
from textknn.engine.search.queries import TokenizedQueries
from textknn.engine.search.searcher import Searcher

_COSINE = 0.7  # Two texts with this unweighted cosine may be nearly the same.
# Comparing a query with more texts than this would cost about as much as the search that it saves.
_MOST_TEXTS, _MOST_COST = 5_000, 2**20
_UNIT_LENGTH = Metric(manhattan=False, norm="l2")


@kernel
def _mark_near(
    queries: Csr, positions: np.ndarray, by_term: Csr, cosines: np.ndarray, is_near: np.ndarray
) -> None:
    for query in range(len(is_near)):
        fill(cosines, 0, len(cosines), 0)
        for entry in row_entries(queries, query):
            for held in row_entries(by_term, positions[queries.columns[entry]]):
                cosines[by_term.columns[held]] += queries.values[entry] * by_term.values[held]
        for cosine in cosines:
            is_near[query] |= cosine >= _COSINE


def _unit_vectors(counts: Csr) -> Csr:
    return _UNIT_LENGTH.vectors(counts, np.ones(len(counts.values)))


class _Corrected(NamedTuple):
    """The corrected texts' vectors, with a row for each term, and a last one that is empty."""

    terms: HashTable
    by_term: Csr
    texts: int


def _read_corrected(searcher: Searcher) -> _Corrected | None:
    hashes = np.union1d(searcher.hashes_with("checked"), hashes_with_any(searcher, ["correction"]))
    if not 0 < len(hashes) <= _MOST_TEXTS:
        return None
    if not (texts := fetch_within(searcher, hashes, False, _MOST_COST)):
        return None
    terms, counts = texts.bags
    by_term = transpose(_unit_vectors(counts), len(terms) + 1)
    return _Corrected(HashTable.of(terms), by_term, len(texts.hashes))


@functools.lru_cache(maxsize=2)
def _cache_slot(version: int) -> list[_Corrected | None]:
    """A list that holds the corrected texts of this index version, once they have been read."""
    return []


def is_near_corrected(searcher: Searcher, queries: TokenizedQueries) -> np.ndarray:
    """For each query, whether it nearly repeats a text that a person has corrected or checked."""
    is_near, slot = np.zeros(len(queries.hashes), np.bool_), _cache_slot(searcher.stats.version)
    if not slot:
        slot.append(_read_corrected(searcher))
    if corrected := slot[0]:
        terms, counts = queries.bags
        vectors, positions = _unit_vectors(counts), corrected.terms.positions(terms)
        _mark_near(vectors, positions, corrected.by_term, np.empty(corrected.texts), is_near)
    return is_near
