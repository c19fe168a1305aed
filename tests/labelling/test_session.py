"""Labelling one text at a time."""

import pytest
from tickets import TOPICS, embed, learn, tickets

from textknn import Document, Index, InputError, UsageError, audit, evaluate, read
from textknn.labelling import Session, cover, learn_pool_labels, pick


def play(session, truth, count):
    items = []
    while len(items) < count and (item := session.next()):
        session.answer(item.key, [truth[item.text]])
        items.append(item)
    return items


def contents(index):
    return sorted((d.text, d.label, d.id, d.picked) for d in index.documents())


@pytest.mark.parametrize("model", [None, embed])
def test_answers_are_stored_at_once_and_a_restart_resumes(tmp_path, model):
    truth, path = tickets(0, 200), tmp_path / "new.db"
    with Index(path, embeddings=model) as index, Session(index, list(truth)) as session:
        assert session.next() == session.next()
        assert path.exists() == bool(model)  # Only adapting to the pool has stored anything.
        first = play(session, truth, 12)
        with Index(path, embeddings=model) as other:
            assert contents(other) == sorted((i.text, truth[i.text], None, i.picked) for i in first)
    assert {truth[item.text] for item in first[:8]} == set(TOPICS)
    assert first[0].suggestions == [] and first[-1].suggestions
    with Index(path, embeddings=model) as index, Session(index, list(truth)) as session:
        assert session.progress()[:4] == (12, 0, 188, 188)
        items = first + play(session, truth, 8)
    assert len({item.text for item in items}) == 20
    with Index() as empty:
        drawn = [p.document.text for p in pick(empty, list(truth), 4, random=4)]
    assert [item.text for item in items[4::5]] == drawn


def test_the_whole_pool_is_handed_out_once_across_renewals(monkeypatch):
    for name, size in ("CANDIDATES", 8), ("_CLASSIFIED", 20), ("_RENEWAL", 5):
        monkeypatch.setattr(f"textknn.labelling.queue.{name}", size)
    truth = tickets(0, 50)
    with Index() as index, Session(index, [*truth, *truth, ""]) as session:
        assert sorted(item.text for item in play(session, truth, 100)) == sorted(truth)
        assert session.next() is None and session.progress().remaining == 0
        assert session.undo() == "text" and session.next() is not None


def test_the_work_for_an_answer_does_not_depend_on_the_pool(monkeypatch):
    truth, classified = tickets(0, 3000), []
    with Index() as index, Session(index, list(truth)) as session:
        predict = cover.predict

        def counted(searcher, queries, *rest):
            classified.append(len(queries.hashes))
            return predict(searcher, queries, *rest)

        monkeypatch.setattr(cover, "predict", counted)
        play(session, truth, 10)
    assert len(classified) == 8 and max(classified) <= 40


def test_skip_and_undo():
    pool = [Document(text, id="same id") for text in tickets(0, 40)]
    with Index() as index, Session(index, pool) as session:
        assert session.undo() is None
        index.add(["older document"], ["kept"], ["same id"])
        states = []
        for step in range(7):
            item = session.next()
            states.append((item.key, contents(index), session.progress()[:4]))
            session.skip(item.key) if step % 3 == 1 else session.answer(item.key, ["a", "b"])
        assert len({key for key, *_ in states}) == 7 and len(index) == 6
        while session.can_undo:
            assert session.undo() == "text"
            assert (session.next().key, contents(index), session.progress()[:4]) == states.pop()
        assert not states and contents(index) == [("older document", "kept", "same id", None)]
        index.forget(ids=["same id"])
        session.answer(session.next().key, "a")
        assert [document.id for document in index.documents()] == ["same id"]


def test_a_stale_key_or_a_bad_label_changes_nothing():
    with Index() as index, Session(index, list(tickets(0, 20))) as session:
        first = session.next()
        session.answer(first.key, "a")
        second = session.next()
        for key in first.key, "nonsense":
            with pytest.raises(UsageError):
                session.answer(key, ["b"])
        with pytest.raises(InputError):
            session.answer(second.key, [" "])
        assert (session.next(), index.info().labels) == (second, {"a": 1})
        index.add([second.text], ["from elsewhere"])
        assert session.next().key != second.key


