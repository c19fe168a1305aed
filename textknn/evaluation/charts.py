"""The report's pictures, as inline SVG."""

import math
from collections.abc import Callable, Sequence
from html import escape
from typing import NamedTuple

from textknn.evaluation.scores import Confusion, LabelScore
from textknn.util.display import printable

MATRIX_LABELS = 200
_LEFT, _TOP, _WIDTH, _HEIGHT = 52, 12, 270, 190
_MATRIX_WIDTH = 840
_LABEL_CHARACTERS = 28


def safe(value: object) -> str:
    """Text that stays text."""
    return escape(printable(str(value)))


class Axis(NamedTuple):
    title: str
    ticks: Sequence[float]  # rising; the first and the last are its ends
    written: Callable[[float], str] = "{:.0%}".format
    scale: Callable[[float], float] = float

    def share(self, value: float) -> float:
        low, high = self.scale(self.ticks[0]), self.scale(self.ticks[-1])
        return (self.scale(value) - low) / (high - low) if high > low else 0.5


def ticks_around(values: Sequence[float]) -> list[float]:
    """A few round numbers that enclose the values."""
    low, high = min(values), max(values)
    spread = max(high - low, abs(high) / 50) or 1.0
    unit = 10.0 ** math.floor(math.log10(spread / 4))
    step = next(unit * times for times in (1, 2, 5, 10) if spread / (unit * times) <= 4.001)
    last = math.ceil(high / step - 1e-9)
    return [n * step for n in range(min(math.floor(low / step), last - 1), last + 1)]


def plot(
    points: Sequence[tuple[float, float]],
    x: Axis,
    y: Axis,
    *,
    diagonal: bool = False,
    marked: float | None = None,
) -> str:
    """A line through the points. The one whose x is `marked` stands out."""

    def across(value: float) -> str:
        return f"{_LEFT + _WIDTH * x.share(value):.1f}"

    def up(value: float) -> str:
        return f"{_TOP + _HEIGHT * (1 - y.share(value)):.1f}"

    bottom, right = _TOP + _HEIGHT, _LEFT + _WIDTH
    parts = [
        f'<path class="grid" d="M{_LEFT} {up(tick)}H{right}"/>'
        f'<text x="{_LEFT - 8}" y="{up(tick)}" dy="4" text-anchor="end">{y.written(tick)}</text>'
        for tick in y.ticks
    ]
    parts += (
        f'<text x="{across(tick)}" y="{bottom + 17}" text-anchor="middle">{x.written(tick)}</text>'
        for tick in x.ticks
    )
    parts.append(f'<text x="{_LEFT + _WIDTH / 2}" y="{bottom + 36}" text-anchor="middle">')
    parts.append(f"{x.title}</text>")
    if diagonal:
        parts.append(f'<path class="ideal" d="M{_LEFT} {bottom}L{right} {_TOP}"/>')
    line = " ".join(f"{across(a)},{up(b)}" for a, b in points)
    parts.append(f'<polyline points="{line}"/>')
    parts += (
        f'<circle cx="{across(a)}" cy="{up(b)}" r="{6 if a == marked else 3}">'
        f"<title>{x.title} {x.written(a)}: {y.title} {b:.4g}</title></circle>"
        for a, b in points
    )
    size = f"0 0 {right + 20} {bottom + 44}"
    name = f"{y.title} against {x.title}"
    return (
        f'<svg class="plot" viewBox="{size}" role="img" aria-label="{name}">{"".join(parts)}</svg>'
    )


def _shortened(name: str) -> str:
    return name if len(name) <= _LABEL_CHARACTERS else name[: _LABEL_CHARACTERS - 1] + "…"


def matrix(labels: Sequence[LabelScore], cells: Sequence[Confusion]) -> str:
    """True labels down, answers across. A cell's shade is its share of its row."""
    sizes = {score.label: score.documents for score in labels[:MATRIX_LABELS]}
    rows = sorted(sizes)
    columns: list[str | None] = [*rows, *{c.predicted for c in cells if c.predicted is None}]
    positions = {name: position for position, name in enumerate(columns)}
    side = max(10, min(64, _MATRIX_WIDTH // len(columns)))
    font = min(13, side - 1)
    headings = [_shortened(name or "(unsure)") for name in columns]
    margin = round(max(map(len, headings)) * font * 0.62) + 12
    wide, tall = len(columns) * side, len(rows) * side
    parts = [f'<rect class="board" x="{margin}" y="{margin}" width="{wide}" height="{tall}"/>']
    for position, heading in enumerate(map(safe, headings)):
        middle = margin + position * side + side / 2 + font / 3
        parts.append(f'<text transform="translate({middle:.0f} {margin - 6}) rotate(-90)">')
        parts.append(f"{heading}</text>")
        if position < len(rows):
            parts.append(f'<text x="{margin - 6}" y="{middle:.0f}" text-anchor="end">')
            parts.append(f"{heading}</text>")
        if position and position % (5 if len(rows) > 30 else 1) == 0:
            at = margin + position * side
            parts.append(f'<path class="grid" d="M{at} {margin}v{tall}M{margin} {at}h{wide}"/>')
    for label, predicted, count in cells:
        if label not in sizes or predicted not in positions:
            continue
        x, y = margin + positions[predicted] * side, margin + positions[label] * side
        shade = 0.12 + 0.88 * math.sqrt(count / sizes[label])
        parts.append(
            f"<g><title>{safe(label)} → {safe(predicted or '(unsure)')}: {count:,}</title>"
            f'<rect class="{"right" if label == predicted else "wrong"}" x="{x}" y="{y}" '
            f'width="{side}" height="{side}" opacity="{shade:.2f}"/>'
        )
        if side >= 8 * len(str(count)) + 4:
            parts.append(
                f'<text class="{"on-dark" if shade > 0.6 else "on-light"}" x="{x + side / 2}" '
                f'y="{y + side / 2 + font / 3:.0f}" text-anchor="middle">{count}</text>'
            )
        parts.append("</g>")
    return (
        f'<svg width="{margin + wide + 1}" height="{margin + tall + 1}" font-size="{font}" '
        f'role="img" aria-label="confusion matrix">{"".join(parts)}</svg>'
    )
