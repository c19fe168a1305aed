"""Labels' names and descriptions, which an index holds as documents so that they vote.

A description's id is made from the name that its label had when it was first described. That is
how a list of the old names, given again, finds a label that has since been renamed or merged.
"""

import re
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any

from textknn.common.errors import UsageError
from textknn.common.iterables import require_iterable
from textknn.engine.records.document import Document
from textknn.engine.records.labels import as_text, canonical_label, label_key, names_in, to_stored
from textknn.engine.search.searcher import Searcher

# Names, pairs of a name and its description, or a mapping from the one to the other.
Descriptions = Mapping[Any, str | None] | Iterable[Any]

_BETWEEN_WORDS = re.compile(r"[\s_./-]+")


def stored_descriptions(searcher: Searcher) -> list[Document]:
    by_text = searcher.describe(searcher.hashes_with("description"), None).values()
    found = (each for copies in by_text for each in copies if each.provenance == "description")
    return sorted(found, key=lambda document: document.id or "")


def _name_and_text(given: Any) -> tuple[str, str]:
    """A label's name, and the text that votes for it: the name in words, and any description."""
    label, *rest = given if isinstance(given, tuple | list) and given else [given]
    if len(rest) > 1 or not (name := as_text(label).strip()):
        raise UsageError(f"expected a label's name, or that and its description, not {given!r:.40}")
    (name,) = names_in(to_stored(name, regression=False))  # This checks its length.
    words = _BETWEEN_WORDS.sub(" ", name).strip() or name
    description = as_text(*rest).strip() if rest else ""
    return name, f"{words}: {description}" if description else words


def _id_of(name: str) -> str:
    return f"description:{label_key(name)}"


def _key(label: Any) -> Any:
    return canonical_label(to_stored(label, regression=False))


def plan_descriptions(
    given: Descriptions, stored: list[Document], labels: Iterable[str]
) -> tuple[list[Document], list[str]]:
    """The documents to add to an index with these labels, and the ids that they make obsolete."""
    pairs = given.items() if isinstance(given, Mapping) else require_iterable("labels", given)
    present = set(map(label_key, labels))
    label_of = {document.id: document.label for document in stored if document.id}
    wanted = []
    for name, text in dict.fromkeys(map(_name_and_text, pairs)):
        label = name if label_key(name) in present else label_of.get(_id_of(name), name)
        wanted.append(Document(text, label, _id_of(name), provenance="description"))

    # A new description takes the id of one that it replaces, and its own before any other.
    earlier: dict[Any, list[str]] = {_key(document.label): [] for document in wanted}
    for stored_id, label in label_of.items():
        earlier.get(_key(label), []).append(stored_id)
    wanted.sort(key=lambda document: document.id not in earlier[_key(document.label)])
    documents, used = [], set(label_of)
    for document in wanted:
        free, own = earlier[_key(document.label)], str(document.id)
        if free:
            chosen = free.pop(free.index(own) if own in free else 0)
        else:
            numbered = (f"{own} {number}" if number > 1 else own for number in count(1))
            chosen = next(each for each in numbered if each not in used)
        used.add(chosen)
        documents.append(document._replace(id=chosen))
    return documents, [each for free in earlier.values() for each in free]
