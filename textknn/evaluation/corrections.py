"""An audit as a file in which to edit labels, and which `index` then reads back."""

import csv
import json
import os
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from textknn.errors import StorageError, UsageError
from textknn.evaluation.auditing import Audit
from textknn.index.base import BaseIndex
from textknn.model.document import tidy
from textknn.model.stats import IndexStats
from textknn.search.searcher import Searcher
from textknn.writers.rows import cell, replacing

_COLUMNS = ("id", "label", "suggested", "score", "group", "text", "exact_text", "from")
_TEXTS_AT_A_TIME = 64
_LONGEST_CELL = 32_767  # a spreadsheet cuts off the rest


def _survives(text: str) -> bool:
    """Whether a cell that holds this is no formula, and is read back as it was."""
    return cell(text) == text == tidy(text) and "\0" not in text and len(text) <= _LONGEST_CELL


def check_writable(stats: IndexStats, path: str | os.PathLike[str]) -> bool:
    """Refuse a file that exists, or that `index` could not read back. Returns whether it is CSV."""
    extension = os.path.splitext(path)[1].lower()
    if extension not in (".csv", ".jsonl"):
        raise UsageError(f"cannot tell how to write {path}: end its name in .csv or .jsonl")
    if os.path.isfile(path):
        raise UsageError(f"{path} exists, and may hold your edits: remove it, or give another name")
    if not stats.settings.keep_text:
        raise StorageError(
            "this index was built with --no-text, so there are no texts to write: "
            "correct its documents with `relabel --id`"
        )
    if extension == ".jsonl":
        return False
    if stats.multi_label:
        raise UsageError(f"a cell of {path} cannot hold several labels: end its name in .jsonl")
    if odd := [label.name for label in stats.labels.values() if not _survives(label.name)]:
        raise UsageError(f"a cell cannot safely hold the label {min(odd)!r}: write a .jsonl file")
    return True


def _rows(searcher: Searcher, found: Audit) -> Iterator[dict[str, Any]]:
    """Every copy of each listed text, since a text that comes back relabels those left out."""
    advice: dict[int, dict[Any, dict[str, Any]]] = defaultdict(dict)
    for suspect in found.suspects:
        said = {"suggested": suspect.suggested, "score": round(suspect.score, 4)}
        advice[suspect.text_hash][suspect.label] = said
    groups = {
        one.text_hash: number for number, group in enumerate(found.groups, 1) for one in group
    }
    hashes = list(dict.fromkeys([*advice, *groups]))
    for start in range(0, len(hashes), _TEXTS_AT_A_TIME):
        some = hashes[start : start + _TEXTS_AT_A_TIME]
        copies = searcher.describe(np.array(some, np.uint64), None)
        for text_hash in some:
            for copy in copies.get(text_hash, ()):
                said = advice[text_hash].get(copy.label, {"suggested": None, "score": None})
                where = {"group": groups.get(text_hash), "text": copy.text, "from": copy.place}
                yield {"id": copy.id, "label": copy.label, **said, **where}


def _write_csv(file: IO[str], rows: Iterator[dict[str, Any]]) -> None:
    writer = csv.writer(file)
    writer.writerow(_COLUMNS)
    for row in rows:
        # An altered text or id would come back as a new document.
        if not _survives(row["text"]):
            row |= {"text": None, "exact_text": json.dumps(row["text"], ensure_ascii=False)}
        if not _survives(row["id"] or ""):
            row["id"] = None
        writer.writerow(cell(row.get(name)) for name in _COLUMNS)


def write_corrections(index: BaseIndex, found: Audit, path: str | os.PathLike[str]) -> None:
    """Write the suspects and then the near-duplicates, as `.csv` or `.jsonl`."""
    with index.snapshot() as searcher:
        is_csv = check_writable(searcher.stats, path)
        with replacing(path, "utf-8-sig" if is_csv else "utf-8") as file:
            if is_csv:
                _write_csv(file, _rows(searcher, found))
                return
            # As in an export, the settings make the reader take texts and ids as they are.
            settings = {"textknn": searcher.stats.settings.exported()}
            for row in _rows(searcher, found):
                file.write(json.dumps(row | settings, ensure_ascii=False) + "\n")
                settings = {}
