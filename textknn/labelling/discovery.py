"""`discover`: the kinds of text that an index has no label for, and the labels that have shifted.

A text's fit is its best label's total vote. The texts that fit worse than most of the index's own
are clustered. Both that limit and the labels' expected shares come from classifying typical stored
texts by leave-one-out, so the index's usual mistakes do not look like a change.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple, Unpack

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from scipy.special import bdtr
from xxhash import xxh3_64_intdigest

from textknn.common.errors import InputError, UsageError
from textknn.common.settings import QueryOptions, Stage, check_options, whole_number
from textknn.engine.analysis.bags import Bags
from textknn.engine.records.document import Document
from textknn.engine.records.labels import EMPTY_SET
from textknn.engine.records.stats import MIN_RANDOM_PICKS
from textknn.engine.records.tabular import Cells, Tabular, short_repr
from textknn.engine.search.fetching import fetch_in_batches
from textknn.engine.vote.held_out import LabelledBatch
from textknn.engine.vote.predict import predict
from textknn.evaluation.batches import LabelledTexts
from textknn.index.base import BaseIndex
from textknn.index.shortlist import Shortlist
from textknn.labelling.pool import draw_order, name_of, read_pool
from textknn.labelling.terms import commonest, marking_scores, spellings, terms_wanted
from textknn.labelling.vectors import COMPARED_CHARACTERS, ROWS_AT_A_TIME, TextVectors

SAMPLE = 20_000  # The most documents of a pool that are examined.
_GROUPED = 3_000  # The most distinct texts that are clustered. That takes about 110 MB.
_BASELINE = 6_000  # The most stored texts that the pool is compared with.
_POOR_FIT = 0.05  # A fit is poor if only this share of the typical stored texts fit as badly.
_WORST = 0.15  # With too few of those to compare with, this share of the pool is grouped.
_TIGHTNESS = 0.6  # Where `_clusters` cuts the tree, from 0 (loose groups) to 1 (tight ones).
_MIN_GROUP = 3
_TESTED = 30  # The largest groups are tested against chance,
_COMPARED = 3_000  # by this many of the pool's texts,
_AROUND = (10, 30)  # among so many of those and of the stored ones that are nearest.
_KEYWORDS = 6
_EXAMPLES = 12
_FALSE_ALARMS = 0.05  # The chance that any label is reported as shifted when none has.
# That is also about the chance that a group is reported when the pool has no new kind of text.


class Group(NamedTuple):
    """Similar documents that fit no label well.

    Attributes:
        size: How many of the examined documents it has.
        ids: Their ids, or their places if they have none, the most typical first.
        examples: Some of them with distinct texts, in that order.
        nearest_label: The label that most of them are given now.
    """

    size: int
    keywords: list[str]
    ids: list[str]
    examples: list[Document]
    nearest_label: str | None

    def __repr__(self) -> str:
        return short_repr(self)

    def record(self) -> dict[str, Any]:
        """The group as a dict for JSON."""
        texts = [document.text[:COMPARED_CHARACTERS] for document in self.examples]
        return self._asdict() | {"examples": texts}


class Shift(NamedTuple):
    """A label whose share of the distinct texts differs from its usual one by more than noise."""

    label: str
    usual_share: float
    share: float


@dataclass(repr=False)
class Discovery(Tabular):
    """What `discover` found.

    Attributes:
        documents: The pool's documents whose text is neither blank nor in the index.
        examined: How many of them were examined: all, or a uniform sample of a large pool.
        poor_share: The share of their distinct texts that fit no label well.
        usual_poor_share: The share of poor fits among the index's typical texts. It is None if
            there are too few of those to compare with, and then no shifts are reported.
        groups: The largest first. Only those that chance does not explain, if that can be told.
        shifts: The largest change first.
    """

    documents: int
    examined: int
    poor_share: float
    usual_poor_share: float | None
    groups: list[Group]
    shifts: list[Shift]

    def _facts(self) -> dict[str, Any]:
        shifts = {label: f"from {usual:.1%} to {now:.1%}" for label, usual, now in self.shifts}
        return super()._facts() | {"shifts": shifts or "none"}

    def _cells(self) -> Cells:
        rows = (
            (g.size, g.keywords, g.nearest_label, g.examples[0].text, g.ids) for g in self.groups
        )
        return ("size", "keywords", "nearest_label", "example", "ids"), rows

    def records(self) -> list[dict[str, Any]]:
        """A dict for each group, for JSON Lines. The first also has the other attributes.

        If there are shifts but no groups, an empty group carries them.
        """
        groups = self.groups or [Group(0, [], [], [], None)] * bool(self.shifts)
        records = [group.record() for group in groups]
        if records:
            records[0] |= {name: value for name, value in vars(self).items() if name != "groups"}
            records[0]["shifts"] = [shift._asdict() for shift in self.shifts]
        return records


class _Fits(NamedTuple):
    """For each of some texts, its best label and that label's total vote."""

    labels: list[str | None]
    totals: np.ndarray
    hashes: np.ndarray | None = None  # Only stored texts have them here.


