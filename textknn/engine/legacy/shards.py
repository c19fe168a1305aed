"""Gathering the documents of a folder's shards, which each had their own, into one catalogue."""

import numpy as np

from textknn.engine.segments.snapshot import Snapshot
from textknn.engine.storage import docstore, documents, origins
from textknn.engine.storage.connection import checksum


def _shift_text_ids(shard: Snapshot, shift: int) -> None:
    sql, manifest = shard.connection, shard.manifest
    numbers = manifest.array_numbers()
    for position, segment in enumerate(manifest.segments):
        text_ids = shard.chunks.read(segment.text_ids, np.int64) + shift
        shard.chunks.delete(segment.text_ids)
        stored = shard.chunks.write(next(numbers), text_ids)
        manifest.segments[position] = segment._replace(text_ids=stored)
    # The last block moves first, so that none takes the number of one that has yet to move.
    for (first,) in sql.run("SELECT number FROM texts ORDER BY number DESC"):
        (_, _, data), _ = docstore.fetch_block(sql, first)
        moved = first + shift, checksum(data, first + shift), first
        sql.run("UPDATE texts SET number = ?, checksum = ? WHERE number = ?", moved)


def move_documents(shard: Snapshot, catalogue: Snapshot) -> None:
    """Move a migrated shard's documents to the catalogue. Both are inside write transactions."""
    old, new = shard.connection, catalogue.connection
    text_shift = catalogue.manifest.next_text_id - 1
    number_shift = new.value("SELECT max(number) FROM documents") or 0
    paths = dict(old.run("SELECT number, path FROM sources"))
    sources = {n: origins.source_number(new, paths.get(n)) for n in (origins.NO_SOURCE, *paths)}
    for rows in shard.rows():
        moved = [
            row._replace(number=row.number + number_shift, text_id=row.text_id + text_shift)
            for row in rows
        ]
        documents.insert(new, documents.as_columns(moved))
        said = [
            origin._replace(document=number + number_shift, source=sources[source])
            for number, own in origins.of_documents(old, [row.number for row in rows]).items()
            for source, origin in own.items()
        ]
        origins.write(new, said)
    for some in documents.in_batches(
        old.stream("SELECT text + ?, copies FROM repeats", [text_shift])
    ):
        new.insert("repeats", some)
    for table in "documents", "origins", "sources", "repeats":
        old.run(f"DELETE FROM {table}")
    for entry in shard.label_dictionary.entries.values():
        catalogue.label_dictionary.entry(entry.name).spellings.update(entry.spellings)
        entry.spellings.subtract(entry.spellings.copy())
    for total in "documents", "multi_label_documents":
        setattr(
            catalogue.manifest, total, sum(getattr(s.manifest, total) for s in (shard, catalogue))
        )
        setattr(shard.manifest, total, 0)
    catalogue.manifest.next_text_id += shard.manifest.next_text_id - 1
    _shift_text_ids(shard, text_shift)
