"""The memory budget, and the share of it that each kind of work gets.

The interpreter takes a fixed amount, and the rest is `spare`. Two fifths of that are the read
cache. Each thread's batches are sized in entries, of which it gets one for every 48 bytes of its
part of `spare`. An entry takes about 8 bytes, so the largest share, the hits' bags at 2.75 times
that number, comes to under half of `spare` for all threads together.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple, cast

from textknn.common.cores import usable_cores
from textknn.common.errors import UsageError
from textknn.common.settings import whole_number

_MB = 2**20
DEFAULT_MEMORY = "512MB"
MEMORY_FLOOR = 256 * _MB
_INTERPRETER = 185 * _MB  # Python, numpy, numba, the kernels, and what is too small to budget
_THREAD_BUFFERS = 16 * _MB
_MIN_QUERY_COST = 2**19


def parse_size(size: int | str) -> int:
    """A number of bytes, given as a number or as text such as `512MB` or `1.5G`."""
    if not isinstance(size, str):
        return whole_number("memory", size)
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])i?)?b?\s*", size.lower())
    if not match:
        raise UsageError(f"cannot read {size!r} as an amount of memory: write it like 512MB or 2GB")
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


class BagLimits(NamedTuple):
    """The most `memory_cost` that the bags of a batch's hits may have, and those of one query's.

    The second is lower, because each of one query's terms may take a row of the Gram panel.
    """

    batch: int
    query: int

    @classmethod
    def of(cls, entries: int) -> "BagLimits":
        return cls(int(entries * 2.75), max(entries // 2, _MIN_QUERY_COST))


def _share(parts: int) -> int:
    """A property that is one of so many equal parts of a budget's `batch_entries`."""
    return cast(int, property(lambda budget: max(budget.batch_entries // parts, 1)))


@dataclass(frozen=True)
class Budget:
    """The memory and threads that a process may use, and the sizes that follow from them."""

    memory: int
    threads: int

    @classmethod
    def of(cls, memory: int | str | None = None, threads: int | None = None) -> "Budget":
        size = parse_size(DEFAULT_MEMORY if memory is None else memory)
        if size < MEMORY_FLOOR:
            raise UsageError(f"`memory=` must be at least {MEMORY_FLOOR // _MB}MB, not {memory}")
        if threads is None:
            # Each thread holds a batch. With more threads, the batches would be too small.
            threads = min(usable_cores(), (size - _INTERPRETER) // (48 * _MB))
        return cls(size, whole_number("threads", threads))

    @property
    def spare(self) -> int:
        """The bytes left for data.

        A small budget makes more segments, so it sets a little more aside to keep track of them.
        """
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
    def _thread_share(self) -> int:
        """The bytes that one thread's batches are sized from.

        Each thread also has buffers of a fixed size. The sizes below leave room for the buffers of
        two threads, so those of any further threads are subtracted here.
        """
        buffers = _THREAD_BUFFERS * max(self.threads - 2, 0)
        return max(self.spare - buffers, self.spare // 4) // self.threads

    @property
    def batch_bytes(self) -> int:
        """The bytes of text that one thread takes at a time."""
        return min(self._thread_share // 64, 4 * _MB)

    @property
    def batch_entries(self) -> int:
        """The entries of vectors or term counts that one thread holds at a time."""
        return min(self._thread_share // 48, 2**25)

    counted_entries = _share(2)  # The term counts that a writer makes or merges.
    fetched_entries = _share(4)  # Stored texts that are read for one pass, and then dropped.
    scanned_entries = _share(8)  # Stored texts that are held while each is examined.
    held_out_entries = _share(16)  # Stored texts that serve as queries, beside their hits' bags.
    sighted_entries = _share(32)  # The terms of scanned texts whose label counts are looked up.
    label_score_cells = _share(4)  # The table of queries by labels that `fast` fills.
    label_count_cells = _share(8)  # The table of terms by labels that it is filled from.
    sampled_texts = _share(8)  # The texts of an evaluation's sample.

    @property
    def voting_bags(self) -> BagLimits:
        return BagLimits.of(self.batch_entries)

    @property
    def explaining_bags(self) -> BagLimits:
        """Half as much as for a vote, since the explanations are held beside them."""
        return BagLimits.of(self.batch_entries // 2 + 1)

    @property
    def described_hits(self) -> int:
        """The neighbours that one thread turns into objects at a time."""
        return min(self.batch_entries // 200 + 1, 2**14)
