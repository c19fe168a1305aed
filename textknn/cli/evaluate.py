"""The commands that measure an index: evaluate, tune and audit."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

import textknn
from textknn.cli.console import Console, plural
from textknn.cli.options import (
    IndexOptions,
    single,
    with_console,
    with_index,
    with_query_options,
    with_sources,
)
from textknn.cli.reading import with_reading
from textknn.util.display import label_text

if TYPE_CHECKING:
    from textknn.evaluation.auditing import Audit
    from textknn.evaluation.results import Evaluation
    from textknn.evaluation.tuning import CandidateScore, Tuning

_CANDIDATES = 10
_SNIPPET_CHARACTERS = 70


def _further_table(console: Console, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A table that follows another, and so keeps its header even in a pipe."""
    if listed := list(rows):
        click.echo()
        console.table([header, *listed])


def _show_evaluation(result: "Evaluation", console: Console) -> None:
    from textknn.evaluation.scores import TITLES

    counts = [("documents", str(result.documents)), ("unsure", str(result.unsure))]
    console.table(
        [*((TITLES[n], f"{value:.4f}") for n, value in result.metrics().items()), *counts]
    )
    if result.baselines:
        header, *rows = result.comparison()
        _further_table(console, header, rows)
    _further_table(
        console,
        ("label", "documents", "precision", "recall", "F1"),
        ([s.label, str(s.documents), *(f"{share:.3f}" for share in s[2:])] for s in result.labels),
    )
    wrong = result.commonest_confusions()
    _further_table(
        console,
        ("label", "taken for", "documents"),
        ((label, predicted or "unsure", str(count)) for label, predicted, count in wrong),
    )
    _further_table(
        console,
        ("min confidence", "coverage", "accuracy"),
        (
            (f"{least:.2f}", f"{share:.3f}", f"{right:.3f}")
            for least, share, right in result.coverage
        ),
    )


@click.command()
@with_sources
@click.option("--folds", type=click.IntRange(2), metavar="N", help="Cross-validate on N folds.")
@click.option(
    "--holdout",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    metavar="F",
    help="Test on this share of the index, such as 0.2.",
)
@click.option("--baselines", is_flag=True, help="Also score three simpler learners.")
@click.option("--report", metavar="FILE.html", help="Write a page of plots and the worst mistakes.")
@single("--label", metavar="LABEL", help="Every test document has this label.")
@click.option(
    "--min-confidence",
    type=click.FloatRange(0, 1),
    metavar="P",
    help="Count answers below this confidence as unsure.",
)
@with_query_options
@with_reading
@with_index
@with_console
def evaluate(
    sources: tuple[str, ...],
    folds: int | None,
    holdout: float | None,
    baselines: bool,
    report: str | None,
    label: str | None,
    min_confidence: float | None,
    choices: dict[str, Any],
    reading: dict[str, Any],
    index_options: IndexOptions,
    console: Console,
) -> None:
    """Score the index on labelled test data, or on its own documents.

    Without a source, --folds or --holdout, each text is classified by all the others.

    \b
    Examples:
      textknn evaluate test.csv --baselines
      textknn evaluate --folds 5 --report report.html
    """
    from textknn.writers.files import check_output, open_output

    if label and not sources:
        raise click.UsageError("--label is for test data: give a SOURCE")
    reader = index_options.read(sources, label=label, **reading)
    if report and not report.lower().endswith((".html", ".htm")):
        raise click.UsageError(f"a report is a web page: end its name in .html, unlike {report}")
    if report:
        check_output(report, reader=reader, argument="report")
    index = index_options.open()
    with (
        open_output(report) if report else contextlib.nullcontext() as page,
        console.progress("evaluating") as advance,
    ):
        result = textknn.evaluate(
            index,
            reader if sources else None,
            folds=folds,
            holdout=holdout,
            baselines=baselines,
            by_k=bool(report),
            min_confidence=min_confidence,
            progress=advance,
            **choices,
        )
        if page:
            page.write(result.html().encode())
    console.note(*reader.summary(), result.headline(), *result.notes)
    if console.as_json:
        console.records([result.record()])
    else:
        _show_evaluation(result, console)
    if report:
        console.note(f"wrote {report}")


def _candidate_cells(candidate: "CandidateScore", result: "Tuning") -> list[str]:
    marks = ["chosen"] * (candidate == result.winner) + ["default"] * (candidate == result.default)
    figures = (
        f"{candidate.score:.4f}",
        f"{candidate.gain:+.4f}",
        f"{candidate.z:+.1f}",
        str(candidate.texts),
    )
    return [*map(str, candidate.settings[:3]), *figures, ", ".join(marks)]