def _usual_fits(index: BaseIndex, options: QueryOptions) -> _Fits | None:
    """The fits of typical stored texts, by leave-one-out. None if there are too few."""
    with index._runtime.snapshot() as searcher:
        config = searcher.stats.config(options)
        texts = LabelledTexts(index, searcher, count=_BASELINE)
        if not texts.sample or len(texts.sample) < MIN_RANDOM_PICKS:
            return None

        def classify(batch: LabelledBatch) -> tuple[np.ndarray, np.ndarray]:
            (found,) = predict(searcher, batch.queries, [config])
            winners, votes = found.tally.winners, found.tally.votes
            totals = np.where(winners > 0, -np.inf, 0)  # A weighted winner may not have the most.
            np.maximum.at(totals, votes.entry_rows, votes.values)
            return winners, totals

        winners, totals = map(np.concatenate, zip(*texts.map(classify, config.k), strict=True))
        labels = [searcher.stats.names[number] for number in winners.tolist()]
        return _Fits(labels, totals, texts.sample.hashes)


def _pool_fits(index: BaseIndex, texts: Iterable[str], options: QueryOptions) -> _Fits:
    labels, totals = [], []
    for answer in index.classify_many(texts, **options | {"min_confidence": 0}):
        labels.append(EMPTY_SET if answer.is_empty else answer.label)
        totals.append(max(answer.scores.values(), default=0.0))
    return _Fits(labels, np.array(totals))


def _shifts(usual: Sequence[str | None], now: Sequence[str | None]) -> list[Shift]:
    """An exact binomial test of each label's two counts, with the Bonferroni correction."""
    before, after = Counter(usual), Counter(now)
    labels = sorted(filter(None, before | after))
    chance = len(now) / (len(now) + len(usual))
    shifts = []
    for label in labels:
        total = before[label] + after[label]
        tail = min(bdtr(after[label], total, chance), bdtr(before[label], total, 1 - chance))
        if 2 * tail * len(labels) < _FALSE_ALARMS:
            shifts.append(Shift(label, before[label] / len(usual), after[label] / len(now)))
    return sorted(shifts, key=lambda shift: -abs(shift.share - shift.usual_share))


def _least_similarity(similarities: np.ndarray) -> float:
    """How similar the texts of a group must be, on average.

    What counts as similar depends on the texts' length and on the model. So the tree is cut
    between the similarity of two arbitrary texts and that of a text and its nearest neighbour.
    """
    arbitrary, nearest = similarities.mean(), np.median(similarities.max(axis=1))
    return max(arbitrary + _TIGHTNESS * (nearest - arbitrary), 0.01)


def _clusters(similarities: np.ndarray, least: float) -> Iterator[np.ndarray]:
    """Average-link clusters, each with its most central member first."""
    if len(similarities) < 2:
        yield np.zeros(1, np.int64)
        return
    distances = np.maximum(1 - squareform(similarities, checks=False), 0)
    numbers = fcluster(linkage(distances, "average"), 1 - least, "distance")
    for rows in np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[1:-1]):
        yield rows[np.argsort(-similarities[np.ix_(rows, rows)].sum(axis=1), kind="stable")]


