"""Splitting a label into parts.

New examples of the parts are not enough, because the old label's documents outvote them. So a
second index, of those examples alone, says to which part each old document goes.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from textknn.common.errors import UsageError
from textknn.common.iterables import batched, require_iterable
from textknn.engine.indexing import edits
from textknn.engine.records.document import Document
from textknn.engine.records.labels import label_key
from textknn.engine.records.vectors import encode, hashes_of
from textknn.index.base import BaseIndex
from textknn.index.inspection import label_keys, with_label
from textknn.index.single import Index

_BATCH_TEXTS = 4_096
_BATCH_CHARACTERS = 2**21


def _parts_of_texts(
    index: BaseIndex, label: Any, parts: list[str], progress: Callable[[int], object] | None
) -> tuple[np.ndarray, np.ndarray]:
    """The sorted, signed hashes of the label's texts, and each one's part, or -1 if it has none."""
    stats, embedder = index._runtime.stats, index._runtime.embedder
    numbers = {label_key(part): str(number) for number, part in enumerate(parts)}
    examples = (
        Document(document.text, numbers[key])
        for document in index.documents()
        for key in sorted(label_keys(document.label) & numbers.keys())
    )
    texts = (document.text for document in with_label(index.documents(), label, stats))
    hashes, chosen = [], []
    model = embedder.embed if embedder else None
    resources: Any = {
        "memory": index._runtime.budget.memory,
        "threads": index._runtime.budget.threads,
    }
    with Index(analyzer=stats.settings.analyzer, embeddings=model, **resources) as second:
        second.add_documents(examples, replace=False)
        for batch in batched(texts, _BATCH_TEXTS, _BATCH_CHARACTERS):
            hashes.append(hashes_of(encode(batch)).view(np.int64))
            chosen.append(np.array([int(each.label or -1) for each in second.classify_many(batch)]))
            if progress:
                progress(len(batch))
    distinct, first = np.unique(np.concatenate(hashes), return_index=True)
    return distinct, np.concatenate(chosen)[first]


def split_label(
    index: BaseIndex,
    label: Any,
    into: Iterable[Any],
    *,
    dry_run: bool = False,
    progress: Callable[[int], object] | None = None,
) -> dict[str, int]:
    """Move each of a label's documents to the nearest of some other labels, all or none of them.

    No person chose the new labels, so those documents are left out of estimates of accuracy. A
    document that shares no word with the parts stays. The label's description is removed.

    Args:
        into: The parts. The index must hold some examples, or a description, of each.
        dry_run: Count what would move, and move nothing.
        progress: Called with the size of each batch of documents as it is classified.

    Returns:
        How many documents went to each part, and how many kept `label`, if any did.
    """
    stats = index._runtime.stats
    spelled = {label_key(each.name): each.name for each in stats.labels.values()}
    keys = sorted(label_keys(list(require_iterable("into", into))))
    if stats.settings.regression or len(keys) < 2 or label_keys(label) & {*keys}:
        raise UsageError(
            "a label is split into two or more others: to keep its name for one part, give that "
            "part another name, and rename it afterwards"
        )
    if missing := [key for key in keys if key not in spelled]:
        raise UsageError(f"no document has the label {missing[0]!r}: index some examples of it")
    parts = [spelled[key] for key in keys]
    hashes, chosen = _parts_of_texts(index, label, parts, progress)

    def part_of(text_hash: int) -> str | None:
        at = min(int(np.searchsorted(hashes, text_hash)), len(hashes) - 1)
        # A text that another process has added in the meantime has no part.
        return parts[chosen[at]] if hashes[at] == text_hash and chosen[at] >= 0 else None

    with index._runtime.change(dry_run=dry_run) as writer:
        counts: Counter[str | None] = edits.split(writer, label, part_of)
    kept = {str(label): counts[None]} if counts[None] else {}
    return {part: counts[part] for part in parts} | kept
