"""What an index holds, as people read it: its totals, and one term's posting list."""

from collections.abc import Iterable, Iterator
from typing import Any

from textknn.common.errors import InputError, UsageError
from textknn.engine.analysis.tokenizer import locate
from textknn.engine.records.document import Document
from textknn.engine.records.labels import label_key, names_in, to_stored
from textknn.engine.records.results import Info, Posting, shown_id
from textknn.engine.records.stats import IndexStats
from textknn.engine.search.searcher import Searcher
from textknn.engine.vote.adaptation import Adaptation


def info(stats: IndexStats, bytes_on_disk: int) -> Info:
    labels = sorted(stats.labels.values(), key=lambda label: (-label.documents, label.name))
    return Info(
        stats.documents,
        stats.texts,
        {label.name: label.documents for label in labels},
        stats.multi_label,
        stats.settings.regression,
        stats.settings.analyzer,
        stats.settings.keep_text,
        stats.config({}).record(),
        bytes_on_disk,
        embedding_model=(stats.settings.embedding_model or {}).get("name"),
        adapted_to=adaptation.texts if (adaptation := Adaptation.of(stats.settings)) else 0,
        descriptions=stats.texts - stats.examples,
    )


def with_label(documents: Iterable[Document], label: Any, stats: IndexStats) -> Iterator[Document]:
    """The documents that have a label, alone or among others, or under regression a value."""
    if stats.settings.regression:
        value = to_stored(label, regression=True)
        return (document for document in documents if document.label == value)
    wanted = label_keys(label)
    if not wanted <= {label_key(each.name) for each in stats.labels.values()}:
        raise InputError(f"no document has the label {label!r}: `textknn info` lists the labels")
    return (document for document in documents if wanted & label_keys(document.label))


def label_keys(label: Any) -> set[str]:
    return set(map(label_key, names_in(to_stored(label, regression=False))))


def postings(searcher: Searcher, word: str, step: int) -> Iterator[Posting]:
    """Every stored text that holds a word. Their documents are read `step` texts at a time."""
    found = locate(word, searcher.stats.settings.analysis)
    start = min((occurrence.start for occurrence in found), default=0)
    end = max((occurrence.end for occurrence in found), default=0)
    whole = [occurrence.term for occurrence in found if occurrence[1:] == (start, end)]
    if not whole:
        raise UsageError(f"{word!r} is not one term in this index: give a single word")
    for hashes, counts in searcher.postings(whole[0]):
        for first in range(0, len(hashes), step):
            some = hashes[first : first + step]
            described = searcher.representatives(some, 0)
            for text_hash, count in zip(some.tolist(), counts[first:], strict=False):
                shown, copies = described[text_hash]
                name = shown_id(shown.id, text_hash)
                yield Posting(name, shown.label, count, copies, shown.place)
