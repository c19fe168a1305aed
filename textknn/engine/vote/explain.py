"""Neighbours as people see them: as documents, with the words that they share with the query."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, repeat

import numpy as np

from textknn.common.settings import QueryConfig
from textknn.engine.analysis.tokenizer import first_occurrences
from textknn.engine.kernels.csr import Csr, offsets_of, row_entries
from textknn.engine.kernels.hashtable import factorize
from textknn.engine.kernels.jit import kernel
from textknn.engine.kernels.tf import sublinear_tfs
from textknn.engine.records.document import normalize_text
from textknn.engine.records.results import Neighbor, Neighbors, shown_id
from textknn.engine.records.vectors import encode
from textknn.engine.search.fetching import fetch_all
from textknn.engine.search.metric import Metric
from textknn.engine.search.neighborhoods import Neighborhood, neighborhoods
from textknn.engine.search.queries import WeightedQueries
from textknn.engine.search.searcher import Hits, Searcher
from textknn.engine.vote.predict import Predictions
from textknn.engine.vote.tally import Voters

SNIPPET_CHARACTERS = 240
# A shared word is packed into one integer, so that a plain sort ranks each neighbour's words. From
# the high bits down, it has the hit's number, the millionths of the overlap that other words give,
# and the word's position among the query's entries.
_FIELD_BITS = 20
_FIELD = 2**_FIELD_BITS - 1
_MILLION = 10**6


def describe_hits(
    searcher: Searcher,
    weighted: WeightedQueries,
    hits: Hits,
    similarities: np.ndarray,
    config: QueryConfig,
    full_text: bool = False,
) -> list[Neighbors]:
    """Each query's hits as `Neighbors`."""
    is_filled = hits.is_filled
    hashes, positions = factorize(hits.hashes[is_filled])
    described = searcher.representatives(hashes, None if full_text else SNIPPET_CHARACTERS)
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
    for neighbor in neighbors if full_text else ():
        neighbor.text, neighbor.snippet = neighbor.snippet, neighbor.snippet[:SNIPPET_CHARACTERS]
    lists = [Neighbors(count, searcher.stats.texts) for count in hits.candidates.tolist()]
    for listed, (start, end) in zip(lists, pairwise(offsets_of(hits.found).tolist()), strict=True):
        listed += neighbors[start:end]
    return lists


def mark_found_by_embedding(lists: list[Neighbors], word_hits: Hits) -> None:
    for neighbors, hashes, found in zip(lists, word_hits.hashes, word_hits.found, strict=True):
        by_words = set(hashes[:found].tolist())
        for neighbor in neighbors:
            neighbor.by_embedding = neighbor.text_hash not in by_words


@kernel
def _shared_terms(
    near_rows: np.ndarray,
    found: np.ndarray,
    queries: Csr,
    bags: Csr,
    manhattan: bool,
    entry_of: np.ndarray,
    parts: np.ndarray,
    offsets: np.ndarray,
    packed: np.ndarray,
) -> None:
    """For each hit, pack the words that it shares with its query. `offsets` divides them by hit.

    `entry_of` is an array of zeros, with an item for each of the bags' terms and one more. `parts`
    is working memory.
    """
    hit = size = 0
    for query, count in enumerate(found):
        start, end = queries.offsets[query], queries.offsets[query + 1]
        for entry in range(start, end):
            entry_of[queries.columns[entry]] = entry - start + 1
        for row in near_rows[query, :count]:
            first, overlap = size, 0.0
            for entry in row_entries(bags, row):
                own = entry_of[bags.columns[entry]] - 1
                if own >= 0 and size - first < end - start:  # A damaged bag may repeat a term.
                    weight, value = queries.values[start + own], bags.values[entry]
                    parts[size - first] = part = min(weight, value) if manhattan else weight * value
                    packed[size] = own
                    overlap += part
                    size += 1
            for at in range(first, size):
                others = _MILLION - round(parts[at - first] / overlap * _MILLION)
                packed[at] |= (hit << _FIELD_BITS | others) << _FIELD_BITS
            hit += 1
            offsets[hit] = size
        for entry in range(start, end):
            entry_of[queries.columns[entry]] = 0


def _stored_vectors(searcher: Searcher, near: Neighborhood, metric: Metric) -> Csr:
    """The hits' vectors. One whose bag was cut down to fit in memory has the whole bag's norm."""
    counts = near.texts.bags.counts
    if not near.omitted:
        return metric.vectors(counts, np.ones(len(counts.columns)))
    scales = np.zeros(counts.n_rows)
    for row in np.flatnonzero(counts.lengths):
        whole = fetch_all(searcher, near.texts.hashes[row : row + 1], with_bags=True).bags.counts
        scaled = metric.vectors(whole, np.ones(len(whole.columns)))
        scales[row] = scaled.values.sum() / sublinear_tfs(whole.values).sum()
    return counts._replace(values=sublinear_tfs(counts.values) * scales[counts.entry_rows])


