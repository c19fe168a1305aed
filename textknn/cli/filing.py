"""The command that moves files into their labels' folders."""

from typing import TYPE_CHECKING, Any

import click

import textknn
from textknn.cli.command import READING, SEARCH, command, refuse_unused
from textknn.cli.console import Console, plural
from textknn.cli.flags import with_flags
from textknn.cli.options import (
    IndexOptions,
    min_confidence_option,
    with_console,
    with_index,
    with_query_options,
    with_sources,
)
from textknn.cli.reading import with_encoding, with_ocr
from textknn.common.display import UNSURE, display_path
from textknn.common.errors import TextKNNError

if TYPE_CHECKING:
    from textknn.filing import Filed


def _row(result: "Filed") -> list[str]:
    if result.destination:
        outcome = result.destination
        guesses = f"{result.label} {result.confidence:.2f}"
    else:
        outcome = with_flags(f"left: {result.reason}")
        guesses = ", ".join(f"{label} {chance:.2f}" for label, chance in result.guesses)
    return [display_path(result.source), display_path(outcome), guesses]


def _summarise(results: list["Filed"], action: str, console: Console) -> None:
    left = [result for result in results if not result.destination]
    unsure = [result for result in left if result.reason == UNSURE]
    counts = {"as unsure": len(unsure), "for the reasons listed": len(left) - len(unsure)}
    rest = "".join(f"; {count:,} left {why}" for why, count in counts.items() if count)
    console.note(f"{plural(len(results) - len(left), 'file')} {action}{rest}")
    if any(result.reason == "a folder" for result in left):
        console.note("folders are left whole; --recursive files what is in them")
    if strange := sum(bool(result.label) and not result.confidence for result in unsure):
        console.note(f"{plural(strange, 'file')} resembled nothing in the index")
    if any(confidences := [result.confidence for result in unsure if result.label]):
        likely = sum(confidence >= 0.5 for confidence in confidences)
        halfway = f"0.5 files {likely:,} more, and " if 0 < likely < len(confidences) else ""
        console.note(
            f"to file by less certain guesses, lower --min-confidence: {halfway}"
            f"0 files {len(confidences):,} more"
        )


@command()
@with_sources
@click.option("--to", metavar="FOLDER", help="The folder that holds a folder for each label.")
@click.option("--copy", is_flag=True, help="Copy the files, and leave the originals.")
@click.option("-r", "--recursive", is_flag=True, help="Also file what is in subfolders.")
@min_confidence_option(
    help="Leave a file where it is unless textknn is this sure, from 0 to 1.  "
    "[default: the stored one, else 0.8]"
)
@click.option("--dry-run", is_flag=True, help="Only show where the files would go.")
@click.option("--undo", is_flag=True, help="Take back the last run.")
@click.option(
    "--journal",
    metavar="FOLDER",
    help="Where moves are noted, for --undo.  [default: beside the index]",
)
@with_ocr
@with_encoding
@with_query_options
@with_index
@with_console
def file(
    sources: tuple[str, ...],
    to: str | None,
    copy: bool,
    recursive: bool,
    min_confidence: float | None,
    dry_run: bool,
    undo: bool,
    journal: str | None,
    ocr: bool | None,
    encoding: str | None,
    query_options: dict[str, Any],
    index_options: IndexOptions,
    console: Console,
) -> None:
    """Move each file into its label's folder.

    Nothing is overwritten. Unsure files stay where they are, and are listed with their best
    guesses. The exit status is 1 if a file could not be moved. `index` does not learn a filed file
    until you move it to another label, or give --confirm.

    \b
    Examples:
      textknn file inbox --to archive --dry-run
      textknn file inbox --to archive
      textknn file --undo
    """
    if undo and sources:
        raise click.UsageError("--undo takes back a whole run: give it no SOURCE")
    if undo:
        refuse_unused("with --undo", "--copy", "-r", "--min-confidence", READING, SEARCH)
        results = textknn.undo_filing(index_options.open(), to, dry_run=dry_run, journal=journal)
    elif sources and to:
        index = index_options.open()
        if hint := index._runtime.stats.confidence_hint():
            console.note(hint)
        with console.progress("classifying") as advance:
            results = textknn.file_documents(
                index,
                sources,
                to,
                copy=copy,
                recursive=recursive,
                dry_run=dry_run,
                journal=journal,
                reading={"ocr": ocr, "encoding": encoding},
                min_confidence=min_confidence,
                progress=advance,
                **query_options,
            )
    else:
        raise click.UsageError("give the files to move and a folder, as in: inbox --to archive")
    records = (result.record() for result in results)
    console.results(records, map(_row, results), ("file", "goes to", "best guesses"))
    action = "taken back" if undo else "copied" if copy else "moved"
    _summarise(results, f"would be {action}" if dry_run else action, console)
    if failed := sum(result.failed for result in results):
        raise TextKNNError(f"{plural(failed, 'file')} could not be moved: see the list")


COMMANDS = (file,)
