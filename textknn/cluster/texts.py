"""The catalogue's view of the shards: it hands each text to the shard that its hash names."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from textknn.cluster.manifest import group_by_shard, shard_of
from textknn.cluster.searcher import ShardedSearcher
from textknn.cluster.spill import write_spill
from textknn.engine.indexing.texts import ChangedTexts, NewTexts, TextStore
from textknn.engine.indexing.writer import Writer
from textknn.engine.storage.connection import IN_LIST, as_list

if TYPE_CHECKING:
    from textknn.engine.embeddings import Embedder

_NEWEST_IN_MEMORY = 2**18  # The ids of a run's earlier texts wait in a temporary table.


class ShardTexts(TextStore):
    """Writes the new and the changed texts to spill files, for the workers to take up afterwards.

    Attributes:
        added, changed: The two files. Each block has the fields of `NewTexts` or `ChangedTexts`.
        touched: The shards that they name.
    """

    def __init__(self, catalogue: Writer, shards: ShardedSearcher, run: Path) -> None:
        super().__init__(catalogue.manifest)
        self._sql, self._shards, self._run = catalogue.connection, shards, run
        self._has_table = False
        self.added = self.changed = write_spill(run, ())[0]
        self.touched: set[int] = set()
        self.embedder: Embedder | None = None

    def _stored_ids(self, hashes: np.ndarray) -> np.ndarray:
        if len(self._newest) > _NEWEST_IN_MEMORY:
            self._sql.run("CREATE TEMP TABLE IF NOT EXISTS numbered (hash INTEGER PRIMARY KEY, id)")
            signed, first = self._newest.view(np.int64), self._manifest.next_text_id
            order = np.argsort(signed)
            columns = {"hash": signed[order].tolist(), "id": (first - len(order) + order).tolist()}
            self._sql.insert_columns("numbered", columns)
            self._newest, self._has_table = self._newest[:0], True
        text_ids = self._shards.text_ids(hashes)
        if self._has_table:
            wanted = hashes.view(np.int64).tolist()
            query = f"SELECT * FROM numbered WHERE hash {IN_LIST}"
            found = dict(self._sql.run(query, [as_list(wanted)]))
            text_ids += np.array([found.get(text_hash, 0) for text_hash in wanted], np.int64)
        return text_ids

    def _shard_of(self, hashes: np.ndarray) -> np.ndarray:
        return shard_of(hashes, len(self._shards.shards))

    def number(self, hashes: np.ndarray) -> np.ndarray:
        """Each shard gets consecutive ids, so that its texts share blocks of the docstore."""
        order = np.argsort(self._shard_of(hashes), kind="stable")
        return super().number(hashes[order])[np.argsort(order)]

    def terms(self, text_hash: int) -> np.ndarray:
        (shard,) = self._shard_of(np.array([text_hash]).view(np.uint64))
        return self._shards.shards[shard].terms(text_hash)

    def _spill(self, batches: Iterable[tuple[Any, ...]]) -> Path:
        def blocks() -> Iterator[tuple[int, Any]]:
            for text_ids, hashes, *lists in batches:
                for shard, rows in group_by_shard(self._shard_of(hashes)).items():
                    taken = [list(map(cells.__getitem__, rows.tolist())) for cells in lists]
                    yield shard, [text_ids[rows].tolist(), hashes[rows].tolist(), *taken]

        path, shards = write_spill(self._run, blocks())
        self.touched |= shards
        return path

    def add(self, batches: Iterable[NewTexts], embedder: "Embedder | None") -> None:
        self.added, self.embedder = self._spill(batches), embedder

    def flush(self, changes: Iterable[ChangedTexts]) -> None:
        self.changed = self._spill(c._replace(labels=list(map(dict, c.labels))) for c in changes)
