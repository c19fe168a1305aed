"""Documents that change shards, which happens because a text's hash decides its shard."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from textknn.analysis.tokenizer import tokenize
from textknn.indexer.batcher import Batch
from textknn.indexer.file_matcher import FileMatcher, FileRow, terms_of
from textknn.indexer.identity import is_outdated, resemblance
from textknn.indexer.writer import Writer
from textknn.model.vectors import hashes_of
from textknn.segments.snapshot import Snapshot
from textknn.storage import documents, origins
from textknn.storage.connection import Connection
from textknn.storage.documents import Row


class Counterpart(NamedTuple):
    """A stored document that the row at `position` of a batch stands for, with another text.

    If `takes_new_text` is set, the document must move to the row's shard. Otherwise the row is
    outdated, and must be given to the document's shard, which counts it as unchanged.
    """

    position: int
    old: Row
    takes_new_text: bool


def _signed_hashes(batch: Batch) -> list[int]:
    return hashes_of(batch.texts).view(np.int64).tolist()


def _source_numbers(connection: Connection, batch: Batch) -> list[int | None]:
    numbers = {path: origins.source_number(connection, path) for path in set(batch.sources)}
    return [numbers[path] for path in batch.sources]


def counterparts_by_id(connection: Connection, batch: Batch) -> Iterator[Counterpart]:
    """The documents of one shard that have a row's id, but not its text."""
    by_id = {old.id: old for old in documents.with_ids(connection, batch.ids)}
    origins_of = origins.of_documents(connection, [old.number for old in by_id.values()])
    rows = zip(batch.ids, _source_numbers(connection, batch), _signed_hashes(batch), strict=True)
    for position, (name, source, text_hash) in enumerate(rows):
        if (old := by_id.get(name)) and old.text_hash != text_hash:
            origin = origins_of[old.number].get(source or origins.NO_SOURCE)
            outdated = is_outdated(origin, batch.labels[position], text_hash)
            yield Counterpart(position, old, not outdated)


def counterparts_by_file(
    snapshot: Snapshot, batches: Callable[[], Iterable[Batch]]
) -> Iterator[tuple[Batch, dict[int, Row]]]:
    """Each batch, with the documents of one shard that its files gave before, by row position.

    `batches` gives the stamped rows of the run, in the same order each time that it is called.
    """
    sql, matcher, first = snapshot.connection, FileMatcher(snapshot.connection), 0
    for batch in batches():
        stamps = map(origins.stamp_cells, batch.stamps)
        rows = zip(_source_numbers(sql, batch), stamps, _signed_hashes(batch), strict=True)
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
    first, query = (
        0,
        "SELECT number - ?1, document, must_resemble FROM paired WHERE number BETWEEN ?1 AND ?2",
    )
    for batch in batches():
        pairs, found = sql.run(query, [first, first + len(batch.texts) - 1]), {}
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
    sql, olds = writer.connection, documents.with_numbers(former, numbers)
    first = (sql.value("SELECT max(number) FROM documents") or 0) + 1
    origins_of = origins.of_documents(former, numbers)
    sources = {
        source: origins.add_source(sql, origins.source_path(former, source))
        for source in {source for given in origins_of.values() for source in given}
    }
    writer.insert([old._replace(number=n, text_id=0) for n, old in enumerate(olds, first)])
    copied = [
        origin._replace(document=number, source=sources[source])
        for number, old in enumerate(olds, first)
        for source, origin in origins_of[old.number].items()
    ]
    origins.write(sql, copied)
