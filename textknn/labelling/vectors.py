"""A few thousand unlabelled texts held in memory, so that they can be compared with each other."""

from collections.abc import Iterable

import numpy as np
import scipy.sparse

from textknn.common.iterables import batched
from textknn.common.settings import QueryOptions
from textknn.engine.analysis import ANALYZER_VERSION, Analysis
from textknn.engine.analysis.bags import Bags, join_bags
from textknn.engine.analysis.tokenizer import tokenize
from textknn.engine.kernels.hashtable import positions_in
from textknn.engine.kernels.tf import sublinear_tfs
from textknn.engine.records.vectors import encode, hashes_of, no_embeddings
from textknn.engine.search.queries import TokenizedQueries, as_queries
from textknn.engine.vote.mixing import word_share
from textknn.index.base import BaseIndex
from textknn.labelling.pool import stats_of

# Texts are compared by their beginnings, so that the memory does not depend on their length.
COMPARED_CHARACTERS = 2_000
ROWS_AT_A_TIME = 256
_CHARACTERS_AT_A_TIME = 2**20
_WORD_SHARE = 0.2  # How much the words count in a similarity, beside embeddings.


def _beginnings(texts: Iterable[str], analysis: Analysis) -> Bags:
    """The bags of words of the texts' compared parts."""
    return tokenize(encode([text[:COMPARED_CHARACTERS] for text in texts]), analysis)


def _unit_rows(embeddings: np.ndarray) -> np.ndarray:
    rows = embeddings.astype(np.float32)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)


class TextVectors:
    """The bags of words of some texts, and their embeddings if the vote uses a model.

    Two texts' similarity is their TF-IDF cosine, mixed with their embeddings' cosine. The IDF is
    not the index's, because a young index knows too few words.

    Args:
        others: More texts, which count only towards the IDF.

    Attributes:
        frequencies: For each term of `bags`, how many of all the texts hold it.
    """

    def __init__(
        self,
        index: BaseIndex,
        texts: Iterable[str],
        options: QueryOptions,
        others: Iterable[str] = (),
    ) -> None:
        stats = stats_of(index)
        by_words = stats and word_share(stats.config(options), stats) == 1
        embedder = None if by_words else index._runtime.embedder
        analysis = stats.settings.analysis if stats else Analysis("words", ANALYZER_VERSION)
        self.analysis = analysis
        hashes, bags, embeddings = [], [], []
        for batch in batched(texts, ROWS_AT_A_TIME, _CHARACTERS_AT_A_TIME):
            hashes.append(hashes_of(encode(batch)))
            bags.append(_beginnings(batch, analysis))
            embeddings.append(
                embedder.embed(batch, index._runtime.workers)
                if embedder
                else no_embeddings(len(batch))
            )
        self.hashes, self.embeddings = np.concatenate(hashes), np.concatenate(embeddings)
        self.bags = join_bags(bags)
        # One more column stands for all the terms that only other texts hold.
        frequencies = np.bincount(self.bags.counts.columns, minlength=len(self.bags.terms) + 1)
        total = len(self)
        for batch in batched(others, ROWS_AT_A_TIME, _CHARACTERS_AT_A_TIME):
            terms, counts = _beginnings(batch, analysis)
            positions = positions_in(self.bags.terms, terms)[counts.columns]
            frequencies[:-1] += np.bincount(positions, minlength=len(frequencies))[:-1]
            total += len(batch)
        self.frequencies = frequencies[:-1]
        self._idf = 1 + np.log((1 + total) / (1 + frequencies))
        self._by_term = self._tf_idf(self.bags).T.tocsr()
        self._directions = _unit_rows(self.embeddings)

    def __len__(self) -> int:
        return len(self.hashes)

    def _tf_idf(self, bags: Bags) -> scipy.sparse.csr_array:
        """Unit rows, with this object's terms as the columns."""
        counts = bags.counts
        columns = positions_in(self.bags.terms, bags.terms)[counts.columns]
        values = sublinear_tfs(counts.values) * self._idf[columns]
        values /= np.sqrt(counts.row_sums(values**2))[counts.entry_rows]
        vectors = counts._replace(columns=columns, values=values.astype(np.float32))
        return vectors.to_scipy(len(self._idf))

    def similarities_to(self, bags: Bags, embeddings: np.ndarray) -> np.ndarray:
        """A matrix with a row for each of some texts, and a column for each of these."""
        words = self._tf_idf(bags)
        result = np.empty((words.shape[0], len(self)), np.float32)
        for start in range(0, len(result), ROWS_AT_A_TIME):
            rows = slice(start, start + ROWS_AT_A_TIME)
            result[rows] = (words[rows] @ self._by_term).toarray()
            if self.embeddings.shape[1]:
                cosines = _unit_rows(embeddings[rows]) @ self._directions.T
                result[rows] = _WORD_SHARE * result[rows] + (1 - _WORD_SHARE) * cosines
        return result

    def similarities(self) -> np.ndarray:
        """The similarity of each of these texts to each."""
        return self.similarities_to(self.bags, self.embeddings)

    def queries(self, rows: np.ndarray) -> TokenizedQueries:
        """Some of the texts, ready for `predict`, which then has no model to run."""
        return as_queries(self.hashes[rows], self.bags.take(rows), self.embeddings[rows])
