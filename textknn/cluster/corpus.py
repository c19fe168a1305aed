"""The shards as one `Corpus`. Any process that reaches the folder can open one."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from textknn.cluster.layout import Layout, by_shard, damaged
from textknn.cluster.totals import Totals
from textknn.compiled.jit import kernel
from textknn.compiled.sparse import Sparse, add_up
from textknn.document import Document
from textknn.errors import DamagedIndexError, StorageError
from textknn.search.corpus import Hits, Queries
from textknn.search.local import LocalCorpus
from textknn.settings import Method
from textknn.store.columns import Cache
from textknn.store.connection import Connection
from textknn.store.manifest import stored_checksum
from textknn.store.snapshot import State
from textknn.store.transfer import open_sealed
from textknn.texts import Texts, join_texts

_SUMMED_AT_ONCE = 4

Search = Callable[[Queries, Method, bool], Hits]


@kernel
def _merge(one: Hits, other: Hits, best: Hits) -> None:
    for query in range(len(best.found)):
        ours = theirs = 0
        best.found[query] = min(one.found[query] + other.found[query], best.keys.shape[1])
        best.candidates[query] = one.candidates[query] + other.candidates[query]
        for place in range(best.found[query]):
            is_ours = theirs == other.found[query]
            if not is_ours and ours < one.found[query]:
                lead = one.scores[query, ours] - other.scores[query, theirs]
                is_ours = lead > 0 or (
                    lead == 0 and one.keys[query, ours] < other.keys[query, theirs]
                )
            if is_ours:
                best.scores[query, place] = one.scores[query, ours]
                best.keys[query, place] = one.keys[query, ours]
                ours += 1
            else:
                best.scores[query, place] = other.scores[query, theirs]
                best.keys[query, place] = other.keys[query, theirs]
                theirs += 1


def merged(lists: Iterable[Hits]) -> Hits:
    """The top k of several top k, from shards that have no text in common."""

    def merge(one: Hits, other: Hits) -> Hits:
        best = Hits.none(*one.keys.shape)
        _merge(one, other, best)
        return best

    return functools.reduce(merge, lists)


@contextlib.contextmanager
def connected(layout: Layout, number: int) -> Iterator[Connection]:
    """One shard, once it is known to be the file that the manifest means."""
    shard = layout.shards[number]
    path, name = layout.path / shard.file, f"shard {number} of {layout.name}"
    try:
        size = path.stat().st_size
    except FileNotFoundError:
        raise DamagedIndexError(
            f"{name} is missing: restore {path}, or check that every worker reaches that path"
        ) from None
    except OSError as error:
        raise StorageError(f"{name} cannot be opened: {error.strerror}") from error
    if size != shard.size:
        raise damaged(name, f"{shard.file} has {size:,} bytes, not {shard.size:,}")
    with contextlib.closing(open_sealed(path, name, len(layout.shards))) as connection:
        if stored_checksum(connection) != shard.checksum:
            raise damaged(name, f"{shard.file} is not the file that was written")
        yield connection


class Shelf:
    """What a process keeps between readings. It holds no file open, so old ones can vanish."""

    def __init__(self, cache_bytes: int) -> None:
        self.cache = Cache(cache_bytes)
        self._latest: tuple[Layout, list[State], Totals] | None = None

    @contextlib.contextmanager
    def reading(self, layout: Layout, search: Search | None = None) -> Iterator["ShardedCorpus"]:
        with contextlib.ExitStack() as held:
            numbers = range(len(layout.shards))
            connections = [held.enter_context(connected(layout, number)) for number in numbers]
            latest = self._latest
            if latest is None or latest[0] != layout:
                layout = copy.deepcopy(layout)  # a run goes on to change its profile
                states = list(map(State.read, connections))
                totals = Totals(states, layout.profile)
                # With the joint book, a shard shows its documents' labels as the whole spells them.
                states = [state._replace(book=totals.book) for state in states]
                latest = self._latest = layout, states, totals
            shards = [
                LocalCorpus(connection, self.cache, state)
                for connection, state in zip(connections, latest[1], strict=True)
            ]
            yield ShardedCorpus(shards, latest[2], search)

    def clear(self) -> None:
        limit = self.cache.limit
        self.cache.resize(0)
        self.cache.resize(limit)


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
