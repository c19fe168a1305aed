"""`classify_table`: a table's rows with their answers, and those that a person should review."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import tee
from typing import Any, NamedTuple, TypeAlias, Unpack

from textknn.common.errors import UsageError
from textknn.common.settings import QueryOptions, whole_number
from textknn.engine.records.document import Document
from textknn.engine.records.source import Source
from textknn.engine.records.vectors import encode, hashes_of
from textknn.engine.vote.answers import Answer
from textknn.index.base import BaseIndex
from textknn.index.shortlist import Candidate, Shortlist, smallest_margins
from textknn.labelling.picking import label_format, mixed, write_chosen
from textknn.labelling.pool import is_reserved, read_pool, reserve_order
from textknn.writers.answers import REVIEW_RANDOM, AnswerColumns
from textknn.writers.files import check_output
from textknn.writers.rows import write_answers
from textknn.writers.tables import Row, output_format

AnyPath: TypeAlias = str | os.PathLike[str]
Progress: TypeAlias = Callable[[int], object] | None


class AnsweredRow(NamedTuple):
    """A document, the table row that it was made of if any, and its answer."""

    document: Document
    record: Row | None
    answer: Answer


def classify_table(
    index: BaseIndex,
    source: Source,
    output: AnyPath | None = None,
    *,
    review: AnyPath | None = None,
    random: int = REVIEW_RANDOM,
    top: int | None = None,
    progress: Progress = None,
    **options: Unpack[QueryOptions],
) -> None:
    """Writes a source's rows with their answers, the rows to review, or both, in one pass.

    Either file can be given to `add_documents` once a person has edited it. Only the cells that
    they filled in or changed are learned.

    Args:
        source: From `read(..., labelled=False)`.
        output: A .csv, .tsv, .xlsx or .jsonl file for all the rows. An unsure answer is empty.
        review: A new file of the kind that `pick` writes, for the unsure rows and a random few.
        random: How many rows the review draws at random, to keep the accuracy figure current.
        top: How many of the likeliest labels `output` shows.
        progress: Called with the number of documents as they are answered.
        **options: See `QueryOptions`.
    """
    if output is None and review is None:
        raise UsageError("give `output=`, `review=` or both")
    if output and review and os.path.realpath(output) == os.path.realpath(review):
        raise UsageError("`output=` and `review=` are the same file: give each its own")
    rows = answered_rows(index, source, review, random, progress, **options)
    if output is None:
        for _ in rows:
            pass
        return
    stats = index._runtime.stats
    has_threshold = bool(stats.config(options).min_confidence)
    columns = AnswerColumns(stats.settings.regression, stats.multi_label, top, has_threshold)
    values = ((document, record, columns.values(answer)) for document, record, answer in rows)
    write_answers(source, output, values, columns.names, label_format(index), stats.multi_label)


def answered_rows(
    index: BaseIndex,
    source: Source,
    review: AnyPath | None = None,
    random: int = REVIEW_RANDOM,
    progress: Progress = None,
    **options: Any,
) -> Iterator[AnsweredRow]:
    """Each row with its answer. After the last, any review is written; see `classify_table`."""
    if not Source.of(source, "source").paths:
        raise UsageError("a table is made of a source's rows: give them as `read(...)`")
    index._runtime.prepare_reader(source)

    def rows() -> Iterator[AnsweredRow]:
        kept, sent = tee(source.with_records())
        answers = index.classify_many((document.text for document, _ in sent), **options)
        for row, answer in zip(kept, answers, strict=True):
            if progress:
                progress(1)
            yield AnsweredRow(*row, answer)

    if review is None:
        return rows()
    output_format(review)
    check_output(review, reader=source, argument="review", overwrite=False)
    count = 0 if random == 0 else whole_number("random", random)
    query_options: Any = {name: value for name, value in options.items() if name != "explain"}
    return _reviewed(index, source, rows(), review, count, query_options)


def _reviewed(
    index: BaseIndex,
    source: Source,
    rows: Iterable[AnsweredRow],
    path: AnyPath,
    random: int,
    options: QueryOptions,
) -> Iterator[AnsweredRow]:
    """Passes the rows on, and then writes the unsure ones and a uniform sample of them all.

    A sample of the sure rows alone would overstate the accuracy. So would one of the rows that
    earlier reviews of a growing table have left, so their hard rows can be drawn again.
    """
    turn_of = reserve_order(index)
    with index._runtime.snapshot() as searcher:
        reviewed = {
            h for kind in ("hard", "correction") for h in searcher.hashes_with(kind).tolist()
        }
    with Shortlist(sys.maxsize) as unsure, Shortlist(max(random, 1)) as drawn:
        for position, row in enumerate(rows):
            yield row
            document, record, answer = row
            if not document.text:
                continue
            (text_hash,) = hashes_of(encode([document.text])).tolist()
            candidate = Candidate(text_hash, document, record)
            if random and is_reserved(text_hash) and (not answer.stored or text_hash in reviewed):
                drawn.offer(turn_of(text_hash), candidate)
            is_answered = answer.labels or answer.is_empty or answer.value is not None
            if not (is_answered or answer.stored):
                unsure.offer(position, candidate)
        hard = [key for key in unsure.ranked_keys() if key not in drawn]
        order = mixed(hard, drawn.ranked_keys())
        chosen = (((unsure if kind == "hard" else drawn)[key], kind) for key, kind in order)
        write_chosen(index, source, path, chosen, label_format(index), options)


def write_least_sure(
    index: BaseIndex,
    source: Source,
    output: AnyPath,
    count: int,
    *,
    progress: Progress = None,
    **options: Unpack[QueryOptions],
) -> int:
    """Writes the rows of `Index.least_sure` as hard picks, for a person to label. Counts them."""
    if index._runtime.stats.settings.regression:
        raise UsageError("regression has no margin between labels to be least sure of")
    candidates = read_pool(index, source, progress, records=True)
    output_format(output)
    check_output(output, reader=source, overwrite=False)
    with Shortlist(whole_number("count", count)) as closest:
        smallest_margins(candidates, lambda texts: index.classify_many(texts, **options), closest)
        chosen = ((candidate, "hard") for candidate in closest)
        write_chosen(index, source, output, chosen, label_format(index), options)
        return len(closest)
