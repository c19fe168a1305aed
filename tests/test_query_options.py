"""Each query option reaches every way in, and is refused where it would do nothing."""

import pytest
from helpers import made_up

import textknn
from textknn import Index, UsageError
from textknn.cli import main
from textknn.common.settings import OPTIONS, QueryConfig, resolve
from textknn.server import schemas
from textknn.sklearn import TextKNNClassifier, TextKNNRegressor

TEXTS, LABELS = made_up(1, 60)


@pytest.fixture(scope="module")
def index():
    with Index() as index:
        index.add(TEXTS, LABELS)
        yield index


def test_every_way_in_has_the_options():
    assert set(QueryConfig._fields) == set(OPTIONS)
    assert OPTIONS.keys() - schemas.Query.model_fields.keys() == set()
    assert OPTIONS.keys() - {p.name for p in main.commands["classify"].params} == {"familiar_only"}
    later = {"label_weights", "min_confidence", "familiar_only"}
    for estimator in TextKNNClassifier(7), TextKNNRegressor(7):
        assert estimator.k == 7 and OPTIONS.keys() - estimator.get_params().keys() == later


def test_a_changed_option_drops_the_stored_ones_that_were_chosen_for_it():
    stored = {"k": 7, "vote": "majority", "weighting": "idf", "min_confidence": 0.5}

    def resolved(**given):
        return resolve(given, stored, 1000).record()

    kept = {"weighting": "idf", "metric": "cosine", "norm": "l2", "min_confidence": 0.5}
    assert resolved(vote="majority", metric="cosine") == kept | stored
    assert resolved(vote="ridge") == kept | {"k": 64, "vote": "ridge"}
    distance = {"k": 30, "vote": "weighted", "metric": "manhattan", "norm": "l1"}
    assert resolved(metric="manhattan") == kept | distance


def test_a_norm_that_was_stored_beside_cosine_does_no_harm():
    assert resolve({}, {"norm": "l1"}, 1000).norm == "l2"


@pytest.mark.parametrize(
    ("job", "option"),
    [
        (lambda index, **o: index.neighbors("w1", **o), {"vote": "nonsense"}),
        (lambda index, **o: index.neighbors("w1", **o), {"vote": "majority"}),
        (lambda index, **o: index.neighbors_many(["w1"], **o), {"min_confidence": 0.5}),
        (lambda index, **o: index.neighbors("w1", **o), {"label_weights": "balanced"}),
        (lambda index, **o: index.classify("w1", **o), {"norm": "l1"}),
        (lambda index, **o: index.configure(**o), {"norm": "l1"}),
        (lambda index, **o: index.forget(ids=[1], **o), {"reading": {"lines": True}}),
        (lambda index, **o: textknn.pick(index, ["w1 w9"], 1, **o), {"min_confidence": 0.5}),
        (lambda index, **o: textknn.discover(index, ["w1 w9"], **o), {"min_confidence": 0.5}),
        (textknn.audit, {"familiar_only": True}),
        (lambda index, **o: textknn.evaluate(Index(index.path, **o)), {"analyzer": "chars"}),
        (lambda index, **o: textknn.read(index.path, label="a", **o), {"label_depth": 2}),
        (textknn.Session, {"min_confidence": 0.5}),
        (lambda index, **o: Index(index.path, **o).classify("w1"), {"analyzer": "chars"}),
        (lambda index, **o: Index(index.path, **o).neighbors("w1"), {"embeddings": True}),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(index, job, option):
    with pytest.raises(UsageError, match=min(option)):
        job(index, **option)


def test_regression_has_no_confidence_and_no_ranked_labels(tmp_path):
    (tmp_path / "new.csv").write_text("text\ngood\n")
    with Index(regression=True) as index:
        index.add(["good", "bad"], [5, 1])
        with pytest.raises(UsageError, match="min_confidence"):
            index.classify("good", min_confidence=0.5)
        source = textknn.read(tmp_path / "new.csv", labelled=False)
        with pytest.raises(UsageError, match="top"):
            textknn.classify_table(index, source, tmp_path / "out.csv", top=2)
