"""What it takes for several index files to hold one set of documents between them."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from textknn.indexer.batcher import require_new_ids
from textknn.indexer.writer import Writer
from textknn.model.labels import clean
from textknn.storage import documents
from textknn.storage.connection import IN_LIST, Connection, as_list
from textknn.storage.documents import ROWS_PER_BATCH

_PAGE_CACHE_KB = 16_384

Given = tuple[str, int, str | None, int | None]  # an id, the shard that gets it, its file and row


def all_ids(connection: Connection) -> Iterator[list[str]]:
    query = f"SELECT id FROM documents WHERE id {{}} ? ORDER BY id LIMIT {ROWS_PER_BATCH}"
    rows = connection.run(query.format(">="), [""])
    while rows:
        yield [name for (name,) in rows]
        rows = connection.run(query.format(">"), rows[-1])


def knows_any(connection: Connection, sources: Iterable[str]) -> bool:
    paths = as_list(list(map(clean, sources)))
    return bool(connection.value(f"SELECT 1 FROM sources WHERE path {IN_LIST}", [paths]))


def release(writer: Writer, ids: Sequence[str], replace: bool) -> None:
    """Give up ids that now name texts in other files. Without `replace`, the documents stay."""
    rows = documents.with_ids(writer.connection, ids)
    if replace:
        writer.delete(rows)
    else:
        writer.update([(row, row._replace(id=None)) for row in rows])


class IdRegistry:
    """The ids that a run gives, each with the shard that gets it, in a scratch file."""

    def __init__(self, path: Path) -> None:
        path.touch()
        self._sql = Connection(path, "the list of this run's ids")
        self._sql.run("PRAGMA journal_mode=OFF")
        self._sql.run(f"PRAGMA cache_size=-{2 * _PAGE_CACHE_KB}")
        self._sql.run("BEGIN")
        self._sql.run("CREATE TABLE given (id TEXT PRIMARY KEY, shard INTEGER) WITHOUT ROWID")

    def shards_of(self, ids: Sequence[str]) -> dict[str, int]:
        return dict(self._sql.run(f"SELECT * FROM given WHERE id {IN_LIST}", [as_list(ids)]))

    def enter(self, given: Sequence[Given]) -> None:
        used: set[str | None] = set(self.shards_of([entry[0] for entry in given]))
        require_new_ids(((name, file, row) for name, _, file, row in given), used)
        self._sql.insert("given", [entry[:2] for entry in given])

    def close(self) -> None:
        self._sql.close()
