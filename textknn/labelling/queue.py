"""Picks one text at a time, with a small, fixed amount of work after each answer."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import cycle, islice

import numpy as np

from textknn.common.settings import QueryOptions
from textknn.index.base import BaseIndex
from textknn.index.shortlist import Candidate, Shortlist
from textknn.labelling.blinding import BlindIndex
from textknn.labelling.cover import CANDIDATES, FacilityLocation, shortlist_candidates
from textknn.labelling.pool import draw_order, is_reserved, random_due, reserve_order, stats_of

POOL_TEXTS = 100_000  # Of a larger pool, a uniform sample of this size is kept.
_CLASSIFIED = 10_000  # How many texts of the pool each new set of candidates is chosen from.
_RENEWAL = 100  # After this many texts, new candidates are prepared in the background.
# After each answer, this many candidates are classified again: those nearest to the answered text,
# and as many others in rotation.
_REFRESHED = 20


class PickQueue:
    """The texts of a pool that are still to be labelled, in the order that `pick` would choose.

    Attributes:
        texts: The pool's distinct new texts, on disk.
    """

    def __init__(self, index: BaseIndex, pool: Iterable[Candidate], options: QueryOptions) -> None:
        self._blind, self._options = BlindIndex(index), options
        self.texts = Shortlist(POOL_TEXTS)
        for candidate in pool:
            self.texts.offer(draw_order(candidate.text_hash), candidate)
        hashes = self.texts.ranked_keys()
        self._reserved = sorted(filter(is_reserved, hashes), key=reserve_order(index))
        others = [each for each in hashes if not is_reserved(each)]
        self._others, self._other_count = cycle(others), len(others)
        self._done: set[int] = set()
        self._background = ThreadPoolExecutor(1, "textknn-candidates")
        self._renewal: Future[FacilityLocation | None] | None = None
        self._since_renewal = self._rotation = 0
        self._cover = self._new_cover(self._next_part())

    def close(self) -> None:
        self._background.shutdown(cancel_futures=True)
        self.texts.close()

    def __len__(self) -> int:
        return len(self.texts) - len(self._done)

    def __contains__(self, text_hash: int) -> bool:
        return text_hash in self.texts and text_hash not in self._done

    def remaining(self) -> Iterator[Candidate]:
        return (self.texts[each] for each in self.texts.ranked_keys() if each not in self._done)

    def next_random(self) -> int | None:
        """The text that the next random pick would be, if any is left."""
        return next((each for each in self._reserved if each not in self._done), None)

    def _next_part(self) -> list[int]:
        """The next texts of the pool, in rotation, that may be picked for being hard."""
        one_turn = islice(self._others, self._other_count)
        return list(islice((each for each in one_turn if each not in self._done), _CLASSIFIED))

    def _new_cover(self, hashes: list[int]) -> FacilityLocation | None:
        if not hashes:
            return None
        with Shortlist(CANDIDATES) as shortlist:
            part = map(self.texts.__getitem__, hashes)
            shortlist_candidates(self._blind, part, shortlist, self._options)
            return FacilityLocation(
                self._blind, (each.document.text for each in shortlist), self._options
            )

    def _best_candidate(self) -> int | None:
        """The best hard pick. It waits for new candidates only if the present ones are used up."""
        is_used_up = self._cover is None or not self._cover.is_open.any()
        if self._renewal is None and (is_used_up or self._since_renewal >= _RENEWAL):
            self._renewal = self._background.submit(self._new_cover, self._next_part())
        if self._renewal is not None and (is_used_up or self._renewal.done()):
            renewal, self._renewal = self._renewal, None
            self._since_renewal = 0
            self._cover = renewal.result()
            if self._cover is None:
                return None
            for row, text_hash in enumerate(self._cover.hashes.tolist()):
                if text_hash in self._done:
                    self._cover.mark_labelled(row)
            return self._best_candidate()
        assert self._cover is not None
        return int(self._cover.hashes[self._cover.best()])

    def choose(self, only_random: bool = False) -> tuple[int, str] | None:
        """The hash of the text to label next, and how it was picked. None if the pool is done.

        With `only_random`, hard picks come only once the random reserve is used up.
        """
        random = self.next_random()
        is_due = random is not None and (only_random or random_due(stats_of(self._blind.index), 1))
        if not is_due and (hard := self._best_candidate()) is not None:
            return hard, "hard"
        return None if random is None else (random, "random")

    def remove(self, text_hash: int) -> None:
        """Take out a text that was labelled or skipped. Texts like it are then picked later."""
        self._done.add(text_hash)
        self._since_renewal += 1
        if self._cover and (row := self._cover.row_of(text_hash)) is not None:
            self._cover.mark_labelled(row)

    def restore(self, text_hash: int) -> None:
        """Put a text back, after its answer or skip was undone."""
        self._done.discard(text_hash)
        if self._cover and (row := self._cover.row_of(text_hash)) is not None:
            self._cover.is_open[row] = True

    def refresh(self, text_hash: int) -> None:
        """Update some candidates, after the index has gained or lost this text."""
        if self._cover and not is_reserved(text_hash):
            rows = (self._rotation + np.arange(_REFRESHED)) % len(self._cover.hashes)
            self._rotation += _REFRESHED
            if (row := self._cover.row_of(text_hash)) is not None:
                rows = np.append(rows, self._cover.nearest(row, _REFRESHED))
            self._cover.refresh(np.unique(rows))
