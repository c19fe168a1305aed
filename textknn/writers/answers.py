"""The columns in which `classify` gives an answer."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

from textknn.common.errors import UsageError
from textknn.common.settings import whole_number

REVIEW_RANDOM = 30  # How many rows a review draws at random. An accuracy figure needs this many.


@dataclass
class AnswerColumns:
    """The names of an answer's columns, and its values for them.

    Under a confidence threshold, `label` is empty for an unsure answer. The ranked labels then
    start at `label_1`, because otherwise the first choice would appear nowhere.
    """

    regression: bool
    multi_label: bool
    top: int | None
    has_threshold: bool
    margin: bool = False

    def __post_init__(self) -> None:
        if self.top is not None and whole_number("top", self.top) and self.regression:
            raise UsageError("regression has no labels to rank: leave out `top=`")

    @property
    def _ranks(self) -> range:
        return range(1 if self.has_threshold else 2, (self.top or 0) + 1)

    @property
    def ranked_names(self) -> list[str]:
        return [f"{name}_{rank}" for rank in self._ranks for name in ("label", "confidence")]

    def ranked(self, answer: Any) -> list[Any]:
        """The cells of an `Answer` under `ranked_names`."""
        likeliest = list(answer.probabilities.items())[self._ranks.start - 1 : self.top]
        return [*chain.from_iterable(likeliest), *[None] * 2 * (len(self._ranks) - len(likeliest))]

    @property
    def names(self) -> list[str]:
        if self.regression:
            return ["predicted_value"]
        return ["label", "confidence", *self.ranked_names] + ["margin"] * self.margin

    def values(self, answer: Any) -> list[Any]:
        """The cells of an `Answer`."""
        if self.regression:
            return [answer.value]
        label = answer.label
        if self.multi_label and (answer.labels or answer.is_empty):
            label = tuple(answer.labels)
        values = [label, round(answer.confidence, 4)]
        if self.top:
            values += (round(c, 4) if isinstance(c, float) else c for c in self.ranked(answer))
        return values + [round(answer.margin, 4)] * self.margin
