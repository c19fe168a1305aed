"""The commands that help to decide what to label: `pick`, `discover` and `keywords`."""

from typing import TYPE_CHECKING, Any

import click

import textknn
from textknn.cli.command import command, refuse_unused
from textknn.cli.console import Console, one_line, plural
from textknn.cli.options import (
    IndexOptions,
    count_option,
    output_option,
    with_console,
    with_index,
    with_query_options,
    with_required_sources,
)
from textknn.cli.reading import with_reading
from textknn.cli.start import start_labelling, with_describe, with_embeddings, with_pool_adapting
from textknn.common.display import label_text

if TYPE_CHECKING:
    from textknn.labelling.discovery import Discovery

_SHOWN_CHARACTERS = 100
_SHOWN_EXAMPLES = 3
_SHOWN_IDS = 5


def _pick_row(record: dict[str, Any]) -> list[str]:
    text = one_line(record["text"], _SHOWN_CHARACTERS)
    return [record["id"], record["picked"], label_text(record["predicted_label"]), text]


@command()
@with_required_sources
@count_option("-n", "count", default=100, help="How many rows to pick.")
@count_option(
    "--random",
    type=click.IntRange(0),
    help="How many of them to draw at random, which is how accuracy is measured.  "
    "[default: one in five]",
)
@output_option(
    help="Write the rows, with a label column to fill in, to a new .csv, .tsv, .xlsx or .jsonl."
)
@with_embeddings
@with_describe
@with_pool_adapting
@with_query_options
@with_reading
@with_index
@with_console
def pick(
    sources: tuple[str, ...],
    count: int,
    random: int | None,
    output: str | None,
    embeddings: bool,
    describe: str | None,
    no_adapt: bool,
    query_options: dict[str, Any],
    reading: dict[str, Any],
    index_options: IndexOptions,
    console: Console,
) -> None:
    """Choose the rows that are most worth labelling next.

    SOURCE is a spreadsheet, a folder or a mailbox. Fill in the label column of the output, give
    that file to `textknn index`, and pick again. Rows that you leave empty are skipped. Keep the
    `picked` column: it marks the random rows, on which estimates of accuracy rest.

    \b
    Examples:
      textknn pick tickets.csv -n 100 -o round1.csv
      textknn pick tickets.csv -o round1.xlsx --describe labels.txt --embeddings
    """
    refuse_unused("where no labels are read", "--label-depth")
    # These two describe the column that is to be filled in, which the pool need not have.
    label_format = {name: reading.pop(name) for name in ("label_column", "label_separator")}
    pool = index_options.read(sources, labelled=False, **reading)
    index = index_options.open_for_labelling(embeddings)
    start_labelling(index, describe, console)
    with console.progress("picking") as advance:
        picks = textknn.pick(
            index,
            pool,
            count,
            random=random,
            output=output,
            adapt=not no_adapt,
            progress=advance,
            **label_format | query_options,
        )
    records = [each.record() for each in picks]
    rows = [] if output else map(_pick_row, records)
    console.results(records, rows, ("id", "picked", "predicted", "text"))
    console.note(*pool.summary())
    if not picks:
        console.note("nothing to pick: every text is blank or already in the index")
        return
    drawn = sum(each.document.picked == "random" for each in picks)
    rest = ", which are all the new texts" if len(picks) < count else ""
    console.note(f"picked {plural(len(picks), 'row')}{rest}; {drawn:,} at random")
    if output:
        console.note(f"wrote {output}: fill in its empty column, and give it to `textknn index`")


def _show_discovery(found: "Discovery", console: Console) -> None:
    for number, group in enumerate(found.groups, 1):
        more = len(group.ids) - _SHOWN_IDS
        ids = ", ".join(group.ids[:_SHOWN_IDS]) + (f" and {more:,} more" if more > 0 else "")
        console.table(
            [[f"{number}. {plural(group.size, 'document')}: {', '.join(group.keywords)}"]]
        )
        examples = [
            ["", "example", one_line(d.text, _SHOWN_CHARACTERS)]
            for d in group.examples[:_SHOWN_EXAMPLES]
        ]
        nearest = [["", "taken for", group.nearest_label]] if group.nearest_label else []
        console.table([*examples, *nearest, ["", "ids", ids]])
    console.table(
        ("grown" if now > usual else "shrunk", label, f"from {usual:.1%} to {now:.1%}")
        for label, usual, now in found.shifts
    )


def _discovery_notes(found: "Discovery") -> list[str]:
    if not found.documents:
        return ["every text is blank or already in the index"]
    sampled = f"a sample of {found.examined:,} of " if found.examined < found.documents else ""
    share = found.poor_share
    notes = [f"examined {sampled}{plural(found.documents, 'new document')}"]
    if found.usual_poor_share is None:
        notes.append(
            f"grouped the {share:.0%} that fit worst; the index has too few typical texts to tell "
            "what fit is usual, or whether labels have grown"
        )
    else:
        notes.append(
            f"{share:.0%} of the texts fit no label well; {found.usual_poor_share:.0%} is usual"
        )
        if not found.shifts:
            notes.append("no label has grown or shrunk beyond noise")
    if not found.groups:
        notes.append("found no new kind of text: they form no group larger than chance gives")
    return notes


@command()
@with_required_sources
@count_option("--top", default=10, help="The most groups to show.")
@with_query_options
@with_reading
@with_index
@with_console
def discover(
    sources: tuple[str, ...],
    top: int,
    query_options: dict[str, Any],
    reading: dict[str, Any],
    index_options: IndexOptions,
    console: Console,
) -> None:
    """Group the documents that fit no label well.

    The largest group comes first. It also shows the labels whose share has grown or shrunk beyond
    noise. With --json, each line is a group, and the first also has those `shifts`.

    \b
    Example:
      textknn discover this-week.csv
    """
    refuse_unused("where no labels are read", "--label-depth", "--label-separator")
    pool = index_options.read(sources, labelled=False, **reading)
    with console.progress("discovering") as advance:
        found = textknn.discover(index_options.open(), pool, top, progress=advance, **query_options)
    if console.as_json:
        console.records(found.records())
    else:
        _show_discovery(found, console)
    console.note(*pool.summary(), *_discovery_notes(found))


@command()
@click.argument("labels", metavar="[LABEL]...", nargs=-1)
@count_option("--top", default=10, help="The most words for each label.")
@with_index
@with_console
def keywords(
    labels: tuple[str, ...], top: int, index_options: IndexOptions, console: Console
) -> None:
    """Show the words that mark each label.

    Beside each word is the share of the label's texts that contain it. A word that has nothing to
    do with the label, such as a name from a signature, is a leak.

    \b
    Examples:
      textknn keywords
      textknn keywords spam --top 30
    """
    index = index_options.open()
    with console.progress("scanning", index._runtime.stats.texts) as advance:
        found = textknn.keywords(index, labels or None, top, progress=advance)
    rows = (
        (each.label, ", ".join(f"{k.word} {k.share:.0%}" for k in each.keywords)) for each in found
    )
    console.results((each.record() for each in found), rows, ("label", "keywords"))


COMMANDS = (pick, discover, keywords)
