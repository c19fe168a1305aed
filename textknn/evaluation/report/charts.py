"""The geometry of the report's charts. charts.html draws them as inline SVG."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from textknn.evaluation.scores import Confusion, LabelScore

_MATRIX_LABELS = 200
_MATRIX_WIDTH = 840
_HEADING_CHARACTERS = 28


class Axis(NamedTuple):
    """One axis of a line chart. Its first and last ticks are its ends."""

    title: str
    ticks: Sequence[float]
    format: str = "{:.0%}"
    scale: Callable[[float], float] = float

    @classmethod
    def around(cls, title: str, values: Sequence[float], format: str = "{:.0%}") -> "Axis":
        """An axis with a few round ticks that enclose the values."""
        low, high = min(values), max(values)
        spread = max(high - low, abs(high) / 25) or 1.0
        unit = 10.0 ** math.floor(math.log10(spread / 4))
        step = next(unit * times for times in (1, 2, 5, 10) if spread / (unit * times) <= 4.001)
        last = math.ceil(high / step - 1e-9)
        first = min(math.floor(low / step), last - 1)
        return cls(title, [n * step for n in range(first, last + 1)], format)

    def position(self, value: float, start: float, end: float) -> float:
        """A value's coordinate, if the axis is drawn from `start` to `end`."""
        low, high = self.scale(self.ticks[0]), self.scale(self.ticks[-1])
        share = (self.scale(value) - low) / (high - low) if high > low else 0.5
        return round(start + share * (end - start), 1)


class ConfusionMatrix:
    """The layout of the matrix of the largest labels, with true labels as the rows.

    Attributes:
        positions: The row and column of each label. None, for unsure answers, is the last column.
        cells: Each cell that is not 0, with its opacity, which grows with its share of its row.
    """

    def __init__(self, labels: Sequence[LabelScore], cells: Sequence[Confusion]) -> None:
        sizes = {score.label: score.documents for score in labels[:_MATRIX_LABELS]}
        columns = [*sorted(sizes), *{cell.predicted for cell in cells if cell.predicted is None}]
        self.rows = len(sizes)
        self.positions = {name: position for position, name in enumerate(columns)}
        self.side = max(10, min(48, _MATRIX_WIDTH // len(columns)))
        self.font = min(13, self.side - 1)
        self.headings = [
            name if len(name) <= _HEADING_CHARACTERS else name[: _HEADING_CHARACTERS - 1] + "…"
            for name in (name or "(unsure)" for name in columns)
        ]
        self.margin = round(max(map(len, self.headings)) * self.font * 0.62) + 12
        self.cells = [
            (cell, 0.12 + 0.88 * math.sqrt(cell.documents / sizes[cell.label]))
            for cell in cells
            if cell.label in sizes and cell.predicted in self.positions
        ]
