"""Which stored document a row that comes back is, and what becomes of it. No SQL."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from textknn.model.labels import StoredLabel, meaning
from textknn.storage.documents import Row

UNNAMED = 0  # the source of documents that have none; it is taken at its word every time

Said = Mapping[int, Mapping[int, StoredLabel]]  # document to source to the label that it last gave


class PendingRow(NamedTuple):
    """A row of a run: what a source says now."""

    source: int
    row: Row


class Match(NamedTuple):
    claim: PendingRow | None  # None for a copy that is relabelled along with the others
    old: Row | None  # None for a new document
    new: Row
    for_sources: Set[int] = frozenset()  # of such a copy: those that have changed their word

    @property
    def outcome(self) -> str:
        if self.old is None:
            return "added"
        if self.old.text_id != self.new.text_id:
            return "replaced"
        return "unchanged" if self.old.stored == self.new.stored else "relabelled"


def _repeats(claim: PendingRow, old: Row, said: Said) -> bool:
    """Whether the source says what it said before, so that any correction since must stand."""
    before = said[old.number].get(claim.source)
    return claim.source != UNNAMED and before is not None and _agree(before, claim.row.stored)


def _agree(one: StoredLabel, other: StoredLabel) -> bool:
    return one == other or meaning(one) == meaning(other)


def _kept(claim: PendingRow, old: Row, said: Said) -> Match:
    """The label stays. The file and row follow the document's source, if it has only this one."""
    if claim.source != UNNAMED and said[old.number].keys() <= {claim.source, UNNAMED}:
        return Match(claim, old, old._replace(file=claim.row.file, row=claim.row.row))
    return Match(claim, old, old)


def _overruled(claim: PendingRow, old: Row) -> Match:
    new = claim.row._replace(number=old.number, id=old.id)
    if new.file is None and new.text_id == old.text_id:
        new = new._replace(file=old.file, row=old.row)
    return Match(claim, old, new)


def _match_id(claim: PendingRow, old: Row, said: Said) -> Match:
    same_label = _agree(old.stored, claim.row.stored) or _repeats(claim, old, said)
    if old.text_id == claim.row.text_id and same_label:
        return _kept(claim, old, said)
    return _overruled(claim, old)


def match_ids(
    claims: Sequence[PendingRow],
    held: Mapping[str | None, Row],
    nameless: Sequence[Row],
    said: Said,
) -> list[Match]:
    """Pair rows with their ids' documents. A new id names what its source gave without one."""
    given = defaultdict(list)
    for old in reversed(nameless):
        for source, label in said[old.number].items():
            if source != UNNAMED:
                given[source, old.text_id, meaning(label)].append(old)
    matches, named = [], set()
    for claim in claims:
        olds = given.get((claim.source, claim.row.text_id, meaning(claim.row.stored)))
        if claim.row.id in held:
            matches.append(_match_id(claim, held[claim.row.id], said))
        elif olds and olds[-1].number not in named:
            named.add((old := olds.pop()).number)
            matches.append(Match(claim, old, _kept(claim, old, said).new._replace(id=claim.row.id)))
        else:
            matches.append(Match(claim, None, claim.row))
    return matches


def match_text(claims: Sequence[PendingRow], copies: Sequence[Row], said: Said) -> list[Match]:
    """Pair a run's rows of one text with that text's earlier documents."""
    known = defaultdict(list)  # (source, what it said) to documents
    for old in reversed(copies):
        for source, label in said[old.number].items():
            if source != UNNAMED:
                known[source, meaning(label)].append(old)
    corrected = {saying: olds[0].stored for saying, olds in known.items()}

    matches, unknown, fresh = [], [], []
    for claim in claims:
        if olds := known.get((claim.source, meaning(claim.row.stored))):
            matches.append(_kept(claim, olds.pop(), said))
        else:
            unknown.append(claim)
    unclaimed = {source for (source, _), olds in known.items() if olds}
    for claim in unknown:
        saying = claim.source, meaning(claim.row.stored)
        if saying in corrected and claim.source not in unclaimed:
            # One more copy, which shares in any correction.
            matches.append(Match(claim, None, claim.row.labelled(corrected[saying])))
        else:
            fresh.append(claim)
    if not fresh:
        return matches

    taken = {match.old.number for match in matches if match.old}
    free = defaultdict(list)
    for old in reversed(copies):
        if old.number not in taken:
            free[meaning(old.stored)].append(old)
    disagreeing = []
    for claim in fresh:
        if olds := free.get(meaning(claim.row.stored)):
            matches.append(_kept(claim, olds.pop(), said))
        else:
            disagreeing.append(claim)
    sources = {claim.source for claim in disagreeing}
    left = [old for olds in free.values() for old in olds]
    left.sort(key=lambda old: not sources.isdisjoint(said[old.number]))  # a source's own go first
    for claim in disagreeing:
        matches.append(_overruled(claim, left.pop()) if left else Match(claim, None, claim.row))

    votes = Counter(claim.row.stored for claim in fresh)
    label = max(sorted(votes), key=votes.__getitem__)
    given = {meaning(claim.row.stored) for claim in claims}
    others = (old for old in left if meaning(old.stored) not in given)
    speaking = {claim.source for claim in fresh}
    return matches + [
        Match(None, old, old.labelled(label), speaking & said[old.number].keys()) for old in others
    ]
