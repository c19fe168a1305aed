"""The commands that change an index."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

import textknn
from textknn.cli.command import READING, command, refuse_unused
from textknn.cli.console import Console, megabytes, plural
from textknn.cli.options import (
    IndexOptions,
    count_option,
    with_console,
    with_dry_run,
    with_index,
    with_sources,
)
from textknn.cli.reading import with_reading
from textknn.cli.start import (
    adaptation_lines,
    describe_labels,
    model_choice,
    unlabelled,
    with_describe,
    with_model,
)
from textknn.common.errors import InputError
from textknn.common.settings import ANALYZERS

if TYPE_CHECKING:
    from textknn.engine.records.results import Changes, Info
    from textknn.engine.records.stats import IndexStats

_LABEL_OPTIONS = "--label-column", "--label-separator", "--label-depth", "--id-column"
_LABELS_SHOWN = 25
_NEW_LABELS_SHOWN = 10


def _summary(changes: "Changes", sync: bool) -> list[str]:
    counts = changes.counts()
    lines = [", ".join(f"{n:,} {what}" for what, n in counts.items() if n or what == "added")]
    if changes.gone and not sync:
        lines.append("what is gone from its source stays in the index; --sync removes it")
    if changes.unconfirmed:
        lines.append("textknn's own answers are not learned until you change them, or --confirm")
    for path, count in changes.left_behind.items():
        lines.append(
            f"{path} no longer exists, and {count:,} of its documents stay in the index; "
            "`textknn forget` with that path removes them"
        )
    return lines + [
        f"{' and '.join(map(repr, others))} and {label!r} are one label, spelled {label!r}"
        for label, others in changes.spellings.items()
    ]


def _label_lines(info: "Info") -> Iterator[str]:
    """A line for each of the largest labels, with its number of documents."""
    width = len(f"{info.documents:,}")
    for label, count in list(info.labels.items())[:_LABELS_SHOWN]:
        yield f"  {count:>{width},}  {label}"
    if (rest := len(info.labels) - _LABELS_SHOWN) > 0:
        yield f"  and {plural(rest, 'more label')}, which `textknn info` lists"


def _hints(changes: "Changes", info: "Info", stats: "IndexStats") -> Iterator[str]:
    """What the user may want to check or change after indexing."""
    if (
        2 * len(info.labels) > stats.examples >= 20
        and not info.descriptions
        and not info.multi_label
    ):
        yield "most labels have one document: check the column, or use --regression"
    elif changes.added == info.documents and (hint := stats.embeddings_hint()):
        yield hint
    if hint := stats.confidence_hint():
        yield hint
    if changes.new_labels and len(changes.new_labels) < len(info.labels):
        shown = ", ".join(map(repr, changes.new_labels[:_NEW_LABELS_SHOWN]))
        yield f"{plural(len(changes.new_labels), 'new label')}: {shown}"


@command()
@with_sources
@with_describe
@click.option("--label", metavar="LABEL", help="Give every document this label.")
@click.option("--sync", is_flag=True, help="Remove what has left these sources.")
@click.option("--append", is_flag=True, help="Keep both when a text or an id comes back.")
@click.option("--confirm", is_flag=True, help="Learn textknn's own answers too: you checked them.")
@with_dry_run
@click.option("--no-text", is_flag=True, help="Keep no texts: smaller, but no snippets or export.")
@click.option("--regression", is_flag=True, help="The labels are numbers to estimate.")
@click.option("--ordinal", is_flag=True, help="Regression, rounded to the values seen.")
@click.option("--analyzer", type=click.Choice(ANALYZERS), help="What a term is.  [default: words]")
@with_model
@count_option("--shards", help="Make --db a folder of N shards, on Dask.")
@with_reading
@with_index
@with_console
def index(
    sources: tuple[str, ...],
    describe: str | None,
    label: str | None,
    sync: bool,
    append: bool,
    confirm: bool,
    dry_run: bool,
    no_text: bool,
    model: dict[str, Any],
    reading: dict[str, Any],
    index_options: IndexOptions,
    console: Console,
    **settings: Any,
) -> None:
    """Add labelled documents, creating the index if need be.

    A source is a folder of label folders, an archive of one, a table, a mailbox, or - for standard
    input. A run is all or nothing, and running it again changes nothing.

    \b
    Examples:
      textknn index corpus/
      textknn index tickets.csv --id-column ticket --sync
      textknn index tickets.csv --embeddings
      textknn index --describe labels.txt --adapt tickets.csv
      textknn index - --label spam < message.eml
      textknn index huge.jsonl --db shards/ --shards 8
    """
    from textknn.engine.records.results import Changes
    from textknn.index.adapting import sampled

    if not (sources or describe or model["adapt"]):
        raise click.UsageError("give a SOURCE, or the labels with --describe")
    if not sources:
        unread = _LABEL_OPTIONS if model["adapt"] else [READING]
        refuse_unused("without a SOURCE", "--label", "--sync", "--append", "--confirm", *unread)
    reader = index_options.read(sources, label=label, **reading) if sources else None
    given = {name: value for name, value in settings.items() if value}  # The rest are the index's.
    given["embeddings"] = model_choice(model, index_options.embedding_model)
    opened = index_options.open(keep_text=False if no_text else None, **given)
    changes = Changes()
    with contextlib.ExitStack() as stack:
        # All else is read and checked first, so that a fault in it changes nothing.
        labels = textknn.read_descriptions(describe) if describe is not None else []
        if labels and reader is not None:
            opened.describe(labels, dry_run=True)
        if model["adapt"]:
            pool = index_options.read(model["adapt"], **unlabelled(reading))
            opened._runtime.prepare_reader(pool)
            sample = stack.enter_context(sampled(pool))
            console.note(*pool.summary())
        if reader is not None:
            with console.progress("indexing") as advance:
                changes = opened.add_documents(
                    reader,
                    replace=not append,
                    sync=sync,
                    confirm=confirm,
                    dry_run=dry_run,
                    progress=advance,
                )
            console.note(*reader.summary(), *_summary(changes, sync))
        if labels:
            described = describe_labels(opened, labels, console, dry_run)
            for what, count in described.counts().items():
                setattr(changes, what, getattr(changes, what) + count)
            changes.new_labels += described.new_labels
        if model["adapt"] and not dry_run:
            with console.progress("adapting") as advance:
                opened.adapt(sample, progress=advance)
            console.note(*adaptation_lines(opened.info(), opened._runtime.stats))
    record = dataclasses.asdict(changes)
    if dry_run:
        console.note("this was a dry run: nothing has changed")
    else:
        info = opened.info()
        record |= {"documents": info.documents, "labels": info.labels}
        console.note(f"{index_options.db} holds {plural(info.documents, 'document')}")
        console.note(*_label_lines(info), *_hints(changes, info, opened._runtime.stats))
    console.results([record])


def _report(console: Console, done: str, count: int, dry_run: bool) -> None:
    console.note(f"{plural(count, 'document')} {'would be ' if dry_run else ''}{done}")
    console.results([{done: count}])


@command()
@with_sources
@click.option("--id", "ids", metavar="ID", multiple=True, help="The document with this id.")
@click.option("--label", metavar="LABEL", help="Every document with this label.")
@click.option("--text", "texts", metavar="TEXT", multiple=True, help="Those with this text.")
@with_dry_run
@with_reading
@with_index
@with_console
def forget(
    sources: tuple[str, ...],
    ids: tuple[str, ...],
    label: str | None,
    texts: tuple[str, ...],
    dry_run: bool,
    reading: dict[str, Any],
    index_options: IndexOptions,
    console: Console,
) -> None:
    """Remove documents.

    They stop counting at once; `compact` then clears the last traces from the file. A SOURCE
    need not exist any more. It stands for all that was indexed from it, and for the texts that it
    holds now, or with --id-column for its ids. If nothing matches, the command fails.

    \b
    Examples:
      textknn forget corpus/spam/old.txt
      textknn forget --label drafts
    """
    if bool(sources) + bool(ids) + bool(texts) + (label is not None) != 1:
        raise click.UsageError("name the documents by one of SOURCE, --id, --label and --text")
    if not sources:
        refuse_unused("without a SOURCE", READING)
    with console.progress("forgetting"):
        count = index_options.open().forget(
            texts or None,
            ids=ids or None,
            label=label,
            paths=sources or None,
            reading=reading,
            dry_run=dry_run,
        )
    if not count:
        raise InputError(
            f"nothing in {index_options.db} matches: `neighbors` shows files, texts and ids, and "
            "`info` the labels"
        )
    _report(console, "forgotten", count, dry_run)


def _split(
    options: IndexOptions,
    label: str | None,
    parts: tuple[str, ...],
    dry_run: bool,
    console: Console,
) -> None:
    if label is None:
        raise click.UsageError("--split needs the label to split, as --from")
    with console.progress("splitting") as advance:
        counts = textknn.split_label(
            options.open(), label, parts, dry_run=dry_run, progress=advance
        )
    kept = counts.pop(label, 0)
    console.note(*(f"  {count:,} to {part}" for part, count in counts.items()))
    _report(console, "relabelled", sum(counts.values()), dry_run)
    if not dry_run:
        console.note("no person chose these labels, so `evaluate` does not score their documents")
    if kept:
        console.note(f"{kept:,} share no word with the parts, and stay: relabel or forget them")


@command()
@click.option(
    "--to", metavar="LABEL", multiple=True, required=True, help="The new label, or labels."
)
@click.option("--from", "label", metavar="LABEL", help="The label to rename or merge.")
@click.option("--id", "ids", metavar="ID", multiple=True, help="The document to correct.")
@click.option(
    "--split", is_flag=True, help="Give each document only the nearest of the --to labels."
)
@with_dry_run
@with_index
@with_console
def relabel(
    to: tuple[str, ...],
    label: str | None,
    ids: tuple[str, ...],
    split: bool,
    dry_run: bool,
    index_options: IndexOptions,
    console: Console,
) -> None:
    """Rename, merge or split a label, or correct a document.

    `neighbors` and `audit` show ids. Indexing the same source again does not undo this.

    \b
    Examples:
      textknn relabel --from junk --to spam
      textknn relabel --id 4711 --to ham
      textknn relabel --from billing --split --to refunds --to fees
    """
    if bool(ids) == (label is not None):
        raise click.UsageError("name the documents by one of --from and --id")
    if split:
        _split(index_options, label, to, dry_run, console)
        return
    new = to[0] if len(to) == 1 else to
    with console.progress("relabelling"):
        count = index_options.open().relabel(to=new, ids=ids or None, label=label, dry_run=dry_run)
    if not count:
        missing = "that id: `neighbors` shows ids" if ids else f"the label {label!r}: see `info`"
        raise InputError(f"no document in {index_options.db} has {missing}")
    _report(console, "relabelled", count, dry_run)


@command()
@click.option(
    "--wait",
    type=click.FloatRange(0),
    default=60,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for readers before failing.",
)
@with_index
@with_console
def compact(wait: float, index_options: IndexOptions, console: Console) -> None:
    """Give space back, and clear forgotten documents from the file's bytes.

    It also sorts a large index by label, which makes --fast quicker. While it works, it needs up to
    twice the index's size in free space, or three times if it sorts.

    \b
    Example:
      textknn forget --id 4711 && textknn compact
    """
    opened = index_options.open()
    before = opened.info().bytes
    with console.progress("compacting"):
        opened.compact(wait)
    after = opened.info().bytes
    console.note(f"{index_options.db} went from {megabytes(before)} to {megabytes(after)}")
    console.results([{"bytes_before": before, "bytes": after}])


@command()
@click.option("--analyzer", type=click.Choice(ANALYZERS), help="Change what a term is.")
@with_model
@click.option("--no-adapt", is_flag=True, help="Drop the adaptation.")
@with_reading
@with_index
@with_console
def rebuild(
    analyzer: str | None,
    model: dict[str, Any],
    no_adapt: bool,
    reading: dict[str, Any],
    index_options: IndexOptions,
    console: Console,
) -> None:
    """Analyse the stored texts again: by the current rules, another analyser or another model.

    Ids, sources and corrections stay, and so does an adaptation, unless the model changes. The
    index answers as before until it has finished.

    \b
    Examples:
      textknn rebuild --analyzer chars
      textknn rebuild --embeddings
      textknn rebuild --adapt tickets.csv
    """
    if no_adapt and model["adapt"]:
        raise click.UsageError("--adapt and --no-adapt exclude each other")
    if model["adapt"]:
        refuse_unused("on the unlabelled texts of --adapt", *_LABEL_OPTIONS)
    else:
        refuse_unused("without --adapt", READING)
    opened = index_options.open(embeddings=model_choice(model, index_options.embedding_model))
    adapt: Any = False if no_adapt else None
    if model["adapt"]:
        adapt = index_options.read(model["adapt"], **unlabelled(reading))
    was_adapted = opened._runtime.stats.settings.adaptation
    with console.progress("rebuilding") as advance:
        opened.rebuild(analyzer=analyzer, adapt=adapt, progress=advance)
    info = opened.info()
    used = f"embeddings by {info.embedding_model}" if info.embedding_model else "no embeddings"
    console.note(*adapt.summary() if model["adapt"] else ())
    console.note(f"rebuilt {plural(info.texts, 'text')}, with {info.analyzer} and {used}")
    console.note(*adaptation_lines(info, opened._runtime.stats))
    if was_adapted and not info.adapted_to:
        console.note("the adaptation is dropped: --adapt makes a new one")
    if hint := opened._runtime.stats.confidence_hint():
        console.note(hint)
    elif info.settings.get("min_confidence") and not opened._runtime.stats.settings.promise:
        console.note("the stored threshold is from before: choose it again with `tune --precision`")
    console.results([dataclasses.asdict(info)])


COMMANDS = (index, forget, relabel, rebuild, compact)
