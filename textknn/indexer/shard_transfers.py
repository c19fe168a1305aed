"""Documents that change shards, which happens because a text's hash decides its shard."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

from textknn.analysis.tokenizer import tokenize
from textknn.indexer.batcher import Batch
from textknn.indexer.file_matcher import FileMatcher, FileRow, terms_of
from textknn.indexer.identity import is_outdated, resemblance
from textknn.indexer.writer import Writer
from textknn.segments.snapshot import Snapshot
from textknn.storage import documents, origins
from textknn.storage.connection import Connection
from textknn.storage.documents import Row


def _source_numbers(connection: Connection, batch: Batch) -> list[int | None]:
    numbers = {path: origins.source_number(connection, path) for path in set(batch.sources)}
    return [numbers[path] for path in batch.sources]


def counterparts_by_id(connection: Connection, batch: Batch) -> Iterator[tuple[int, Row, bool]]:
    """The documents of one shard that have a row's id, but not its text.

    Each comes with the row's position in the batch, and whether the row is outdated.
    """
    olds = origins.with_origins(connection, documents.with_ids(connection, batch.ids))
    by_id = {old.id: (old, old_origins) for old, old_origins in olds}
    rows = zip(batch.ids, _source_numbers(connection, batch), batch.signed_hashes(), strict=True)
    for position, (name, source, text_hash) in enumerate(rows):
        old, old_origins = by_id.get(name, (None, {}))
        if old and old.text_hash != text_hash:
            origin = old_origins.get(source or origins.NO_SOURCE)
            yield position, old, is_outdated(origin, batch.labels[position], text_hash)


def counterparts_by_file(
    snapshot: Snapshot, batches: Callable[[], Iterable[Batch]]
) -> Iterator[tuple[Batch, dict[int, Row]]]:
    """Each batch, with the documents of one shard that its files gave before, by row position.

    `batches` gives the stamped rows of the run, in the same order each time that it is called.
    """
    sql = snapshot.connection
    matcher = FileMatcher(sql)
    first = 0  # The number of the batch's first row among all the rows of the run.
    for batch in batches():
        stamps = map(origins.stamp_cells, batch.stamps)
        rows = zip(_source_numbers(sql, batch), stamps, batch.signed_hashes(), strict=True)
        matcher.add(
            FileRow(first + at, source, path, batch.rows[at], content, batch.labels[at], text_hash)
            for at, (source, (path, content, _), text_hash) in enumerate(rows)
            if source and path is not None and content is not None and batch.ids[at] is None
        )
        first += len(batch.texts)
    sql.run("CREATE TEMP TABLE paired (number INTEGER PRIMARY KEY, document, must_resemble)")
    for pair in chain.from_iterable(matcher.rounds(before=2**62)):
        sql.insert("seen", [(pair.old.number, pair.new.source)])
        sql.insert("paired", [(pair.new.number, pair.old.number, pair.must_resemble)])
    query = "SELECT number - ?1, document, must_resemble FROM paired WHERE number BETWEEN ?1 AND ?2"
    first = 0
    for batch in batches():
        pairs = sql.run(query, [first, first + len(batch.texts) - 1])
        found = {}
        olds = {old.number: old for old in documents.with_numbers(sql, [p[1] for p in pairs])}
        for position, document, must_resemble in pairs:
            if must_resemble:
                new = tokenize([batch.texts[position]], snapshot.stats.settings.analysis)
                if not resemblance(terms_of(snapshot, olds[document].text_hash), new.terms):
                    continue
            found[position] = olds[document]
        yield batch, found
        first += len(batch.texts)
    matcher.clear()
    sql.run("DROP TABLE paired")


def take_over(writer: Writer, former: Connection, numbers: Sequence[int]) -> None:
    """Copy documents from another shard, with their origins but without their texts.

    An `Ingest` must follow, whose rows give them their new texts as they would in one file.
    """
    sql, first = writer.connection, writer.next_document_number()
    olds = origins.with_origins(former, documents.with_numbers(former, numbers))
    sources = {
        source: origins.add_source(sql, origins.source_path(former, source))
        for source in {source for _, old_origins in olds for source in old_origins}
    }
    writer.insert([old._replace(number=n, text_id=0) for n, (old, _) in enumerate(olds, first)])
    copied = [
        origin._replace(document=number, source=sources[source])
        for number, (_, old_origins) in enumerate(olds, first)
        for source, origin in old_origins.items()
    ]
    origins.write(sql, copied)
