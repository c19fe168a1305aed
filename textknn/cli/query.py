"""The commands that query an index: `classify` and `neighbors`."""

import dataclasses
import sys
from collections.abc import Iterable, Iterator
from itertools import chain, islice, tee
from typing import TYPE_CHECKING, Any

import click

from textknn.cli.console import Console
from textknn.cli.options import (
    IndexOptions,
    with_console,
    with_index,
    with_query_options,
    with_search,
    with_sources,
)
from textknn.cli.reading import with_reading
from textknn.model.document import Document, Label
from textknn.readers import Reader
from textknn.settings import QueryOptions
from textknn.util.display import UNSURE, label_text, printable
from textknn.writers.rows import write_labelled

if TYPE_CHECKING:
    from textknn.model.results import Neighbor
    from textknn.vote.answers import Answer

_EXPLAINED_NEIGHBORS = 8
_EXPLAINED_WORDS = 6
_SNIPPET_CHARACTERS = 70

_with_texts = click.option(
    "--text", "texts", metavar="TEXT", multiple=True, help="Use this text instead of a source."
)


def _queries(
    sources: tuple[str, ...],
    texts: tuple[str, ...],
    index_options: IndexOptions,
    reading: dict[str, Any],
) -> Iterable[Document]:
    if texts and sources:
        raise click.UsageError("give either SOURCE or --text, not both")
    if texts:
        return [Document(text, id=str(number)) for number, text in enumerate(texts, 1)]
    if not sources and sys.stdin and sys.stdin.isatty():
        click.echo("reading the text from the terminal; end it with Ctrl-D", err=True)
    return index_options.read(sources or ["-"], labelled=False, **reading)


def _name(document: Document) -> str:
    return (document.place or "") if document.id is None else document.id


def _is_lone(documents: list[Document], sources: tuple[str, ...]) -> bool:
    """Whether the user gave just one document, which then needs no naming."""
    return (
        len(documents) == 1
        and documents[0].row is None
        and (not sources or sources[0] in ("-", documents[0].file))
    )


def _note_reading(queries: Iterable[Document], console: Console) -> None:
    if isinstance(queries, Reader):
        console.note(*queries.summary())


def _nearness(neighbor: "Neighbor") -> str:
    return f"{neighbor.similarity if neighbor.distance is None else neighbor.distance:.3f}"


def _snippet(neighbor: "Neighbor") -> str:
    marks = ["(same text)"] if neighbor.identical else []
    if neighbor.copies > 1:
        marks.append(f"({neighbor.copies} copies)")
    return " ".join([*marks, *neighbor.snippet.split()])[:_SNIPPET_CHARACTERS]


def _place_of(neighbor: "Neighbor") -> str:
    return Document("", file=neighbor.file, row=neighbor.row).place or ""


def _shown_label(label: Label | None) -> str:
    """A label that is itself named "unsure" is quoted, to tell it from no answer."""
    if label is None:
        return UNSURE
    text = printable(label_text(label))
    return f'"{text}"' if text == UNSURE else text


@dataclasses.dataclass
class _Layout:
    """The columns in which `classify` writes an answer, as text or in an output file."""

    regression: bool
    multi_label: bool
    top: int | None
    margin: bool

    @property
    def columns(self) -> list[str]:
        if self.regression:
            return ["value"]
        more = [
            f"{name}_{n}" for n in range(2, (self.top or 1) + 1) for name in ("label", "confidence")
        ]
        return ["label", "confidence", *more] + ["margin"] * self.margin

    def values(self, answer: "Answer") -> list[Any]:
        if self.regression:
            return [answer.value]
        label = tuple(answer.labels) or None if self.multi_label else answer.label
        values = [label, round(answer.confidence, 4)]
        if self.top:
            others = list(answer.probabilities.items())[1 : self.top]
            values += chain.from_iterable(
                (name, round(probability, 4)) for name, probability in others
            )
            values += [None] * (2 * self.top - len(values))
        return values + [round(answer.margin, 4)] * self.margin

    def cells(self, answer: "Answer") -> list[str]:
        if not (self.regression or self.multi_label or self.top or self.margin):  # The fast case.
            return [_shown_label(answer.label), f"{answer.confidence:.2f}"]
        first, *rest = self.values(answer)
        shown = [f"{value:.2f}" if isinstance(value, float) else value or "" for value in rest]
        return [_shown_label(first), *shown]


def _explanation(answer: "Answer") -> Iterator[list[str]]:
    neighbors = sorted(answer.neighbors or [], key=lambda neighbor: -abs(neighbor.vote or 0))
    for neighbor in neighbors[:_EXPLAINED_NEIGHBORS]:
        words = " ".join(word for word, _ in (neighbor.words or [])[:_EXPLAINED_WORDS])
        vote, label = f"{neighbor.vote:+.3f}", label_text(neighbor.label)
        yield ["", vote, label, _nearness(neighbor), neighbor.id, words, _snippet(neighbor)]
    if rest := neighbors[_EXPLAINED_NEIGHBORS:]:
        yield ["", f"{sum(n.vote or 0 for n in rest):+.3f}", f"{len(rest)} others", "", "", "", ""]


