"""Analysing the stored texts again. The documents, their sources and their corrections stay."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from textknn.common.iterables import batched
from textknn.engine.indexing.texts import PreparedTexts
from textknn.engine.indexing.writer import Writer
from textknn.engine.records.stats import IndexSettings
from textknn.engine.records.vectors import no_embeddings
from textknn.engine.segments.segment import BATCH_DOCS, SegmentReader
from textknn.engine.storage import docstore

if TYPE_CHECKING:
    from textknn.engine.embeddings import Embedder


def rebuild(
    writer: Writer,
    settings: IndexSettings,
    embedder: "Embedder | None",
    progress: Callable[[int], object] | None = None,
) -> None:
    """Replace every segment by ones that are made under `settings`.

    With an `embedder`, the texts are embedded anew. Without one, they keep their embeddings if
    `settings` still has a model.
    """
    manifest, chunks = writer.manifest, writer.snapshot.chunks
    old = writer.snapshot.segments
    chunks.delete(*(array for delta in manifest.count_deltas for array in delta))
    manifest.segments.clear()
    manifest.count_deltas.clear()
    manifest.value_sums = "0", "0"
    for entry in writer.label_dictionary.entries.values():
        entry.texts = 0
    writer.take_settings(settings)

    def texts_of(reader: SegmentReader) -> Iterator[PreparedTexts]:
        live = np.flatnonzero(~reader.is_deleted())
        live = live[np.argsort(reader.text_ids(live))]  # This is the docstore's order.
        stored = docstore.read_texts(writer.connection, reader.text_ids(live).tolist())
        for batch in batched(
            (text for _, text in stored), BATCH_DOCS, writer.own_texts.budget.batch_bytes
        ):
            doc_ids, live = live[: len(batch)], live[len(batch) :]
            _, before = next(reader.fetch(doc_ids, with_bags=False, embeddings=True))
            if embedder:
                embeddings = embedder.embed(batch, writer.workers)
            elif settings.embedding_model:
                embeddings = before.embeddings
            else:
                embeddings = no_embeddings(len(batch))
            text_ids, texts = reader.text_ids(doc_ids), list(map(str.encode, batch))
            yield PreparedTexts(text_ids, before.hashes, before.targets, texts, embeddings)
            if progress:
                progress(len(batch))
        chunks.delete(*reader.segment.all_arrays)  # The new segments reuse these pages.

    writer.own_texts.write((new for reader in old for new in texts_of(reader)), to_docstore=False)
