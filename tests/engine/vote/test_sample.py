import random

import pytest

import textknn
from textknn import Document
from textknn.engine.vote.sample import independent_sample


def sampled(documents, count=1000, **options):
    """The sample's groups as lists of texts, and the sample."""
    with textknn.Index(**options) as index:
        index.add_documents(documents)
        with index._runtime.snapshot() as searcher:
            sample = independent_sample(searcher, count)
            groups = [sample.groups.row(row)[0] for row in range(len(sample))]
            shown = [searcher.representatives(group, None) for group in groups]
            texts = [
                [found[h][0].text for h in g.tolist()]
                for g, found in zip(groups, shown, strict=True)
            ]
    return texts, sample


def distinct(count, words=8, seed=0):
    """Texts with no word in common."""
    return [" ".join(f"s{seed}t{n}w{word}" for word in range(words)) for n in range(count)]


def labelled(texts):
    return [Document(text, "ab"[n % 2]) for n, text in enumerate(texts)]


@pytest.mark.parametrize(
    ("sizes", "kinds"),
    [
        ({None: 50, "random": 5}, {None, "random"}),
        ({None: 200, "random": 5, "hard": 9, "correction": 5, "confirmation": 5}, {None, "random"}),
        ({None: 50, "random": 5, "hard": 20}, {"random"}),
        ({None: 50, "random": 5, "correction": 4, "confirmation": 4}, {"random"}),
        ({None: 6, "description": 50}, {None}),
        ({"hard": 9}, set()),
    ],
)
def test_only_typical_texts_are_in_the_sample(sizes, kinds):
    documents = [
        Document(f"{kind} {kind}{n}", "ab"[n % 2], provenance=kind)
        for kind, size in sizes.items()
        for n in range(size)
    ]
    groups, _ = sampled(documents)
    assert {group[0] for group in groups} == {d.text for d in documents if d.provenance in kinds}


COPIES = {
    "prefix": lambda text, n: [f"Re: {text}"],
    "quote": lambda text, n: [f"{distinct(1, 30, n + 1)[0]} > {text}"],
    "thread": lambda text, n: [f"{reply} > {text}" for reply in distinct(12, 10, n + 1)],
    "template": lambda text, n: [f"{text} ticket{n}x{copy}" for copy in range(20)],
}


@pytest.mark.parametrize("analyzer", ["words", "pairs"])
@pytest.mark.parametrize("kind", COPIES)
def test_a_group_of_copies_is_held_out_whole_and_counts_once(kind, analyzer, shrink):
    shrink(20_000)
    families = [[text, *COPIES[kind](text, n)] for n, text in enumerate(distinct(40))]
    documents = [Document(t, "ab"[n % 2]) for n, family in enumerate(families) for t in family]
    random.Random(0).shuffle(documents)
    groups, sample = sampled(documents, analyzer=analyzer)
    assert sorted(map(sorted, groups)) == sorted(map(sorted, families))
    assert sample.copies == len(documents) - 40


def test_a_flood_of_one_template_does_not_crowd_out_the_other_texts():
    flood = [Document(f"your parcel is on its way to you ticket {n}", "a") for n in range(700)]
    groups, _ = sampled(flood + labelled(distinct(150)), 100)
    assert len(groups) == 100
    assert sum("parcel" in group[0] for group in groups) <= 1


def test_a_shared_signature_makes_no_copies():
    signature = distinct(1, 80, seed=1)[0]
    groups, _ = sampled(labelled(f"{text} {signature}" for text in distinct(60)))
    assert list(map(len, groups)) == [1] * 60


def test_a_text_is_not_scored_if_its_label_would_have_no_example_left():
    one, two, three, four, five = distinct(5)
    rows = [(one, "alone"), (two, "copied"), (f"Re: {two}", "copied"), (three, "pair")]
    documents = [Document(*row) for row in [*rows, (four, "pair"), (five, "named")]]
    # The description is quoted in its one example, and must stay in the index all the same.
    documents.append(Document(five[: five.rindex(" ")], "named", provenance="description"))
    groups, sample = sampled(documents)
    assert sorted(groups) == [[three], [four], [five]]
    assert (sample.alone, sample.copies) == (2, 1)