@click.command()
@with_sources
@_with_texts
@click.option("--top", type=click.IntRange(1), metavar="N", help="Show the N likeliest labels.")
@click.option(
    "--min-confidence",
    type=click.FloatRange(0, 1),
    default=0,
    metavar="P",
    help="Answer unsure below this confidence.",
)
@click.option("--explain", is_flag=True, help="Show the neighbours, their votes and shared words.")
@click.option(
    "--least-sure",
    type=click.IntRange(1),
    metavar="N",
    help="Show only the N documents whose two best labels are closest.",
)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Write the rows with their answers to a .csv, .tsv or .jsonl file.",
)
@with_query_options
@with_reading
@with_index
@with_console
def classify(
    sources: tuple[str, ...],
    texts: tuple[str, ...],
    top: int | None,
    min_confidence: float,
    explain: bool,
    least_sure: int | None,
    output: str | None,
    choices: dict[str, Any],
    reading: dict[str, Any],
    index_options: IndexOptions,
    console: Console,
) -> None:
    """Give each document a label and a confidence.

    Without a source, it reads standard input. A text that shares no word with the index is unsure.
    A label that is itself named unsure is printed in double quotes.

    \b
    Examples:
      textknn classify doc.txt
      textknn classify --text "claim your prize" --explain
      textknn classify tickets.csv --output labelled.csv
      textknn classify doc.txt --vote majority -k 5
    """
    if output and (texts or explain):
        raise click.UsageError("--output writes a source's rows: leave out --text and --explain")
    queries = _queries(sources, texts, index_options, reading)
    index = index_options.open()
    stats = index.stats
    if not stats.documents:
        console.note(f"{index_options.db} is empty, so every answer is unsure")
    layout = _Layout(stats.settings.regression, stats.multi_label, top, bool(least_sure))
    options = choices | {"min_confidence": min_confidence, "explain": explain}

    def answered(documents: Iterable[Document]) -> Iterator[tuple[Document, "Answer"]]:
        counted = console.counted(
            "classifying", documents, beside_results=not (output or least_sure)
        )
        if least_sure:
            chosen = index.least_sure(counted, least_sure, **options)
            if len(chosen) < least_sure:
                console.note(f"only {len(chosen)} of the texts are new to the index")
            return iter(chosen)
        return index.classify_documents(counted, **options)

    def annotate(rows: Iterator[Document]) -> Iterator[list[Any] | None]:
        if not least_sure:
            return (layout.values(answer) for _, answer in answered(rows))
        chosen = {document: layout.values(answer) for document, answer in answered(queries)}
        return (chosen.pop(document, None) for document in rows)

    if output and isinstance(queries, Reader):
        write_labelled(queries, output, annotate, layout.columns)
        console.note(f"wrote {output}")
    elif console.as_json:
        console.records({"id": _name(d), **answer.record(top)} for d, answer in answered(queries))
    else:
        pairs = answered(queries)
        first = list(islice(pairs, 2))
        lone = _is_lone([document for document, _ in first], sources)
        rows = ((layout.cells(a) + [_name(d)] * (not lone), a) for d, a in chain(first, pairs))
        if explain:
            for row, answer in rows:
                console.table([row])
                header = "", "vote", "label", "nearness", "id", "shared words", "text"
                console.table(_explanation(answer), header)
        else:
            console.table((row for row, _ in rows), () if lone else [*layout.columns, "document"])
    _note_reading(queries, console)


@click.command()
@with_sources
@_with_texts
@with_search
@with_reading
@with_index
@with_console
def neighbors(
    sources: tuple[str, ...],
    texts: tuple[str, ...],
    choices: dict[str, Any],
    reading: dict[str, Any],
    index_options: IndexOptions,
    console: Console,
) -> None:
    """Show the stored documents nearest to each document.

    It shows 10 unless -k is given. Only the query's words are weighted, so even an identical text
    has a similarity below 1.

    \b
    Example:
      textknn neighbors doc.txt -k 5
    """
    queries = _queries(sources, texts, index_options, reading)
    index = index_options.open()
    kept, sent = tee(console.counted("searching", queries))
    found = zip(kept, index.neighbors_many((d.text for d in sent), **choices), strict=True)
    if console.as_json:
        console.records({"id": _name(document), **near.record()} for document, near in found)
    else:
        metric = index.stats.config(QueryOptions(metric=choices["metric"])).metric
        header = "id", "label", "similarity" if metric == "cosine" else "distance", "text", "from"
        for document, near in found:
            name = _name(document)
            console.note(
                f"{name}: scored the {near.candidates:,} of {near.texts:,} texts that share a term"
            )
            rows = [
                [n.id, label_text(n.label), _nearness(n), _snippet(n), _place_of(n), name]
                for n in near
            ]
            console.table((row[:-1] if console.is_terminal else row for row in rows), header)
    _note_reading(queries, console)


COMMANDS = (classify, neighbors)
