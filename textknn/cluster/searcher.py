"""The shards as one `Searcher`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from textknn.cluster.manifest import by_shard
from textknn.cluster.totals import Totals
from textknn.kernels.csr import Csr, add_up
from textknn.model.document import Document
from textknn.model.vectors import VectorBatch, concat_batches
from textknn.search.algorithms.topk import merged
from textknn.search.file_searcher import FileSearcher
from textknn.search.searcher import Hits, QueryVectors
from textknn.settings import QueryConfig

_SUMMED_AT_ONCE = 4

Search = Callable[[QueryVectors, QueryConfig, bool], Hits]


class ShardedSearcher:
    """Look-ups read the shard files from this process. `search` may be handed to others."""

    def __init__(self, shards: list[FileSearcher], totals: Totals, search: Search | None) -> None:
        self.shards, self.stats = shards, totals.stats
        self._renumberings, self._search = totals.renumberings, search

    def _renumbered(self, number: int, by_label: Csr) -> Csr:
        if self.stats.settings.regression:
            return by_label
        return by_label._replace(columns=self._renumberings[number].take(by_label.columns))

    def _relabelled(self, number: int, texts: VectorBatch) -> VectorBatch:
        return texts._replace(targets=self._renumbered(number, texts.targets))

    def counts(self, terms: np.ndarray) -> Csr:
        rows = np.arange(len(terms))
        parts: list[Csr] = []
        for number, shard in enumerate(self.shards):
            parts.append(self._renumbered(number, shard.counts(terms)))
            if len(parts) > (1 if shard is self.shards[-1] else _SUMMED_AT_ONCE):
                parts = [add_up(parts, [rows] * len(parts), len(terms))]
        return parts[0]

    def search_among(
        self,
        numbers: Iterable[int],
        queries: QueryVectors,
        config: QueryConfig,
        count_candidates: bool,
    ) -> Hits:
        return merged(self.shards[n].search(queries, config, count_candidates) for n in numbers)

    def search(
        self, queries: QueryVectors, config: QueryConfig, count_candidates: bool = False
    ) -> Hits:
        if self._search:
            return self._search(queries, config, count_candidates)
        return self.search_among(range(len(self.shards)), queries, config, count_candidates)

    def fetch(
        self, hashes: np.ndarray, vectors: bool, max_entries: int | None = None
    ) -> VectorBatch | None:
        parts = []
        for number, positions in by_shard(hashes, len(self.shards)).items():
            texts = self.shards[number].fetch(hashes[positions], vectors, max_entries)
            if texts is None:
                return None
            if max_entries is not None:
                max_entries -= len(texts.bags.counts.columns)
            parts.append(self._relabelled(number, texts))
        return concat_batches(parts)

    def describe(self, hashes: np.ndarray, characters: int | None) -> dict[int, list[Document]]:
        described = {}
        for number, positions in by_shard(hashes, len(self.shards)).items():
            described.update(self.shards[number].describe(hashes[positions], characters))
        return described

    def lowest_hashes(self, count: int) -> np.ndarray:
        return np.sort(np.concatenate([shard.lowest_hashes(count) for shard in self.shards]))[
            :count
        ]

    def scan(self, max_entries: int) -> Iterator[VectorBatch]:
        for number, shard in enumerate(self.shards):
            for texts in shard.scan(max_entries):
                yield self._relabelled(number, texts)

    def documents(self) -> Iterator[Document]:
        return chain.from_iterable(shard.documents() for shard in self.shards)

    def postings(self, term: int) -> Iterator[tuple[np.ndarray, list[int]]]:
        return chain.from_iterable(shard.postings(term) for shard in self.shards)

    def nearest_values(self, values: Sequence[float]) -> list[float]:
        offers = [shard.nearest_values(values) for shard in self.shards if shard.stats.documents]
        return [
            min((abs(offer - value), offer) for offer in offered)[1] if offered else value
            for value, *offered in zip(values, *offers, strict=True)
        ]
