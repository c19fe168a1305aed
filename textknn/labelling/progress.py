"""How far the labelling has come, and whether it pays to go on."""

import math
from typing import Literal, NamedTuple

from textknn.engine.records.stats import MIN_RANDOM_PICKS
from textknn.evaluation.threshold import Estimate

Stage = Literal["starting", "learning", "measuring", "finished"]

NEXT_LABELS = 100  # A gain is stated for this many more labels.
_WORTHWHILE_GAIN = 0.01
_WORTHWHILE_COVERAGE = 0.1  # Random labels are asked for if they would add this much,
_COVERAGE_FOR_EACH = 0.0005  # and at least this much each.


class Point(NamedTuple):
    """The estimates when the index held `labelled` documents. `low` and `high` bound accuracy."""

    labelled: int
    accuracy: float
    low: float
    high: float
    coverage: float


class Advice(NamedTuple):
    """What more labels would bring.

    Attributes:
        stage: `starting` while nothing can be measured, and `learning` while accuracy may still
            rise. Then `measuring` if more random labels would let the index answer many more
            texts, and at last `finished`.
        gain: How much accuracy the next 100 labels can be expected to add, at best.
        random: How many more random labels the first estimate needs, or else `coverage` does.
        coverage: The coverage that those would probably give.
    """

    stage: Stage
    gain: float | None = None
    random: int = 0
    coverage: float | None = None

    def in_words(self) -> str:
        """The advice as a sentence or two for the person who labels."""
        random = f"{self.random:,} more random text{'' if self.random == 1 else 's'}"
        if self.gain is None:
            return f"The estimates start after {random}. About one text in five is drawn at random."
        forecast = f" About {random} would raise coverage to {self.coverage or 0:.0%}."
        if self.stage == "learning":
            points = f"up to {self.gain * 100:.1f} points of accuracy"
            keep_going = f"More labels may still pay: another {NEXT_LABELS} could add {points}."
            return keep_going + (forecast if self.coverage else "")
        if self.stage == "measuring":
            return f"Accuracy has levelled off, so only random texts are worth labelling.{forecast}"
        return (
            "You can stop here: more labels no longer pay. "
            f"Another {NEXT_LABELS} would probably add less than a point of accuracy."
        )


class Progress(NamedTuple):
    """How far the labelling has come.

    Attributes:
        labelled: The documents in the index.
        answered: The texts that were labelled in this session.
        remaining: The texts that are still to be labelled, of the `pool` that the session holds.
        curve: It starts once `random_labelled` has reached `random_needed`.
        precision: A point's coverage is the share of texts that are answered at this precision.
    """

    labelled: int
    answered: int
    remaining: int
    pool: int
    curve: list[Point]
    random_labelled: int
    random_needed: int
    precision: float
    advice: Advice


def likely_gain(labelled: int, lowest_accuracy: float) -> float:
    """The accuracy that the next labels can be expected to add, at best.

    Errors seldom fall faster than the square root of the number of labels grows. The slope of the
    measured curve is no substitute, because it rests on too few random picks to show a point.
    """
    return (1 - lowest_accuracy) * (1 - math.sqrt(labelled / (labelled + NEXT_LABELS)))


def advise(labelled: int, found: Estimate, has_reserve: bool) -> Advice:
    """Whether to go on, given whether random picks are left. A restart changes nothing."""
    if found.accuracy_interval is None:
        return Advice("starting", random=max(MIN_RANDOM_PICKS - found.documents, 1))
    gain = likely_gain(labelled, found.accuracy_interval[0])
    is_rising = gain >= _WORTHWHILE_GAIN
    for more, coverage in found.outlook:
        least = max(_WORTHWHILE_COVERAGE, more * _COVERAGE_FOR_EACH)
        if has_reserve and coverage >= found.coverage + least:
            return Advice("learning" if is_rising else "measuring", gain, more, coverage)
    return Advice("learning" if is_rising else "finished", gain)
