"""Forgetting and relabelling documents that are already held."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from textknn.indexer.writer import Writer
from textknn.model.labels import label_key, names_in, spelled, to_stored
from textknn.model.vectors import encode, hashes_of
from textknn.storage import documents
from textknn.storage.connection import IN_LIST, as_list
from textknn.storage.documents import ROWS_PER_BATCH, Row
from textknn.util.iterables import batched

HASH_AS_ID = re.compile("[0-9a-f]{16}")


def _with_keys(writer: Writer, hashes: np.ndarray) -> list[Row]:
    text_ids = as_list(writer.text_ids(hashes).tolist())
    return documents.select(writer.connection, f"text {IN_LIST}", [text_ids])


def with_texts(writer: Writer, texts: Iterable[str]) -> Iterator[list[Row]]:
    for batch in batched(texts, ROWS_PER_BATCH, writer.budget.batch_bytes):
        yield _with_keys(writer, hashes_of(encode(batch)))


def with_ids(writer: Writer, ids: Iterable[Any]) -> Iterator[list[Row]]:
    """A document that was given no id goes by its text's key, in hex."""
    cleaned = map(spelled, ids)
    while batch := set(islice(cleaned, ROWS_PER_BATCH)):
        named = documents.with_ids(writer.connection, list(batch))
        others = batch - {row.id for row in named}
        hashes = np.array(
            [int(name, 16) for name in others if HASH_AS_ID.fullmatch(name)], np.uint64
        )
        yield named + [row for row in _with_keys(writer, hashes) if row.id is None]


def with_label(writer: Writer, label: Any) -> Iterator[list[Row]]:
    stored = to_stored(label, writer.settings.regression)
    if isinstance(stored, float):
        yield from documents.batches(writer.connection, "value = ?", [stored])
        return
    wanted = set(map(label_key, names_in(stored)))
    entries = [
        writer.label_dictionary.entries[writer.label_dictionary.numbers[k]]
        for k in wanted & {*writer.label_dictionary.numbers}
    ]
    if spellings := [name for entry in entries for name in entry.spellings]:
        condition = f"label {IN_LIST} OR label LIKE '[%'"
        for rows in documents.batches(writer.connection, condition, [as_list(spellings)]):
            yield [row for row in rows if wanted & set(map(label_key, names_in(row.stored)))]


def forget(writer: Writer, selected: Iterable[list[Row]]) -> int:
    count = 0
    for rows in selected:
        writer.delete(rows)
        count += len(rows)
    return count


def relabel(writer: Writer, selected: Iterable[list[Row]], to: Any, instead_of: Any = None) -> int:
    """Give documents a label, in place of all of theirs or of one among them."""
    new = to_stored(to, writer.settings.regression)
    keeps_others = instead_of is not None and isinstance(new, str)
    dropped = set(map(label_key, names_in(to_stored(instead_of, False)))) if keeps_others else None

    def relabelled(row: Row) -> Row:
        if dropped is None:
            return row.labelled(new)
        others = [name for name in names_in(row.stored) if label_key(name) not in dropped]
        return row.labelled(to_stored([*others, *names_in(new)], False))

    count = 0
    for rows in selected:
        writer.update([(row, relabelled(row)) for row in rows])
        count += len(rows)
    return count
