"""The shards as one `Corpus`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from textknn.cluster.layout import by_shard
from textknn.cluster.totals import Totals
from textknn.compiled.sparse import Sparse, add_up
from textknn.document import Document
from textknn.search.corpus import Hits, Queries
from textknn.search.local import LocalCorpus
from textknn.search.top import merged
from textknn.settings import Method
from textknn.texts import Texts, join_texts

_SUMMED_AT_ONCE = 4

Search = Callable[[Queries, Method, bool], Hits]


class ShardedCorpus:
    """Look-ups read the shard files from this process. `search` may be handed to others."""

    def __init__(self, shards: list[LocalCorpus], totals: Totals, search: Search | None) -> None:
        self.shards, self.facts = shards, totals.facts
        self._renumberings, self._search = totals.renumberings, search

    def _renumbered(self, number: int, by_label: Sparse) -> Sparse:
        if self.facts.profile.regression:
            return by_label
        return by_label._replace(columns=self._renumberings[number].take(by_label.columns))

    def _relabelled(self, number: int, texts: Texts) -> Texts:
        return texts._replace(targets=self._renumbered(number, texts.targets))

    def counts(self, terms: np.ndarray) -> Sparse:
        rows = np.arange(len(terms))
        parts: list[Sparse] = []
        for number, shard in enumerate(self.shards):
            parts.append(self._renumbered(number, shard.counts(terms)))
            if len(parts) > (1 if shard is self.shards[-1] else _SUMMED_AT_ONCE):
                parts = [add_up(parts, [rows] * len(parts), len(terms))]
        return parts[0]

    def search_among(
        self, numbers: Iterable[int], queries: Queries, method: Method, count_candidates: bool
    ) -> Hits:
        return merged(self.shards[n].search(queries, method, count_candidates) for n in numbers)

    def search(self, queries: Queries, method: Method, count_candidates: bool = False) -> Hits:
        if self._search:
            return self._search(queries, method, count_candidates)
        return self.search_among(range(len(self.shards)), queries, method, count_candidates)

    def fetch(
        self, keys: np.ndarray, vectors: bool, most_entries: int | None = None
    ) -> Texts | None:
        parts = []
        for number, places in by_shard(keys, len(self.shards)).items():
            texts = self.shards[number].fetch(keys[places], vectors, most_entries)
            if texts is None:
                return None
            if most_entries is not None:
                most_entries -= len(texts.bags.counts.columns)
            parts.append(self._relabelled(number, texts))
        return join_texts(parts)

    def describe(self, keys: np.ndarray, characters: int | None) -> dict[int, list[Document]]:
        described = {}
        for number, places in by_shard(keys, len(self.shards)).items():
            described.update(self.shards[number].describe(keys[places], characters))
        return described

    def lowest_keys(self, count: int) -> np.ndarray:
        return np.sort(np.concatenate([shard.lowest_keys(count) for shard in self.shards]))[:count]

    def scan(self, most_entries: int) -> Iterator[Texts]:
        for number, shard in enumerate(self.shards):
            for texts in shard.scan(most_entries):
                yield self._relabelled(number, texts)

    def documents(self) -> Iterator[Document]:
        return chain.from_iterable(shard.documents() for shard in self.shards)

    def postings(self, term: int) -> Iterator[tuple[np.ndarray, list[int]]]:
        return chain.from_iterable(shard.postings(term) for shard in self.shards)

    def nearest_values(self, values: Sequence[float]) -> list[float]:
        offers = [shard.nearest_values(values) for shard in self.shards if shard.facts.documents]
        return [
            min((abs(offer - value), offer) for offer in offered)[1] if offered else value
            for value, *offered in zip(values, *offers, strict=True)
        ]
