"""`fast=True`: settle the clear queries from the term counts, and search for the rest.

In a large index, the rest are also routed: they search only the texts of their likeliest labels.
"""

import numpy as np

from textknn.common.settings import QueryConfig
from textknn.engine.kernels.hashtable import factorize, positions_in
from textknn.engine.kernels.rows import stack_rows, take_rows
from textknn.engine.records.stats import IndexStats
from textknn.engine.search.corrected import is_near_corrected
from textknn.engine.search.fetching import fetch_all
from textknn.engine.search.queries import TokenizedQueries
from textknn.engine.search.searcher import Searcher
from textknn.engine.segments.segment import sole_labels
from textknn.engine.vote.calibration import fitted_shortcut, is_familiar_only, is_routed
from textknn.engine.vote.confidence import probabilities
from textknn.engine.vote.label_weights import label_weights
from textknn.engine.vote.mixing import require_embeddings
from textknn.engine.vote.predict import predict
from textknn.engine.vote.settling import (
    LOG_ODDS_SCALE,
    ROUTED_LABELS,
    Ranking,
    Shortcut,
    can_settle,
    rank_labels,
)
from textknn.engine.vote.tally import Tally

_ROUNDING = 1e-6


def _stored_labels(searcher: Searcher, queries: TokenizedQueries) -> np.ndarray:
    """The `sole_labels` of the queries that the index holds, and -1 for the others."""
    if queries.withheld is not None:
        return np.full(len(queries.hashes), -1)
    stored = fetch_all(searcher, factorize(queries.hashes)[0])
    labels = np.append(sole_labels(stored.targets).astype(np.int64), -1)
    return labels[positions_in(stored.hashes, queries.hashes)]


def _is_clear(
    ranking: Ranking, shortcut: Shortcut, stats: IndexStats, config: QueryConfig
) -> np.ndarray:
    """For each query, whether its best label leads by enough."""
    best, margins = ranking.labels[:, 0], ranking.margins
    if config.label_weights:
        # It must still lead by as much if the heaviest label's weight counts twice, since a weight
        # that was tuned for a recall was tuned on the search's answers.
        logs, fit = np.log(label_weights(stats, config)), shortcut.confidence
        slope = min(fit.sharpness * fit.slope * LOG_ODDS_SCALE, 1)
        margins = margins - 2 * (logs[stats.sizes > 0].max() - logs[best]) / slope
    # A label may lead by its size alone, but a text that shares no term with it must not get it.
    by_terms = ranking.scores[:, 0] - shortcut.mix.of_sizes(stats.sizes[best])
    return (margins >= shortcut.margin) & (np.abs(by_terms) > _ROUNDING)


def fast_tally(searcher: Searcher, queries: TokenizedQueries, config: QueryConfig) -> Tally | None:
    """The queries' votes under `fast`; or None if it is off, or all must be searched exactly."""
    # A tuned threshold holds for the search's answers, and needs to know how near the hits are.
    if not config.fast or is_familiar_only(config, searcher.stats):
        return None
    shortcut = fitted_shortcut(searcher, config)
    if not (shortcut and can_settle(searcher.stats, config)):  # Labels change after a fit.
        return None

    require_embeddings(searcher.stats, [config])
    stats, stored = searcher.stats, _stored_labels(searcher, queries)
    ranking, rivals = rank_labels(searcher, queries, config, shortcut.mix)
    is_settled = _is_clear(ranking, shortcut, stats, config) & (rivals == 0) & (stored < 0)
    if queries.withheld is None:  # A held-out text's near-copies are held out with it.
        is_settled &= ~is_near_corrected(searcher, queries)
    settled, searched = np.flatnonzero(is_settled), np.flatnonzero(~is_settled)
    parts = []
    if len(settled):
        tally = take_rows(ranking, settled).tally()
        chances = probabilities(tally, stats, shortcut.confidence).of_labels
        votes, first = tally.votes._replace(values=chances), tally.votes.offsets[:-1]
        margins, scale = chances[first] - chances[first + 1], np.ones(len(settled))
        flags = tally.is_stored, np.ones(len(settled), np.bool_)
        parts.append(Tally(votes, votes, tally.winners, margins, scale, *flags))
    if len(searched):
        rest = queries.take(searched) if len(settled) else queries
        if is_routed(searcher, config):
            # A stored text must find itself, whatever its label. A rival label gets a hearing too.
            routes = ranking.labels[:, :ROUTED_LABELS], np.where(stored < 0, rivals, stored)
            rest = rest._replace(routes=np.column_stack(routes)[searched].astype(np.uint32))
        parts.append(predict(searcher, rest, [config])[0].tally)
    if len(parts) == 1:
        return parts[0]
    return take_rows(stack_rows(parts), np.argsort(np.concatenate((settled, searched))))
