"""Keeping a tuned threshold true to its precision as the index changes."""

from collections.abc import Callable

import numpy as np

from textknn.engine.records.stats import IndexSettings
from textknn.engine.search.searcher import Searcher
from textknn.engine.vote.held_out import LabelledBatch, map_held_out
from textknn.engine.vote.predict import Predictions, predict
from textknn.engine.vote.sample import Map, independent_sample
from textknn.engine.vote.threshold import lowest_threshold


def renew_threshold(
    searcher: Searcher,
    settings: IndexSettings,
    confidences: Callable[[Predictions], np.ndarray],
    map_work: Map,
) -> None:
    """Choose the stored threshold again, for a new fit of confidence, or mark it as stale.

    If no threshold reaches the precision any more, it becomes 1, which no new text reaches.
    """
    promise, config = settings.promise, searcher.stats.config({})
    if not promise or promise["state"] == "old":
        return
    if promise["state"] == "new":  # It was chosen for this very fit.
        settings.promise = promise | {"state": "kept"}
        return
    # Test data is not stored, so a threshold that was chosen on it cannot be chosen again.
    sample = promise["sample"] and independent_sample(searcher, promise["sample"], map_work)
    if not sample or sample.is_too_small:
        settings.promise = promise | {"state": "stale"}
        return

    def answer(batch: LabelledBatch) -> np.ndarray:
        (found,) = predict(searcher, batch.queries, [config])
        return np.stack((confidences(found), batch.share_right(found.tally.winners)))

    batches = map_held_out(searcher, sample.groups, answer, config.k, map_work)
    sure, right = np.hstack(list(batches))
    threshold = lowest_threshold(sure, right, promise["precision"])
    settings.query_options = settings.query_options | {"min_confidence": threshold or 1.0}
    settings.promise = promise | {"state": "kept" if threshold else "broken"}
