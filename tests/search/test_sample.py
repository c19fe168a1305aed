import pytest

import textknn
from textknn.search.sample import representative_sample


@pytest.mark.parametrize(
    ("sizes", "kinds"),
    [
        ({None: 50, "random": 5}, {None, "random"}),
        ({None: 200, "random": 5, "hard": 20}, {None, "random"}),
        ({None: 50, "random": 5, "hard": 20}, {"random"}),
        ({"random": 30, "hard": 90}, {"random"}),
        ({"hard": 9}, set()),
    ],
)
def test_texts_picked_for_being_hard_are_never_in_the_sample(sizes, kinds):
    documents = [
        textknn.Document(f"{kind} text {n}", "ab"[n % 2], provenance=kind)
        for kind, size in sizes.items()
        for n in range(size)
    ]
    with textknn.Index() as index:
        index.add_documents(documents)
        with index.snapshot() as searcher:
            sample = representative_sample(searcher, 1000)
            sampled = [copies[0] for copies in searcher.describe(sample.hashes, None).values()]
            assert searcher.stats.settings.calibrated_on == len(sampled)
    assert {d.text for d in sampled} == {d.text for d in documents if d.picked in kinds}
    assert sample.population == len(sampled)