def test_the_curve_starts_with_enough_random_picks_and_agrees_with_evaluate():
    truth = tickets(0, 400)
    with Index() as index:
        picks = pick(index, list(truth), 145)
        index.add_documents(p.document._replace(label=truth[p.document.text]) for p in picks)
        with Session(index, list(truth), precision=0.8) as session:
            assert (session.progress().curve, session.progress().random_labelled) == ([], 29)
            for _ in range(15):
                play(session, truth, 1)
                curve = session.progress().curve
            assert [point.labelled for point in curve] == [150, 160]
            found = evaluate(index).record()
            assert curve[-1].accuracy == found["accuracy"] and curve[-1].coverage > 0.9
            assert [curve[-1].low, curve[-1].high] == list(found["accuracy_interval"])
            session.undo()
            assert [point.labelled for point in session.progress().curve] == [150]


def test_suspects_are_corrected_and_restored():
    truth = tickets(0, 100)
    wrong = next(text for text in truth if truth[text] == "login")
    with Index() as index, Session(index) as session:
        assert (session.next(), session.suspects(), session.groups()) == (None, [], [])
        index.add(list(truth), list((truth | {wrong: "crash"}).values()))
        suspect = session.suspects()[0]
        assert (suspect.text, suspect.labels) == (wrong, ["crash"])
        session.answer(suspect.key, [suspect.suggestions[0][0]])
        assert index.classify(wrong).label == "login" and suspect not in session.suspects()
        assert session.undo() == "suspect"
        assert index.classify(wrong).label == "crash" and session.suspects()[0] == suspect
        session.skip(suspect.key)
        assert suspect not in session.suspects()


def test_random_picks_are_withheld_and_copies_that_disagree_are_answered_together():
    truth = tickets(0, 100)
    copied, drawn, plain = [text for text in truth if truth[text] == "login"][:3]
    with Index() as index, Session(index) as session:
        index.add(list(truth), list((truth | {drawn: "crash", plain: "crash"}).values()))
        index.add([copied] * 3, ["login", "login", "crash"], replace=False)
        index.forget([drawn])
        index.add_documents([Document(drawn, "crash", provenance="random")])
        assert {copied, drawn, plain} <= {each.snippet for each in audit(index).suspects}
        offered = {each.text: each for each in session.suspects()}
        assert offered.keys() & {copied, drawn, plain} == {copied, plain} and session.withheld == 1
        assert offered[copied].has_twins and not offered[plain].has_twins
        session.answer(offered[copied].key, "login")
        assert [d.label for d in index.documents() if d.text == copied] == ["login"] * 4
        assert not session.can_undo
        index.relabel(texts=[plain], to="billing")
        with pytest.raises(UsageError, match="changed elsewhere"):
            session.answer(offered[plain].key, "crash")
        assert plain not in [each.text for each in session.suspects()]


def test_undo_spares_a_later_change_and_reaches_the_steps_before_it():
    truth = tickets(0, 20)
    with Index() as index, Session(index, list(truth)) as session:
        first, second = play(session, truth, 2)
        index.relabel(texts=[second.text], to="from elsewhere")
        assert [each.labels for each in session.recent()] == [
            ["from elsewhere"],
            [truth[first.text]],
        ]
        with pytest.raises(UsageError, match="changed elsewhere"):
            session.undo()
        assert session.undo() == "text" and index.info().labels == {"from elsewhere": 1}
        with pytest.raises(UsageError):
            session.revise(first.key, "a")


def test_a_revised_random_pick_stays_random():
    truth = tickets(0, 50)
    with Index() as index, Session(index, list(truth)) as session:
        drawn = play(session, truth, 6)[4]
        session.revise(drawn.key, "other")
        assert (drawn.text, "other", None, "random") in contents(index) and len(index) == 6


