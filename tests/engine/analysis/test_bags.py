import random

import pytest

from textknn.engine.analysis import Analysis, bags
from textknn.engine.analysis.tokenizer import tokenize


def as_dicts(found):
    rows = map(found.counts.row, range(found.counts.n_rows))
    return [dict(zip(found.terms[columns], tfs, strict=True)) for columns, tfs in rows]


@pytest.mark.parametrize("few_entries", [1, 200, 10**6])
def test_joined_bags_equal_those_of_all_the_texts_at_once(few_entries, monkeypatch):
    monkeypatch.setattr(bags, "_FEW_ENTRIES", few_entries)
    rng = random.Random(few_entries)

    def text():
        return " ".join(f"w{rng.randrange(3000)}" for _ in range(rng.randrange(40))).encode()

    parts = [[text() for _ in range(size)] for size in (0, 1, 3, 0, 30, 200, 2)]
    joined = bags.join_bags([tokenize(part, Analysis("words")) for part in parts])
    whole = tokenize([each for part in parts for each in part], Analysis("words"))
    assert as_dicts(joined) == as_dicts(whole)
    assert sorted(joined.terms) == sorted(whole.terms)
