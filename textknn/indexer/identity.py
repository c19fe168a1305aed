"""The rules for which stored document an incoming row is, and for what becomes of it.

A row is matched by its id, or else by the file that it was read from, or else by its text. If a
source gives the same text and label as last time, the document is left alone, so that a later
`relabel` is not undone.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, MutableSequence, Sequence
from typing import NamedTuple

import numpy as np

from textknn.model.labels import StoredLabel, canonical_label
from textknn.storage.documents import Row
from textknn.storage.origins import NO_SOURCE, Origin, Origins
from textknn.storage.schema import UNKNOWN_TEXT

_RESEMBLANCE = 0.7


class Incoming(NamedTuple):
    """A row of this run. Its origin says which source gave it."""

    row: Row
    origin: Origin


class Match(NamedTuple):
    """What becomes of one document.

    Attributes:
        old: The document as it is stored, or None if it is new.
        new: The document as it is to be stored.
        origins: The origins to store for it.
        is_seen: Whether a row of this run stands for it. If not, it is relabelled as a copy.
    """

    old: Row | None
    new: Row
    origins: Sequence[Origin]
    is_seen: bool = True

    @property
    def outcome(self) -> str:
        if self.old is None:
            return "added"
        if self.old.text_id != self.new.text_id:
            return "replaced"
        return "unchanged" if self.old.stored_label == self.new.stored_label else "relabelled"


def _agree(one: StoredLabel, other: StoredLabel) -> bool:
    return one == other or canonical_label(one) == canonical_label(other)


def repeats_label(origin: Origin | None, label: StoredLabel) -> bool:
    """Whether a source gave this label before. Rows without a source never count as repeats."""
    return origin is not None and origin.source != NO_SOURCE and _agree(origin.label, label)


def is_outdated(origin: Origin | None, label: StoredLabel, text_hash: int) -> bool:
    """Whether a source repeats a row whose text has since been replaced from elsewhere."""
    was_replaced = origin is not None and origin.text_hash in (text_hash, UNKNOWN_TEXT)
    return was_replaced and repeats_label(origin, label)


def _match(incoming: Incoming, old: Row | None, new: Row) -> Match:
    picked = incoming.row.picked or (old and old.picked)
    if new.picked != picked:
        new = new._replace(picked=picked)
    return Match(old, new, [Origin(new.number, *incoming.origin[1:])])


def added(incoming: Incoming, label: StoredLabel | None = None) -> Match:
    return _match(incoming, None, incoming.row if label is None else incoming.row.labelled(label))


def kept(incoming: Incoming, old: Row, origins: Origins) -> Match:
    """The label stays. The file and row follow the document's source, if it has only this one."""
    row, source = incoming.row, incoming.origin.source
    has_moved = old.file != row.file or old.row != row.row
    if has_moved and source != NO_SOURCE and origins.keys() <= {source, NO_SOURCE}:
        return _match(incoming, old, old._replace(file=row.file, row=row.row))
    return _match(incoming, old, old)


def overwritten(incoming: Incoming, old: Row) -> Match:
    """The document takes the row's text and label."""
    new = incoming.row._replace(number=old.number, id=old.id)
    if new.file is None and new.text_id == old.text_id:
        new = new._replace(file=old.file, row=old.row)
    return _match(incoming, old, new)


def match_id(incoming: Incoming, old: Row, origins: Origins) -> Match:
    """What becomes of the document whose id comes back."""
    label, origin = incoming.row.stored_label, origins.get(incoming.origin.source)
    same_label = _agree(old.stored_label, label) or repeats_label(origin, label)
    if old.text_id == incoming.row.text_id and same_label:
        return kept(incoming, old, origins)
    return overwritten(incoming, old)


def match_file(incoming: Incoming, old: Row, origins: Origins) -> Match:
    """What becomes of the document whose file comes back. Its correction outlives a new text."""
    if old.text_id == incoming.row.text_id:
        return match_id(incoming, old, origins)
    match = overwritten(incoming, old)
    if repeats_label(origins.get(incoming.origin.source), incoming.row.stored_label):
        return match._replace(new=match.new.labelled(old.stored_label))
    return match


def resemblance(terms: np.ndarray, other_terms: np.ndarray) -> float:
    """The share of the smaller text's terms that the other has, or 0 if that is not most of them.

    Reading a file better, or editing it, adds or removes words and keeps the rest.
    """
    share = len(np.intersect1d(terms, other_terms)) / max(min(len(terms), len(other_terms)), 1)
    return share if share >= _RESEMBLANCE else 0.0


class SourceLabel(NamedTuple):
    """A label, as one source gives it."""

    source: int
    label: StoredLabel