@pytest.mark.parametrize(
    ("column", "cells", "given", "learned"),
    [
        ("label", ["a", "", "b"], None, 2),
        ("label", ["a", "a", "b"], None, 3),
        ("label", ["", "", ""], None, 0),
        ("label", ["a", "", "b"], "", 0),
        ("Category", ["a", "", "b"], None, 2),
        ("Category", ["a", "a", "b"], None, 0),
        ("tags", ["a", "", "b"], None, 0),
        ("team", ["a", "", "b"], None, 0),
        ("team", ["a", "a", "b"], "team", 3),
        ("team", ["a", "", "b"], "2", 2),
        ("team", ["", "", ""], "team", 0),
    ],
)
def test_which_labels_of_a_pool_are_used(tmp_path, column, cells, given, learned):
    rows = "".join(f"{text},{cell}\n" for text, cell in zip(tickets(0, 3), cells, strict=True))
    (path := tmp_path / "pool.csv").write_text(f"text,{column}\n{rows}")
    with Index() as index:
        notes = learn_pool_labels(index, str(path), label_column=given)
        assert (len(index), len(notes)) == (learned, bool(learned))
        with Session(index, read(path, labelled=False)) as session:
            assert session.progress().remaining == 3 - learned


def test_a_downloaded_table_as_the_pool_teaches_nothing_and_undoes_no_rename(tmp_path):
    truth, path, answered = tickets(0, 30), tmp_path / "pool.csv", tmp_path / "answered.csv"
    path.write_text("text\n" + "\n".join(truth))
    with Index() as index:
        with Session(index, read(path, labelled=False)) as session:
            first = play(session, truth, 8)[0]
            session.write_table(answered)
            session.rename(truth[first.text], "renamed")
        before = contents(index)
        learn_pool_labels(index, str(answered))
        assert contents(index) == before


def test_naming_a_group_labels_the_chosen_examples():
    known = tickets(0, 200, ["login", "crash"])
    pool = tickets(1, 100, ["login", "crash"]) | tickets(2, 40, ["parking"])
    with Index() as index:
        index.add(list(known), list(known.values()))
        before = contents(index)
        with Session(index, list(pool)) as session:
            group = session.groups()[0]
            reserved = {
                p.document.text
                for p in pick(index, list(pool), 140)
                if p.document.picked == "random"
            }
            assert not reserved & {text for g in session.groups() for _, text in g.examples}
            keys, texts = zip(*group.examples[:2], strict=True)
            with pytest.raises(UsageError):
                session.name_group(group.key, ["parking"], ["0" * 16])
            assert session.name_group(group.key, ["parking"], keys) == 2
            assert {d.text for d in index.documents() if d.label == "parking"} == set(texts)
            assert {pool[text] for text in texts} == {"parking"} and group not in session.groups()
            assert session.undo() == "group"
            assert contents(index) == before and group in session.groups()


def test_a_pool_with_some_labels_still_adapts_a_new_index(tmp_path):
    rows = [f"{text},{topic * (n < 5)}" for n, (text, topic) in enumerate(tickets(0, 200).items())]
    (path := tmp_path / "pool.csv").write_text("\n".join(["text,label", *rows]))
    with Index(tmp_path / "new.db", embeddings=embed) as index:
        learn_pool_labels(index, str(path))
        assert (len(index), index.info().adapted_to) == (5, 200)


def test_texts_that_are_labelled_elsewhere_leave_the_pool():
    truth = tickets(0, 20)
    with Index() as index, Session(index, list(truth)) as session:
        index.add(list(truth)[:15], list(truth.values())[:15])
        assert session.progress().remaining == 5
        assert {item.text for item in play(session, truth, 20)} == set(list(truth)[15:])


def test_the_loop_asks_for_the_evidence_that_it_lacks_and_then_ends():
    """A precision of 0.98 takes over a hundred random labels, long after the last mistake."""
    truth, stages = tickets(0, 1500), {}
    with Index() as index:
        for count in 150, 150:
            learn(index, pick(index, list(truth), count), truth)
        with Session(index, list(truth), precision=0.98) as session:
            while (now := session.progress()).advice.stage != "finished":
                (item,) = play(session, truth, 1)
                stages.setdefault(now.advice.stage, []).append((now.advice, item.picked))
    assert {picked for _, picked in stages["measuring"]} == {"random"}
    promised = stages["measuring"][0][0]
    assert f"About {promised.random} more random texts" in promised.in_words()
    assert len(stages["measuring"]) <= promised.random + 10
    assert now.curve[0].coverage == 0 and now.curve[-1].coverage >= promised.coverage - 0.1
