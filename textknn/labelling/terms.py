"""`keywords`: the words that mark each label, and the measure that `discover` shares."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import rel_entr

from textknn.common.errors import InputError, UsageError
from textknn.common.iterables import require_iterable
from textknn.common.settings import whole_number
from textknn.common.unicode import without_surrogates
from textknn.engine.analysis import Analysis
from textknn.engine.analysis.tokenizer import first_occurrences
from textknn.engine.kernels.csr import spans
from textknn.engine.kernels.hashtable import factorize, positions_in
from textknn.engine.kernels.rows import stack_rows, take_rows
from textknn.engine.records.labels import as_text, label_key
from textknn.engine.records.stats import IndexStats
from textknn.engine.records.tabular import ResultList
from textknn.engine.records.vectors import TEXT_COUNT, VectorBatch
from textknn.engine.search.searcher import Searcher
from textknn.evaluation.batches import require_index
from textknn.index.base import BaseIndex
from textknn.labelling.pool import draw_order

# Terms are taken from about this many texts of each label, and then scored on all of its texts.
# A term that is in 2% of them is missed once in 400 times.
_TEXTS_PER_LABEL = 300
_SPELLINGS = 5  # How many texts are consulted on how a word is written.
_FRAGMENTS_PER_WORD = 12  # The `chars` analyser makes about this many terms of a long word.
_TEXTS_AT_A_TIME = 16
_BEFORE_APOSTROPHE = re.compile(r"\w+['’]\Z")
_AFTER_APOSTROPHE = re.compile(r"['’]\w+")


def marking_scores(inside: Any, group_size: Any, overall: Any, total_size: int) -> np.ndarray:
    """How strongly terms mark a group: Dunning's log-likelihood ratio, or 0 if they avoid it.

    Args:
        inside: How many of the group's texts hold each term.
        overall: How many of all the texts hold it, the group's included.
    """
    share = overall / total_size
    score = sum(
        rel_entr(held, size * share) + rel_entr(size - held, size * (1 - share))
        for held, size in ((inside, group_size), (overall - inside, total_size - group_size))
    )
    return np.where(inside * total_size > overall * group_size, score, 0)


def terms_wanted(words: int, analysis: Analysis) -> int:
    """How many of the best terms it takes to find this many whole words among them."""
    return words * (_FRAGMENTS_PER_WORD if analysis.analyzer == "chars" else 2)


def spellings(text: str, terms: np.ndarray, analysis: Analysis) -> Iterator[tuple[int, str]]:
    """How a text first writes each of these terms. Fragments of words are left out."""
    whole = analysis._replace(analyzer="words") if analysis.analyzer == "chars" else analysis
    bags, (_, starts, ends) = first_occurrences([without_surrogates(text).encode()], whole)
    wanted = np.isin(bags.terms, terms)  # A lone text's entries are in the order of its terms.
    found = (column[wanted].tolist() for column in (bags.terms, starts, ends))
    for term, start, end in zip(*found, strict=True):
        # The analyser splits "isn't" in two, and neither part is a word that anyone wrote.
        before = _BEFORE_APOSTROPHE.search(text, max(start - 20, 0), start)
        after = _AFTER_APOSTROPHE.match(text, end)
        written = text[before.start() if before else start : after.end() if after else end]
        yield term, " ".join(written.split())


def commonest(seen: Counter[str]) -> str:
    """The usual spelling. In a tie, lower case wins, since a capital may only start a sentence."""
    return max(seen, key=lambda spelling: (seen[spelling], spelling))


class Keyword(NamedTuple):
    """A word, with the share of the label's texts that hold it, and the share of all others."""

    word: str
    share: float
    share_elsewhere: float


class LabelKeywords(NamedTuple):
    """A label, its number of distinct texts, and the words that mark it, strongest first."""

    label: str
    texts: int
    keywords: list[Keyword]

    @property
    def words(self) -> list[str]:
        """The keywords without their shares."""
        return [keyword.word for keyword in self.keywords]

    def __repr__(self) -> str:
        return f"LabelKeywords(label={self.label!r}, texts={self.texts}, words={self.words[:10]})"

    def record(self) -> dict[str, Any]:
        """The keywords as a dict for JSON. The three lists run in parallel."""
        return {
            "label": self.label,
            "texts": self.texts,
            "keywords": self.words,
            "shares": [keyword.share for keyword in self.keywords],
            "shares_elsewhere": [keyword.share_elsewhere for keyword in self.keywords],
        }


class _Sightings(NamedTuple):
    """Each row is a term that was seen in one text of a label, with its counts in the index."""

    labels: np.ndarray
    terms: np.ndarray
    hashes: np.ndarray
    inside: np.ndarray
    overall: np.ndarray

    def best(self, stats: IndexStats, count: int) -> "_Sightings":
        """Each label's best terms, in order, each with a few texts that hold it."""
        scores = marking_scores(self.inside, stats.sizes[self.labels], self.overall, stats.texts)
        order = np.lexsort((self.hashes, self.terms, -scores, self.labels))
        rows = take_rows(self, order[scores[order] > 0])
        positions = np.arange(len(rows.labels))
        starts_label = np.diff(rows.labels.astype(np.int64), prepend=-1) != 0
        starts_term = starts_label | (rows.terms != np.roll(rows.terms, 1))
        terms_seen = np.cumsum(starts_term)
        term_ranks = terms_seen - np.maximum.accumulate(terms_seen * starts_label)
        text_ranks = positions - np.maximum.accumulate(positions * starts_term)
        return take_rows(rows, (term_ranks < count) & (text_ranks < _SPELLINGS))


