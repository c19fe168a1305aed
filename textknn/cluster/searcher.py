"""The shards as one `Searcher`."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from textknn.cluster.manifest import group_by_shard, shard_of
from textknn.common.settings import QueryConfig
from textknn.engine.kernels.csr import Csr, add_up
from textknn.engine.records.document import Document
from textknn.engine.records.stats import IndexSettings, IndexStats
from textknn.engine.records.vectors import VectorBatch
from textknn.engine.search.algorithms.topk import merged
from textknn.engine.search.file_searcher import FileSearcher
from textknn.engine.search.searcher import Hits, QueryVectors
from textknn.engine.segments.snapshot import Snapshot, State
from textknn.engine.storage.label_dictionary import LabelDictionary

_SUMMED_AT_ONCE = 4  # This many shards' term counts are held before they are added up.


class Totals:
    """The labels and statistics of a folder's files together, exactly as one file would have them.

    Attributes:
        label_numbers: For each file, an array from its own label numbers to the index's.
        states: Each file's state, with labels spelled as the whole index spells them.
    """

    def __init__(self, states: Sequence[State], settings: IndexSettings) -> None:
        labels = LabelDictionary.merged(state.label_dictionary for state in states)
        self.states = [state._replace(label_dictionary=labels) for state in states]
        shards = [state.stats for state in states]
        self.label_numbers = [
            np.array([labels.number(name) if name else 0 for name in stats.names], np.uint32)
            for stats in shards
        ]
        ranges = [stats.value_range for stats in shards if stats.documents] or [(0.0, 0.0)]
        self.stats = IndexStats(
            settings=settings,
            documents=sum(stats.documents for stats in shards),
            texts=sum(stats.texts for stats in shards),
            entries=sum(stats.entries for stats in shards),
            labels=labels.sizes(),
            multi_label=any(stats.multi_label for stats in shards),
            value_sums=(sum(s.value_sums[0] for s in shards), sum(s.value_sums[1] for s in shards)),
            provenances=dict(sum((Counter(s.provenances) for s in shards), Counter[str]())),
            value_range=(min(low for low, _ in ranges), max(high for _, high in ranges)),
        )


class ShardSearch(NamedTuple):
    """A call of a `Searcher` method that returns hits, in a form that can be sent to a worker."""

    method: str
    num_queries: int
    arguments: tuple[Any, ...]

    def run(self, shards: Iterable[FileSearcher]) -> Hits:
        return merged(getattr(shard, self.method)(*self.arguments) for shard in shards)


class ShardedSearcher:
    """Reads the shard files from this process, and gives labels their index-wide numbers.

    Attributes:
        catalogues: The files that list the documents.
        run_search: Runs a search on all shards. Replace it to have the workers do that.
    """

    def __init__(
        self, shards: list[FileSearcher], catalogues: list[Snapshot], totals: Totals
    ) -> None:
        self.catalogues, self.budget = catalogues, shards[0].budget
        self.shards, self.stats, self._label_numbers = shards, totals.stats, totals.label_numbers
        self.run_search: Callable[[ShardSearch], Hits] = lambda search: search.run(shards)
        for shard, numbers in zip(shards, totals.label_numbers, strict=False):
            shard.label_numbers = numbers

    def _renumber(self, shard: int, by_label: Csr) -> Csr:
        if self.stats.settings.regression:
            return by_label
        return by_label._replace(columns=self._label_numbers[shard].take(by_label.columns))

    def _by_shard(self, hashes: np.ndarray) -> Iterable[tuple[int, np.ndarray]]:
        """Each shard that some of the hashes belong to, with their positions."""
        return group_by_shard(shard_of(hashes, len(self.shards))).items()

    def text_ids(self, hashes: np.ndarray) -> np.ndarray:
        text_ids = np.zeros(len(hashes), np.int64)
        for shard, own in self._by_shard(hashes):
            text_ids[own] = self.shards[shard].text_ids(hashes[own])
        return text_ids

    def term_counts(self, terms: np.ndarray) -> Csr:
        rows = np.arange(len(terms))
        parts: list[Csr] = []
        for number, shard in enumerate(self.shards):
            parts.append(self._renumber(number, shard.term_counts(terms)))
            if len(parts) > (1 if shard is self.shards[-1] else _SUMMED_AT_ONCE):
                parts = [add_up(parts, [rows] * len(parts), len(terms))]
        return parts[0]

    def search(
        self, queries: QueryVectors, config: QueryConfig, count_candidates: bool = False
    ) -> Hits:
        arguments = queries, config, count_candidates
        return self.run_search(ShardSearch("search", queries.vectors.n_rows, arguments))

    def search_embeddings(self, queries: np.ndarray, excluded: Csr, k: int) -> Hits:
        return self.run_search(
            ShardSearch("search_embeddings", len(queries), (queries, excluded, k))
        )

    def fetch(
        self,
        hashes: np.ndarray,
        with_bags: bool,
        embeddings: bool = False,
        max_entries: int | None = None,
    ) -> Iterator[VectorBatch]:
        for shard, own in self._by_shard(hashes):
            for part in self.shards[shard].fetch(hashes[own], with_bags, embeddings, max_entries):
                yield part._replace(targets=self._renumber(shard, part.targets))

    def describe(
        self, hashes: np.ndarray, characters: int | None, by_label: bool = False
    ) -> dict[int, list[Document]]:
        by_shard = self._by_shard(hashes)
        found = (self.shards[n].describe(hashes[own], characters, by_label) for n, own in by_shard)
        return {text_hash: copies for part in found for text_hash, copies in part.items()}

    def representatives(
        self, hashes: np.ndarray, characters: int | None
    ) -> dict[int, tuple[Document, int]]:
        by_shard = self._by_shard(hashes)
        found = (self.shards[n].representatives(hashes[own], characters) for n, own in by_shard)
        return {text_hash: shown for part in found for text_hash, shown in part.items()}

    def lowest_hashes(self, count: int) -> np.ndarray:
        lowest = np.concatenate([shard.lowest_hashes(count) for shard in self.shards])
        return np.sort(lowest)[:count]

    def hashes_with(self, provenance: str) -> np.ndarray:
        return np.sort(np.concatenate([each.hashes_with(provenance) for each in self.catalogues]))

    def scan(self, max_entries: int) -> Iterator[VectorBatch]:
        for number, shard in enumerate(self.shards):
            for batch in shard.scan(max_entries):
                yield batch._replace(targets=self._renumber(number, batch.targets))

    def documents(self) -> Iterator[Document]:
        for rows in chain.from_iterable(catalogue.rows() for catalogue in self.catalogues):
            hashes = np.array([row.text_hash for row in rows]).view(np.uint64)
            for shard, positions in self._by_shard(hashes):
                yield from self.shards[shard].with_texts([rows[at] for at in positions])

    def postings(self, term: int) -> Iterator[tuple[np.ndarray, list[int]]]:
        return chain.from_iterable(shard.postings(term) for shard in self.shards)

    def nearest_values(self, values: Sequence[float]) -> list[float]:
        found = [each.nearest_values(values) for each in self.catalogues if each.stats.documents]
        return [
            min((abs(near - value), near) for near in nearest)[1] if nearest else value
            for value, *nearest in zip(values, *found, strict=True)
        ]
