"""Neighbours as people see them: as documents, with the words that they share with the query."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, repeat
from operator import attrgetter

import numpy as np

from textknn.analysis import Analysis
from textknn.analysis.tokenizer import locate
from textknn.kernels.csr import Csr, offsets_of
from textknn.kernels.hashtable import factorize
from textknn.kernels.jit import kernel
from textknn.model.results import Neighbor, Neighbors, shown_id
from textknn.search.metric import Metric
from textknn.search.neighborhoods import Neighborhood, neighborhoods
from textknn.search.queries import WeightedQueries
from textknn.search.searcher import Hits, Searcher
from textknn.settings import QueryConfig
from textknn.vote.predict import Predictions

SNIPPET_CHARACTERS = 240


def describe_hits(
    searcher: Searcher,
    weighted: WeightedQueries,
    hits: Hits,
    similarities: np.ndarray,
    config: QueryConfig,
) -> list[Neighbors]:
    """Each query's hits as `Neighbors`."""
    is_filled = hits.is_filled
    hashes, positions = factorize(hits.hashes[is_filled])
    described = searcher.representatives(hashes, SNIPPET_CHARACTERS)
    texts = [
        (shown_id(d.id, text_hash), d.label, d.text, d.file, d.row, copies, text_hash)
        for text_hash in hashes.tolist()
        for d, copies in [described[text_hash]]
    ]
    distances: Iterator[float | None] = repeat(None)
    if config.metric != "cosine":
        found = Metric.of(config).distances(weighted.queries.vectors, hits.scores)
        distances = iter(found[is_filled].tolist())
    is_identical = (hits.hashes == weighted.hashes[:, None])[is_filled]
    by_hit = map(texts.__getitem__, positions.tolist()), similarities[is_filled].tolist(), distances
    neighbors = [
        Neighbor(name, label, similarity, distance, snippet, file, row, copies, same, text_hash)
        for (name, label, snippet, file, row, copies, text_hash), similarity, distance, same in zip(
            *by_hit, is_identical.tolist(), strict=False
        )
    ]
    lists = [Neighbors(count, searcher.stats.texts) for count in hits.candidates.tolist()]
    for listed, (start, end) in zip(lists, pairwise(offsets_of(hits.found).tolist()), strict=True):
        listed += neighbors[start:end]
    return lists


@kernel
def _shared_terms(
    near_rows: np.ndarray,
    found: np.ndarray,
    queries: Csr,
    bags: Csr,
    manhattan: bool,
    entry_of: np.ndarray,
    shared: Csr,
) -> None:
    """A row for each hit, with the query entries that it shares and what each adds to the overlap.

    `entry_of` is an array of zeros, with an item for each of the bags' terms and one more.
    """
    hit = size = 0
    for query, count in enumerate(found):
        start, end = queries.offsets[query], queries.offsets[query + 1]
        for entry in range(start, end):
            entry_of[queries.columns[entry]] = entry - start + 1
        for rank in range(count):
            row = near_rows[query, rank]
            for entry in range(bags.offsets[row], bags.offsets[row + 1]):
                own = entry_of[bags.columns[entry]] - 1
                if own >= 0:
                    weight, value = queries.values[start + own], bags.values[entry]
                    shared.columns[size] = own
                    shared.values[size] = min(weight, value) if manhattan else weight * value
                    size += 1
            hit += 1
            shared.offsets[hit] = size
        for entry in range(start, end):
            entry_of[queries.columns[entry]] = 0


def _overlaps(near: Neighborhood, metric: Metric) -> Csr:
    terms, counts = near.texts.bags
    bags = metric.vectors(counts, np.ones(len(counts.columns)))
    queries = near.weighted.queries.vectors._replace(columns=near.query_terms())
    lengths = np.append(bags.lengths, 0)[near.rows] * near.hits.is_filled
    most = int(np.minimum(lengths, queries.lengths[:, None]).sum())
    shared = Csr.with_capacity(int(near.hits.found.sum()), most, np.float64)
    entry_of = np.zeros(len(terms) + 1, np.int64)
    _shared_terms(near.rows, near.hits.found, queries, bags, metric.manhattan, entry_of, shared)
    return shared.trimmed()


@dataclass
class _SharedWords:
    """The words that one query shares with each of its neighbours.

    Making these lists is most of the work of an explanation, and a caller often shows only a few
    neighbours. So they are made when first asked for.
    """

    text: str
    analysis: Analysis
    terms: np.ndarray  # The query's terms, which the columns of `overlaps` refer to.
    overlaps: Csr

    @functools.cached_property
    def _ranked(self) -> tuple[list[int], list[str], list[float]]:
        (offsets, positions, parts), rows = self.overlaps, self.overlaps.entry_rows
        used, columns = np.unique(positions, return_inverse=True)
        found = locate(self.text, self.analysis, only=self.terms[used])
        spelled = {term: self.text[start:end] for term, start, end in found}
        words = np.array([spelled[term] for term in self.terms[used].tolist()], object)
        millionths = np.rint(parts / np.bincount(rows, parts)[rows] * 10**6).astype(np.int64)
        order = np.argsort((rows * 2**20 - millionths) * len(used) + columns)
        return (
            offsets.tolist(),
            words[columns[order]].tolist(),
            (millionths[order] / 10**6).tolist(),
        )

    def of(self, rank: int) -> list[tuple[str, float]]:
        offsets, words, shares = self._ranked
        span = slice(offsets[rank], offsets[rank + 1])
        return list(zip(words[span], shares[span], strict=True))


def explain(
    searcher: Searcher,
    texts: Sequence[str],
    predictions: Predictions,
    config: QueryConfig,
    max_entries: int,
) -> list[Neighbors]:
    """Each query's neighbours, with their votes and the words that they share with it."""
    weighted, voters, word_hits = predictions.weighted, predictions.voters, predictions.word_hits
    lists = describe_hits(searcher, weighted, voters.hits, voters.similarities, config)
    (terms, vectors, _), analysis, row = weighted.queries, searcher.stats.settings.analysis, 0
    for near in neighborhoods(searcher, weighted, voters.hits, max_entries):
        overlaps = _overlaps(near, Metric.of(config))
        for start, end in pairwise(offsets_of(near.hits.found).tolist()):
            own_terms = terms[vectors.row(row)[0]]
            shared = _SharedWords(texts[row], analysis, own_terms, overlaps.slice_rows(start, end))
            by_words = set(word_hits.hashes[row, : word_hits.found[row]].tolist())
            votes = voters.weights[row].round(9).tolist()
            for rank, neighbor in enumerate(lists[row]):
                neighbor.vote = float(neighbor.identical) if voters.is_stored[row] else votes[rank]
                neighbor.by_embedding = neighbor.text_hash not in by_words
                neighbor.make_words = functools.partial(shared.of, rank)
            lists[row].sort(key=attrgetter("similarity"), reverse=True)  # Mixing reorders them.
            row += 1
    return lists
