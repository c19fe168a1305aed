import contextlib
import csv
import json
import shutil

import numpy as np
import pytest
from helpers import made_up
from oracle import Oracle, bag

import textknn
from textknn import Index, StorageError, UsageError, audit
from textknn.engine.kernels.csr import Csr, offsets_of
from textknn.engine.records.document import normalize_text
from textknn.engine.records.vectors import encode, hashes_of
from textknn.engine.search.copies import near_copies
from textknn.engine.search.fetching import fetch_all
from textknn.evaluation.corrections import write_corrections
from textknn.evaluation.groups import DuplicateGroups
from textknn.writers.cells import cell

PLAIN = ['apple, "pear" plum', "apple\n\npear\nplum fig", "ápple pear plum 梨", "'apple pear"]
AWKWARD = ["=apple+pear", "-apple plum", "  pear plum ", "apple\r\npear", "@plum\tapple"]
AWKWARD += ["apple pear plum" + " " * 40_000 + "apple"]


def cosine(first, second):
    x, y = bag(first), bag(second)
    sizes = np.prod([np.linalg.norm(list(vector.values())) for vector in (x, y)])
    return sum(value * y.get(word, 0) for word, value in x.items()) / sizes


def copies_of(index, text, texts):
    with index._runtime.snapshot() as searcher:
        own = fetch_all(searcher, hashes_of(encode([text])), with_bags=True)
        hashes = near_copies(searcher, own)[0].columns
    return {texts[row] for row in np.flatnonzero(np.isin(hashes_of(encode(texts)), hashes))}


def two_topics():
    fruit = [f"apple pear plum f{n} g{n} h{n}" for n in range(40)]
    tools = [f"saw drill nail t{n} u{n} v{n}" for n in range(40)]
    return fruit + tools, ["fruit"] * 40 + ["tool"] * 40


@pytest.mark.parametrize("regression", [False, True])
def test_scores_are_votes_without_the_near_duplicates(regression, shrink):
    shrink(400)
    texts, labels = made_up(5, 60, labels="123")
    texts[:2] = texts[2:4]
    labels = list(map(float, labels)) if regression else labels
    with Index(regression=regression, keep_text=False) as index:
        index.add(texts, labels, range(60))
        found, few = audit(index, 60, k=7), audit(index, 5, k=7)
        copies = {text: copies_of(index, text, texts) for text in texts}
    assert all(b in copies[a] for a in texts for b in texts if cosine(a, b) >= 0.9)
    scores = {}
    for row, (text, own) in enumerate(zip(texts, labels, strict=True)):
        oracle = Oracle(texts, labels, copies[text])
        if regression:
            scores[str(row)] = abs((oracle.value(text, 7, "ridge") or own) - own)
        elif oracle.label(text, 7, "ridge") not in (own, None):
            votes = oracle.votes(text, 7, "ridge")
            scores[str(row)] = -votes.pop(own, 0) + max(votes.values())
    scores = {name: score for name, score in scores.items() if score}
    assert {s.id: s.score for s in found.suspects} == pytest.approx(scores, abs=1e-7)
    assert [s.score for s in few.suspects] == pytest.approx(sorted(scores.values())[:-6:-1])
    assert few.disputed == len(scores)


def test_a_repeated_mistake_does_not_vouch_for_itself():
    texts, labels = two_topics()
    wrong = [f"apple pear plum {' '.join(f'k{n}' for n in range(12))} e{n}" for n in range(12)]
    with Index() as index:
        index.add([*texts, *wrong, texts[50]], labels + ["tool"] * 13)
        found = audit(index)
    assert {(s.snippet, s.suggested) for s in found.suspects} == {(t, "fruit") for t in wrong}
    groups = [sorted(one.snippet for one in group) for group in found.groups]
    assert groups == [sorted(wrong), [texts[50]] * 2]


def test_a_missing_label_among_several_is_suggested():
    texts, labels = two_topics()
    with Index() as index:
        index.add(texts, [["fruit"], *([label, f"{label} shop"] for label in labels[1:])])
        (suspect,) = audit(index).suspects
    assert (suspect.snippet, suspect.suggested) == (texts[0], ("fruit", "fruit shop"))


def held(index):
    return sorted((d.text, d.id or "", d.label) for d in index.documents())


