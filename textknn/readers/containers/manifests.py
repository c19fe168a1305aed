"""Reads the files that a table names in place of texts. Such a table is called a manifest."""

import os
from collections import deque
from collections.abc import Callable
from itertools import repeat
from typing import Any

from textknn.common.display import display_path, printable
from textknn.engine.records.document import Document
from textknn.readers.containers.folders import THE_INDEX, Excluded
from textknn.readers.content import Content
from textknn.readers.context import Batches, DocumentBatch, FileTable, ReadContext, ReadOptions
from textknn.readers.dispatch import is_open_database, read_file
from textknn.readers.layout import named_path

_NOT_ONE_DOCUMENT = "a table, mailbox or archive, not one document"


def with_named_files(
    batches: Batches, excluded: Excluded, with_texts: Callable[[Batches], Batches]
) -> Batches:
    """The batches with their texts, and with each row of a manifest replaced by its file.

    Args:
        with_texts: Extracts the pending documents, and gives one batch for each that it is given.
    """
    rows: deque[tuple[Document, Any, ReadContext] | None] = deque()

    def opened() -> Batches:
        for batch in batches:
            if batch.manifest is None:
                rows.append(None)
                yield batch
                continue
            records = batch.records() if batch.records else repeat({})
            for row, record in zip(batch.documents, records, strict=False):
                path = named_path(batch.manifest.folder, row.text)
                context = _context_of(path, row, batch.manifest)
                rows.append((row, record, context))
                found = _read(path, context, excluded) if row.text else iter(())
                yield sole_document(found, context)

    for batch in with_texts(opened()):
        named = rows.popleft()
        yield _as_row(batch, *named) if named else batch


def _context_of(path: str, row: Document, manifest: FileTable) -> ReadContext:
    """The file is read as if it lay in a label folder, without the options meant for the table."""
    table = manifest.context
    kept = ("labelled", "attachments", "ocr", "threads", "memory", "remembered")
    options = ReadOptions(**{name: getattr(table.options, name) for name in kept})
    if not (row.id or row.provenance):  # A stamp would not show a change in either.
        options = options._replace(is_unchanged=table.options.is_unchanged)
    # The path leads from the manifest to the file, so it holds when the two are moved together.
    inside = display_path(os.path.realpath(path.replace("\0", "")))
    if table.source and os.path.splitdrive(inside)[0] == os.path.splitdrive(table.source)[0]:
        inside = os.path.relpath(inside, table.source)
    return table._replace(
        options=options,
        file=printable(display_path(path)),
        label=row.label,
        in_folder=True,
        path=inside.replace(os.sep, "/"),
    )


def _read(path: str, context: ReadContext, excluded: Excluded) -> Batches:
    if not os.path.isfile(path):
        context.leave_unread("not a regular file" if os.path.exists(path) else "no such file")
    elif excluded.holds(path):
        context.leave_unread(THE_INDEX)
    elif is_open_database(path):
        context.leave_unread(_NOT_ONE_DOCUMENT)
    else:
        try:
            with open(os.path.abspath(path), "rb") as stream:
                yield from read_file(Content.of_file(stream, context.file), context)
        except OSError as error:
            context.leave_unread(f"cannot be opened: {error.strerror}")


def _as_row(
    batch: DocumentBatch, row: Document, record: dict[str, Any], context: ReadContext
) -> DocumentBatch:
    """Where no labels are wanted every row gets an answer, so an unread file is an empty text."""
    documents = batch.documents
    if not documents and not context.options.labelled:
        documents = [row._replace(text="")]
    documents = [one._replace(id=row.id, provenance=row.provenance) for one in documents]
    return DocumentBatch(documents, lambda: [record])


def sole_document(batches: Batches, context: ReadContext) -> DocumentBatch:
    """The batch of a file that is one document. Any other file is skipped, and read no further."""
    batch = next((batch for batch in batches if batch.documents or batch.pending), None)
    if batch is None:
        return DocumentBatch([])
    pending = batch.pending
    place = pending.context.place(pending.row) if pending else batch.documents[0].place
    if place == context.file:
        return batch
    context.skip(_NOT_ONE_DOCUMENT)
    return DocumentBatch([])
