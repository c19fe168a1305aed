"""The commands that query an index: `classify` and `neighbors`."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, tee
from typing import TYPE_CHECKING, Any, TypeAlias

import click

from textknn.cli.command import READING, command, refuse_unused
from textknn.cli.console import Console, counting, one_line
from textknn.cli.options import (
    IndexOptions,
    count_option,
    min_confidence_option,
    output_option,
    with_console,
    with_index,
    with_query_options,
    with_search,
    with_sources,
)
from textknn.cli.reading import with_reading
from textknn.common.display import UNSURE, display_path, label_text, printable
from textknn.common.settings import LARGE_INDEX
from textknn.engine.records.document import Document, Label, place_of
from textknn.writers.answers import REVIEW_RANDOM, AnswerColumns

if TYPE_CHECKING:
    from textknn.engine.records.results import Neighbor, Neighbors
    from textknn.engine.vote.answers import Answer
    from textknn.index.base import BaseIndex
    from textknn.readers import Reader

_Queries: TypeAlias = "list[Document] | Reader"  # From --text, or from sources.
_Answered = Iterator[tuple[Document, "Answer"]]

_EXPLAINED_NEIGHBORS = 8
_EXPLAINED_WORDS = 6
_LONG_RUN = 10.0  # Seconds.

_with_texts = click.option(
    "--text", "texts", metavar="TEXT", multiple=True, help="Use this text instead of a source."
)


def _queries(
    sources: tuple[str, ...],
    texts: tuple[str, ...],
    index_options: IndexOptions,
    reading: dict[str, Any],
) -> _Queries:
    if texts and sources:
        raise click.UsageError("give either SOURCE or --text, not both")
    if texts:
        refuse_unused("with --text", READING)
        return [Document(text, id=str(number)) for number, text in enumerate(texts, 1)]
    refuse_unused("where no labels are read", "--label-depth", "--label-separator")
    if not sources and sys.stdin and sys.stdin.isatty():
        click.echo("reading the text from the terminal; end it with Ctrl-D", err=True)
    return index_options.read(sources or ["-"], labelled=False, **reading)


def _name(document: Document) -> str:
    return (document.place or "") if document.id is None else document.id


def _is_lone(document: Document, sources: tuple[str, ...], texts: tuple[str, ...]) -> bool:
    """Whether this document is all that the user gave, so that its answer needs no name."""
    if texts:
        return len(texts) == 1
    files = ["stdin" if source == "-" else display_path(source) for source in sources or ["-"]]
    return document.row is None and {document.file} == set(files)


def _bursts(
    queries: _Queries, reading: dict[str, Any], ask: Callable[[str], object]
) -> Iterator[Iterable[Document]]:
    """The queries, in runs that are each answered at once, so that a slow pipe is not held up."""
    if isinstance(queries, list):
        return iter([queries])
    if (reading["lines"] or reading["format"]) and not all(map(os.path.isfile, queries.paths)):
        # Load the kernels and any model now, or the first line would have to wait for them.
        ask("a trial query")
    return queries.bursts()


@contextlib.contextmanager
def _hint_at_fast(index: "BaseIndex", options: Any, console: Console) -> Iterator[None]:
    """Mention --fast once an exact search of a large index has gone on for a while."""
    stats = index._runtime.stats
    if stats.entries < LARGE_INDEX or options["fast"] is not None or stats.config(options).fast:
        yield
        return
    hint = "this index is large: --fast can search it more quickly, for a little accuracy"
    timer = threading.Timer(_LONG_RUN, console.note, [hint])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _note_reading(queries: _Queries, console: Console) -> None:
    if not isinstance(queries, list):
        console.note(*queries.summary())


def _nearness(neighbor: "Neighbor") -> str:
    return f"{neighbor.similarity if neighbor.distance is None else neighbor.distance:.3f}"


def _snippet(neighbor: "Neighbor") -> str:
    marks = ["(same text)"] * neighbor.identical + ["(by embedding)"] * neighbor.by_embedding
    if neighbor.copies > 1:
        marks.append(f"({neighbor.copies} copies)")
    if neighbor.text is not None:
        return " ".join([*marks, *neighbor.text.split()])
    return one_line(" ".join([*marks, neighbor.snippet]))


def _shown_label(label: Label | None) -> str:
    """A label that is itself named "unsure" is quoted, to tell it from no answer."""
    if label is None:
        return UNSURE
    text = printable(label_text(label))
    return f'"{text}"' if text == UNSURE else text


def _cells(answer: "Answer", layout: AnswerColumns) -> list[str]:
    if not (layout.regression or layout.multi_label or layout.top or layout.margin):
        return [_shown_label(answer.label), f"{answer.confidence:.2f}"]  # This is the fast case.
    first, *rest = layout.values(answer)
    shown = [f"{value:.2f}" if isinstance(value, float) else value or "" for value in rest]
    return [_shown_label(first), *shown]


def _explanation(answer: "Answer") -> Iterator[list[str]]:
    if answer.neighbors is None:
        return
    for neighbor in sorted(answer.neighbors, key=lambda neighbor: -abs(neighbor.vote or 0)):
        words = " ".join(word for word, _ in (neighbor.words or [])[:_EXPLAINED_WORDS])
        vote = f"{neighbor.vote:+.3f}"
        label = label_text(neighbor.label)
        yield ["", vote, label, _nearness(neighbor), neighbor.id, words, _snippet(neighbor)]
    if rest := answer.neighbors.other_votes:
        yield ["", f"{sum(rest):+.3f}", f"{len(rest)} others", "", "", "", ""]


def _show(
    bursts: Iterator[_Answered],
    layout: AnswerColumns,
    explain: bool,
    is_lone: Callable[[Document], bool],
    console: Console,
) -> None:
    """Print the answers. Each burst is flushed before the next one is read."""
    if console.as_json:
        for burst in bursts:
            console.records({"id": _name(d), **answer.record(layout.top)} for d, answer in burst)
        return
    opening = next(bursts, iter(()))
    first = list(islice(opening, 1))
    is_named = not (first and is_lone(first[0][0]))
    answered = chain([chain(first, opening)], bursts)
    if not explain:
        parts = (
            (_cells(a, layout) + [_name(d)] * is_named for d, a in burst) for burst in answered
        )
        console.table_in_parts(parts, [*layout.names, "document"] * is_named)
        return
    for document, answer in chain.from_iterable(answered):
        console.table([_cells(answer, layout) + [_name(document)] * is_named])
        header = "", "vote", "label", "nearness", "id", "shared words", "text"
        console.table(_explanation(answer), header)


@command()
@with_sources
@_with_texts
@count_option("--top", help="Show the N likeliest labels.")
@min_confidence_option(
    help="Answer unsure below this confidence, from 0 to 1.  [default: the stored one, else 0]"
)
@click.option("--explain", is_flag=True, help="Show the neighbours, their votes and shared words.")
@count_option("--least-sure", help="Show only the N documents whose two best labels are closest.")
@output_option(help="Write the rows with their answers to a .csv, .tsv, .xlsx or .jsonl file.")
@click.option(
    "--review",
    metavar="FILE",
    help="Write the unsure rows and a random few, for a person to label.",
)
@count_option(
    "--random",
    type=click.IntRange(0),
    help=f"How many rows the review draws at random.  [default: {REVIEW_RANDOM}]",
)
@with_query_options
@with_reading
@with_index
@with_console
def classify(
    sources: tuple[str, ...],
    texts: tuple[str, ...],
    top: int | None,
    min_confidence: float | None,
    explain: bool,
    least_sure: int | None,
    output: str | None,
    review: str | None,
    random: int | None,
    query_options: dict[str, Any],
    reading: dict[str, Any],
    index_options: IndexOptions,
    console: Console,
) -> None:
    """Give each document a label and a confidence.

    Without a source, it reads standard input. A text that shares no word with the index is unsure.
    A label that is itself named unsure is printed in double quotes. Lines from a slow pipe are
    answered as they arrive. A file that it writes can be edited and given to `index`, which learns
    only the cells that were filled in or changed.

    \b
    Examples:
      textknn classify doc.txt
      textknn classify --text "claim your prize" --explain
      textknn classify tickets.csv --output labelled.csv --review to-check.csv
      textknn classify doc.txt --vote majority -k 5
    """
    if output and (texts or explain):
        raise click.UsageError("--output writes a source's rows: leave out --text and --explain")
    if review and (texts or least_sure):
        raise click.UsageError(
            "--review chooses a source's rows: leave out --text and --least-sure"
        )
    if output and least_sure:
        refuse_unused(
            "on the least sure rows, which get three guesses", "--top", "--min-confidence"
        )
    if not review:
        refuse_unused("without --review", "--random")
    drawn = REVIEW_RANDOM if random is None else random
    queries = _queries(sources, texts, index_options, reading)
    index = index_options.open()
    index._runtime.prepare_reader(queries)
    stats = index._runtime.stats
    if not stats.documents:
        console.note(f"{index_options.db} is empty, so every answer is unsure")
    elif hint := stats.confidence_hint():
        console.note(hint)
    options: Any = query_options | {"min_confidence": min_confidence}
    threshold = stats.config(options).min_confidence
    # JSON lists all the neighbours, and a table only those with the largest votes.
    listed = explain and (console.as_json or _EXPLAINED_NEIGHBORS)
    layout = AnswerColumns(
        stats.settings.regression, stats.multi_label, top, bool(threshold), bool(least_sure)
    )

    def answered(documents: Iterable[Document]) -> _Answered:
        documents = counting(documents, advance)
        if not least_sure:
            return index.classify_documents(documents, explain=listed, **options)
        chosen = index.least_sure(documents, least_sure, explain=listed, **options)
        note_shortfall(len(chosen))
        return iter(chosen)

    def note_shortfall(found: int) -> None:
        if least_sure and found < least_sure:
            console.note(f"only {found} of the texts are new to the index")

    def show(bursts: Iterable[_Answered]) -> None:
        _show(iter(bursts), layout, explain, lambda d: _is_lone(d, sources, texts), console)

    with (
        console.progress("classifying", beside_results=not (output or least_sure)) as advance,
        _hint_at_fast(index, options, console),
    ):
        if isinstance(queries, list) or not (output or review):
            ask = functools.partial(index.classify, explain=listed, **options)
            show(map(answered, [queries] if least_sure else _bursts(queries, reading, ask)))
        else:
            from textknn.labelling.review import answered_rows, classify_table, write_least_sure

            given = options | {"progress": advance}
            if output and least_sure:
                note_shortfall(write_least_sure(index, queries, output, least_sure, **given))
            elif output:
                classify_table(
                    index, queries, output, review=review, random=drawn, top=top, **given
                )
            else:
                rows = answered_rows(index, queries, review, drawn, explain=listed, **given)
                show([((row.document, row.answer) for row in rows)])
    if output:
        console.results([{"wrote": [path for path in (output, review) if path]}])
    if output and not least_sure:
        console.note(f"wrote {output}")
    if to_label := review or (least_sure and output):
        from textknn.readers.reader import read

        advice = "fill in its empty column, and give it to `textknn index`"
        has_rows = any(read(to_label, labelled=False))
        console.note(f"wrote {to_label}: {advice if has_rows else 'there is no row to label'}")
    if review and not (threshold or stats.settings.regression):
        console.note("with no threshold, few rows are unsure: set one with `tune --precision`")
    _note_reading(queries, console)


def _show_neighbors(name: str, near: "Neighbors", metric: str, console: Console) -> None:
    console.note(f"{name}: {near.candidates:,} of {near.texts:,} texts share a term")
    header = "id", "label", "similarity" if metric == "cosine" else "distance", "text", "from"
    rows = (
        [n.id, label_text(n.label), _nearness(n), _snippet(n), place_of(n.file, n.row) or ""]
        for n in near
    )
    console.table((row if console.is_terminal else [*row, name] for row in rows), header)


@command()
@with_sources
@_with_texts
@click.option("--full-text", is_flag=True, help="Give whole texts. With --json, they are exact.")
@with_search
@with_reading
@with_index
@with_console
def neighbors(
    sources: tuple[str, ...],
    texts: tuple[str, ...],
    full_text: bool,
    query_options: dict[str, Any],
    reading: dict[str, Any],
    index_options: IndexOptions,
    console: Console,
) -> None:
    """Show the stored documents nearest to each document.

    It shows 10 unless -k is given. With embeddings, the similarity is the vote's. By words alone,
    only the query is weighted, so even an identical text has a similarity below 1.

    \b
    Examples:
      textknn neighbors doc.txt -k 5
      textknn neighbors --text "my card is late" --full-text --json
    """
    queries = _queries(sources, texts, index_options, reading)
    index = index_options.open()
    index._runtime.prepare_reader(queries)
    metric = index._runtime.stats.config({"metric": query_options["metric"]}).metric
    query_options["full_text"] = full_text
    with console.progress("searching", beside_results=True) as advance:
        for burst in _bursts(queries, reading, functools.partial(index.neighbors, **query_options)):
            kept, sent = tee(counting(burst, advance))
            nearest = index.neighbors_many((document.text for document in sent), **query_options)
            found = zip(map(_name, kept), nearest, strict=True)
            if console.as_json:
                console.records({"id": name, **near.record()} for name, near in found)
            else:
                for name, near in found:
                    _show_neighbors(name, near, metric, console)
    _note_reading(queries, console)


COMMANDS = (classify, neighbors)