def _sightings(searcher: Searcher, batch: VectorBatch, rates: np.ndarray) -> Iterator[_Sightings]:
    """The terms of a sample of the batch. `rates` is the share of each label's texts to take."""
    rows, labels = batch.targets.entry_rows, batch.targets.columns
    is_drawn = draw_order(batch.hashes[rows]) < rates[labels]
    rows, labels = rows[is_drawn], labels[is_drawn]
    for start, end in spans(batch.bags.counts.lengths[rows], searcher.budget.sighted_entries):
        terms, counts = batch.bags.take(rows[start:end])
        held = searcher.term_counts(terms)
        keys = held.entry_rows.astype(np.uint64) << np.uint64(32) | held.columns
        own_keys = counts.columns.astype(np.uint64) << np.uint64(32)
        texts = start + counts.entry_rows
        inside, overall = (
            np.append(held.values, 0)[positions_in(keys, own_keys | column)]
            for column in (labels[texts], np.uint64(TEXT_COUNT))
        )
        yield _Sightings(
            labels[texts], terms[counts.columns], batch.hashes[rows[texts]], inside, overall
        )


def _spell(searcher: Searcher, best: _Sightings) -> dict[tuple[int, int], Counter[str]]:
    """For each label and term, the ways in which its texts write it."""
    seen: dict[tuple[int, int], Counter[str]] = defaultdict(Counter)
    hashes, texts = factorize(best.hashes)
    rows_of = np.split(np.argsort(texts), np.cumsum(np.bincount(texts)))
    for start in range(0, len(hashes), _TEXTS_AT_A_TIME):
        some = hashes[start : start + _TEXTS_AT_A_TIME]
        stored = searcher.representatives(some, None)
        for text_hash, rows in zip(some.tolist(), rows_of[start : start + len(some)], strict=True):
            text, terms = stored[text_hash][0].text, best.terms[rows]
            written = dict(spellings(text, terms, searcher.stats.settings.analysis))
            for label, term in zip(best.labels[rows].tolist(), terms.tolist(), strict=True):
                if term in written:
                    seen[label, term][written[term]] += 1
    return seen


def _label_numbers(stats: IndexStats, labels: Iterable[Any] | None) -> Sequence[int]:
    if labels is None:
        return sorted(stats.labels, key=lambda n: (-stats.labels[n].texts, stats.labels[n].name))
    numbers = {label_key(label.name): number for number, label in stats.labels.items()}
    names = list(map(as_text, require_iterable("labels", labels)))
    for name in names:
        if label_key(name) not in numbers:
            raise InputError(f"the index has no label {name!r}: `textknn info` lists its labels")
    return list(dict.fromkeys(numbers[label_key(name)] for name in names))


def _check_index(stats: IndexStats) -> None:
    if stats.settings.regression:
        raise UsageError("a regression index has no labels to find keywords for")
    if not stats.settings.keep_text:
        raise InputError(
            "this index was built with `keep_text=False`, so it knows its words only as hashes: "
            "index the sources again without that option to see keywords"
        )
    if len(stats.labels) < 2:
        raise InputError("keywords tell labels apart: index documents of two or more labels")


def keywords(
    index: BaseIndex,
    labels: Iterable[Any] | None = None,
    top: int = 10,
    *,
    progress: Callable[[int], object] | None = None,
) -> ResultList[LabelKeywords]:
    """The words that mark each label, spelled as its texts write them.

    A word that has nothing to do with the label, such as a name from a signature, is a leak: the
    index leans on it, and will do worse on texts that lack it.

    Args:
        index: It must keep its texts.
        labels: By default all of them, the largest first.
        top: The most words for each label.
        progress: Called with the size of each batch of texts as it is scanned.
    """
    require_index(index)
    top = whole_number("top", top)
    with index._runtime.snapshot() as searcher:
        stats = searcher.stats
        _check_index(stats)
        numbers = _label_numbers(stats, labels)
        rates = np.zeros(len(stats.sizes))
        rates[numbers] = _TEXTS_PER_LABEL / stats.sizes[numbers]
        wanted = terms_wanted(top, stats.settings.analysis)
        kinds = np.uint32, np.uint64, np.uint64, np.int64, np.int64
        found = [_Sightings(*(np.empty(0, kind) for kind in kinds))]
        for batch in searcher.scan(searcher.budget.scanned_entries):
            for sightings in _sightings(searcher, batch, rates):
                found.append(sightings.best(stats, wanted))
                # Merging only when the new rows outnumber the old keeps the work linear.
                if sum(len(part.labels) for part in found[1:]) > len(found[0].labels):
                    found = [stack_rows(found).best(stats, wanted)]
            if progress:
                progress(len(batch.hashes))
        best = stack_rows(found).best(stats, wanted)
        seen = _spell(searcher, best)

    words: dict[int, dict[str, Keyword]] = {number: {} for number in numbers}
    columns = best.labels, best.terms, best.inside, best.overall
    for label, term, inside, overall in zip(*(column.tolist() for column in columns), strict=True):
        if (label, term) in seen and len(words[label]) < top:
            word = commonest(seen[label, term])
            size = stats.labels[label].texts
            shares = inside / size, (overall - inside) / (stats.texts - size)
            words[label].setdefault(word, Keyword(word, *shares))
    by_label = (
        LabelKeywords(stats.labels[n].name, stats.labels[n].texts, [*words[n].values()])
        for n in numbers
    )
    return ResultList(by_label, "label", "texts", "words")
