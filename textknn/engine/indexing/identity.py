"""What becomes of a stored document when a row of a run is found to be that document.

A row changes only what is new from its source. So a source that repeats itself never undoes a
correction, nor brings back a text that another source has replaced.
"""

import numpy as np

from textknn.engine.records.labels import StoredLabel, canonical_label
from textknn.engine.storage.documents import Row
from textknn.engine.storage.origins import NO_SOURCE, UNKNOWN_TEXT, Origin

_RESEMBLANCE = 0.7
_FROM_A_PERSON = "correction", "confirmation"


def resemblance(terms: np.ndarray, other_terms: np.ndarray) -> float:
    """The share of the smaller text's terms that the other has, or 0 if that is not most of them.

    Reading a file better, or editing it, adds or removes words and keeps the rest.
    """
    share = len(np.intersect1d(terms, other_terms)) / max(min(len(terms), len(other_terms)), 1)
    return share if share >= _RESEMBLANCE else 0.0


def agree(one: StoredLabel, other: StoredLabel) -> bool:
    """Whether two labels differ at most in how they are spelled."""
    return one == other or canonical_label(one) == canonical_label(other)


def is_news(row: Row, last: Origin | None) -> bool:
    """Whether a row's label is not what its source said last time. A caller's always is new."""
    return last is None or last.source == NO_SOURCE or not agree(last.said_label, row.stored_label)


def updated(old: Row, row: Row, source: int, origins: dict[int, Origin]) -> Row:
    """The document after `source` has given it as `row`. `origins` are the document's own."""
    last, new = origins.get(source), old if old.id or not row.id else old._replace(id=row.id)
    repeats_text = last and source != NO_SOURCE and last.said_text in (row.text_hash, UNKNOWN_TEXT)
    if row.text_hash != old.text_hash and not repeats_text:
        new = new._replace(text_id=row.text_id, text_hash=row.text_hash)
    if is_news(row, last):
        is_personal = row.checked or row.provenance in _FROM_A_PERSON
        if not agree(old.stored_label, row.stored_label):
            new = new.labelled(row.stored_label)
            new = new._replace(checked=1 if is_personal or source == NO_SOURCE else None)
        elif is_personal:
            new = new._replace(checked=1)
    # Estimates rest on how a document came in, so checking its label later must not change that.
    is_only_checked = last is None and row.provenance in _FROM_A_PERSON
    if row.provenance and old.provenance != "random" and not is_only_checked:
        new = new._replace(provenance=row.provenance)
    is_its_only_source = source != NO_SOURCE and origins.keys() <= {source, NO_SOURCE}
    has_new_label = new.stored_label != old.stored_label and row.file is not None
    if is_its_only_source or has_new_label or new.text_hash != old.text_hash:
        new = new._replace(file=row.file, row=row.row)
    return new


def outcome(old: Row, new: Row) -> str:
    """The field of `Changes` that counts this change."""
    if old.text_hash != new.text_hash:
        return "replaced"
    return "unchanged" if old.stored_label == new.stored_label else "relabelled"
