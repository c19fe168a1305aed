"""The labels that the term counts favour, and fitting how far those can be trusted.

`fast=True` settles a query without a search if its best label leads by enough. The features'
weights and that margin are fitted on the same held-out texts as the confidence.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from textknn.common.settings import QueryConfig
from textknn.engine.kernels.csr import Csr
from textknn.engine.kernels.rows import stack_rows, take_rows
from textknn.engine.records.stats import IndexStats
from textknn.engine.search.label_scores import FeatureWeights, best_labels, label_scores
from textknn.engine.search.queries import TokenizedQueries, WeightedQueries, weight_queries
from textknn.engine.search.searcher import Searcher
from textknn.engine.vote.confidence import Calibration
from textknn.engine.vote.held_out import LabelledBatch
from textknn.engine.vote.tally import Tally

# Against the vote, settling may lose this share of the sample, with some standard errors to spare.
_ALLOWED_LOSS = 0.0125
_STANDARD_ERRORS = 1.5
MIN_SAMPLE = 200  # A smaller sample could hardly show so small a loss.
LISTED = 8  # A settled answer has the probabilities of this many labels.
ROUTED_LABELS = 6
# A smaller index has too few segments to skip. It is its texts that are counted, and not its
# segments, so that no answer depends on how it is laid out.
ROUTED_TEXTS = 250_000
LOG_ODDS_SCALE = 1 / Calibration().sharpness  # With it, the default fit leaves log odds alone.
_NEVER = 1e9  # No label leads by this margin.
_CANDIDATES = 16  # The weights are fitted to choose among this many labels for each text.
_FEWEST_RARE, _MOST_RARE = 2, 0.75
_NEWTON_STEPS = 20
_CONVERGED = 0.01  # A step that would lower the loss by about half of this is not worth taking.
_FEATURES = [FeatureWeights(*row) for row in np.eye(4).tolist()]


def can_settle(stats: IndexStats, config: QueryConfig) -> bool:
    """The term counts can say which one label is best, but not how many apply, nor a value."""
    has_one_label = len(stats.labels) > 1 and not (stats.multi_label or stats.settings.regression)
    return has_one_label and config.metric == "cosine"


def can_route(stats: IndexStats) -> bool:
    """Embeddings find neighbours that share no term, about whose labels the counts say nothing."""
    is_large = stats.texts >= ROUTED_TEXTS and len(stats.labels) >= 2 * ROUTED_LABELS
    return is_large and not stats.settings.embedding_model


class Ranking(NamedTuple):
    """Each query's best labels by the term counts, best first. The arrays have a row for each."""

    labels: np.ndarray
    scores: np.ndarray  # They are in units of log odds.

    @property
    def margins(self) -> np.ndarray:
        return self.scores[:, 0] - self.scores[:, 1]

    def least_clear(self, margin: float) -> np.ndarray:
        """The rows that a margin leaves unsettled, or the closest ones if those are few."""
        count = max(int(np.count_nonzero(self.margins < margin)), MIN_SAMPLE)
        return np.sort(np.argsort(self.margins.round(4), kind="stable")[:count])

    def tally(self) -> Tally:
        """The scores as votes. The labels that are left out count like the last one."""
        count, width = self.labels.shape
        leads = (self.scores - self.scores[:, -1:]).ravel()
        votes = Csr(np.arange(count + 1) * width, self.labels.flatten(), leads)
        scale, no = np.full(count, LOG_ODDS_SCALE), np.zeros(count, np.bool_)
        return Tally(votes, votes, self.labels[:, 0].astype(np.int64), self.margins, scale, no, no)


class Shortcut(NamedTuple):
    """What `fast` needs to have fitted."""

    mix: FeatureWeights
    margin: float  # A query whose best label leads by this much is settled.
    confidence: Calibration

    @classmethod
    def of(cls, numbers: Sequence[float] | None) -> "Shortcut | None":
        """The shortcut with the numbers that `fit_shortcuts` gave, if it gave any."""
        if not numbers:
            return None
        at = len(FeatureWeights._fields)
        return cls(FeatureWeights(*numbers[:at]), numbers[at], Calibration(*numbers[at + 1 :]))


