"""The commands that measure an index: evaluate, tune and audit."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

import textknn
from textknn.cli.command import READING, command, refuse_unused
from textknn.cli.console import Console, one_line, plural
from textknn.cli.options import (
    IndexOptions,
    count_option,
    label_and_number,
    min_confidence_option,
    output_option,
    with_console,
    with_index,
    with_query_options,
    with_sources,
)
from textknn.cli.reading import with_reading
from textknn.common.display import UNSURE, label_text

if TYPE_CHECKING:
    from textknn.evaluation.analyzers import AnalyzerScore
    from textknn.evaluation.auditing import Audit
    from textknn.evaluation.recall import Recall
    from textknn.evaluation.results import Evaluation
    from textknn.evaluation.threshold import Threshold
    from textknn.evaluation.tuning import CandidateScore, Tuning

_CANDIDATES_SHOWN = 10
_SHORT_LABELS_SHOWN = 10
_PROPER_FRACTION = click.FloatRange(0, 1, min_open=True, max_open=True)


def _further_table(console: Console, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A table that follows another, and so keeps its header even in a pipe."""
    if listed := list(rows):
        click.echo()
        console.table([header, *listed])


def _show_evaluation(result: "Evaluation", console: Console) -> None:
    from textknn.evaluation.scores import TITLES
    from textknn.evaluation.statistics import interval_text

    if not result.documents:
        console.table([(TITLES[result.primary_metric], "unknown: nothing can be measured yet")])
        return
    lines = [(TITLES[name], f"{value:.4f}") for name, value in result.metrics().items()]
    if result.accuracy_interval:
        after = list(result.metrics()).index("accuracy") + 1
        lines.insert(after, ("95% interval", interval_text(result.accuracy_interval)))
    console.table([*lines, ("documents", str(result.documents)), ("unsure", str(result.unsure))])
    if result.baselines or result.exact_search:
        header, *rows = result.comparison()
        _further_table(console, header, rows)
    _further_table(
        console,
        ("label", "documents", "precision", "recall", "F1"),
        ([s.label, str(s.documents), *(f"{share:.3f}" for share in s[2:5])] for s in result.labels),
    )
    wrong = result.commonest_confusions()
    _further_table(
        console,
        ("label", "taken for", "documents"),
        ((label, predicted or UNSURE, str(count)) for label, predicted, count in wrong),
    )
    _further_table(
        console,
        ("min confidence", "coverage", result.precision_title, "95% interval"),
        (
            (f"{least:.3f}", f"{share:.3f}", f"{right:.3f}", interval_text(interval))
            for least, share, right, interval in result.coverage
        ),
    )


@command()
@with_sources
@count_option("--folds", type=click.IntRange(2), help="Cross-validate on N folds.")
@click.option(
    "--holdout",
    type=_PROPER_FRACTION,
    metavar="F",
    help="Test on this share of the index, such as 0.2.",
)
@count_option("--sample", help="Leave out only N texts, one at a time.")
@click.option("--baselines", is_flag=True, help="Also score three simpler learners.")
@click.option("--report", metavar="FILE.html", help="Write a page of plots and the worst mistakes.")
@click.option("--label", metavar="LABEL", help="Every test document has this label.")
@min_confidence_option(help="Count answers below this confidence as unsure, and so as wrong.")
@with_query_options
@with_reading
@with_index
@with_console
def evaluate(
    sources: tuple[str, ...],
    folds: int | None,
    holdout: float | None,
    sample: int | None,
    baselines: bool,
    report: str | None,
    label: str | None,
    min_confidence: float | None,
    query_options: dict[str, Any],
    reading: dict[str, Any],
    index_options: IndexOptions,
    console: Console,
) -> None:
    """Score the index on labelled test data, or on its own documents.

    Without a source, --folds or --holdout, each text is classified by all the others.
    With --fast, the exact search is scored too.

    \b
    Examples:
      textknn evaluate test.csv --baselines
      textknn evaluate --folds 5 --report report.html
    """
    from textknn.writers.files import check_output, open_output

    if not sources:
        refuse_unused("without a SOURCE", "--label", READING)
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
            sample=sample,
            baselines=baselines,
            by_k=bool(report),
            min_confidence=min_confidence,
            progress=advance,
            **query_options,
        )
        if page:
            page.write(result.html().encode())
    console.note(*reader.summary(), result.headline(), *result.summary())
    if console.as_json:
        console.records([result.record()])
    else:
        _show_evaluation(result, console)
    if report:
        console.note(f"wrote {report}")


