"""The options that a user can give, with their defaults and checks."""

import math
import numbers
import operator
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import Annotated, Any, NamedTuple, TypedDict

from textknn.common import limits
from textknn.common.errors import UsageError


class Vote(NamedTuple):
    """A way for the nearest neighbours to vote. docs/method.md gives the formulas.

    Attributes:
        default_k: The default number of neighbours, given the number of texts in the index.
        tuning_ks: The values of k that `tune` tries.
        power: A neighbour's weight is its similarity, relative to the best, to this power.
        compares_neighbors: Whether the weights come instead from ridge regression on the
            neighbours' similarities to each other. That needs cosine and the neighbours' bags of
            words, takes time that grows with the square of k, and can use embeddings.
        size_damping: The exponent of the boost that keeps small labels from being outvoted.
        trusts_stored: Whether a text that is in the index always gets its stored label.
    """

    default_k: Callable[[int], int]
    tuning_ks: tuple[int, ...]
    power: int = 0
    compares_neighbors: bool = False
    size_damping: float = 0.0
    trusts_stored: bool = False


VOTES = {
    "ridge": Vote(
        lambda texts: 64,
        (16, 32, 64, 128, 256),
        compares_neighbors=True,
        size_damping=0.2,
        trusts_stored=True,
    ),
    "weighted": Vote(lambda texts: 30, (5, 10, 20, 30, 50, 100), power=4),
    "majority": Vote(lambda texts: min(15, math.isqrt(texts) | 1), (1, 3, 5, 7, 9, 15, 21, 31)),
}
ANALYZERS = ("words", "pairs", "chars")
WEIGHTINGS = ("class", "idf", "none")
METRICS = ("cosine", "euclidean", "manhattan")
BALANCED = "balanced"  # The label weights that make up for the labels' sizes.
NORMS = ("l2", "l1", "max", "none")

LARGE_INDEX = 80_000_000  # Postings. From here on, a long exact run gets a hint about `--fast`.


class Stage(IntEnum):
    """The steps from a text to its answer. A job takes the options up to the last one it needs.

    A change to an option of the first two makes the fitted confidence stale.
    """

    SEARCH = 1
    VOTE = 2
    WINNER = 3
    THRESHOLD = 4


class Option(NamedTuple):
    """What the library, the command line, the service and the estimators know of a query option.

    Attributes:
        values: `count`, `share`, `switch` or `weights`; or the names to choose from.
        makes_stale: The options that were chosen for this one. Giving it another value than the
            stored one drops their stored values.
        flag: Its name on the command line, unless that is its own name with hyphens.
    """

    stage: Stage
    values: str | tuple[str, ...]
    meaning: str
    makes_stale: tuple[str, ...] = ()
    flag: str | None = None


class QueryOptions(TypedDict, total=False):
    """How to search and vote.

    An option that is left out or None is the stored one, or the default.
    """

    k: Annotated[
        int | None,
        Option(Stage.SEARCH, "count", "How many of the nearest texts to use.", flag="-k"),
    ]
    vote: Annotated[
        str | None,
        Option(
            Stage.VOTE,
            tuple(VOTES),
            "How the nearest texts decide on a label.",
            makes_stale=("k", "word_share"),
        ),
    ]
    weighting: Annotated[str | None, Option(Stage.SEARCH, WEIGHTINGS, "Which words count most.")]
    metric: Annotated[
        str | None,
        Option(
            Stage.SEARCH,
            METRICS,
            "How nearness is measured.",
            makes_stale=("k", "vote", "norm", "fast", "word_share"),
        ),
    ]
    norm: Annotated[
        str | None, Option(Stage.SEARCH, NORMS, "How a distance allows for a text's length.")
    ]
    word_share: Annotated[
        float | None,
        Option(
            Stage.SEARCH,
            "share",
            "With embeddings, how much shared words count, from 0 to 1. 1 uses words alone.",
        ),
    ]
    fast: Annotated[
        bool | None,
        Option(
            Stage.SEARCH,
            "switch",
            "Classify clear texts without a search: quicker, for a little accuracy.",
            flag="--fast/--exact",
        ),
    ]
    label_weights: Annotated[
        Mapping[str, float] | str | None,
        Option(
            Stage.WINNER,
            "weights",
            "Make some labels count for more, each by its weight. Or `balanced`, to favour small "
            "labels.",
            flag="--label-weight",
        ),
    ]
    min_confidence: Annotated[
        float | None,
        Option(Stage.THRESHOLD, "share", "Below this confidence, an answer is unsure."),
    ]
    familiar_only: Annotated[
        bool | None,
        Option(
            Stage.THRESHOLD,
            "switch",
            "Give a text that is like nothing in the index no label, and a confidence of 0. By "
            "default, that is done under any threshold if the index stores one.",
        ),
    ]


OPTIONS: dict[str, Option] = {
    name: hint.__metadata__[0] for name, hint in QueryOptions.__annotations__.items()
}
QueryOptions.__doc__ = f"{QueryOptions.__doc__}\n    Attributes:" + "".join(
    f"\n        {name}: {option.meaning}" for name, option in OPTIONS.items()
)
# These options decide what to make of a vote, and do not change it.
DECISION_OPTIONS = tuple(name for name, option in OPTIONS.items() if option.stage > Stage.VOTE)


def options_until(stage: Stage) -> dict[str, Option]:
    """The options of this stage and of those before it."""
    return {name: option for name, option in OPTIONS.items() if option.stage <= stage}