def _by_rare_terms(vectors: Csr, rare_labels: np.ndarray) -> np.ndarray:
    """For each query, the label that most of its rare terms have, or else 0.

    It is then likely a near-copy of a text with that label, such as one that a person has
    corrected. That text would win the vote, but it moves the term counts too little.
    """
    labels = rare_labels.take(vectors.columns)
    entries = np.flatnonzero(labels)
    rows = vectors.offsets.searchsorted(entries, "right") - 1
    pairs, counts = np.unique(rows << 32 | labels[entries], return_counts=True)
    row, label = pairs >> 32, pairs & 0xFFFFFFFF
    is_most = (counts >= _FEWEST_RARE) & (counts > _MOST_RARE * np.bincount(rows)[row])
    found = np.zeros(vectors.n_rows, np.uint32)
    found[row[is_most]] = label[is_most]
    return found


def rank_labels(
    searcher: Searcher, queries: TokenizedQueries, config: QueryConfig, mix: FeatureWeights
) -> tuple[Ranking, np.ndarray]:
    """The queries' rankings under fitted weights, and for each a label that disputes it, or 0."""
    stats, withheld = searcher.stats, queries.withheld
    weighted, rare = (
        weight_queries(searcher, queries, config),
        np.zeros(len(queries.bags.terms), np.uint32),
    )
    # The fit says nothing of a label that is new, or far smaller than the sample's. Such a label
    # disputes the queries that it wins, be it by the fitted weights or by naive Bayes alone.
    is_unfitted = (stats.sizes > 0) & (2 * stats.sizes < mix.least_size)
    mixes = [mix, _FEATURES[0]] if is_unfitted.any() else [mix]
    # A held-out text has no near-copy left, and its rare terms would give its own label away.
    wanted = None if withheld else rare
    rankings, winners = [], []
    for scores in label_scores(searcher, weighted, withheld, mixes, wanted):
        rankings.append(Ranking(*best_labels(scores[0], stats, LISTED)))
        best = rankings[-1].labels[:, 0]
        by_bayes = best_labels(scores[1], stats, 1)[0][:, 0] if len(scores) > 1 else best
        winners.append(np.where(is_unfitted[by_bayes], by_bayes, best * is_unfitted[best]))
    ranking, by_rare = stack_rows(rankings), _by_rare_terms(weighted.queries.vectors, rare)
    is_other = (by_rare > 0) & (by_rare != ranking.labels[:, 0])
    return ranking, np.where(is_other, by_rare, np.concatenate(winners))


