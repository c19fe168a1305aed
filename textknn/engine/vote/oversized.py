"""The Gram matrix of neighbours whose bags do not fit in memory together."""

import numpy as np

from textknn.engine.search.neighborhoods import Neighborhood, fetch_filtered
from textknn.engine.search.searcher import Searcher
from textknn.engine.search.weights import look_up_weights
from textknn.engine.storage.sstable import range_numbers
from textknn.engine.vote.ridge import weight_in_place


def omitted_products(searcher: Searcher, near: Neighborhood, weighting: str) -> np.ndarray:
    """The weighted dot products of `near.texts`, over the terms that their bags leave out.

    The terms are divided into equal ranges of their hashes, and one range is read at a time.
    """
    size = len(near.texts.hashes) if near.omitted else 0
    products, parts = np.zeros((size, size)), -(-near.omitted // searcher.budget.fetched_entries)
    for part in range(parts):

        def is_wanted(terms: np.ndarray, part: int = part) -> np.ndarray:
            return range_numbers(terms, parts) == part

        terms, counts = fetch_filtered(searcher, near.texts.hashes, is_wanted)[0].bags
        weights = look_up_weights(searcher, terms, weighting)[0]
        weights[np.isin(terms, near.texts.bags.terms)] = 0
        bags = weight_in_place(counts, weights).to_scipy(len(terms)).astype(np.float64)
        products += (bags @ bags.T).toarray()
    return products
