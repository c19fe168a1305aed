import numpy as np
import pytest
from helpers import made_up

import textknn
from textknn.cluster import ShardedIndex
from textknn.engine.records.vectors import encode, hashes_of
from textknn.engine.search.hiding import Hidden, without
from textknn.engine.vote.requests import ClassifyRequest

pytestmark = pytest.mark.usefixtures("small_calibration")


def embed(texts):
    return np.array([np.random.default_rng(list(t.encode())).normal(size=8) for t in texts])


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({}, {}),
        ({}, {"metric": "manhattan", "norm": "none"}),
        ({"regression": True}, {}),
        ({"embeddings": embed}, {"k": 9}),
    ],
)
@pytest.mark.parametrize("shards", [None, 3])
def test_hidden_texts_are_as_if_they_had_never_been_added(
    settings, options, shards, shrink, tmp_path
):
    shrink(600)
    rows = dict(zip(*made_up(1, 300, labels="1234"), strict=True))
    gone = [text for n, (text, label) in enumerate(rows.items()) if n % 2 or label == "4"]
    rest = {text: label for text, label in rows.items() if text not in gone}
    queries = gone[:40] + list(rest)[:10]
    with (
        ShardedIndex(tmp_path / "shards", shards=shards, client=False, **settings)
        if shards
        else textknn.Index(**settings) as whole,
        textknn.Index(**settings) as small,
    ):
        whole.add(list(rows), rows.values())
        small.add(list(rest), rest.values())
        request = ClassifyRequest(
            options, embed=whole._runtime.embedder and whole._runtime.embedder.embed
        )
        with whole._runtime.snapshot() as searcher:
            view = without(searcher, Hidden.of(searcher, hashes_of(encode(gone))))
            found = list(request.answer(view, queries))
        expected = list(small.classify_many(queries, **options))
    for answer, wanted in zip(found, expected, strict=True):
        assert (answer.label, answer.stored) == (wanted.label, wanted.stored)
        assert answer.scores == pytest.approx(wanted.scores)
        if wanted.value and 1 < wanted.value < 3:  # The range of the values stays the whole's.
            assert answer.value == pytest.approx(wanted.value)
