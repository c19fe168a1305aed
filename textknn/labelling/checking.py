"""The stored labels that a person should look at again, and storing what that person decides."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from textknn.common.errors import UsageError
from textknn.common.settings import QueryOptions
from textknn.evaluation.auditing import Suspect, audit
from textknn.index.base import BaseIndex
from textknn.labelling.changes import (
    LabelChange,
    can_restore,
    copies_of,
    hash_of,
    names_of,
    stored_as,
)

_SPARE = 4  # An audit reads the whole index, so it is asked for more suspects than are wanted.


class SuspectItem(NamedTuple):
    """A stored document whose `labels` the rest of the index disputes. It has no probabilities.

    Attributes:
        has_twins: Whether its text has copies with other labels, and no ids to tell them apart.
            An answer then goes to all of those, and cannot be undone.
    """

    key: str
    text: str
    id: str
    place: str | None
    labels: list[str]
    suggestions: Sequence[tuple[str, None]]
    has_twins: bool = False


class SuspectList(NamedTuple):
    """Suspects, the worst first, and the number of `random` picks that were left out."""

    by_key: dict[str, SuspectItem]
    random: int


def _unchecked(index: BaseIndex, found: Suspect) -> SuspectItem | None:
    """The suspect as a person sees it, or None if one has already set or confirmed its label."""
    same_id = [each for each in stored_as(index, [found.text_hash]) if each.id == found.id]
    if all(each.checked for each in same_id):
        return None
    text = copies_of(index, found.text_hash)[0].text
    suggestions = [(name, None) for name in names_of(found.suggested)]
    named = f"suspect-{found.id}", text, found.id, found.place
    return SuspectItem(*named, names_of(found.label), suggestions, not can_restore(same_id))


def find_suspects(index: BaseIndex, count: int, options: QueryOptions) -> SuspectList:
    """The worst `count` suspects that no person has checked.

    Random picks are left out, because mending only those that the index gets wrong would make it
    look more accurate than it is.
    """
    with index._runtime.snapshot() as searcher:
        random = set(searcher.hashes_with("random").tolist())
    top = _SPARE * count + len(random)
    while True:
        found = audit(index, top, **options).suspects
        unchecked = (_unchecked(index, each) for each in found if each.text_hash not in random)
        offered = list(islice(filter(None, unchecked), count))
        if len(offered) == count or len(found) < top:
            withheld = sum(each.text_hash in random for each in found)
            return SuspectList({suspect.key: suspect for suspect in offered}, withheld)
        top *= _SPARE


def settle(index: BaseIndex, suspect: SuspectItem, labels: str | Sequence[str]) -> LabelChange:
    """Correct a suspect or, with the labels that it has, confirm it."""
    with LabelChange(index, [hash_of(suspect.text)]) as change:
        if (suspect.id, suspect.labels) not in [(s.id, names_of(s.label)) for s in change.before]:
            raise UsageError("that document has been changed elsewhere since it was listed")
        index.relabel(ids=[suspect.id], to=labels)
    return change
