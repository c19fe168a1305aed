"""Any history answers as a fresh index of what survives it."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
import zstandard
from helpers import made_up, outcome
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from textknn import Document, Index, StorageError
from textknn.engine.analysis.tokenizer import locate
from textknn.engine.records.stats import IndexSettings
from textknn.engine.records.vectors import encode, hashes_of
from textknn.engine.segments.merge_policy import choose_merge

TEXTS = list(dict.fromkeys(made_up(0, 60, words=14, longest=4)[0]))
QUERIES = [*made_up(1, 6, words=14, longest=4)[0], TEXTS[0]]
texts, labels, ids = st.sampled_from(TEXTS), st.sampled_from("abcd"), st.sampled_from("123456")


class Life(RuleBasedStateMachine):
    """The model is a list of [id, text, label]."""

    def __init__(self, model):
        super().__init__()
        self.options = {"embeddings": model, "analyzer": "words"}
        self.folder = tempfile.TemporaryDirectory()
        self.index = Index(Path(self.folder.name, "index.db"), **self.options)
        self.index.add([], [])
        self.model = []

    def teardown(self):
        self.index.check()
        self.index.close()
        self.folder.cleanup()

    @rule(rows=st.lists(st.tuples(texts, labels), min_size=1, max_size=30))
    def append(self, rows):
        self.index.add(*zip(*rows, strict=True), replace=False)
        self.model += [[None, *row] for row in rows]

    @rule(rows=st.dictionaries(texts, labels, min_size=1, max_size=8))
    def add_by_text(self, rows):
        self.index.add(list(rows), list(rows.values()))
        held = {text for _, text, _ in self.model}
        self.model = [[name, text, rows.get(text, label)] for name, text, label in self.model]
        self.model += [[None, text, label] for text, label in rows.items() if text not in held]

    @rule(rows=st.dictionaries(ids, st.tuples(texts, labels), min_size=1))
    def add_by_id(self, rows):
        self.index.add(*zip(*rows.values(), strict=True), list(rows))
        self.model = [row for row in self.model if row[0] not in rows]
        self.model += [[name, *row] for name, row in rows.items()]

    @rule(field=st.sampled_from([0, 1, 2]), data=st.data(), to=st.none() | labels)
    def forget_or_relabel(self, field, data, to):
        values = data.draw(
            st.lists([ids, texts, labels][field], min_size=1, max_size=[3, 20, 1][field])
        )
        which = [{"ids": values}, {"texts": values}, {"label": values[0]}][field]
        count = self.index.relabel(to=to, **which) if to else self.index.forget(**which)
        assert count == sum(row[field] in values for row in self.model)
        changed = [[*row[:2], to] if row[field] in values else row for row in self.model]
        self.model = [row for row in changed if row[2]]

    @rule()
    def compact(self):
        self.index.compact()

    @rule()
    def reopen(self):
        self.index.close()
        self.index = Index(self.index.path, **self.options)

    @rule(analyzer=st.sampled_from(["words", "pairs"]))
    def rebuild(self, analyzer):
        self.index.rebuild(analyzer=analyzer)
        self.options["analyzer"] = analyzer

    @invariant()
    def answers_as_a_fresh_index(self):
        with Index(**self.options) as fresh:
            fresh.add(*([row[field] for row in self.model] for field in (1, 2, 0)))
            assert self.index.info().labels == fresh.info().labels
            assert outcome(self.index, QUERIES) == outcome(fresh, QUERIES)


def count_digits(texts):
    return [[text.count(digit) + 0.5 for digit in "0123456789"] for text in texts]


@pytest.mark.parametrize(("postings", "model"), [(200, None), (10**6, None), (800, count_digits)])
def test_any_history(shrink, postings, model, trials):
    shrink(postings)
    limits = settings(max_examples=trials(3, 100), stateful_step_count=15)
    run_state_machine_as_test(lambda: Life(model), settings=limits)


def test_single_adds_merge_by_themselves():
    with Index() as index:
        for number in range(200):
            index.add([f"word{number} shared"], ["ab"[number % 2]])
        with index._runtime.snapshot() as snapshot:
            assert len(snapshot.manifest.segments) < 10
            assert len(snapshot.manifest.count_deltas) < 10
        assert index.classify("word199").label == "b"


def test_merging_rewrites_each_item_a_logarithmic_number_of_times():
    sizes, rewritten = [], 0
    for _ in range(4096):
        sizes.append(1)
        if chosen := choose_merge(sizes):
            merged = sum(sizes[place] for place in chosen)
            sizes = [size for place, size in enumerate(sizes) if place not in chosen] + [merged]
            rewritten += merged
        assert len(sizes) < 16
    assert rewritten <= 4096 * 12
    assert choose_merge([3, 3, 3, 3], limit=11) == []


def _traces(text, *names):
    """The forms in which a document could be left in a file."""
    key = hashes_of(encode([text]))
    terms = np.array([found.term for found in locate(text, IndexSettings().analysis)], np.uint64)
    hashes = [key.tobytes(), key.byteswap().tobytes(), *(term.tobytes() for term in terms)]
    return [*text.encode().split(), *(name.encode() for name in names), *hashes]


def test_nothing_of_a_forgotten_document_is_left_after_compact(tmp_path):
    secret = Document("zqxjkv wvfpyb", "odd-label", "odd-id", "/odd-source", "odd-file.txt")
    others = [Document(text, label) for text, label in zip(*made_up(0, 3000), strict=True)]
    traces = _traces(secret.text, *secret[1:5])
    folder = tmp_path / "index"
    folder.mkdir()

    with Index(folder / "index.db") as index, Index(folder / "index.db") as reader:

        def found():
            with index._runtime.snapshot() as snapshot:
                blocks = snapshot.connection.run("SELECT data FROM texts")
            unpacked = b"".join(zstandard.decompress(block) for (block,) in blocks)
            # By another process: closing a descriptor of the file here would drop SQLite's locks.
            raw = subprocess.check_output(["cat", *folder.iterdir()])
            return [trace for trace in traces if trace in raw + unpacked]

        index.add_documents([*others[:1500], secret, *others[1500:]])
        assert reader.classify("zqxjkv").label == "odd-label"
        assert found() == traces
        index.forget(ids=["odd-id"])
        assert reader.classify("zqxjkv").label is None
        with reader._runtime.snapshot(), pytest.raises(StorageError, match="still being read"):
            index.compact(wait=0.1)
        index.compact()
        assert found() == []
        index.check()


def test_compact_gives_space_back():
    with Index() as index:
        index.add(*made_up(0, 8_000, words=5_000, longest=30))
        before = index.info().bytes
        index.forget(label="a")
        index.forget(label="b")
        index.compact()
        assert index.info().bytes < 0.6 * before
