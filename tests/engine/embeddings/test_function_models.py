"""A function as the model, and how embeddings are stored."""

import pickle
import sqlite3
import zlib

import numpy as np
import pytest
from helpers import made_up, process, write_jsonl

from textknn import Index
from textknn.common.errors import DamagedIndexError, ModelError, UsageError
from textknn.engine.embeddings import Embedder
from textknn.engine.records.vectors import encode, hashes_of
from textknn.engine.search.fetching import fetch_all


def scattered(texts, seed=0, dimensions=48):
    """A different random vector for each text."""
    generators = (np.random.default_rng([zlib.crc32(text.encode()), seed]) for text in texts)
    return [generator.normal(size=dimensions) for generator in generators]


def test_rows_are_scaled_to_eight_bits_and_keep_their_direction():
    texts = [f"text {number}" for number in range(150)]
    rows, exact = Embedder(scattered, None).embed(texts), np.array(scattered(texts))
    assert rows.dtype == np.int8 and (np.abs(rows).max(axis=1) == 127).all()
    norms = np.linalg.norm(rows.astype(float), axis=1) * np.linalg.norm(exact, axis=1)
    assert ((rows * exact).sum(axis=1) / norms).min() > 0.9999


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_scale_does_not_matter_and_a_zero_vector_stays_zero(scale):
    embedder = Embedder(
        lambda texts: [[scale * ("a" in t), -scale * ("b" in t)] for t in texts], None
    )
    assert embedder.embed(["a", "ab", "c"]).tolist() == [[127, 0], [127, -127], [0, 0]]


def test_a_text_is_embedded_as_it_is_stored():
    rows = Embedder(scattered, None).embed([" a\r\nb\ud800 ", "a\nb\ufffd".encode()])
    assert np.array_equal(rows[0], rows[1])


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        (lambda texts: np.ones(len(texts)), r"shape \(1,\)"),
        (lambda texts: np.ones((1, 4)), r"shape \(1, 4\) in place of \(3, 4\)"),
        (lambda texts: np.ones((len(texts), 0)), "shape"),
        (lambda texts: np.ones((len(texts), 2, 2)), "shape"),
        (lambda texts: [np.ones(len(text)) for text in texts], "shape"),
        (lambda texts: None, "shape"),
        (lambda texts: texts, "other than rows of numbers"),
        (lambda texts: np.ones((len(texts), 10**4)), "the limit is 8,192"),
        (lambda texts: [[np.nan if t == "bad" else 1] for t in texts], "NaN or infinity for 'bad'"),
    ],
)
def test_a_faulty_function_is_named_and_changes_nothing(function, fault, tmp_path):
    with Index(tmp_path / "i.db", embeddings=function) as index:
        with pytest.raises(ModelError, match=fault):
            index.add(["good", "bad"], ["a", "b"])
        assert not (tmp_path / "i.db").exists() or len(index) == 0


def test_something_that_is_no_model():
    with pytest.raises(UsageError, match="must be True"):
        Index(embeddings=3)


def test_a_function_is_known_by_its_vectors():
    record = Embedder(scattered, None).record

    def on_another_processor(texts):
        return np.array(scattered(texts)) + 0.03 * np.array(scattered(texts, seed=1))

    assert Embedder(on_another_processor, record).record == record
    for other in ({"seed": 1}, {"dimensions": 16}):
        with pytest.raises(ModelError, match="is not the embedding model"):
            Embedder(lambda texts, other=other: scattered(texts, **other), record).embed(["a"])
    for requested in None, True, "some/model":
        with pytest.raises(ModelError, match="Python function 'scattered'"):
            Embedder(requested, record).embed(["a"])


def test_a_function_gets_batches_unless_they_change_its_vectors():
    sizes, texts = [], list("abcdefgh")

    def steady(batch):
        sizes.append(len(batch))
        return scattered(batch)

    alone = Embedder(steady, None).embed(texts)
    assert sizes[-1] == len(texts)
    swayed = Embedder(lambda batch: np.array(scattered(batch)) + 0.1 * (len(batch) - 1), None)
    assert np.array_equal(swayed.embed(texts), alone)


