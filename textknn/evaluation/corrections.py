"""Writes an audit to a file, in which the user edits labels and which `index` reads back."""

import os
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from textknn.common.errors import StorageError
from textknn.engine.search.searcher import Searcher
from textknn.evaluation.auditing import Audit
from textknn.index.base import BaseIndex
from textknn.writers.files import check_output
from textknn.writers.marks import exact_copies, write_marked
from textknn.writers.tables import output_format

_COLUMNS = ("id", "label", "suggested", "score", "group", "text", "from")
_NO_SUGGESTION = {"suggested": None, "score": None}
_TEXTS_AT_A_TIME = 64


def check_writable(index: BaseIndex, path: str | os.PathLike[str]) -> None:
    """Refuse a file that exists, or that `index` could not read back."""
    check_output(path, index=index.path, overwrite=False)
    output_format(path)
    if not index._runtime.stats.settings.keep_text:
        raise StorageError(
            "this index was built with `keep_text=False`, so there are no texts to write: "
            "relabel its documents by their ids"
        )


def _rows(searcher: Searcher, found: Audit) -> Iterator[dict[str, Any]]:
    """A row for every copy of each listed text, since indexing one row would relabel them all."""
    suggestions: dict[int, dict[Any, dict[str, Any]]] = defaultdict(dict)
    for suspect in found.suspects:
        suggestion = {"suggested": suspect.suggested, "score": round(suspect.score, 4)}
        suggestions[suspect.text_hash][suspect.label] = suggestion
    groups = {
        one.text_hash: number for number, group in enumerate(found.groups, 1) for one in group
    }
    hashes = list(dict.fromkeys([*suggestions, *groups]))
    for start in range(0, len(hashes), _TEXTS_AT_A_TIME):
        some = hashes[start : start + _TEXTS_AT_A_TIME]
        copies = searcher.describe(np.array(some, np.uint64), None)
        for text_hash in some:
            for copy in copies.get(text_hash, ()):
                suggestion = suggestions[text_hash].get(copy.label, _NO_SUGGESTION)
                where = {"group": groups.get(text_hash), "text": copy.text, "from": copy.place}
                yield {"id": copy.id, "label": copy.label, **suggestion, **where}


def write_corrections(index: BaseIndex, found: Audit, path: str | os.PathLike[str]) -> None:
    """Write the suspects and then the near-duplicates to a new file."""
    check_writable(index, path)
    format = output_format(path)
    with index._runtime.snapshot() as searcher:
        stats = searcher.stats
        stated = {"label_column": "label", "label_separator": "," if stats.multi_label else "none"}
        if stats.settings.reading.get("id_column"):
            stated["id_column"] = "id"

        def mark(row: dict[str, Any]) -> dict[str, Any]:
            exact = exact_copies(row, (row["text"], row["id"]), ["text"], format)
            return stated | {"stored": row["label"]} | exact

        rows = ((row, mark(row)) for row in _rows(searcher, found))
        write_marked(path, _COLUMNS, rows, byte_order_mark=True)
