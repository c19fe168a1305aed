"""textknn and its peers behind one interface, each set up for speed as its own docs advise."""

import ctypes
import os
import pickle
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import orjson

THREADS = 2
K = 15
_M_PERTURB = -6


def rows(path: Path) -> Iterator[tuple[str, str]]:
    with path.open("rb") as lines:
        for row in map(orjson.loads, lines):
            yield row["text"], row["label"]


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


class System:
    is_knn = True

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def index(self, path: Path) -> None:
        raise NotImplementedError

    def classify(self, texts: Sequence[str]) -> Sequence[Any]:
        raise NotImplementedError

    def disk(self) -> int:
        """Peers that work in memory are saved here, outside the timing."""
        return size_of(self.folder) or len(pickle.dumps(self.__dict__))

    def index_once(self, path: Path, kept: Path) -> None:
        """Load what an earlier run has kept, or else index and keep that."""
        if not kept.exists():
            self.index(path)
            kept.write_bytes(pickle.dumps(self))
        vars(self).update(vars(pickle.loads(kept.read_bytes())), folder=self.folder)

    def _read(self, path: Path) -> list[str]:
        texts, labels = zip(*rows(path), strict=True)
        self.names, self.codes = np.unique(labels, return_inverse=True)
        return list(texts)

    def _vote(self, query: np.ndarray, hit: np.ndarray, score: np.ndarray, count: int) -> Any:
        """Each hit votes with its score."""
        cells = query * len(self.names) + self.codes[hit]
        totals = np.bincount(cells, score, count * len(self.names))
        return self.names[totals.reshape(count, -1).argmax(axis=1)]


class TextKNN(System):
    options: Any = None
    keep_text = True
    threads = THREADS

    def index(self, path: Path) -> None:
        import textknn

        file = self.folder / "index.db"
        self.model = textknn.Index(file, keep_text=self.keep_text, threads=self.threads)
        self.model.add_documents(textknn.read(path))

    def classify(self, texts: Sequence[str]) -> Sequence[Any]:
        return [answer.label for answer in self.model.classify_many(texts, **self.options or {})]

    def index_once(self, path: Path, kept: Path) -> None:
        self.index(path)  # This is the code under test, so nothing of an earlier run is used.


class TextKNNFast(TextKNN):
    options: Any = {"fast": True}  # noqa: RUF012


class TextKNNWeighted(TextKNN):
    """The peers' own job, and like them it keeps no text."""

    options: Any = {"vote": "weighted", "k": K}  # noqa: RUF012
    keep_text = False


class TextKNNOneThread(TextKNN):
    threads = 1


def _tfidf() -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(sublinear_tf=True, dtype=np.float32)


class ScikitLearn(System):
    def _estimator(self) -> Any:
        from sklearn.neighbors import KNeighborsClassifier

        return KNeighborsClassifier(K, weights="distance", metric="cosine", n_jobs=THREADS)

    def index(self, path: Path) -> None:
        from sklearn.pipeline import make_pipeline

        self.model = make_pipeline(_tfidf(), self._estimator()).fit(self._read(path), self.codes)

    def classify(self, texts: Sequence[str]) -> Sequence[Any]:
        return self.names[self.model.predict(texts)]


class LinearSVC(ScikitLearn):
    is_knn = False

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        _tfidf(), self._estimator()  # so that importing them is not timed

    def _estimator(self) -> Any:
        from sklearn import svm

        return svm.LinearSVC()


class SparseDotTopN(System):
    def index(self, path: Path) -> None:
        self.vectorizer = _tfidf()
        self.postings = self.vectorizer.fit_transform(self._read(path)).T.tocsr()

    def classify(self, texts: Sequence[str]) -> Sequence[Any]:
        from sparse_dot_topn import sp_matmul_topn

        queries = self.vectorizer.transform(texts)
        top = sp_matmul_topn(queries, self.postings, top_n=K, n_threads=THREADS).tocoo()
        return self._vote(top.row.astype(np.int64), top.col, top.data, len(texts))


