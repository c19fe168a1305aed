"""`pick`: the rows of a pool that are most worth labelling next."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, tee, zip_longest
from typing import Any, NamedTuple, TypeVar, Unpack

from textknn.common.errors import UsageError
from textknn.common.settings import QueryOptions, Stage, check_options, whole_number
from textknn.engine.records.document import Document, Label
from textknn.engine.records.source import Source
from textknn.engine.records.tabular import ResultList, short_repr
from textknn.index.base import BaseIndex
from textknn.index.shortlist import Candidate, Shortlist
from textknn.labelling.blinding import BlindIndex
from textknn.labelling.cover import CANDIDATES, FacilityLocation, shortlist_candidates
from textknn.labelling.pool import (
    is_reserved,
    name_of,
    random_due,
    read_pool,
    reserve_order,
    stats_of,
)
from textknn.writers.files import check_output
from textknn.writers.rows import LabelFormat, write_picks
from textknn.writers.tables import output_format

Item = TypeVar("Item")

_ALTERNATIVES = 2  # How many labels a file shows beside the best one.


class Pick(NamedTuple):
    """A document to label, with what the index makes of it now.

    Attributes:
        document: Its `picked` is `hard` or `random`. Keep that when you add it with its label.
        predicted_label: The index's answer, however unsure, or None if it has none.
        alternatives: The next likeliest labels.
    """

    document: Document
    predicted_label: Label | None = None
    confidence: float | None = None
    alternatives: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return short_repr(self)

    def record(self) -> dict[str, Any]:
        """The pick as a dict for JSON."""
        predicted = self._asdict()
        document = predicted.pop("document")
        named = {"id": name_of(document), "text": document.text}
        return named | predicted | {"picked": document.picked}

    def _cells(self) -> dict[str, Any]:
        cells = {"predicted_label": self.predicted_label}
        cells["confidence"] = self.confidence and round(self.confidence, 4)
        for rank, label in zip_longest(range(2, 2 + _ALTERNATIVES), self.alternatives):
            cells[f"predicted_label_{rank}"] = label
        return cells


def _hard_picks(
    blind: BlindIndex, shortlist: Shortlist, count: int, options: QueryOptions
) -> list[Candidate]:
    """Pick by facility location. A long shortlist is split into parts that each give a share."""
    hashes = shortlist.ranked_keys() if count else []
    parts = math.ceil(len(hashes) / CANDIDATES)
    chosen = []
    for part in range(parts):
        some = hashes[part::parts]
        cover = FacilityLocation(blind, (shortlist[each].document.text for each in some), options)
        chosen.append([some[row] for row in cover.take(math.ceil(count / parts))])
    best_first = (each for each in chain.from_iterable(zip_longest(*chosen)) if each is not None)
    return [shortlist[each] for each in islice(best_first, count)]


def mixed(hard: list[Item], random: list[Item]) -> Iterator[tuple[Item, str]]:
    """Spread the random picks evenly, so that a file that is labelled in part has its share."""
    placed = [
        ((position + 1) / len(kind), name, position, candidate)
        for kind, name in ((hard, "hard"), (random, "random"))
        for position, candidate in enumerate(kind)
    ]
    return ((candidate, name) for _, name, _, candidate in sorted(placed))


def _with_predictions(
    index: BaseIndex, chosen: Iterable[tuple[Candidate, str]], options: QueryOptions
) -> Iterator[Pick]:
    documents = (candidate.document._replace(provenance=kind) for candidate, kind in chosen)
    stats = stats_of(index)
    if not stats:
        return map(Pick, documents)
    answered = index.classify_documents(documents, **options | {"min_confidence": 0})
    if stats.settings.regression:
        return (Pick(document, answer.value) for document, answer in answered)
    return (
        Pick(
            document,
            tuple(answer.labels) or None if stats.multi_label else answer.label,
            answer.confidence,
            tuple(name for name in answer.scores if name not in answer.labels)[:_ALTERNATIVES],
        )
        for document, answer in answered
    )


def write_chosen(
    index: BaseIndex,
    pool: Source,
    path: str | os.PathLike[str],
    chosen: Iterable[tuple[Candidate, str]],
    labels: LabelFormat,
    options: QueryOptions,
) -> None:
    """Write candidates, each with its kind of pick, beside the index's guesses."""
    kept, sent = tee(chosen)
    picks = zip(_with_predictions(index, sent, options), kept, strict=True)
    write_picks(pool, path, ((p.document, c.record, p._cells()) for p, (c, _) in picks), labels)