def _ranked_terms(near: Neighborhood, bags: Csr, manhattan: bool) -> Csr:
    """A row for each hit: the query entries that it shares, with their shares, largest first."""
    queries = near.weighted.queries.vectors._replace(columns=near.query_terms())
    lengths = np.append(bags.lengths, 0)[near.rows] * near.hits.is_filled
    most = np.minimum(lengths, queries.lengths[:, None])
    offsets, packed = np.zeros(near.hits.found.sum() + 1, np.int64), np.empty(most.sum(), np.int64)
    entry_of = np.zeros(len(near.texts.bags.terms) + 1, np.int64)
    memory = entry_of, np.empty(most.max()), offsets, packed
    _shared_terms(near.rows, near.hits.found, queries, bags, manhattan, *memory)
    packed = np.sort(packed[: offsets[-1]])
    millionths = (_MILLION - (packed >> _FIELD_BITS & _FIELD)).astype(np.uint32)
    return Csr(offsets, (packed & _FIELD).astype(np.uint32), millionths)


@dataclass
class _SharedWords:
    """The words that one query shares with each of its neighbours.

    Making these lists is much of the work of an explanation, so they are made when first asked for.
    """

    text: str
    bounds: tuple[np.ndarray, np.ndarray]  # Where each of the query's entries is in the text.
    ranked: Csr  # The query's rows of `_ranked_terms`.

    @functools.cached_property
    def _lists(self) -> tuple[list[int], list[str], list[float]]:
        (offsets, entries, millionths), (starts, ends) = self.ranked, self.bounds
        words, used = np.empty(len(starts), object), np.flatnonzero(np.bincount(entries))
        spans = map(slice, starts[used].tolist(), ends[used].tolist())
        words[used] = [*map(self.text.__getitem__, spans)]
        return offsets.tolist(), words[entries].tolist(), (millionths / _MILLION).tolist()

    def of(self, rank: int) -> list[tuple[str, float]]:
        offsets, words, shares = self._lists
        span = slice(offsets[rank], offsets[rank + 1])
        return list(zip(words[span], shares[span], strict=True))


def _listed_ranks(voters: Voters, votes: np.ndarray, most: int) -> np.ndarray:
    """The ranks of each query's `most` largest votes, nearest first, and then those of the rest."""
    is_filled = voters.hits.is_filled
    nearness = np.where(is_filled, -voters.similarities, np.inf)  # Embeddings reorder the hits.
    by_vote = np.lexsort((nearness, -np.abs(votes), ~is_filled))
    return np.lexsort((nearness, np.argsort(by_vote) >= most))


def explain(
    searcher: Searcher,
    texts: Sequence[str],
    predictions: Predictions,
    config: QueryConfig,
    most: int,
) -> list[Neighbors]:
    """Each query's `most` neighbours with the largest votes, and the words that they share."""
    weighted, voters, word_hits = predictions.weighted, predictions.voters, predictions.word_hits
    is_identical = voters.hits.hashes == weighted.hashes[:, None]
    votes = np.where(voters.is_stored[:, None], is_identical, voters.weights.round(9))
    ranks = _listed_ranks(voters, votes, most)
    scores, hashes, similarities, votes = (
        np.take_along_axis(by_rank, ranks, axis=1)
        for by_rank in (*voters.hits[:2], voters.similarities, votes)
    )
    hits = voters.hits._replace(scores=scores, hashes=hashes).top(most)
    lists = describe_hits(searcher, weighted, hits, similarities[:, :most], config)
    mark_found_by_embedding(lists, word_hits)
    texts = [normalize_text(text) if isinstance(text, str) else "" for text in texts]
    _, bounds = first_occurrences(encode(texts), searcher.stats.settings.analysis)
    metric = Metric.of(config)
    row = 0
    # The hits' bags get half their usual memory, because their vectors take as much again.
    for near in neighborhoods(searcher, weighted, hits, searcher.budget.explaining_bags):
        ranked = _ranked_terms(near, _stored_vectors(searcher, near, metric), metric.manhattan)
        for start, end in pairwise(offsets_of(near.hits.found).tolist()):
            shared = _SharedWords(texts[row], bounds.row(row), ranked.slice_rows(start, end))
            own_votes = votes[row, : voters.hits.found[row]].tolist()
            for rank, neighbor in enumerate(lists[row]):
                neighbor.vote = own_votes[rank]
                neighbor.make_words = functools.partial(shared.of, rank)
            lists[row].other_votes = own_votes[most:]
            row += 1
    return lists