class Copy(NamedTuple):
    """All that matching by text needs to know of a stored document.

    Attributes:
        source_labels: The label that each of its sources gave last.
        seen_by: The sources that have already been found to give it in this run.
    """

    label: StoredLabel
    source_labels: tuple[SourceLabel, ...]
    seen_by: tuple[int, ...] = ()


class Pairing(NamedTuple):
    """One step of matching by text.

    Attributes:
        incoming_number: None for a copy that is only relabelled along with the others.
        stored_number: None for a new document.
        label: The label that the document gets, or None if it keeps its own.
        sources: For a copy that is only relabelled, those of its sources that changed the label.
    """

    incoming_number: int | None
    stored_number: int | None
    label: StoredLabel | None = None
    sources: Sequence[int] = ()


Numbers = MutableSequence[int]


def _pair_off(
    numbers: Numbers, groups: Sequence[Numbers], label: StoredLabel | None = None
) -> Iterator[Pairing]:
    for stored_numbers in groups:
        while numbers and stored_numbers:
            yield Pairing(numbers.pop(), stored_numbers.pop(), label)


def _match_repeats(
    rows: Mapping[SourceLabel, Numbers], copies: Mapping[Copy, Numbers]
) -> Iterator[Pairing]:
    """Match the rows whose source gave the same label before, and remove both sides.

    Several sources may give one document, so each source pairs off a list of its own.
    """
    known: dict[SourceLabel, list[Numbers]] = defaultdict(list)
    unpaired: dict[Copy, list[Numbers]] = defaultdict(list)
    corrected: dict[SourceLabel, StoredLabel] = {}
    for copy, stored_numbers in copies.items():
        for source, label in copy.source_labels:
            if source != NO_SOURCE:
                key = SourceLabel(source, canonical_label(label))
                known[key].append(stored_numbers[: 0 if source in copy.seen_by else None])
                unpaired[copy].append(known[key][-1])
                corrected.setdefault(key, copy.label)
    for (source, label), numbers in rows.items():
        yield from _pair_off(numbers, known.get(SourceLabel(source, canonical_label(label)), ()))
    # Keep only the documents that no source has matched. Lists are popped from the end, so those
    # are a prefix.
    for copy, stored_numbers in copies.items():
        unmatched = min(map(len, unpaired[copy]), default=len(stored_numbers))
        del stored_numbers[0 if copy.seen_by else unmatched :]

    # Extra rows are new duplicates, and take the stored copy's current label. But if one of the
    # source's old rows is unmatched, the source has probably relabelled it.
    has_changed = {key.source for key, groups in known.items() if any(groups)}
    for (source, label), numbers in rows.items():
        key = SourceLabel(source, canonical_label(label))
        while numbers and key in corrected and source not in has_changed:
            yield Pairing(numbers.pop(), None, corrected[key])


def match_text(
    rows: Mapping[SourceLabel, Numbers], copies: Mapping[Copy, Numbers]
) -> Iterator[Pairing]:
    """Pair a run's rows of one text with the stored documents of that text.

    Both come as groups of row numbers, so that a million copies take little memory. The groups are
    used up from their ends.
    """
    yield from _match_repeats(rows, copies)
    fresh = {key: numbers for key, numbers in rows.items() if numbers}
    if not fresh:
        return
    votes: Counter[StoredLabel] = Counter()
    by_label = defaultdict(list)
    for copy, stored_numbers in copies.items():
        by_label[canonical_label(copy.label)].append(stored_numbers)
    for (_, label), numbers in fresh.items():
        votes[label] += len(numbers)
        yield from _pair_off(numbers, by_label[canonical_label(label)])

    # The remaining rows overwrite the remaining documents, starting with their own sources'.
    disagreeing = {key.source for key, numbers in fresh.items() if numbers}
    own_first = sorted(
        copies, key=lambda copy: disagreeing.isdisjoint(s for s, _ in copy.source_labels)
    )
    left = [copies[copy] for copy in own_first if copies[copy]]
    for (_, label), numbers in fresh.items():
        yield from _pair_off(numbers, left, label)
        yield from (Pairing(number, None, label) for number in reversed(numbers))
        left = list(filter(None, left))

    # Any other copy takes the commonest new label, unless the run also gave the label that it has.
    commonest = max(sorted(votes), key=votes.__getitem__)
    given = {canonical_label(label) for _, label in rows}
    with_new_rows = {source for source, _ in fresh}
    for copy, stored_numbers in copies.items():
        if canonical_label(copy.label) not in given:
            sources = [source for source, _ in copy.source_labels if source in with_new_rows]
            yield from (Pairing(None, number, commonest, sources) for number in stored_numbers)
