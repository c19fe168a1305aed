"""Finding the passage of a neighbour that made it match, to show in place of its first lines."""

from collections.abc import Sequence

import numpy as np

from textknn.engine.analysis import Analysis
from textknn.engine.analysis.tokenizer import locate
from textknn.engine.records.results import Neighbor
from textknn.engine.search.searcher import Searcher
from textknn.engine.vote.explain import SNIPPET_CHARACTERS

_SEARCHED_CHARACTERS = 50_000  # A passage is looked for in this much of the start of a text.
_MARKED_WORDS = 200
_CONTEXT = 30  # The characters that are shown before the passage's first shared word.

Mark = tuple[int, int, float]


def _marks(text: str, words: list[tuple[str, float]], analysis: Analysis) -> list[Mark]:
    """Where the text has these words, sorted and without overlaps, each with its share."""
    line, share_at = "", []
    for word, share in words[:_MARKED_WORDS]:
        line += word + "\n"
        share_at += [share] * (len(word) + 1)
    shares = {term: share_at[start] for term, start, _ in reversed(locate(line, analysis))}
    marks: list[Mark] = []
    for term, start, end in sorted(locate(text, analysis), key=lambda found: found.start):
        if term in shares and marks and start < marks[-1][1]:
            first, last, share = marks[-1]
            marks[-1] = first, max(last, end), max(share, shares[term])
        elif term in shares:
            marks.append((start, end, shares[term]))
    return marks


def _best_start(text: str, marks: list[Mark]) -> int:
    """Where the window starts whose distinct shared words have the largest total share."""
    best, best_total, last = 0, 0.0, 0
    for first, (start, _, _) in enumerate(marks):
        while last < len(marks) and marks[last][1] <= start + SNIPPET_CHARACTERS - _CONTEXT:
            last += 1
        total = sum({text[a:b].casefold(): share for a, b, share in marks[first:last]}.values())
        if total > best_total + 1e-9:
            best, best_total = start, total
    if best <= _CONTEXT or len(text) <= SNIPPET_CHARACTERS:
        return 0
    return text.find(" ", best - _CONTEXT, best) + 1 or best


def show_passages(searcher: Searcher, neighbors: Sequence[Neighbor]) -> None:
    """Set each explained neighbour's `snippet` to its best-matching passage, and its `marks`."""
    hashes = np.unique(np.array([neighbor.text_hash for neighbor in neighbors], np.uint64))
    stored = searcher.representatives(hashes, _SEARCHED_CHARACTERS)
    for neighbor in neighbors:
        # The text may have been forgotten since the explanation was made.
        found = stored.get(neighbor.text_hash)
        text = found[0].text if found else neighbor.snippet
        marks = _marks(text, neighbor.words or [], searcher.stats.settings.analysis)
        start = _best_start(text, marks)
        end, lead = start + SNIPPET_CHARACTERS, "…" if start else ""
        neighbor.snippet, shift = lead + text[start:end], len(lead) - start
        neighbor.marks = [(a + shift, b + shift, s) for a, b, s in marks if start <= a and b <= end]