def _score_cells(score: "CandidateScore | AnalyzerScore", measure: str) -> dict[str, str]:
    """The cells that the two tables of `tune` share, by their headings."""
    from textknn.evaluation.statistics import interval_text

    return {
        measure: f"{score.score:.4f}",
        "95% interval": interval_text(score.interval) if score.interval else "",
        "gain": f"{score.gain:+.4f}",
        "z": f"{score.z:+.1f}",
        "texts": str(score.texts),
    }


def _show_tuning(result: "Tuning", console: Console) -> None:
    if not (result.winner and result.default):
        return
    has_shares = any(one.settings.word_share is not None for one in result.candidates)

    def row(one: "CandidateScore") -> dict[str, str]:
        settings = one.settings
        cells = {"k": str(settings.k), "vote": settings.vote, "weighting": settings.weighting}
        if has_shares:
            share = settings.word_share if settings.voting.compares_neighbors else 1
            cells["word share"] = "default" if share is None else f"{share:g}"
        cells |= {name: cell for name, cell in _score_cells(one, result.measure).items() if cell}
        marks = ["chosen"] * (one == result.winner) + ["default"] * (one == result.default)
        return cells | {"": ", ".join(marks)}

    if not console.as_json:
        shown = [*result.candidates[:_CANDIDATES_SHOWN], result.winner, result.default]
        rows = list(map(row, dict.fromkeys(shown)))
        console.table((list(cells.values()) for cells in rows), list(rows[0]))
        _further_table(
            console,
            ["analyser", *_score_cells(result.winner, result.measure)],
            ([a.analyzer, *_score_cells(a, result.measure).values()] for a in result.analyzers),
        )
    share = "all" if result.sample == result.texts else f"a sample of {result.sample:,} of the"
    verdict = (
        "beats the defaults"
        if result.improved
        else "is chosen: nothing else did significantly better"
    )
    flags = "-k {} --vote {} --weighting {}".format(*result.settings)
    if result.settings.word_share is not None:
        flags += f" --word-share {result.settings.word_share:g}"
    console.note(
        f"tried {plural(len(result.candidates), 'setting')} on {share} {result.texts:,} texts",
        f"{flags} {verdict}",
    )


def _show_recall(result: "Recall", console: Console) -> None:
    from textknn.evaluation.statistics import interval_text

    if console.as_json:
        return
    if not result.recall_interval:
        console.table([("weight", "none")])
        return
    console.table(
        [
            ("weight", f"{result.weight:g}"),
            ("recall", f"{result.recall:.4f}"),
            ("95% interval", interval_text(result.recall_interval)),
            ("precision", f"{result.precision:.4f}"),
            ("texts", str(result.texts)),
        ]
    )
    console.note(
        f"without a weight, {result.label!r} has a recall of {result.unweighted_recall:.3f} and a "
        f"precision of {result.unweighted_precision:.3f} ({result.scheme})"
    )


def _show_threshold(result: "Threshold", console: Console) -> None:
    from textknn.engine.vote.threshold import RISK
    from textknn.evaluation.statistics import interval_text

    if console.as_json:
        return
    if not result.precision_interval:
        console.table([("min confidence", "none")])
        return
    console.table(
        [
            ("min confidence", f"{result.min_confidence:g}"),
            ("coverage", f"{result.coverage:.4f}"),
            ("precision", f"{result.precision:.4f}"),
            ("95% interval", interval_text(result.precision_interval)),
            ("texts", str(result.texts)),
        ]
    )
    _further_table(
        console,
        (f"label under {result.target:g}", "answered", "precision", "95% interval"),
        (
            (label, str(answered), f"{precision:.3f}", interval_text(interval))
            for label, answered, precision, interval in result.short_labels[:_SHORT_LABELS_SHOWN]
        ),
    )
    if (more := len(result.short_labels) - _SHORT_LABELS_SHOWN) > 0:
        console.note(f"and {plural(more, 'more label')}, which --json lists")
    console.note(
        f"a threshold of {result.min_confidence:g} answers {result.coverage:.1%} of the texts, "
        f"with a precision of at least {result.target:g} at {1 - RISK:.0%} confidence "
        f"({result.scheme})"
    )


