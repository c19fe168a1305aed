"""The commands that show what an index holds."""

import dataclasses
from typing import TYPE_CHECKING

import click

from textknn.cli.console import Console, plural
from textknn.cli.options import IndexOptions, with_console, with_index
from textknn.util.display import label_text

if TYPE_CHECKING:
    from textknn.model.results import Info

_LABELS_IN_SUMMARY = 25


def size_of(size: int) -> str:
    return f"{size / 2**20:,.1f} MB"


def label_lines(contents: "Info") -> list[str]:
    """A line for each of the largest labels, with its number of documents."""
    shown = list(contents.labels.items())[:_LABELS_IN_SUMMARY]
    width = len(f"{contents.documents:,}")
    lines = [f"  {count:>{width},}  {label}" for label, count in shown]
    if rest := len(contents.labels) - len(shown):
        lines.append(f"  and {plural(rest, 'more label')}, which `textknn info` lists")
    return lines


@click.command()
@with_index
@with_console
def info(index_options: IndexOptions, console: Console) -> None:
    """Show the index's documents, labels and settings.

    \b
    Example:
      textknn info --db mail.db
    """
    index = index_options.open()
    contents = index.info()
    if hint := index.stats.confidence_hint():
        console.note(hint)
    if console.as_json:
        console.records([dataclasses.asdict(contents)])
        return
    task = "multi-label" if contents.multi_label else "one label"
    rows = [
        ("documents", contents.documents),
        ("distinct texts", contents.texts),
        ("answers", "regression" if contents.regression else task),
        ("analyzer", contents.analyzer),
        ("keeps text", "yes" if contents.keeps_text else "no"),
        ("embedding model", contents.embedding_model or "none"),
        *contents.settings.items(),
        ("size", size_of(contents.bytes)),
        *((f"label {label}", count) for label, count in contents.labels.items()),
    ]
    console.table((name, str(value)) for name, value in rows)


@click.command()
@click.argument("word")
@with_index
@with_console
def postings(word: str, index_options: IndexOptions, console: Console) -> None:
    """List the documents that contain a word, and how often.

    \b
    Example:
      textknn postings winner
    """
    found = index_options.open().postings(word)
    if console.as_json:
        console.records(posting._asdict() for posting in found)
    else:
        rows = ((p.id, label_text(p.label), str(p.occurrences), p.place or "") for p in found)
        console.table(rows, ("id", "label", "times", "from"))


@click.command()
@with_index
@with_console
def check(index_options: IndexOptions, console: Console) -> None:
    """Verify the index's checksums and structure.

    \b
    Example:
      textknn check --db backup.db
    """
    with console.progress("checking"):
        index_options.open().check()
    if console.as_json:
        console.records([{"ok": True}])
    else:
        console.table([["ok"]])


@click.command()
@with_index
@with_console
def export(index_options: IndexOptions, console: Console) -> None:
    """Write all documents as JSON Lines, which `index` reads back.

    \b
    Example:
      textknn export > all.jsonl && textknn index all.jsonl --db copy.db
    """
    console.records(console.counted("exporting", index_options.open().export()))


COMMANDS = (info, postings, check, export)
