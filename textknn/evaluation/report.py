"""An evaluation as one HTML page, with no script and nothing to fetch."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from textknn.evaluation.charts import MATRIX_LABELS, Axis, matrix, plot, safe, ticks_around
from textknn.evaluation.mistakes import Mistake
from textknn.evaluation.scores import TITLES
from textknn.model.document import Label

if TYPE_CHECKING:
    from textknn.evaluation.outcome import Evaluation

_CONFUSIONS = 12
_FIFTHS = [n / 5 for n in range(6)]
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1d2430; background: #fff;
       max-width: 1100px; margin: 2em auto; padding: 0 1em }
h1 { margin-bottom: 0 } h2 { margin: 1.6em 0 .2em; font-size: 1.2em }
p { margin: .3em 0 .8em; color: #566070 }
.note { border-left: 4px solid #c2570c; padding-left: .7em; color: inherit }
.figures, .plots { display: flex; flex-wrap: wrap; gap: 0 2em }
.figures div { color: #566070 } .figures b { display: block; font-size: 1.9em; color: #1d2430 }
.plots section { flex: 1 1 300px; max-width: 460px }
.scroll { overflow: auto }
table { border-collapse: collapse }
th { text-align: left; white-space: nowrap; position: sticky; top: 0; background: #fff }
th, td { padding: .2em 1.2em .2em 0; border-bottom: 1px solid #e3e7ec; vertical-align: top }
td { font-variant-numeric: tabular-nums; min-width: 3.5em; overflow-wrap: anywhere }
.long { max-height: 28em; width: fit-content }
details { border-bottom: 1px solid #e3e7ec; padding: .5em 0; overflow-wrap: anywhere }
details table { font-size: .9em; margin: .4em 0 0 1em }
details td:not(:last-child) { white-space: nowrap }
summary span { display: block; margin-left: 1em; color: #566070 }
svg text { fill: #414b5a } .plot { font-size: 12px }
polyline { fill: none; stroke: #1f5fa8; stroke-width: 2 } circle, .right { fill: #1f5fa8 }
.wrong { fill: #c2570c } .board { fill: #f7f8fa } .grid { stroke: #e3e7ec }
.ideal { stroke: #9aa3b0; stroke-dasharray: 4 } svg .on-dark { fill: #fff }
"""


def _named(label: Label | None) -> str:
    if isinstance(label, tuple):
        return " + ".join(label)
    return f"{label:.4g}" if isinstance(label, float) else label or "(unsure)"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, values: Sequence[object]) -> str:
        shown = (f"{value:.3f}" if isinstance(value, float) else value for value in values)
        return f"<tr>{''.join(f'<{tag}>{safe(value)}</{tag}>' for value in shown)}</tr>"

    return f"<table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table>"


def _section(title: str, meaning: str, body: str) -> str:
    return f"<section><h2>{title}</h2><p>{meaning}</p>{body}</section>"


def _plots(result: "Evaluation") -> Iterator[str]:
    number, chief = "{:.4g}".format, TITLES[result.chief]
    if result.by_k:
        ks, scores = zip(*result.by_k, strict=True)
        axes = Axis("k", ks, str, math.log), Axis(chief, ticks_around(scores), number)
        picture = plot(result.by_k, *axes, marked=result.settings.k)
        title = f"{chief[0].upper()}{chief[1:]} against k"
        yield _section(title, "The large dot is the k in use.", picture)
    if result.calibration:
        points = [(tenth.confidence, tenth.accuracy) for tenth in result.calibration]
        picture = plot(
            points, Axis("confidence", _FIFTHS), Axis("accuracy", _FIFTHS), diagonal=True
        )
        yield _section("Calibration", "Accuracy; on the diagonal, confidence is true.", picture)
        points = [(step.coverage, step.accuracy) for step in result.coverage]
        shares, rights = zip(*points, strict=True)
        axes = (
            Axis("answered", ticks_around(shares)),
            Axis("accuracy", ticks_around(rights), number),
        )
        meaning = "As the least confident answers are withheld."
        yield _section("Accuracy against coverage", meaning, plot(points, *axes))


def _confusions(result: "Evaluation") -> Iterator[str]:
    meaning = "True labels down, answers across. A cell's shade is its share of its row."
    if len(result.labels) > MATRIX_LABELS:
        meaning += f" These are the {MATRIX_LABELS} largest of {len(result.labels):,} labels."
    picture = matrix(result.labels, result.confusions)
    if wrong := [cell for cell in result.confusions if cell.label != cell.predicted]:
        rows = ((label, _named(said), count) for label, said, count in wrong[:_CONFUSIONS])
        table = _table(("label", "answer", "documents"), rows)
        yield _section("Commonest confusions", "The largest cells off the diagonal.", table)
    yield _section("Confusion matrix", meaning, f'<div class="scroll">{picture}</div>')


def _mistake(mistake: Mistake, is_open: bool) -> str:
    sure = "" if mistake.confidence is None else f" at {mistake.confidence:.2f}"
    rows = (
        (near.vote, _named(near.label), near.similarity, near.snippet or near.id)
        for near in mistake.neighbors
    )
    return (
        f"<details{' open' * is_open}><summary>Labelled <b>{safe(_named(mistake.label))}</b>, "
        f"answered <b>{safe(_named(mistake.predicted))}</b>{sure} · {safe(mistake.id)}"
        f"<span>{safe(mistake.snippet)}</span></summary>"
        f"{_table(('vote', 'label', 'similarity', 'neighbour'), rows)}</details>"
    )


def _body(result: "Evaluation") -> Iterator[str]:
    figures = result.figures()
    yield f"<h1>textknn evaluation</h1><p>{safe(result.headline())}</p>"
    yield from (f'<p class="note">{safe(note)}</p>' for note in result.notes)
    shown = (f"<div><b>{value:.3f}</b>{TITLES[name]}</div>" for name, value in figures.items())
    yield f'<div class="figures">{"".join(shown)}</div>'
    yield f'<div class="plots">{"".join(_plots(result))}</div>'
    if result.baselines:
        header, *rows = result.comparison()
        yield _section("Baselines", "Simpler learners.", _table(header, rows))
    if result.confusions:
        yield from _confusions(result)
    if result.labels:
        weakest = sorted(result.labels, key=lambda score: score.f1)
        table = _table(("label", "documents", "precision", "recall", "F1"), weakest)
        yield _section("Labels", "The weakest first.", f'<div class="scroll long">{table}</div>')
    if result.mistakes:
        listed = "".join(
            _mistake(one, position < 3) for position, one in enumerate(result.mistakes)
        )
        yield _section("Worst mistakes", "Each opens to the neighbours that voted most.", listed)


def page(result: "Evaluation") -> str:
    head = (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width">'
        f"<title>textknn evaluation</title><style>{_STYLE}</style><body>"
    )
    return "\n".join([head, *_body(result), "</body></html>\n"])
