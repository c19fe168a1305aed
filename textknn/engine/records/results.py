"""The plain records that an index returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

from textknn.engine.records.document import Label
from textknn.engine.records.tabular import Cells, ResultList, Tabular, cells_of, short_repr


def shown_id(given: str | None, text_hash: int) -> str:
    """A document's id, or the hash of its text if it was given none."""
    return f"{text_hash:016x}" if given is None else given


@dataclass(slots=True, repr=False)
class Neighbor:
    """A stored text near a query. Copies of a text are one neighbour.

    Attributes:
        id: The document's id, or the hash of its text. `forget` and `relabel` take either.
        label: Its label; the commonest, if its copies differ.
        similarity: More is nearer. By words alone only the query is weighted, so even an
            identical text is under 1 unless the weighting is `none`.
        distance: Under the Euclidean and Manhattan metrics; otherwise None.
        snippet: The start of its text; empty if the index keeps no text.
        text: With `full_text=True`, its whole text.
        copies: The documents that have this text.
        identical: Whether its text is the query's.
        vote: In an explanation, the weight of its vote.
        by_embedding: Whether it was found by its embedding and not by words.
        make_words: In an explanation, gives `words`, which are worked out only when asked for.
        marks: After `show_passages`, where the snippet has shared words, as (start, end, share).
    """

    id: str
    label: Label | None
    similarity: float
    distance: float | None
    snippet: str
    file: str | None
    row: int | None
    copies: int
    identical: bool
    text_hash: int = field(default=0, repr=False)
    text: str | None = None
    vote: float | None = None
    by_embedding: bool = False
    marks: list[tuple[int, int, float]] | None = None
    make_words: Callable[[], list[tuple[str, float]]] | None = field(
        default=None, repr=False, compare=False
    )

    def __repr__(self) -> str:
        return short_repr(self)

    @property
    def words(self) -> list[tuple[str, float]] | None:
        """In an explanation, the query's words that it holds, with shares of the overlap."""
        return self.make_words() if self.make_words else None

    @property
    def shared_words(self) -> str | None:
        """Those words as one text."""
        return None if self.words is None else " ".join(word for word, _ in self.words)

    def record(self) -> dict[str, Any]:
        """The neighbour as a dict for JSON, without the fields that do not apply."""
        fields = zip(_RECORDED, _recorded_values(self), strict=True)
        record = {name: value for name, value in fields if value is not None}
        return record | {"by_embedding": True} if self.by_embedding else record


_RECORDED = (
    *("id", "label", "similarity", "distance", "snippet", "file", "row", "copies", "identical"),
    *("text", "vote", "words", "marks"),
)
_recorded_values = attrgetter(*_RECORDED)


class Neighbors(ResultList[Neighbor]):
    """Neighbours, nearest first.

    Attributes:
        candidates: The number of distinct texts that share a term with the query.
        texts: The number of distinct texts in the index.
        other_votes: In an explanation of limited length, the votes of the neighbours left out.
    """

    def __init__(self, candidates: int = 0, texts: int = 0) -> None:
        super().__init__((), "id", "label", "similarity", "snippet", "file", "row", "copies")
        self.candidates, self.texts = candidates, texts
        self.other_votes: list[float] = []

    def _facts(self) -> dict[str, Any]:
        return {"candidates": self.candidates, "texts": self.texts}

    def _cells(self) -> Cells:
        optional = "distance", "vote", "shared_words", "text"
        present = [name for name in optional if self and getattr(self[0], name) is not None]
        return cells_of(self, *self._columns, *present)

    def record(self) -> dict[str, Any]:
        """The list as a dict for JSON."""
        neighbors = [neighbor.record() for neighbor in self]
        record = {"candidates": self.candidates, "texts": self.texts, "neighbors": neighbors}
        return record | {"other_votes": self.other_votes} if self.other_votes else record


class Posting(NamedTuple):
    """A stored text that holds a term, and how often."""

    id: str
    label: Label | None
    occurrences: int
    copies: int
    place: str | None


@dataclass(repr=False)
class Changes(Tabular):
    """How many documents were affected by adding some, and in what way.

    Attributes:
        replaced: Their id or their file came back with another text.
        skipped: They had no text, or the reader could not use them.
        unconfirmed: Their labels are textknn's own answers, so they were not learned.
        gone: They are no longer in a source that was read again.
        removed: They were gone, and `sync` removed them because no other source has them.
        spellings: Each label that is spelled in several ways, with the other ways.
        new_labels: The labels that the index did not have before.
        left_behind: Sources that no longer exist, some of whose documents this run has taken over,
            with how many others they still have.
    """

    added: int = 0
    unchanged: int = 0
    relabelled: int = 0
    replaced: int = 0
    skipped: int = 0
    unconfirmed: int = 0
    gone: int = 0
    removed: int = 0
    spellings: dict[str, list[str]] = field(default_factory=dict)
    new_labels: list[str] = field(default_factory=list, compare=False)
    left_behind: dict[str, int] = field(default_factory=dict)

    def _facts(self) -> dict[str, Any]:
        return {name: v for name, v in super()._facts().items() if name not in self.counts()}

    def _cells(self) -> Cells:
        return ("change", "documents"), self.counts().items()

    def counts(self) -> dict[str, int]:
        """The numbers of documents, by what happened to them."""
        return {name: value for name, value in vars(self).items() if isinstance(value, int)}


@dataclass(repr=False)
class Info(Tabular):
    """What an index holds.

    Attributes:
        texts: The distinct texts among the documents.
        labels: Each label's number of documents, largest first.
        settings: The k, vote, weighting, metric and norm that apply unless others are given.
        embedding_model: The name of the sentence model, if the index has embeddings.
        adapted_to: How many unlabelled texts the embeddings are adapted to.
        descriptions: How many of the texts are descriptions of labels.
    """

    documents: int
    texts: int
    labels: dict[str, int]
    multi_label: bool
    regression: bool
    analyzer: str
    keeps_text: bool
    settings: dict[str, Any]
    bytes: int
    embedding_model: str | None = None
    adapted_to: int = 0
    descriptions: int = 0

    def _facts(self) -> dict[str, Any]:
        return super()._facts() | {"labels": len(self.labels)}

    def _cells(self) -> Cells:
        return ("label", "documents"), self.labels.items()
