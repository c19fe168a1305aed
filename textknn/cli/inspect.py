"""The commands that show what an index holds."""

import dataclasses

import click

from textknn.cli.command import command
from textknn.cli.console import Console, counting, megabytes
from textknn.cli.options import IndexOptions, with_console, with_index
from textknn.common.display import label_text


@command()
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
    if hint := index._runtime.stats.confidence_hint():
        console.note(hint)
    task = "multi-label" if contents.multi_label else "one label"
    rows = [
        ("documents", contents.documents),
        ("distinct texts", contents.texts),
        ("answers", "regression" if contents.regression else task),
        ("analyzer", contents.analyzer),
        ("keeps text", "yes" if contents.keeps_text else "no"),
        ("embedding model", contents.embedding_model or "none"),
        *[("adapted to", f"{contents.adapted_to} texts")] * bool(contents.adapted_to),
        *[("descriptions", contents.descriptions)] * bool(contents.descriptions),
        *contents.settings.items(),
        ("size", megabytes(contents.bytes)),
        *((f"label {label}", count) for label, count in contents.labels.items()),
    ]
    console.results([dataclasses.asdict(contents)], ((name, str(value)) for name, value in rows))


@command()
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
    rows = ((p.id, label_text(p.label), str(p.occurrences), p.place or "") for p in found)
    console.results((p._asdict() for p in found), rows, ("id", "label", "times", "from"))


@command()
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
    console.results([{"ok": True}], [["ok"]])


@command()
@click.option("--label", metavar="LABEL", help="Only the documents with this label.")
@with_index
@with_console
def export(label: str | None, index_options: IndexOptions, console: Console) -> None:
    """Write all documents as JSON Lines, which `index` reads back.

    The first line also has the index's settings, with any adaptation.

    \b
    Example:
      textknn export > all.jsonl && textknn index all.jsonl --db copy.db
    """
    index = index_options.open()
    with console.progress("exporting", beside_results=True) as advance:
        console.records(counting(index.export(label), advance))


@command("compile")
@with_console
def compile_ahead(console: Console) -> None:
    """Compile now what the first run would, also for other CPUs.

    \b
    Example, in a Dockerfile:
      RUN textknn compile
    """
    from textknn.index.compiling import compile_kernels

    with console.progress("compiling"):
        families = compile_kernels()
    console.results([{"cpus": families}], [[f"compiled for {', '.join(['this CPU', *families])}"]])


COMMANDS = (info, postings, check, export, compile_ahead)
