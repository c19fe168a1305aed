"""Writes an audit to a file, in which the user edits labels and which `index` reads back."""

import os
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from textknn.errors import StorageError, UsageError
from textknn.evaluation.auditing import Audit
from textknn.index.base import BaseIndex
from textknn.search.searcher import Searcher
from textknn.writers.cells import cell, exact_cells, fits, survives
from textknn.writers.files import check_output, open_output
from textknn.writers.tables import output_format, write_table

_COLUMNS = ("id", "label", "suggested", "score", "group", "text", "from")
_NO_SUGGESTION = {"suggested": None, "score": None}
_SHOWN_CHARACTERS = 1_000  # Of a text that is too long for a cell.
_TEXTS_AT_A_TIME = 64


def check_writable(index: BaseIndex, path: str | os.PathLike[str]) -> None:
    """Refuse a file that exists, or that `index` could not read back."""
    check_output(path, index=index.path, overwrite=False)
    has_cells = output_format(path) != "jsonl"
    stats = index.stats
    if not stats.settings.keep_text:
        raise StorageError(
            "this index was built with `keep_text=False`, so there are no texts to write: "
            "relabel its documents by their ids"
        )
    if has_cells and stats.multi_label:
        raise UsageError(f"a cell of {path} cannot hold several labels: end its name in .jsonl")
    if has_cells and (odd := [name for name, *_ in stats.labels.values() if cell(name) != name]):
        raise UsageError(f"a cell cannot safely hold the label {min(odd)!r}: write a .jsonl file")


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


def _for_spreadsheet(row: dict[str, Any]) -> dict[str, Any]:
    """An altered text or id would come back as a new document, so such cells get an exact copy."""
    for name in "text", "id":
        if row[name] and not survives(row[name]):
            row |= exact_cells(name, row[name])
    return row if fits(cell(row["text"])) else row | {"text": row["text"][:_SHOWN_CHARACTERS]}


def write_corrections(index: BaseIndex, found: Audit, path: str | os.PathLike[str]) -> None:
    """Write the suspects and then the near-duplicates to a new file."""
    check_writable(index, path)
    format = output_format(path)
    with index.snapshot() as searcher, open_output(path, overwrite=False) as file:
        rows, columns = _rows(searcher, found), dict.fromkeys(_COLUMNS)
        if format == "jsonl":
            # As in an export, the settings make the reader take texts and ids as they are.
            settings = {"textknn": searcher.stats.settings.exported()}
            rows = (row if number else row | settings for number, row in enumerate(rows))
        else:  # The texts are read twice, since the header depends on them.
            columns |= {name: None for row in rows for name in _for_spreadsheet(row)}
            rows = map(_for_spreadsheet, _rows(searcher, found))
        write_table(file, format, list(columns), rows, byte_order_mark=True)