SERVICE = """
import os
open("imported", "w").close()

def embed(texts):
    if "DOWN" in os.environ:
        raise ConnectionError("the service is down")
    return [[text.count("z"), text.count("a")] for text in texts]
"""


def test_a_function_runs_only_when_the_command_names_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "service.py").write_text(SERVICE)
    source = write_jsonl(tmp_path / "t.jsonl", ["zigzag fuzz", "banana llama"], ["z", "a"])
    named, query = ("--embedding-model", "service:embed"), ("classify", "--text", "fizz")
    assert process("index", source, *named).returncode == 0
    (tmp_path / "imported").unlink()
    unasked = process(*query)
    assert "'service:embed'" in unasked.stderr and "--embedding-model" in unasked.stderr
    assert unasked.returncode and not (tmp_path / "imported").exists()
    assert process(*query, *named).stdout.startswith("z")
    monkeypatch.setenv("DOWN", "1")
    for name, fault in ("service:embed", "service is down"), ("service:typo", "cannot be imported"):
        (line,) = process(*query, "--embedding-model", name).stderr.splitlines()
        assert fault in line


def test_a_handle_can_be_pickled():
    embedder = Embedder(scattered, Embedder(scattered, None).record)
    rows = embedder.embed(["a"])
    assert np.array_equal(pickle.loads(pickle.dumps(embedder)).embed(["a"]), rows)


@pytest.mark.parametrize("change", [{"name": 3}, {"memory": -(2**40)}, {"code": "print()"}])
def test_a_malformed_record_is_refused(change):
    with pytest.raises(ModelError, match="damaged"):
        Embedder(None, Embedder(scattered, None).record | change)


def stored_rows(index):
    with index._runtime.snapshot() as searcher:
        return {
            text_hash: row.tobytes()
            for batch in searcher.scan(500)
            for text_hash, row in zip(batch.hashes.tolist(), batch.embeddings, strict=True)
        }


def expected_rows(texts):
    rows = map(np.ndarray.tobytes, Embedder(scattered, None).embed(texts))
    return dict(zip(hashes_of(encode(texts)).tolist(), rows, strict=True))


@pytest.mark.usefixtures("small_calibration")
def test_embeddings_survive_changes_without_the_model_and_go_when_forgotten(tmp_path, shrink):
    shrink(2000)
    texts, labels = made_up(0, 240, words=500)
    texts = [f"{text} n{number}" for number, text in enumerate(texts)]
    path, expected = tmp_path / "i.db", expected_rows(texts)
    with Index(path, embeddings=scattered) as index:
        for start in range(0, 240, 20):
            index.add(texts[start : start + 20], labels[start : start + 20])
    with Index(path) as index:  # It has no function, so it cannot embed anything.
        index.relabel(to="z", texts=texts[::3])
        index.forget(texts=texts[:50])
        index.compact()
        index.check()
        assert stored_rows(index) == expected_rows(texts[50:])
        with index._runtime.snapshot() as searcher:
            wanted = hashes_of(encode(texts[45:60]))
            found = fetch_all(searcher, wanted, False, embeddings=True)
            assert [expected[h] for h in found.hashes.tolist()] == list(
                map(bytes, found.embeddings)
            )
            assert fetch_all(searcher, wanted, True).embeddings.shape == (10, 0)
    data = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert not any(row in data for row in expected_rows(texts[:50]).values())
    assert sum(row in data for row in expected.values()) > 180  # A few straddle two chunks.


def test_check_notices_a_damaged_embedding(tmp_path):
    with Index(tmp_path / "i.db", embeddings=scattered) as index:
        index.add(["one text"], ["a"])
    (row,) = expected_rows(["one text"]).values()
    connection = sqlite3.connect(tmp_path / "i.db", isolation_level=None)
    connection.execute("UPDATE chunks SET data = ? WHERE data = ?", [row[::-1], row])
    connection.close()
    with Index(tmp_path / "i.db") as index, pytest.raises(DamagedIndexError, match="checksum"):
        index.check()
