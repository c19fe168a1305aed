"""Voting with embeddings as well as words: which queries need it, and who their neighbours are.

The words vote first. If their answer is not clear, the query is embedded, its k neighbours are
taken alternately from both rankings, and the ridge vote runs again with a mixed similarity.
"""

from collections.abc import Iterable

import numpy as np

from textknn.common.errors import UsageError
from textknn.common.settings import QueryConfig
from textknn.engine.kernels.jit import kernel
from textknn.engine.records.stats import IndexStats
from textknn.engine.search.searcher import Hits
from textknn.engine.vote.adaptation import is_adapted
from textknn.engine.vote.tally import LABEL_THRESHOLD, Tally

# Words say little when the labels have few examples. So their default share rises from 0.2, at a
# mean of 5 texts a label, to 0.4 at 100, on a logarithmic scale.
_DEFAULT_SHARES, _TEXTS_PER_LABEL = (0.2, 0.4), (5, 100)
# Adapting draws similar embeddings together. Words tell them apart, so their share rises sooner.
_ADAPTED_TEXTS_PER_LABEL = (1, 100)


def word_share(config: QueryConfig, stats: IndexStats) -> float:
    """How much words count under this config. At 1, embeddings are not used."""
    if not (stats.settings.embedding_model and config.voting.compares_neighbors):
        return 1.0
    if config.word_share is not None:
        return config.word_share
    examples = stats.texts_per_label
    rise = _ADAPTED_TEXTS_PER_LABEL if is_adapted(stats) else _TEXTS_PER_LABEL
    return round(float(np.interp(np.log(examples), np.log(rise), _DEFAULT_SHARES)), 2)


def require_embeddings(stats: IndexStats, configs: Iterable[QueryConfig]) -> None:
    """Refuse a share for embeddings that the index does not have."""
    if not stats.settings.embedding_model and any(c.word_share not in (None, 1) for c in configs):
        raise UsageError(
            "this index has no embeddings: leave out `word_share=`, or rebuild it with them"
        )


def is_settled(tally: Tally, stats: IndexStats, share: float) -> np.ndarray:
    """For each query, whether the words' answer is so clear that the model need not run."""
    if stats.settings.regression:
        return tally.is_stored
    lead = max(0.7 - share, 0.3)  # The less words count, the clearer their answer must be.
    rows, support = tally.support.entry_rows, tally.support.values
    best, count = np.zeros(len(tally.winners)), len(tally.winners)
    np.maximum.at(best, rows, support)
    if stats.multi_label:  # Some label must apply, and none may be close to the threshold.
        is_close = np.abs(support - LABEL_THRESHOLD) <= lead / 2
        is_clear = (best > LABEL_THRESHOLD) & (np.bincount(rows, is_close, count) == 0)
    else:
        is_close = support >= best[rows] - lead
        is_clear = (best > lead) & (np.bincount(rows, is_close, count) == 1)
    return is_clear | tally.is_stored


@kernel
def _interleave(lists: tuple[Hits, Hits], hits: Hits) -> None:
    k = hits.hashes.shape[1]
    for query in range(len(hits.found)):
        size = 0
        for rank in range(k):
            for source in lists:
                if rank < source.found[query] and size < k:
                    text_hash, is_new = source.hashes[query, rank], True
                    for earlier in range(size):
                        is_new &= hits.hashes[query, earlier] != text_hash
                    hits.hashes[query, size] = text_hash
                    size += is_new
        hits.found[query] = size


def interleave(by_words: Hits, by_embedding: Hits, k: int | None = None) -> Hits:
    """Take hits from the two lists alternately, skipping repeats, until there are k.

    By default, k is the lists' own. Their scores are left at 0, since the vote works out the
    mixed similarities.
    """
    count, own_k = by_words.hashes.shape
    hits = Hits.none(count, k or own_k)._replace(candidates=by_words.candidates)
    _interleave((by_words, by_embedding), hits)
    return hits