def accept_suggestions(path):
    if path.suffix == ".jsonl":
        rows = list(map(json.loads, path.read_text().splitlines()))
        edited = (row | {"label": row["suggested"] or row["label"]} for row in rows)
        path.write_text("".join(json.dumps(row) + "\n" for row in edited))
        return
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert all(cell(value) == value for row in rows for value in row), "a cell is a formula"
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([header, *([r[0], r[2] or r[1], *r[2:]] for r in rows)])


@pytest.mark.parametrize("name", ["fixes.csv", "fixes.jsonl"])
@pytest.mark.parametrize(
    ("id_prefix", "id_column"), [(None, None), (None, "id"), ("n", None), ("n", "id"), ("=", "id")]
)
def test_an_edited_file_corrects_just_its_documents(name, id_prefix, id_column, tmp_path):
    texts, labels = two_topics()
    texts += [*PLAIN, *AWKWARD, texts[0]]
    labels += ["tool"] * (len(texts) - len(labels))
    ids = id_prefix and [f"{id_prefix}{row}" for row in range(len(texts))]
    path = tmp_path / name
    with Index() as index:
        index.add(texts, labels, ids)
        before = held(index)
        write_corrections(index, audit(index), path)
        unedited = shutil.copy(path, tmp_path / f"unedited-{name}")
        index.add_documents(textknn.read(unedited, id_column=id_column))
        assert held(index) == before
        accept_suggestions(path)
        index.add_documents(textknn.read(path, id_column=id_column))
        mended = set(map(normalize_text, [*PLAIN, *AWKWARD, texts[0]]))
        assert held(index) == [(t, n, "fruit" if t in mended else own) for t, n, own in before]


@pytest.mark.parametrize(
    ("label", "keep_text", "name", "error"),
    [
        ("a", True, "fixes.txt", UsageError),
        ("a", False, "fixes.csv", StorageError),
        ("a", True, "missing/fixes.csv", StorageError),
    ],
)
def test_a_file_that_would_not_read_back_is_refused(label, keep_text, name, error, tmp_path):
    with Index(keep_text=keep_text) as index:
        index.add(["one two", "two three"], [label, "b"])
        with pytest.raises(error):
            write_corrections(index, audit(index), tmp_path / name)
    assert not list(tmp_path.iterdir())


def chain(name, length):
    """Each text shares 11 of its 12 words with the next, and too few with any other."""
    return [" ".join(f"{name}{n}" for n in range(start, start + 12)) for start in range(length)]


def test_a_group_is_a_whole_chain(shrink):
    shrink(2000)
    chains = [chain("a", 40), chain("b", 7), chain("c", 3), [chain("d", 1)[0]] * 2]
    chains[1] += chains[1][-1:] * 3
    texts = [*(text for texts in chains for text in texts), *two_topics()[0]]
    with Index() as index:
        index.add(texts, ["x"] * len(texts))
        found = audit(index)
    assert [sorted(one.snippet for one in group) for group in found.groups] == [
        sorted(texts) for texts in chains
    ]
    assert found.group_sizes == [40, 10, 3, 2]


@pytest.mark.parametrize("seed", range(5))
def test_groups_are_connected_components(seed):
    rng = np.random.default_rng(seed)
    hashes = rng.integers(2**64, size=200, dtype=np.uint64)
    links = np.eye(200, dtype=bool) | (rng.random((200, 200)) < 0.004)
    reaches = np.linalg.matrix_power((links | links.T).astype(float), 64) > 0
    expected = {tuple(sorted(hashes[row].tolist())) for row in reaches if row.sum() > 1}
    with contextlib.closing(DuplicateGroups()) as groups:
        for rows in np.array_split(np.arange(200), 23):
            near = hashes[np.nonzero(links[rows])[1]]
            offsets = offsets_of(links[rows].sum(axis=1))
            groups.add(hashes[rows], np.ones(len(rows), int), Csr(offsets, near, near))
        found, cut = groups.largest(200, 200), groups.largest(1, 3)
    assert {tuple(members) for _, members in found} == expected
    assert [size for size, _ in found] == sorted(map(len, expected), reverse=True)
    assert [(size, len(members)) for size, members in cut] == [(found[0][0], 3)]


def test_a_text_with_very_many_copies_is_listed_once_for_each_label(monkeypatch):
    monkeypatch.setattr("textknn.evaluation.auditing._LISTED_COPIES", 5)
    with textknn.Index() as index:
        index.add(["many"] * 9 + ["few"] * 3, [*"aaaaaabbb", *"aaa"], replace=False)
        found = textknn.audit(index)
    assert [sorted(one.label for one in group) for group in found.groups] == [
        ["a", "b"],
        ["a"] * 3,
    ]
