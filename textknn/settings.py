"""The choices a user has, their defaults, and the checks on them."""

import math
import operator
import os
import re
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

from textknn import limits
from textknn.errors import UsageError

ANALYZERS = ("words", "pairs", "chars")
VOTES = ("ridge", "weighted", "majority")
WEIGHTINGS = ("class", "idf", "none")
METRICS = ("cosine", "euclidean", "manhattan")
NORMS = ("l2", "l1", "max", "none")

_CHOICES = {
    "analyzer": ANALYZERS,
    "vote": VOTES,
    "weighting": WEIGHTINGS,
    "metric": METRICS,
    "norm": NORMS,
}
_MB = 2**20
DEFAULT_MEMORY = "512MB"
MEMORY_FLOOR = 256 * _MB
_INTERPRETER = 185 * _MB  # Python, numpy, numba, the kernels, and what is too small to budget


class QueryOptions(TypedDict, total=False):
    """How to search and vote. What is left out, or None, is the index's setting or the default.

    Attributes:
        k: How many neighbours vote.
        vote: `ridge`, `weighted` or `majority`.
        weighting: `class`, `idf` or `none`.
        metric: `cosine`, `euclidean` or `manhattan`.
        norm: `l2`, `l1`, `max` or `none`: how a distance scales the vectors first.
    """

    k: int | None
    vote: str | None
    weighting: str | None
    metric: str | None
    norm: str | None


class QueryConfig(NamedTuple):
    """`QueryOptions` with nothing left open."""

    k: int
    vote: str
    weighting: str
    metric: str
    norm: str


def whole_number(name: str, value: Any) -> int:
    try:
        if not isinstance(value, bool) and operator.index(value) >= 1:
            return operator.index(value)
    except TypeError:
        pass
    raise UsageError(f"{name} must be a whole number from 1 up, not {value!r}")


def check_choice(name: str, value: Any) -> str:
    if value not in _CHOICES[name]:
        raise UsageError(f"{name} must be one of {', '.join(_CHOICES[name])}, not {value!r}")
    return value


def check_options(options: QueryOptions) -> dict[str, Any]:
    """The choices that were made, once each is known to be valid."""
    unknown = options.keys() - QueryConfig._fields
    if unknown:
        raise UsageError(
            f"there is no option {min(unknown)!r}: use {', '.join(QueryConfig._fields)}"
        )
    return {
        name: whole_number(name, value) if name == "k" else check_choice(name, value)
        for name, value in options.items()
        if value is not None
    }


def default_k(vote: str, texts: int) -> int:
    if vote == "majority":
        return min(15, int(math.sqrt(texts)) | 1)
    return 64 if vote == "ridge" else 30


def resolve(options: QueryOptions, stored: dict[str, Any], texts: int) -> QueryConfig:
    """Complete the choices from an index's stored ones, then from the defaults."""
    chosen = check_options(options)
    # A stored choice lapses with the one that it was made for: k with its vote, vote with metric.
    metric = chosen.get("metric", stored.get("metric", "cosine"))
    if metric != stored.get("metric", "cosine"):
        stored = {"weighting": stored.get("weighting", "class")}
    usual_vote = stored.get("vote", "ridge" if metric == "cosine" else "weighted")
    vote = chosen.get("vote", usual_vote)
    k = chosen.get("k") or (vote == usual_vote and stored.get("k")) or default_k(vote, texts)
    norm = chosen.get("norm", stored.get("norm", "l1" if metric == "manhattan" else "l2"))
    weighting = chosen.get("weighting", stored.get("weighting", "class"))
    if vote == "ridge" and metric != "cosine":
        raise UsageError(f"the ridge vote needs cosine: with {metric}, use weighted or majority")
    k = min(k, max(texts, 1))
    if vote == "ridge" and k > limits.RIDGE_NEIGHBORS:
        raise UsageError(
            f"the ridge vote takes at most {limits.RIDGE_NEIGHBORS:,} neighbours: "
            "lower k, or use the weighted vote"
        )
    return QueryConfig(k, vote, weighting, metric, "l2" if metric == "cosine" else norm)


def parse_size(size: int | str) -> int:
    """Bytes from a number of them, or from text such as `512MB` or `1.5G`."""
    if not isinstance(size, str):
        return whole_number("memory", size)
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])i?)?b?\s*", size.lower())
    if not match:
        raise UsageError(f"cannot read {size!r} as an amount of memory: write it like 512MB or 2GB")
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


@dataclass(frozen=True)
class Budget:
    """How the memory and the threads of a process are shared out."""

    memory: int
    threads: int

    @classmethod
    def of(cls, memory: int | str | None = None, threads: int | None = None) -> "Budget":
        size = parse_size(DEFAULT_MEMORY if memory is None else memory)
        if size < MEMORY_FLOOR:
            raise UsageError(f"memory must be at least {MEMORY_FLOOR // _MB}MB, not {memory}")
        if threads is None:
            cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
            # Each thread holds a batch; past this many, batches get too small to pay.
            threads = min(cores or os.cpu_count() or 1, (size - _INTERPRETER) // (32 * _MB))
        return cls(size, whole_number("threads", threads))

    @property
    def spare(self) -> int:
        """The bytes left for data. A small budget makes more segments to keep track of."""
        return self.memory - _INTERPRETER - max(512 * _MB - self.memory, 0) // 10

    @property
    def read_cache(self) -> int:
        return self.spare * 2 // 5

    @property
    def write_cache(self) -> int:
        return self.spare // 8

    @property
    def segment_postings(self) -> int:
        return min(self.spare // 64, 2**24)

    @property
    def batch_bytes(self) -> int:
        """The text that one thread takes at a time."""
        return min(self.spare // (64 * self.threads), 4 * _MB)

    @property
    def batch_entries(self) -> int:
        """The entries of vectors or term counts that one thread holds at a time."""
        return min(self.spare // (48 * self.threads), 2**25)

    @property
    def held_out_entries(self) -> int:
        """The entries of stored texts that one thread asks about at a time."""
        return max(self.batch_entries // 16, 1)
