"""Bounded search, the approximate search of `fast=True`: query-term pruning and exact rescoring.

Each query keeps only its most telling terms, up to a fixed budget of postings. The best texts for
those terms are then scored exactly, on all the query's terms, from the forward index. The terms are
chosen by the whole index's document frequencies, so the result does not depend on how the index is
divided into segments or shards.
"""

import numpy as np
from numba import int64

from textknn.kernels.csr import Csr, offsets_of, row_entries, transpose
from textknn.kernels.hashtable import HashTable, factorize
from textknn.kernels.jit import kernel
from textknn.kernels.tf import sublinear_tf
from textknn.search.algorithms.topk import merge_into
from textknn.search.searcher import Hits, QueryVectors, Searcher
from textknn.search.weights import look_up_frequencies
from textknn.settings import QueryConfig

POSTING_BUDGET = 500_000
MIN_CANDIDATES = 192
_CANDIDATES_PER_HIT = 3
# A query with fewer postings than this is searched exactly, which is then at least as quick.
EXACT_POSTINGS = 8_000_000
_FIXED_POINT = 2.0**36  # Sums of integers do not depend on the order of a text's terms.


def _without_unused_terms(queries: QueryVectors) -> QueryVectors:
    """A search looks up every term of its batch, so this saves reading."""
    terms, columns = factorize(queries.terms[queries.vectors.columns])
    return QueryVectors(terms, queries.vectors._replace(columns=columns), queries.excluded)


def _within_budget(queries: QueryVectors, frequencies: np.ndarray) -> QueryVectors:
    """Each query's terms in order of `weight² / df` while the budget lasts, and at least one."""
    vectors = queries.vectors
    rows, sizes = vectors.entry_rows, frequencies[vectors.columns]
    worth = vectors.values**2 / np.maximum(sizes, 1)
    order = np.lexsort((queries.terms[vectors.columns], -worth.astype(np.float32), rows))
    spent = offsets_of(sizes[order])
    before = spent[:-1] - spent[vectors.offsets[rows]]
    is_kept = (sizes[order] > 0) & ((before + sizes[order] <= POSTING_BUDGET) | (before == 0))
    ordered = Csr(vectors.offsets, vectors.columns[order], vectors.values[order])
    return queries._replace(vectors=ordered.keep(is_kept))


@kernel
def _score(
    queries: Csr,
    slots: np.ndarray,
    rows: np.ndarray,
    bags: Csr,
    positions: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Set the cosines of queries with some of their candidates.

    Each of `slots` is a position in the flattened `scores`, and they ascend. The same item of
    `rows` is that candidate's row of `bags`.
    `positions` gives each of the bags' terms its position among the queries'. `weights` is an
    array of zeros, with an item for each of the queries' terms and one more.
    """
    width = scores.shape[1]
    for pair, slot in enumerate(slots):
        query, dot, squares = slot // width, 0, 0
        if pair == 0 or slots[pair - 1] // width != query:
            for entry in row_entries(queries, query):
                weights[queries.columns[entry]] = queries.values[entry] * _FIXED_POINT
        for entry in row_entries(bags, rows[pair]):
            value = sublinear_tf(bags.values[entry])
            dot += int64(weights[positions[bags.columns[entry]]] * value)
            squares += int64(value * value * _FIXED_POINT)
        scores[query, slot % width] = dot / np.sqrt(squares * _FIXED_POINT)
        if pair + 1 == len(slots) or slots[pair + 1] // width != query:
            for entry in row_entries(queries, query):
                weights[queries.columns[entry]] = 0


def _rescore(searcher: Searcher, queries: QueryVectors, hits: Hits, max_entries: int) -> None:
    """Replace the hits' scores by exact ones, in one pass over the forward index."""
    slots = np.flatnonzero(hits.is_filled)
    hashes, texts = np.unique(hits.hashes.ravel()[slots], return_inverse=True)
    by_text = transpose(Csr(np.arange(len(slots) + 1), texts.astype(np.uint32), slots), len(hashes))
    query_terms, weights = HashTable.of(queries.terms), np.zeros(len(queries.terms) + 1)
    for part in searcher.fetch(hashes, True, max_entries=max_entries // 4):
        (terms, bags), own = part.bags, by_text.take(hashes.searchsorted(part.hashes))
        by_query, positions = np.argsort(own.values), query_terms.positions(terms)
        pairs = own.values[by_query], own.entry_rows[by_query]
        _score(queries.vectors, *pairs, bags, positions, weights, hits.scores)


def bounded_search(
    searcher: Searcher,
    queries: QueryVectors,
    config: QueryConfig,
    max_entries: int,
    count_candidates: bool,
) -> Hits:
    """Each query's top k, which is approximate if the query has many postings."""
    if searcher.stats.entries <= EXACT_POSTINGS:
        return searcher.search(queries, config, count_candidates)
    frequencies, vectors = look_up_frequencies(searcher, queries.terms), queries.vectors
    is_bounded = vectors.row_sums(frequencies[vectors.columns]) > EXACT_POSTINGS
    hits = Hits.none(len(is_bounded), config.k)
    for bounded in set(is_bounded.tolist()):
        rows = np.flatnonzero(is_bounded == bounded)
        some = queries.take(rows)
        if bounded:
            wider = config._replace(k=max(_CANDIDATES_PER_HIT * config.k, MIN_CANDIDATES))
            pruned = _without_unused_terms(_within_budget(some, frequencies))
            candidates = searcher.search(pruned, wider, count_candidates)
            _rescore(searcher, some, candidates, max_entries)
            found = Hits.none(len(rows), config.k)
            merge_into(found, candidates)
        else:
            found = searcher.search(_without_unused_terms(some), config, count_candidates)
        for field, part in zip(hits, found, strict=True):
            field[rows] = part
    return hits
