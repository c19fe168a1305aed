"""Keeping the best k: by falling score, then by rising key."""

import numpy as np

from textknn.compiled.jit import inlined
from textknn.compiled.pieces import fill

SHORTLIST = 256  # the most new entries at a time


@inlined
def _beats(score: float, key: np.uint64, other_score: float, other_key: np.uint64) -> np.bool_:
    return (score > other_score) | ((score == other_score) & (key < other_key))


@inlined
def merge_best(
    scores: np.ndarray,
    keys: np.ndarray,
    held: int,
    new_scores: np.ndarray,
    new_keys: np.ndarray,
    places: np.ndarray,
) -> int:
    """Merge new entries into the first `held`, which are in order. Gives how many there are now.

    Each entry's place is counted, which vectorises and has no branch to mispredict.
    """
    if not len(new_scores):
        return held
    fill(places, 0, held, 0)
    for new, score in enumerate(new_scores):
        key, rank = new_keys[new], held
        for old in range(held):
            ahead = _beats(score, key, scores[old], keys[old])
            places[old] += ahead
            rank -= ahead
        for other in range(len(new_scores)):
            rank += _beats(new_scores[other], new_keys[other], score, key)
        places[np.uint64(held + new)] = rank
    for back in range(held):
        last = np.uint64(held - 1 - back)
        if not places[last]:
            break
        place = last + np.uint64(places[last])
        if place < len(scores):
            scores[place], keys[place] = scores[last], keys[last]
    for new, score in enumerate(new_scores):
        place = np.uint64(places[np.uint64(held + new)])
        if place < len(scores):
            scores[place], keys[place] = score, new_keys[new]
    return min(held + len(new_scores), len(scores))
