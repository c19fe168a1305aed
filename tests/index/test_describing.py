"""Labels that are given by name or by description."""

import pytest
from helpers import invoke, json_lines, made_up, write_jsonl

import textknn
from textknn import Index, InputError, UsageError, read_descriptions
from textknn.cluster import ShardedIndex

LABELS = {"Card_lost": None, "fees": "charges and rates", "refund": ""}
PAIRS = [("Card_lost", ""), ("fees", "charges, and rates")]


@pytest.fixture(params=["file", "shards"])
def index(request, tmp_path):
    sharded = request.param == "shards"
    with ShardedIndex(tmp_path / "many", shards=2, client=False) if sharded else Index() as index:
        assert index.describe(LABELS).added == 3
        yield index


def described(index):
    return sorted((each.label, each.text) for each in index.descriptions())


def test_names_and_descriptions_vote_and_keep_their_spelling(index):
    answers = index.classify_many(["I lost my card", "your rates are high", "what fees?"])
    assert [answer.label for answer in answers] == ["Card_lost", "fees", "fees"]
    assert index.info().descriptions == 3 and index._runtime.stats.examples == 0
    assert index.describe(LABELS).unchanged == 3


def test_describing_again_replaces_only_that_labels_descriptions(index):
    index.describe([("FEES", "costs"), ("fees", "prices")])
    assert index.classify("rates").label is None and len(index) == 4
    assert index.describe({"fees": "tariffs"}, dry_run=True).removed == 1 and len(index) == 4
    index.describe({"fees": "tariffs"})
    assert described(index) == [
        ("Card_lost", "Card lost"),
        ("fees", "fees: tariffs"),
        ("refund", "refund"),
    ]


def test_they_follow_a_rename_and_a_merge_which_the_old_list_does_not_undo(index):
    index.relabel(label="Card_lost", to="theft")
    index.relabel(label="refund", to="fees")
    expected = [("fees", "fees: charges and rates"), ("fees", "refund"), ("theft", "Card lost")]
    assert described(index) == expected
    assert index.describe(LABELS).unchanged == 3 and described(index) == expected
    index.describe({"theft": "robbed"})
    assert described(index)[2:] == [("theft", "theft: robbed")]
    index.describe(LABELS)
    assert described(index) == expected


def test_a_new_label_with_an_old_name_takes_no_description_away(index):
    index.relabel(label="refund", to="returns")
    index.add(["money back"], ["refund"])
    index.describe({"refund": "repayment"})
    assert described(index)[2:] == [("refund", "refund: repayment"), ("returns", "refund")]


def test_an_example_with_a_names_text_is_another_document(index):
    index.add(["refund"], ["fees"])
    assert ("refund", "refund") in described(index) and len(index) == 4
    index.describe({"refund": "repayment"})
    assert [d.label for d in index.documents() if d.text == "refund"] == ["fees"]


def test_they_are_never_scored_picked_or_audited():
    texts, labels = made_up(0, 200, words=400)
    texts = [f"{text} n{number}" for number, text in enumerate(texts)]
    with Index() as index:
        # The last description is one that an audit would report, if it were an example.
        index.describe({"a": None, "b": None, "c": "w0 w3 w6 w9 w12"})
        assert [each.document.text for each in textknn.pick(index, ["a", "b", "w1"], 3)] == ["w1"]
        index.add(texts, labels)
        assert 0 < textknn.evaluate(index).documents <= len(texts)
        audit = textknn.audit(index)
        assert audit.documents == len(texts) and "description:" not in repr(audit.suspects)


@pytest.mark.parametrize("given", ["fees", [""], [("a", "b", "c")], [None]])
def test_what_is_no_list_of_labels(given):
    with Index() as index, pytest.raises(UsageError):
        index.describe(given)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", "\ufeffCard_lost\r\n\r\n Fees, rates \r\n", [PAIRS[0], ("Fees, rates", "")]),
        ("labels", "Card_lost", PAIRS[:1]),
        ("a.csv", "Card_lost\n", PAIRS[:1]),
        ("a.csv", "Label\nCard_lost\n", PAIRS[:1]),
        ("a.csv", 'label,description\nCard_lost,\nfees,"charges, and rates"\n', PAIRS),
        ("a.csv", "Description;Label;Owner\n;Card_lost;x\ncharges, and rates;fees;y\n;;\n", PAIRS),
        ("a.txt", "label\tdescription\nCard_lost\t\nfees\tcharges, and rates\n", PAIRS),
        ("a.jsonl", '{"label": 7, "description": null}\n{"label": "b"}', [("7", ""), ("b", "")]),
    ],
)
def test_reading_a_list(tmp_path, name, content, expected):
    (tmp_path / name).write_text(content, encoding="utf-8", newline="")
    assert read_descriptions(tmp_path / name) == expected


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ("\n\n", "no labels"),
        ("category,notes\nfees,charges\n", "label"),
        ("text,label\nhello there,ham\n", "no column named description"),
        ("label,description\nfees,charges\n,rates\n", "a.csv:3 has a description but no label"),
    ],
)
def test_a_faulty_list_is_named(tmp_path, content, fault):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(InputError, match=fault):
        read_descriptions(tmp_path / "a.csv")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "labels.txt").write_text("fees\nrefund\n")
    write_jsonl(tmp_path / "t.jsonl", ["a charge " * 40, "money back"], ["fees", "refund"])
    return tmp_path


def test_the_commands(folder):
    assert invoke("index", "t.jsonl", "--describe", "labels.txt").exit_code == 0
    rows = json_lines(invoke("export", "--label", "FEES"))
    assert sorted(row["text"][:4] for row in rows) == ["a ch", "fees"]
    assert "no document has the label" in invoke("export", "--label", "fess").stderr
    (near,) = json_lines(invoke("neighbors", "--text", "charge", "--full-text", "--json"))
    assert near["neighbors"][0]["text"] == ("a charge " * 40).strip()
    (folder / "all.jsonl").write_text(invoke("export").stdout)
    invoke("index", "all.jsonl", "--db", "copy.db")
    assert json_lines(invoke("info", "--db", "copy.db", "--json"))[0]["descriptions"] == 2


@pytest.mark.parametrize(
    "fault",
    [
        ("--describe", "missing.txt"),
        ("--describe", "labels.txt", "--regression"),
        ("--adapt", "labels.txt"),
        ("--adapt", "t.jsonl", "--no-embeddings"),
    ],
)
def test_a_fault_in_one_option_leaves_no_index(folder, fault):
    result = invoke("index", "t.jsonl", *fault)
    assert result.exit_code and not (folder / "textknn.db").exists()