@command()
@with_sources
@click.option(
    "--precision",
    type=_PROPER_FRACTION,
    metavar="P",
    help="Choose the confidence threshold instead, so that this share of the answers is right.",
)
@click.option(
    "--recall", metavar="LABEL=R", help="Choose this label's weight instead, for this recall."
)
@count_option("--sample", help="Validate on at most N texts.  [default: 20000]")
@min_confidence_option(help="Store this threshold with the settings. 0 removes the stored one.")
@click.option("--dry-run", is_flag=True, help="Show the choice without storing it.")
@with_query_options
@with_reading
@with_index
@with_console
def tune(
    sources: tuple[str, ...],
    precision: float | None,
    recall: str | None,
    min_confidence: float | None,
    sample: int | None,
    dry_run: bool,
    query_options: dict[str, Any],
    reading: dict[str, Any],
    index_options: IndexOptions,
    console: Console,
) -> None:
    """Choose the settings, a confidence threshold or a label's weight, and store them.

    Without --precision, it chooses k, the vote, the weighting and the words' share by
    leave-one-out, and says if another analyser would do better. The defaults stay unless the gain
    is significant. A setting that you give is held fixed.

    With --precision, it finds the lowest threshold that gives that precision, on the labelled
    test data in SOURCE or else by leave-one-out. classify, file and serve then use it.
    With --recall, it finds the lowest weight that gives a label that recall, in the same way.

    \b
    Examples:
      textknn tune
      textknn tune --vote majority --dry-run
      textknn tune --precision 0.95 test.csv
      textknn tune --recall urgent=0.9
    """
    if not sources:
        refuse_unused("without a SOURCE", READING)
    elif not (precision or recall):
        raise click.UsageError("test data is for choosing a threshold: give --precision too")
    index = index_options.open()
    reader = index_options.read(sources, **reading)
    options: Any = query_options | {"dry_run": dry_run, "min_confidence": min_confidence}
    if sample:
        options["sample"] = sample
    result: Recall | Threshold | Tuning
    test = reader if sources else None
    if precision and recall:
        raise click.UsageError("give --recall first, and then --precision in a second run")
    if precision:
        with console.progress("tuning") as advance:
            result = textknn.tune_threshold(index, precision, test, progress=advance, **options)
        console.note(*reader.summary())
        _show_threshold(result, console)
    elif recall:
        wanted = label_and_number(recall)
        with console.progress("tuning") as advance:
            result = textknn.tune_recall(index, *wanted, test, progress=advance, **options)
        console.note(*reader.summary())
        _show_recall(result, console)
    else:
        with console.progress("tuning") as advance:
            result = textknn.tune(index, progress=advance, **options)
        _show_tuning(result, console)
    console.results([result.record()])
    unstored = "this was a dry run: nothing has changed" if dry_run else "nothing was stored"
    console.note(f"stored in {index_options.db}" if result.stored else unstored, *result.notes)


def _show_suspects(found: "Audit", console: Console) -> None:
    rows = (
        (name, label_text(own), label_text(other), f"{score:.3f}", one_line(snippet), place or "")
        for name, own, other, score, snippet, place, _ in found.suspects
    )
    header = "id", "label", "suggested", "score", "text", "from"
    console.results((suspect.record() for suspect in found.suspects), rows, header)


def _show_groups(found: "Audit", console: Console) -> None:
    members = [(number, one) for number, group in enumerate(found.groups, 1) for one in group]
    records = ({"group": number, **one.record()} for number, one in members)
    rows = (
        (str(number), one.id, label_text(one.label), one_line(one.snippet), one.place or "")
        for number, one in members
    )
    console.results(records, rows, ("group", "id", "label", "text", "from"))


@command()
@count_option("--top", default=20, help="The most documents, and the most groups, to list.")
@click.option("--duplicates", is_flag=True, help="List the groups of near-duplicates instead.")
@output_option(help="Also write both lists to a new .csv, .xlsx or .jsonl file, to edit and index.")
@with_query_options
@with_index
@with_console
def audit(
    top: int,
    duplicates: bool,
    output: str | None,
    query_options: dict[str, Any],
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
        found = textknn.audit(index, top, progress=advance, **query_options)
    if output:  # This comes first, because a pipe that closes early ends the command.
        write_corrections(index, found, output)
    (_show_groups if duplicates else _show_suspects)(found, console)
    examined = plural(found.documents, "document")
    settings = index._runtime.stats.settings
    if settings.regression and not settings.ordinal:  # Hardly any estimate is exact.
        console.note(f"examined {examined}")
    else:
        console.note(f"the rest of the index disagrees with {found.disputed:,} of {examined}")
    if found.groups and not duplicates:
        count = plural(len(found.groups), "group") + " or more" * (len(found.groups) == top)
        console.note(f"{count} of near-duplicates, which --duplicates lists")
    unlisted = sum(found.group_sizes) - sum(map(len, found.groups))
    if unlisted and (duplicates or output):
        console.note(f"left out {unlisted:,} documents of the largest groups: raise --memory")
    if output:
        console.note(
            f"wrote {output}: edit its labels, then `textknn index` it with --id-column id"
        )


COMMANDS = (evaluate, tune, audit)
