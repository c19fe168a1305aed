"""Trying the other analysers, each in a temporary index of a sample of the stored texts."""

import contextlib
import functools
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from textknn.common.settings import ANALYZERS, QueryConfig
from textknn.engine.analysis import ANALYZER_VERSION
from textknn.engine.analysis.tokenizer import tokenize
from textknn.engine.indexing.copying import copy_texts
from textknn.engine.indexing.index_file import IndexFile
from textknn.engine.kernels.csr import Csr
from textknn.engine.records.stats import IndexSettings, IndexStats
from textknn.engine.records.vectors import VectorBatch, encode
from textknn.engine.search.fetching import fetch_all
from textknn.engine.search.file_searcher import FileSearcher
from textknn.engine.search.searcher import Searcher
from textknn.engine.vote.held_out import map_held_out
from textknn.evaluation.comparison import PairedTest, measure_for, text_losses
from textknn.evaluation.statistics import Interval
from textknn.index.base import BaseIndex

# These limits keep the comparison to a few seconds at any size.
_MAX_POSTINGS = 150_000
_MIN_TEXTS = 200
_MAX_QUERIES = 2_000
_MAX_CHARACTERS = 10_000  # Of each text.
_TEXTS_AT_A_TIME = 4096
_BYTES_PER_LABEL = 1_000  # What an open index takes for a label's name and counts.
# In standard errors. The two other analysers each get a one-sided test at 2.5%, or 5% in all.
_SIGNIFICANT = 1.96


class AnalyzerScore(NamedTuple):
    """How one analyser did, in an index of `indexed` texts of which `texts` were classified.

    Attributes:
        interval: The 95% confidence interval of the score, if that is an accuracy.
        gain: How much better its score is than that of the index's own analyser.
        z: That gain in standard errors.
    """

    analyzer: str
    indexed: int
    texts: int
    score: float
    interval: Interval | None
    gain: float
    z: float


@contextlib.contextmanager
def _temporary_index(
    index: BaseIndex, stats: IndexStats, texts: Iterable[VectorBatch]
) -> Iterator[Searcher]:
    """An index of some of another's texts, with the settings and label numbers of `stats`."""
    # Two indexes are open at once, so this one gets half of the spare memory, less its labels'.
    spare = index._runtime.budget.spare
    taken = spare // 2 + min(len(stats.labels) * _BYTES_PER_LABEL, spare // 4)
    budget = replace(index._runtime.budget, memory=index._runtime.budget.memory - taken)
    with tempfile.TemporaryDirectory(prefix="textknn-") as folder:
        file = IndexFile(Path(folder, "index.db"), budget, index._runtime.workers)
        with contextlib.closing(file):
            copy_texts(file, stats, texts)
            with file.reading() as snapshot:
                yield FileSearcher(snapshot, index._runtime.budget)


def _reanalysed(
    searcher: Searcher, hashes: np.ndarray, settings: IndexSettings
) -> Iterator[VectorBatch]:
    for start in range(0, len(hashes), _TEXTS_AT_A_TIME):
        stored = fetch_all(searcher, hashes[start : start + _TEXTS_AT_A_TIME], embeddings=True)
        shown = searcher.representatives(stored.hashes, _MAX_CHARACTERS)
        texts = encode([shown[text_hash][0].text for text_hash in stored.hashes.tolist()])
        yield stored._replace(bags=tokenize(texts, settings.analysis))


def compare_analyzers(
    index: BaseIndex, searcher: Searcher, config: QueryConfig, groups: Csr
) -> list[AnalyzerScore]:
    """Each analyser's score on some of a sample's `groups`, the best first."""
    stats = searcher.stats
    count = max(_MAX_POSTINGS * stats.texts // max(stats.entries, stats.texts), _MIN_TEXTS)
    if count < min(stats.texts, 2 * len(stats.labels)):
        return []  # In such a sample, most texts would have no other text of their label.
    groups = groups.slice_rows(0, min(count, _MAX_QUERIES, groups.n_rows))
    queries = groups.columns[groups.offsets[:-1]]
    indexed = np.union1d(searcher.lowest_hashes(count), queries)
    groups = groups.keep(np.isin(groups.columns, indexed))
    losses = {}
    for analyzer in ANALYZERS:
        settings = replace(stats.settings, analyzer=analyzer, analyzer_version=ANALYZER_VERSION)
        texts = _reanalysed(searcher, indexed, settings)
        with _temporary_index(index, replace(stats, settings=settings), texts) as trained:
            work = functools.partial(text_losses, trained, [config])
            parts = map_held_out(trained, groups, work, config.k, index._runtime.workers.map)
            losses[analyzer] = np.concatenate([found[config] for found in parts])
    scores = []
    for analyzer, own in losses.items():
        test = PairedTest()
        test.add(own, losses[stats.settings.analyzer])
        scores.append(AnalyzerScore(analyzer, len(indexed), *test.outcome(measure_for(stats))))
    return sorted(scores, key=lambda score: -score.gain)


def better_analyzer(scores: list[AnalyzerScore]) -> AnalyzerScore | None:
    """The best of the analysers that have a significant gain."""
    return next((score for score in scores if score.z >= _SIGNIFICANT), None)