class Candidates(NamedTuple):
    """Some held-out texts' likely labels. The shapes start with (texts, candidates)."""

    labels: np.ndarray
    features: np.ndarray  # The last axis follows `FeatureWeights`.
    is_right: np.ndarray

    @classmethod
    def none(cls) -> "Candidates":
        return cls(*np.empty((3, 0)))

    @classmethod
    def of(
        cls, searcher: Searcher, batch: LabelledBatch, weighted: WeightedQueries
    ) -> "Candidates":
        parts, withheld = [], batch.queries.withheld
        for scores in label_scores(searcher, weighted, withheld, _FEATURES):
            labels, _ = best_labels(scores[0], searcher.stats, _CANDIDATES)
            parts.append((labels, np.take_along_axis(scores, labels[None], 2).transpose(1, 2, 0)))
        labels, features = map(np.concatenate, zip(*parts, strict=True))
        return cls(labels, features, labels == batch.truth.columns[:, None])

    def fit(self) -> FeatureWeights:
        """A logistic regression, by Newton's method, of which candidate is the right one."""
        has_right = self.is_right.any(axis=1)
        features, is_right = self.features[has_right], self.is_right[has_right]
        features = features - features.mean(axis=1, keepdims=True)
        # In these units, a unit normal prior holds back only what the sample cannot judge.
        units = np.sqrt((features**2).sum(axis=(0, 1)) / max(is_right.size, 1)) + 1e-3
        units[-1] += 1  # Labels of nearly one size say nothing of how much size matters.
        features, weights = features / units, np.zeros(len(units))
        flat = features.reshape(-1, len(units))

        def chances_and_loss(weights: np.ndarray) -> tuple[np.ndarray, float]:
            scores = (flat @ weights).reshape(is_right.shape)
            scores -= scores.max(axis=1, keepdims=True)
            odds = np.exp(scores)
            totals = odds.sum(axis=1, keepdims=True)
            loss = np.log(totals).sum() - scores[is_right].sum() + weights @ weights / 2
            return odds / totals, loss

        chances, loss = chances_and_loss(weights)
        for _ in range(_NEWTON_STEPS):
            means = (chances[:, None] @ features)[:, 0]
            gradient = (is_right - chances).ravel() @ flat - weights
            hessian = flat.T * chances.ravel() @ flat - means.T @ means + np.eye(len(units))
            step = np.linalg.solve(hessian, gradient)
            if step @ gradient < _CONVERGED:
                break
            while (tried := chances_and_loss(weights + step))[1] > loss:  # It went too far.
                step /= 2
            weights, (chances, loss) = weights + step, tried
        # The fit says nothing of labels that are smaller than any that it has seen.
        least_size = np.exp(min(self.features[self.is_right][:, -1], default=0))
        return FeatureWeights(*np.append(weights / units, least_size).round(4).tolist())

    def ranked(self, mix: FeatureWeights) -> tuple[Ranking, np.ndarray]:
        """The texts' rankings, and whether each one's best label is right."""
        scores = self.features @ np.array(mix[: len(_FEATURES)])
        order = np.argsort(-scores.round(6), axis=1, kind="stable")[:, :LISTED]
        labels, scores, is_right = (
            np.take_along_axis(each, order, 1) for each in (self.labels, scores, self.is_right)
        )
        return Ranking(labels, scores), is_right[:, 0]


def _lowest_margin(margins: np.ndarray, is_right: np.ndarray, vote_is_right: np.ndarray) -> float:
    """The margin down to which settling loses little against the vote."""
    margins = margins.round(4)
    order = np.argsort(-margins, kind="stable")
    margins = margins[order]
    lost = np.cumsum((vote_is_right & ~is_right)[order])
    won = np.cumsum((is_right & ~vote_is_right)[order])
    is_allowed = lost - won + _STANDARD_ERRORS * np.sqrt(lost + won + 1) <= _ALLOWED_LOSS * len(
        order
    )
    is_allowed &= margins > np.append(margins[1:], 0)  # Texts with one margin are settled together.
    return float(margins[is_allowed].min(initial=_NEVER))


def fit_shortcuts(
    candidates: Candidates,
    votes_are_right: Sequence[np.ndarray],
    fit_confidence: Callable[[Tally, np.ndarray], Calibration],
) -> list[list[float]]:
    """The numbers of a `Shortcut` for each of some votes, given which texts each got right."""
    mix, count = candidates.fit(), len(candidates.labels)
    ranking, is_right = candidates.ranked(mix)
    margins = [_lowest_margin(ranking.margins, is_right, right > 0.5) for right in votes_are_right]
    # Confidence is fitted to the texts that would be settled, or to the clearest if those are few.
    settled = max(np.count_nonzero(ranking.margins >= margins[0]), MIN_SAMPLE)
    rows = np.sort(np.argsort(-ranking.margins.round(4), kind="stable")[:settled])
    confidence = fit_confidence(take_rows(ranking, rows).tally(), is_right[rows].astype(np.float64))
    confidence = confidence._replace(ceiling=(count + 1) / (count + 2))
    return [[*mix, margin, *(round(float(n), 4) for n in confidence)] for margin in margins]