@click.command()
@click.option(
    "--sample",
    type=click.IntRange(1),
    metavar="N",
    help="Validate on at most N texts.  [default: 20000]",
)
@click.option("--dry-run", is_flag=True, help="Show the choice without storing it.")
@with_query_options
@with_index
@with_console
def tune(
    sample: int | None,
    dry_run: bool,
    choices: dict[str, Any],
    index_options: IndexOptions,
    console: Console,
) -> None:
    """Choose k, the vote and the weighting by leave-one-out, and store them.

    The defaults stay unless the gain is significant. A setting that you give is held fixed.

    \b
    Examples:
      textknn tune
      textknn tune --vote majority --dry-run
    """
    index = index_options.open()
    choices |= {"sample": sample} if sample else {}
    with console.progress("tuning") as advance:
        result = textknn.tune(index, dry_run=dry_run, progress=advance, **choices)
    if console.as_json:
        console.records([result.record()])
    else:
        shown = dict.fromkeys([*result.candidates[:_CANDIDATES], result.winner, result.default])
        header = "k", "vote", "weighting", result.measure, "gain", "z", "texts", ""
        console.table((_candidate_cells(candidate, result) for candidate in shown), header)
    asked = "all" if result.sample == result.texts else f"a sample of {result.sample:,} of the"
    verdict = "beats the defaults" if result.improved else "is the default: no gain is significant"
    k, vote, weighting = result.settings[:3]
    console.note(
        f"tried {plural(len(result.candidates), 'setting')} on {asked} {result.texts:,} texts",
        f"-k {k} --vote {vote} --weighting {weighting} {verdict}",
        "this was a dry run: nothing has changed" if dry_run else f"stored in {index_options.db}",
    )


def _one_line(snippet: str) -> str:
    return " ".join(snippet.split())[:_SNIPPET_CHARACTERS]


def _show_suspects(found: "Audit", console: Console) -> None:
    if console.as_json:
        console.records(suspect.record() for suspect in found.suspects)
        return
    rows = (
        (
            name,
            label_text(own),
            label_text(other),
            f"{score:.3f}",
            _one_line(snippet),
            place or "",
        )
        for name, own, other, score, snippet, place, _ in found.suspects
    )
    console.table(rows, ("id", "label", "suggested", "score", "text", "from"))


def _show_groups(found: "Audit", console: Console) -> None:
    members = [(number, one) for number, group in enumerate(found.groups, 1) for one in group]
    if console.as_json:
        console.records({"group": number, **one.record()} for number, one in members)
        return
    rows = (
        (str(number), one.id, label_text(one.label), _one_line(one.snippet), one.place or "")
        for number, one in members
    )
    console.table(rows, ("group", "id", "label", "text", "from"))


@click.command()
@click.option(
    "--top",
    type=click.IntRange(1),
    default=20,
    show_default=True,
    metavar="N",
    help="The most documents, and the most groups, to list.",
)
@click.option("--duplicates", is_flag=True, help="List the groups of near-duplicates instead.")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Also write both lists to a new .csv or .jsonl file, to edit and index.",
)
@with_query_options
@with_index
@with_console
def audit(
    top: int,
    duplicates: bool,
    output: str | None,
    choices: dict[str, Any],
    index_options: IndexOptions,
    console: Console,
) -> None:
    """List the documents most likely to be mislabelled, and find near-duplicates.

    \b
    Examples:
      textknn audit --top 50
      textknn audit --output fixes.csv     # edit its labels, then:
      textknn index fixes.csv --id-column id
    """
    from textknn.evaluation.corrections import check_writable, write_corrections

    index = index_options.open()
    if output:
        check_writable(index, output)
    with console.progress("auditing", len(index)) as advance:
        found = textknn.audit(index, top, progress=advance, **choices)
    if output:  # This comes first, because a pipe that closes early ends the command.
        write_corrections(index, found, output)
    (_show_groups if duplicates else _show_suspects)(found, console)
    examined, settings = plural(found.documents, "document"), index.stats.settings
    if settings.regression and not settings.ordinal:  # Hardly any estimate is exact.
        console.note(f"examined {examined}")
    else:
        console.note(f"the rest of the index disagrees with {found.disputed:,} of {examined}")
    if found.groups and not duplicates:
        count = plural(len(found.groups), "group") + " or more" * (len(found.groups) == top)
        console.note(f"{count} of near-duplicates, which --duplicates lists")
    if (duplicates or output) and (
        unlisted := sum(found.group_sizes) - sum(map(len, found.groups))
    ):
        console.note(f"left out {unlisted:,} documents of the largest groups: raise --memory")
    if output:
        console.note(
            f"wrote {output}: edit its labels, then `textknn index` it with --id-column id"
        )


COMMANDS = (evaluate, tune, audit)
