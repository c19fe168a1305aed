"""docs/method.md by brute force, for texts of plain words between spaces."""

import math
from collections import Counter, defaultdict
from functools import cache
from itertools import chain, zip_longest

import numpy as np
from scipy.spatial.distance import cdist
from xxhash import xxh3_64_intdigest


def bag(text):
    return {word: 1 + math.log(count) for word, count in Counter(text.split()).items()}


def scaled(vector, norm):
    size = np.linalg.norm(vector, {"l2": 2, "l1": 1, "max": np.inf}.get(norm, 2))
    return vector if norm == "none" or not size else vector / size


def ridge(voters, similarities, penalty):
    """Row and column 0 of the similarities are the query's."""
    gram = similarities[1:, 1:].copy()
    np.fill_diagonal(gram, 1 + penalty)
    return dict(zip(voters, np.linalg.solve(gram, similarities[1:, 0]), strict=True))


class Oracle:
    """`hidden` texts count in the totals of the corpus, and in nothing else.

    `embed` gives the embedding of one text, as the index stores it.
    """

    def __init__(self, texts, labels, hidden=(), embed=None):
        self.embed = embed
        copies = defaultdict(list)
        for text, label in zip(texts, labels, strict=True):
            copies[text].append(label)
        self.regression = isinstance(labels[0], float)
        if self.regression:
            self.targets = {text: np.mean(values) for text, values in copies.items()}
            self.mean, self.deviation = (f(list(self.targets.values())) for f in (np.mean, np.std))
            self.range = min(labels), max(labels)
        else:
            self.targets = {text: self._shares(given) for text, given in copies.items()}
            self.sizes = Counter(label for shares in self.targets.values() for label in shares)
        self.total = len(copies)
        self.texts = [text for text in copies if text not in hidden]
        self.weight, self.neighbors = cache(self.weight), cache(self.neighbors)
        self.holders = defaultdict(list)
        for text in self.texts:
            for word in bag(text):
                self.holders[word].append(text)

    @staticmethod
    def text_hash(text):
        return xxh3_64_intdigest(text.encode())

    @staticmethod
    def _shares(given):
        names = Counter(name for g in given for name in ([g] if isinstance(g, str) else g))
        return {name: count / len(given) for name, count in names.items()}

    def _concentration(self, holders):
        trust = len(holders) / (len(holders) + 1)
        if self.regression:
            if not self.deviation:
                return 1
            z = (np.mean([self.targets[text] for text in holders]) - self.mean) / self.deviation
            return (z * trust) ** 2
        if len(self.sizes) < 2:
            return 1
        seen = Counter(label for text in holders for label in self.targets[text])
        divergence = entropy = 0
        for label, size in self.sizes.items():
            prior = size / self.sizes.total()
            smoothed = trust * seen[label] / seen.total() + (1 - trust) * prior
            divergence += smoothed * math.log(smoothed / prior)
            entropy -= prior * math.log(prior)
        return divergence / entropy

    def weight(self, word, weighting):
        holders = self.holders.get(word, [])
        idf = 1 + math.log((1 + self.total) / (1 + len(holders)))
        if weighting == "idf":
            return idf
        if weighting == "none" or not holders:
            return 1
        return math.sqrt(idf * min(max(self._concentration(holders), 1e-6), 1))

    def _matrix(self, texts):
        bags = list(map(bag, texts))
        words = sorted(set().union(*bags))
        return words, np.array([[found.get(word, 0.0) for word in words] for found in bags])

    def candidates(self, query):
        return {text for word in bag(query) for text in self.holders.get(word, [])}

    def neighbors(self, query, k, weighting="class", metric="cosine", norm="l2"):
        """(text, similarity, distance), nearest first."""
        unit_sized = norm == ("l1" if metric == "manhattan" else "l2")
        if not (sharing := self.candidates(query)):
            return []
        texts = sorted(sharing) if unit_sized else self.texts
        words, matrix = self._matrix([query, *texts])
        asked = scaled(matrix[0] * [self.weight(word, weighting) for word in words], norm)
        stored = [scaled(row, norm) for row in matrix[1:]]
        gaps = cdist([asked], stored, "cityblock" if metric == "manhattan" else "sqeuclidean")[0]
        distances = gaps if metric == "manhattan" else np.sqrt(gaps)
        similarities = 1 - gaps / 2 if unit_sized else 1 / (1 + distances)
        order = sorted(range(len(texts)), key=gaps.__getitem__)
        tie_group = np.cumsum(np.diff(gaps[order], prepend=0) > 1e-12 * max(1, gaps.max()))
        keys = [self.text_hash(texts[at]) for at in order]
        order = [at for _, _, at in sorted(zip(tie_group, keys, order, strict=True))]
        return [(texts[at], similarities[at], distances[at]) for at in order[:k]]

    def _word_cosines(self, texts, weighting):
        words, matrix = self._matrix(texts)
        matrix = matrix * np.sqrt([self.weight(word, weighting) for word in words])
        matrix = np.array([scaled(row, "l2") for row in matrix])
        return matrix @ matrix.T

    def _is_settled(self, weights, lead):
        if self.regression:
            return False
        totals = sorted([0, 0, *self._totals(weights).values()])
        if any(
            len(shares) > 1 and sum(shares.values()) > 1.001 for shares in self.targets.values()
        ):
            return totals[-1] > 0.4 and all(abs(total - 0.4) > lead / 2 for total in totals)
        return totals[-1] - totals[-2] > lead

    def nearest_by_embedding(self, query, k):
        own = scaled(self.embed(query), "l2")
        cosines = {text: round(scaled(self.embed(text), "l2") @ own, 11) for text in self.texts}
        return sorted(cosines, key=lambda t: (-cosines[t], self.text_hash(t)))[:k]

    def weights(self, query, k, vote, weighting="class", word_share=1, **measure):
        """Each voting text's weight."""
        near = self.neighbors(query, k, weighting, **measure)
        if vote != "ridge":
            power = 4 if vote == "weighted" else 0
            return {text: (similarity / near[0][1]) ** power for text, similarity, _ in near}
        if query in self.texts:
            return {query: 1.0}
        voters = [text for text, _, _ in near]
        weights = ridge(voters, self._word_cosines([query, *voters], weighting), 0.3)
        if word_share == 1 or not query or self._is_settled(weights, max(0.7 - word_share, 0.3)):
            return weights
        in_turn = chain.from_iterable(zip_longest(voters, self.nearest_by_embedding(query, k)))
        voters = list(dict.fromkeys(filter(None, in_turn)))[:k]
        dense = np.array([scaled(self.embed(text), "l2") for text in [query, *voters]])
        mixed = word_share * self._word_cosines([query, *voters], weighting)
        return ridge(voters, mixed + (1 - word_share) * np.exp(2 * (dense @ dense.T - 1)), 0.2)

    def _totals(self, weights):
        totals = Counter()
        for text, weight in weights.items():
            totals.update({label: weight * share for label, share in self.targets[text].items()})
        return totals

    def votes(self, query, k, vote, **search):
        totals = self._totals(self.weights(query, k, vote, **search))
        if vote == "ridge" and query not in self.texts:
            largest = max(self.sizes.values())
            return {label: v * (largest / self.sizes[label]) ** 0.2 for label, v in totals.items()}
        return dict(totals)

    def label(self, query, k, vote, **search):
        votes, nearness = self.votes(query, k, vote, **search), Counter()
        if not (vote == "ridge" and query in self.texts):
            for text, similarity, _ in self.neighbors(query, k, **search):
                nearness.update({name: similarity * s for name, s in self.targets[text].items()})
        ranked = sorted(votes, key=lambda n: (-round(votes[n], 8), -round(nearness[n], 8), n))
        return ranked[0] if ranked else None

    def value(self, query, k, vote, **search):
        weights = self.weights(query, k, vote, **search)
        if not weights:
            return None
        pull = sum(weight * (self.targets[text] - self.mean) for text, weight in weights.items())
        pull /= 1 if vote == "ridge" else sum(weights.values())
        return float(np.clip(self.mean + pull, *self.range))
