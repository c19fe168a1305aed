"""Finding new kinds of text, and the words that mark labels."""

from collections import Counter

import numpy as np
import pytest
from helpers import invoke, json_lines, made_up, write_jsonl
from scipy.stats import chi2_contingency
from tickets import TOPICS, embed, learn, tickets

from textknn import Document, Index, InputError, UsageError
from textknn.labelling import discover, keywords, pick

KNOWN = list(TOPICS)[:3]


def index_of(truth, **options):
    index = Index(**options)
    index.add(list(truth), list(truth.values()))
    return index


@pytest.mark.parametrize("options", [{}, {"embeddings": embed}, {"keep_text": False}])
def test_unknown_topics_become_the_first_groups(options):
    truth = tickets(1, 300, KNOWN) | tickets(2, 60, ["crash"]) | tickets(3, 30, ["parking"])
    topics = list(truth.values())
    with index_of(tickets(0, 300, KNOWN), **options) as index:
        found = discover(index, list(truth))
    sizes = [group.size for group in found.groups]
    assert sizes == sorted(sizes, reverse=True) == [len(group.ids) for group in found.groups]
    assert found.poor_share > found.usual_poor_share + 0.1
    named = []
    for group in found.groups[:2]:
        topic, count = Counter(topics[int(n) - 1] for n in group.ids).most_common(1)[0]
        assert count > 0.8 * group.size and group.keywords[0] in TOPICS[topic]
        assert truth[group.examples[0].text] == topic
        named.append(topic)
    assert set(named) <= {"crash", "parking"}


def test_a_flood_of_one_text_is_a_group():
    flood = [Document("Site DOWN", id=f"f{n}") for n in range(40)]
    with index_of(tickets(0, 100, KNOWN)) as index:
        found = discover(index, [*tickets(1, 50, KNOWN), *flood, *tickets(0, 100, KNOWN)])
    first = found.groups[0]
    assert found.documents == 90 and found.poor_share < 0.2
    assert sorted(first.ids) == sorted(document.id for document in flood)
    assert (sorted(first.keywords), len(first.examples)) == (["DOWN", "Site"], 1)


def test_only_shifts_beyond_noise_are_reported():
    with index_of(tickets(0, 600)) as index:
        alarms = sum(bool(discover(index, list(tickets(s, 200))).shifts) for s in range(1, 9))
        pool = tickets(1, 400, list(TOPICS)[1:]) | tickets(2, 200, ["login"])
        shifts = {each.label: each for each in discover(index, list(pool)).shifts}
    assert alarms <= 1
    assert shifts.keys() == {"login", "billing"}
    assert shifts["billing"].share == 0 and shifts["login"].share == pytest.approx(0.5, abs=0.05)
    assert shifts["login"].usual_share == pytest.approx(0.2, abs=0.05)


def test_hard_picks_are_no_basis_for_shifts():
    with Index() as index:
        index.add_documents(Document(*row, provenance="hard") for row in tickets(0, 200).items())
        found = discover(index, list(tickets(1, 200, ["login"])))
    assert (found.shifts, found.usual_poor_share) == ([], None)


def test_a_large_pool_is_sampled_uniformly(monkeypatch):
    monkeypatch.setattr("textknn.labelling.discovery.SAMPLE", 200)
    pool = [*tickets(1, 900, KNOWN), *["site down"] * 300]
    with index_of(tickets(0, 100, KNOWN)) as index:
        found = discover(index, pool)
        assert discover(index, []).groups == discover(index, ["zzz"]).groups == []
    assert (found.documents, found.examined) == (1200, 200)
    assert 30 < found.groups[0].size < 70