class QueryConfig(NamedTuple):
    """`QueryOptions`, completed with the stored options and the defaults.

    A `word_share` of None is chosen from the number of examples that the labels have.
    """

    k: int
    vote: str
    weighting: str
    metric: str
    norm: str
    min_confidence: float = 0.0
    fast: bool = False
    word_share: float | None = None
    label_weights: tuple[tuple[str, float], ...] | str | None = None
    familiar_only: bool | None = None

    @property
    def voting(self) -> Vote:
        return VOTES[self.vote]

    def record(self) -> dict[str, Any]:
        """The fields as a dict, without the optional ones that are not in use."""
        unused = self._field_defaults.items()
        used = {n: value for n, value in self._asdict().items() if (n, value) not in unused}
        return {n: dict(value) if isinstance(value, tuple) else value for n, value in used.items()}


def whole_number(name: str, value: Any) -> int:
    try:
        if not isinstance(value, bool) and operator.index(value) >= 1:
            return operator.index(value)
    except TypeError:
        pass
    raise UsageError(f"`{name}=` must be a whole number from 1 up, not {value!r}")


def _check_choice(name: str, value: Any, choices: Sequence[str]) -> str:
    if value not in choices:
        raise UsageError(f"`{name}=` must be one of {', '.join(choices)}, not {value!r}")
    return value


def check_analyzer(value: Any) -> str:
    return _check_choice("analyzer", value, ANALYZERS)


def check_share(name: str, value: Any) -> float:
    if isinstance(value, bool) or not (isinstance(value, numbers.Real) and 0 <= float(value) <= 1):
        raise UsageError(f"`{name}=` must be from 0 to 1, not {value!r}")
    return float(value)


def _check_flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise UsageError(f"`{name}=` must be True or False, not {value!r}")
    return bool(value)


def _check_weights(name: str, value: Any) -> dict[str, float] | str:
    if isinstance(value, str) and value == BALANCED:
        return value
    if not isinstance(value, Mapping):
        raise UsageError(
            f"`{name}=` must be {BALANCED!r} or a weight for each label, not {value!r}"
        )
    for label, weight in value.items():
        if not (isinstance(weight, numbers.Real) and 0 < float(weight) < math.inf):
            raise UsageError(f"the weight of {label!r} must be a number above 0, not {weight!r}")
    return {str(label): float(weight) for label, weight in value.items()}


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "count": whole_number,
    "share": check_share,
    "switch": _check_flag,
    "weights": _check_weights,
}


def _checked(name: str, value: Any) -> Any:
    values = OPTIONS[name].values
    if isinstance(values, str):
        return _CHECKS[values](name, value)
    return _check_choice(name, value, values)


def check_options(options: QueryOptions, until: Stage = Stage.THRESHOLD) -> dict[str, Any]:
    """The options that were given, after checking that each is valid.

    Args:
        until: The last stage of the caller's job. An option of a later one is refused.
    """
    if unknown := options.keys() - OPTIONS:
        usable = ", ".join(options_until(until))
        raise UsageError(f"there is no option {min(unknown)!r}: use {usable}")
    given = {name: _checked(name, value) for name, value in options.items() if value is not None}
    if unused := [name for name in given if OPTIONS[name].stage > until]:
        raise UsageError(f"`{unused[0]}=` would have no effect here: leave it out")
    return given


def _defaults(chosen: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults of the options that are names. Two of them follow the metric that is chosen."""
    metric = chosen.get("metric", "cosine")
    vote = "ridge" if metric == "cosine" else "weighted"
    norm = "l1" if metric == "manhattan" else "l2"
    return {"vote": vote, "weighting": "class", "metric": "cosine", "norm": norm}


def without_stale(stored: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The stored options, less those that were chosen for an option that is now changed."""
    before = _defaults(stored) | stored
    changed = (name for name, value in given.items() if value != before.get(name))
    stale = {other for name in changed for other in OPTIONS[name].makes_stale}
    if before["metric"] == "cosine":
        stale.add("norm")  # Cosine has no use for one, but an earlier release would store it.
    return {name: value for name, value in stored.items() if name not in stale}


def resolve(options: QueryOptions, stored: dict[str, Any], texts: int) -> QueryConfig:
    """Complete the options, first from an index's stored ones and then from the defaults."""
    given = check_options(options)
    chosen: Any = without_stale(stored, given) | given
    chosen = _defaults(chosen) | chosen
    vote, metric = chosen["vote"], chosen["metric"]
    chosen.setdefault("k", VOTES[vote].default_k(texts))
    if isinstance(weights := chosen.get("label_weights"), dict):  # A config must be hashable.
        chosen["label_weights"] = tuple(sorted(weights.items())) or None
    config = QueryConfig(**chosen)._replace(k=min(chosen["k"], max(texts, 1)))

    if config.voting.compares_neighbors:
        if metric != "cosine":
            raise UsageError(
                f"the {vote} vote needs cosine: with {metric}, use weighted or majority"
            )
        if config.k > limits.RIDGE_NEIGHBORS:
            raise UsageError(
                f"the {vote} vote takes at most {limits.RIDGE_NEIGHBORS:,} neighbours: "
                "lower `k=`, or use `vote='weighted'`"
            )
    elif config.word_share not in (None, 1):
        raise UsageError(f"the {vote} vote uses words alone: leave out `word_share=`")
    if metric == "cosine" and config.norm != "l2":
        raise UsageError("`norm=` is for a distance: leave it out, or choose one with `metric=`")
    if config.fast and metric != "cosine":
        raise UsageError(f"`fast=True` needs cosine: with {metric}, leave it out")
    return config