class _Sample:
    """A uniform sample of a pool's documents, kept on disk, arranged by distinct text."""

    def __init__(self, shortlist: Shortlist) -> None:
        self._shortlist = shortlist
        copies = defaultdict(list)
        for key in shortlist.ranked_keys():
            copies[shortlist[key].text_hash].append(key)
        self.copies: list[list[int]] = [copies[each] for each in sorted(copies, key=draw_order)]

    def documents(self, text: int) -> list[Document]:
        found = [self._shortlist[key].document._replace(text="") for key in self.copies[text]]
        return sorted(found, key=lambda document: (document.file or "", document.row or 0))

    def example(self, text: int) -> Document:
        return self._shortlist[self.copies[text][0]].document

    def texts(self, rows: Iterable[int]) -> Iterator[str]:
        return (self.example(row).text for row in rows)


def _group_keywords(
    vectors: TextVectors, rows: np.ndarray, texts: Iterable[str], total: int
) -> list[str]:
    """The words that tell some rows of `vectors` from the rest of the `total` sampled texts."""
    terms, counts = vectors.bags
    inside = np.bincount(counts.take(rows).columns, minlength=len(terms))
    scores = marking_scores(inside, len(rows), vectors.frequencies, total)
    # If the group is the whole sample, nothing tells it apart, and its commonest words serve.
    best = terms[np.lexsort((terms, -inside, -scores))[: terms_wanted(_KEYWORDS, vectors.analysis)]]
    seen: dict[int, Counter[str]] = {term: Counter() for term in best.tolist()}
    for text in texts:
        for term, spelling in spellings(text[:COMPARED_CHARACTERS], best, vectors.analysis):
            seen[term][spelling] += 1
    return [*dict.fromkeys(commonest(ways) for ways in seen.values() if ways)][:_KEYWORDS]


def _by_chance(in_pool: Any, stored: Any, chance: float) -> Any:
    """How likely so many of some texts are to be the pool's, if each is with this chance."""
    return bdtr(stored, in_pool + stored, 1 - chance)


def _nearness(
    vectors: TextVectors, clusters: list[np.ndarray], parts: Iterable[tuple[Bags, np.ndarray]]
) -> np.ndarray:
    """The mean similarity of some bags and embeddings, by row, to each cluster, by column."""
    found = (vectors.similarities_to(*part) for part in parts)
    return np.vstack([np.stack([some[:, c].mean(axis=1) for c in clusters], 1) for some in found])