@pytest.mark.usefixtures("small_calibration")
def test_keywords_equal_a_plain_g_test_for_every_history(shrink):
    truth = dict(zip(*made_up(2, 300, words=40), strict=True))
    holders = {label: [set(t.split()) for t in truth if truth[t] == label] for label in "abc"}

    def expected(label):
        own = holders[label]
        others = [words for name in holders if name != label for words in holders[name]]
        scored = []
        for word in set().union(*own):
            inside, outside = (sum(word in words for words in side) for side in (own, others))
            table = [[inside, len(own) - inside], [outside, len(others) - outside]]
            if inside / len(own) > outside / len(others):
                score = chi2_contingency(table, correction=False, lambda_=0).statistic
                scored.append((score, word, inside / len(own), outside / len(others)))
        return [row[1:] for row in sorted(scored, reverse=True)[:5]]

    shrink(400)
    with index_of(truth | {"w1 w2 gone": "a"}) as index:
        index.forget(["w1 w2 gone"])
        assert {k.label: k.keywords for k in keywords(index, top=5)} == {
            label: expected(label) for label in "abc"
        }


@pytest.mark.parametrize("analyzer", ["words", "pairs", "chars"])
def test_a_signature_shows_as_written(analyzer):
    truth = {
        text + " -- O'Brien, SupportDesk" * (topic == "login"): topic
        for text, topic in tickets(0, 200).items()
    }
    with index_of(truth, analyzer=analyzer) as index:
        (login,) = keywords(index, ["LOGIN"])
    leaks = {k.word for k in login.keywords if (k.share, k.share_elsewhere) == (1, 0)}
    assert {"O'Brien", "SupportDesk"} <= leaks
    assert all(word in "O'Brien, SupportDesk" and len(word) > 4 for word in leaks)


def test_a_large_label_is_scored_on_all_its_texts(monkeypatch):
    monkeypatch.setattr("textknn.labelling.terms._TEXTS_PER_LABEL", 15)
    truth = tickets(0, 400, KNOWN)
    with index_of(truth) as index:
        for each in keywords(index, top=6):
            own = [text.split() for text in truth if truth[text] == each.label]
            assert {k.word for k in each.keywords} == set(TOPICS[each.label].split())
            assert all(k.share == np.mean([k.word in t for t in own]) for k in each.keywords)


def test_shards_give_what_one_file_gives(tmp_path):
    from textknn.cluster import ShardedIndex

    truth, pool = tickets(0, 200, KNOWN), list(tickets(1, 150))

    def results(index):
        learn(index, pick(index, list(truth), 60), truth)
        picked = [each.document for each in pick(index, pool, 10)]
        return picked, keywords(index), discover(index, pool)

    with Index() as one, ShardedIndex(tmp_path / "many", shards=2, client=False) as many:
        assert results(many) == results(one)


def test_indexes_that_cannot_answer():
    with index_of({"a": 1, "b": 2}, regression=True) as index:
        for call in lambda: keywords(index), lambda: discover(index, ["a"]):
            with pytest.raises(UsageError, match="regression"):
                call()
    with Index() as index, pytest.raises(InputError, match="empty"):
        discover(index, ["a"])
    with index_of({"a": "x", "b": "y"}) as index, pytest.raises(InputError, match="'z'"):
        keywords(index, ["z"])


def test_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    known = tickets(0, 300, KNOWN)
    pool = tickets(1, 200, ["login"]) | {f"\x1b[2J{t}": "" for t in tickets(2, 40, ["parking"])}
    invoke("index", write_jsonl(tmp_path / "a.jsonl", known, known.values()))
    write_jsonl(tmp_path / "b.jsonl", pool, pool.values())
    first, *_ = json_lines(invoke("discover", "b.jsonl", "--json"))
    assert first["size"] == len(first["ids"]) and first["ids"][0].startswith("b.jsonl:")
    assert first["shifts"][0]["label"] == "login"
    shown = invoke("discover", "b.jsonl").stdout
    assert shown.startswith(f"1. {first['size']} documents: {first['keywords'][0]}")
    assert "grown\tlogin\tfrom " in shown and "\x1b" not in shown
    (login,) = json_lines(invoke("keywords", "login", "--top", 6, "--json"))
    assert (login["label"], set(login["keywords"])) == ("login", set(TOPICS["login"].split()))
    assert f"login\t{login['keywords'][0]} {login['shares'][0]:.0%}, " in invoke("keywords").stdout
    invoke("index", "a.jsonl", "--no-text", "--db", "bare.db")
    refused = invoke("keywords", "--db", "bare.db")
    assert refused.exit_code == 1 and "--no-text" in refused.stderr