def label_format(
    index: BaseIndex, column: str | None = None, separator: str | None = None
) -> LabelFormat:
    """The label column's name, and what will stand between several labels in one of its cells."""
    stats = stats_of(index)
    remembered = stats.settings.reading if stats else {}
    column = column or remembered.get("label_column")
    separator = separator or remembered.get("label_separator")
    if stats and stats.multi_label:
        separator = separator or ","
    return LabelFormat(column if isinstance(column, str) else "label", separator)


def pick(
    index: BaseIndex,
    pool: Iterable[Document | str],
    count: int = 100,
    *,
    random: int | None = None,
    output: str | os.PathLike[str] | None = None,
    label_column: str | None = None,
    label_separator: str | None = None,
    adapt: bool = True,
    progress: Callable[[int], object] | None = None,
    **options: Unpack[QueryOptions],
) -> ResultList[Pick]:
    """Choose the documents that are most worth labelling next.

    Most picks are `hard`: the index is unsure of them, and they resemble many other such texts.
    Some are `random`, and those are what accuracy and thresholds are later estimated from. Blank
    texts, repeats and texts that the index holds are passed over. The same pool and index always
    give the same picks, in whatever order the pool comes.

    Args:
        index: It may be empty, or have no file yet. Its embedding model is used, if it has one.
        pool: Texts or documents, such as `read(..., labelled=False)`. It is read once, in bounded
            memory.
        count: How many to pick. Fewer come back only if the pool has too few new texts.
        random: How many of them to draw at random. By default, one in five.
        output: A new .csv, .tsv, .xlsx or .jsonl file for the pool's own rows, with predictions
            and an empty label column. Once that is filled in, the file can be indexed.
        label_column: That column's name. By default, the one that the index was built from.
        label_separator: What will be typed between several labels in that column.
        adapt: Adapt the index to the pool, if it has embeddings but no example or adaptation yet.
        progress: Called with the number of documents as they are read.
        **options: See `QueryOptions`.

    Example:
        >>> from textknn import Index
        >>> with Index() as index:
        ...     len(pick(index, ["where is my card", "cancel my order", "my card is late"], 2))
        2
    """
    count = whole_number("count", count)
    check_options(options, Stage.WINNER)
    if random is not None and random != 0 and whole_number("random", random) > count:
        raise UsageError(f"`random={random}` is more than the {count} picks in all")
    source = Source.of(pool, "pool")
    candidates = read_pool(index, source, progress, records=output is not None, adapt=adapt)
    if output is not None:
        if not source.paths:
            raise UsageError("`output=` writes a source's rows: give the pool as `read(...)`")
        output_format(output)
        check_output(output, reader=source, overwrite=False)
    wanted = random_due(stats_of(index), count) if random is None else random
    turn_of = reserve_order(index)

    with Shortlist(count) as reserve, Shortlist(max(CANDIDATES, 2 * count)) as shortlist:

        def unreserved() -> Iterator[Candidate]:
            for candidate in candidates:
                if is_reserved(candidate.text_hash):
                    reserve.offer(turn_of(candidate.text_hash), candidate)
                else:
                    yield candidate

        blind = BlindIndex(index)
        shortlist_candidates(blind, unreserved(), shortlist, options)
        hard = _hard_picks(blind, shortlist, count - min(wanted, len(reserve)), options)
        chosen = list(mixed(hard, list(islice(reserve, count - len(hard)))))

    if chosen and output is not None:
        labels = label_format(index, label_column, label_separator)
        write_chosen(index, source, output, chosen, labels, options)
    columns = "document.id", "document.place", "document.text", "document.picked", *Pick._fields[1:]
    return ResultList(_with_predictions(index, chosen, options), *columns)