class BM25S(System):
    """With its numba back end, and its default stop list."""

    def index(self, path: Path) -> None:
        import bm25s

        self.model = bm25s.BM25(backend="numba")
        self.model.index(bm25s.tokenize(self._read(path), show_progress=False), show_progress=False)

    def classify(self, texts: Sequence[str]) -> Sequence[Any]:
        import bm25s

        queries = bm25s.tokenize(list(texts), return_ids=False, show_progress=False)
        hits, scores = self.model.retrieve(queries, k=K, n_threads=THREADS, show_progress=False)
        return self._vote(
            np.repeat(np.arange(len(texts)), K), hits.ravel(), scores.ravel(), len(texts)
        )

    def disk(self) -> int:
        self.model.save(str(self.folder))
        return size_of(self.folder)


class Tantivy(System):
    """Counts without positions, and no stored text."""

    def index(self, path: Path) -> None:
        import tantivy

        schema = tantivy.SchemaBuilder()
        schema.add_text_field("text", stored=False, index_option="freq")
        schema.add_integer_field("label", fast=True)
        self.schema = schema.build()
        index = tantivy.Index(self.schema, path=str(self.folder))
        writer, codes = index.writer(256_000_000, THREADS), dict[str, int]()
        for text, label in rows(path):
            writer.add_document(
                tantivy.Document(text=text, label=codes.setdefault(label, len(codes)))
            )
        writer.commit()
        writer.wait_merging_threads()
        index.reload()
        self.searcher, self.labels = index.searcher(), list(codes)
        words = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple())
        self.analyzer = words.filter(tantivy.Filter.lowercase()).build()

    def _one(self, query: Any) -> Any:
        hits = self.searcher.search(query, K, count=False).hits
        if not hits:
            return None
        codes = self.searcher.fast_field_values("label", [address for _, address in hits])
        return self.labels[np.bincount(codes, [score for score, _ in hits]).argmax()]

    def classify(self, texts: Sequence[str]) -> Sequence[Any]:
        from tantivy import Occur, Query

        def query(text: str) -> Any:
            words = set(self.analyzer.analyze(text))
            terms = (Query.term_query(self.schema, "text", word, "freq") for word in words)
            return Query.boolean_query([(Occur.Should, term) for term in terms])

        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(self._one, map(query, texts)))


class FastText(System):
    is_knn = False

    @staticmethod
    def _line(text: str) -> str:
        return " ".join(text.lower().split())

    def index(self, path: Path) -> None:
        import fasttext

        texts, lines = self._read(path), self.folder / "train.txt"
        with lines.open("w") as file:
            for code, text in zip(self.codes, texts, strict=True):
                file.write(f"__label__{code} {self._line(text)}\n")
        # On under ten threads it leaves part of its matrix as malloc gave it, and may meet NaNs.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_PERTURB, 0xFF)  # new blocks come zeroed
        self.model = fasttext.train_supervised(
            str(lines), epoch=25, lr=1.0, thread=THREADS, verbose=0
        )
        mallopt(_M_PERTURB, 0)
        os.remove(lines)

    def classify(self, texts: Sequence[str]) -> Sequence[Any]:
        found, _ = self.model.predict(list(map(self._line, texts)))
        return [self.names[int(label.removeprefix("__label__"))] for (label,) in found]

    def index_once(self, path: Path, kept: Path) -> None:
        import fasttext

        if not kept.exists():
            self.index(path)
            self.model.save_model(str(kept))
        self._read(path)
        self.model = fasttext.load_model(str(kept))

    def disk(self) -> int:
        self.model.save_model(str(self.folder / "model.bin"))
        return size_of(self.folder)


SYSTEMS: dict[str, type[System]] = {
    "textknn": TextKNN,
    "textknn-fast": TextKNNFast,
    "textknn-weighted": TextKNNWeighted,
    "textknn-1-thread": TextKNNOneThread,
    "scikit-learn": ScikitLearn,
    "sparse_dot_topn": SparseDotTopN,
    "bm25s": BM25S,
    "tantivy": Tantivy,
    "fastText": FastText,
    "LinearSVC": LinearSVC,
}