def _is_new(
    index: BaseIndex,
    sample: _Sample,
    vectors: TextVectors,
    clusters: list[np.ndarray],
    least: float,
    poor: np.ndarray,
    usual: _Fits,
    options: QueryOptions,
) -> np.ndarray:
    """For each cluster of the `poor` texts, whether it is more than chance.

    In an ordinary pool, a few poor fits happen to be alike too. But the texts around them are then
    the pool's no more often than the stored ones, whereas a new kind fills its whole region.
    """
    assert usual.hashes is not None
    count = min(len(sample.copies), _COMPARED)
    spans = np.array_split(np.arange(count), -(-count // ROWS_AT_A_TIME))
    others = (TextVectors(index, sample.texts(rows), options) for rows in spans)
    in_pool = _nearness(vectors, clusters, ((each.bags, each.embeddings) for each in others))
    with index._runtime.snapshot() as searcher:
        parts = (
            (part.bags, part.embeddings)
            for hashes in np.array_split(usual.hashes, -(-len(usual.hashes) // ROWS_AT_A_TIME))
            for part in fetch_in_batches(searcher, hashes, searcher.budget.held_out_entries)
        )
        stored = _nearness(vectors, clusters, parts)
    is_new, is_poor = [], usual.totals <= np.quantile(usual.totals, _POOR_FIT)
    for column, rows in enumerate(clusters):
        members, own, theirs = poor[rows], in_pool[:, column], stored[:, column]
        # A cluster's own texts were chosen for being alike, so they must not vouch for it.
        around = np.delete(own, members[members < count])
        nearness = np.concatenate((theirs, around))
        nearest = np.argsort(-nearness, kind="stable")[: min(max(_AROUND), (nearness > 0).sum())]
        from_pool = [(nearest[:size] >= len(theirs)).sum() for size in _AROUND]
        from_index = np.minimum(_AROUND, len(nearest)) - from_pool
        chances = _by_chance(np.array(from_pool), from_index, len(around) / len(nearness))
        is_filled = chances.min() * len(_AROUND) * len(clusters) < _FALSE_ALARMS
        # A cluster that holds its whole kind has nothing around it, so its size must tell.
        size = sum(len(sample.copies[member]) for member in members)
        alike = int(((theirs >= least) & is_poor).sum())
        chance = len(sample.copies) / (len(sample.copies) + len(theirs))
        is_new.append(is_filled or _by_chance(size, alike, chance) * len(poor) < _FALSE_ALARMS)
    return np.array(is_new)


def _groups(
    index: BaseIndex,
    sample: _Sample,
    poor: np.ndarray,
    labels: list[str | None],
    usual: _Fits | None,
    top: int,
    options: QueryOptions,
) -> list[Group]:
    if not len(poor):
        return []
    copies = np.array(list(map(len, sample.copies)))
    # If there are too many, those with the most copies are kept. Ties stay in their random order.
    poor = poor[np.argsort(-copies[poor], kind="stable")[:_GROUPED]]
    # With the IDF of the poor fits alone, a large new topic's own words would count for little.
    others = np.setdiff1d(np.arange(len(copies)), poor)
    vectors = TextVectors(index, sample.texts(poor), options, sample.texts(others))
    similarities = vectors.similarities()
    np.fill_diagonal(similarities, 0)
    least = _least_similarity(similarities)
    clusters = sorted(_clusters(similarities, least), key=lambda rows: -copies[poor[rows]].sum())
    clusters = [rows for rows in clusters if copies[poor[rows]].sum() >= _MIN_GROUP]
    if usual and (clusters := clusters[: max(top, _TESTED)]):
        is_new = _is_new(index, sample, vectors, clusters, least, poor, usual, options)
        clusters = list(compress(clusters, is_new))
    groups = []
    for rows in clusters[:top]:
        members = poor[rows]
        ids = [name_of(document) for member in members for document in sample.documents(member)]
        words = _group_keywords(vectors, rows, sample.texts(members), len(copies))
        examples = list(map(sample.example, members[:_EXAMPLES]))
        nearest, _ = Counter(labels[member] for member in members).most_common(1)[0]
        groups.append(Group(len(ids), words, ids, examples, nearest))
    return groups


def discover(
    index: BaseIndex,
    pool: Iterable[Document | str],
    top: int = 10,
    *,
    progress: Callable[[int], object] | None = None,
    **options: Unpack[QueryOptions],
) -> Discovery:
    """Group the documents that fit no label well, and find the labels that have grown or shrunk.

    Args:
        index: It is only read. Its embedding model is used, if it has one.
        pool: Texts or documents, such as `read(..., labelled=False)`. It is read once. Of more
            than 20,000 documents, a uniform sample of that size is examined.
        top: The most groups to return.
        progress: Called with the number of documents as they are read.
        **options: See `QueryOptions`.
    """
    top = whole_number("top", top)
    check_options(options, Stage.WINNER)
    candidates = read_pool(index, pool, progress)
    if index._runtime.stats.settings.regression:
        raise UsageError("a regression index has no labels for a text to fit")
    if not index._runtime.stats.texts:
        raise InputError("the index is empty, so no text fits it: start with `textknn pick`")
    with Shortlist(SAMPLE) as shortlist:
        documents = 0
        for documents, candidate in enumerate(candidates, 1):
            # Rows are drawn, not distinct texts, since a flood of one text is worth discovering.
            key = xxh3_64_intdigest(documents.to_bytes(8), candidate.text_hash)
            shortlist.offer(key, candidate, key)
        sample = _Sample(shortlist)
        if not documents:
            return Discovery(0, 0, 0, None, [], [])
        fits = _pool_fits(index, sample.texts(range(len(sample.copies))), options)
        usual = _usual_fits(index, options)
        limit = np.quantile(usual.totals, _POOR_FIT) if usual else np.quantile(fits.totals, _WORST)
        poor = np.flatnonzero(fits.totals <= limit)
        return Discovery(
            documents=documents,
            examined=len(shortlist),
            poor_share=len(poor) / len(sample.copies),
            usual_poor_share=float(np.mean(usual.totals <= limit)) if usual else None,
            groups=_groups(index, sample, poor, fits.labels, usual, top, options),
            shifts=_shifts(usual.labels, fits.labels) if usual else [],
        )
