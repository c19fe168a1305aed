"""Which document is which, when sources are read again."""

import numpy as np
import pandas as pd
import pytest
from helpers import write_jsonl

import textknn
from textknn import Changes, Index, InputError


@pytest.fixture
def index():
    with Index() as made:
        yield made


@pytest.fixture
def run(index, tmp_path):
    """Write rows such as `text:label` to a named source, and index it."""

    def apply(name, rows, **options):
        path = write_jsonl(
            tmp_path / f"{name}.jsonl", *zip(*(r.split(":") for r in rows.split()), strict=True)
        )
        changes = index.add_documents(textknn.read(path), **options)
        index.check()
        return changes

    return apply


def held(index):
    return " ".join(sorted(f"{document.text}:{document.label}" for document in index.documents()))


def test_a_run_keeps_every_row_and_a_second_changes_not_a_byte(index, run):
    assert run("a", "x:ham x:ham x:spam y:ham") == Changes(added=4)
    before = index.path.read_bytes()
    assert run("a", "x:ham x:ham x:spam y:ham") == Changes(unchanged=4)
    assert index.path.read_bytes() == before


def test_a_text_that_comes_back_relabels_all_its_copies(index, run):
    run("a", "x:ham x:ham y:ham")
    assert run("b", "x:spam") == Changes(relabelled=2)
    assert held(index) == "x:spam x:spam y:ham"


@pytest.mark.parametrize(
    "correct",
    [
        lambda index, run: run("b", "x:spam"),
        lambda index, run: index.add(["x"], ["spam"]),
        lambda index, run: index.relabel(texts=["x"], to="spam"),
        lambda index, run: index.relabel(ids=[index.neighbors("x")[0].id], to="spam"),
        lambda index, run: index.relabel(label="HAM", to="spam"),
    ],
)
def test_indexing_again_does_not_undo_a_correction(index, run, correct):
    run("a", "x:ham y:other")
    correct(index, run)
    assert run("a", "x:ham y:other") == Changes(unchanged=2)
    assert run("a", "x:ham x:ham y:other") == Changes(added=1, unchanged=2)
    assert held(index) == "x:spam x:spam y:other"


def test_a_source_that_changes_its_mind_is_believed_each_time(index, run):
    for label in "ham", "spam", "ham":
        run("a", f"x:{label}")
        assert held(index) == f"x:{label}"


def test_a_source_that_mends_one_of_two_copies(index, run):
    run("a", "x:ham x:spam")
    assert run("a", "x:ham x:ham") == Changes(unchanged=1, relabelled=1)
    assert held(index) == "x:ham x:ham"


def test_a_text_is_the_same_with_other_space_around_it_or_other_line_ends(index):
    index.add(["two\nlines"], ["a"])
    assert index.classify(" two\r\nlines\r\n").stored
    assert index.forget(["two\nlines\n"]) == 1


def test_moving_back_one_of_what_were_two_copies(index, run):
    for rows in "x:ham x:ham", "x:spam", "x:ham":
        run("a", rows)
    assert held(index) == "x:ham x:ham"


def test_ids_as_data_frames_hold_them(index):
    index.add(["x", "y"], ["a", "a"], pd.Series([1, None]))
    index.add(["z", "w", "v"], ["a"] * 3, [pd.NA, "", 1])
    assert held(index) == "v:a w:a y:a z:a"
    assert index.forget(ids=[1.0]) == 1


def test_a_nul_does_not_end_an_id_or_a_label(index):
    index.add(["x", "y", "z"], ["l", "l", "l\0m"], ["a", "a\0b", "c"])
    assert (index.forget(ids=["a\0b"]), index.forget(label="l\0m")) == (1, 1)
    assert held(index) == "x:l"


def test_labels_as_numpy_holds_them(index):
    labels = [np.float32(1), 1.0, np.array(1), 1, True, np.True_, b"spam"]
    index.add(list("abcdefg"), labels)
    assert index.info().labels == {"1": 4, "True": 2, "spam": 1}


def test_a_caller_is_believed_each_time(index, run):
    index.add(["x"], ["ham"])
    run("a", "x:spam")
    assert index.add(["x"], ["ham"]) == Changes(relabelled=1)


def test_moving_a_file_corrects_it(index, tmp_path):
    for label in "ham", "spam":
        (tmp_path / label).mkdir()
        (tmp_path / label / "own.txt").write_text(f"plain {label}")
    (tmp_path / "ham" / "1.txt").write_text("cheap pills")
    index.add_documents(textknn.read(tmp_path))
    (tmp_path / "ham" / "1.txt").rename(tmp_path / "spam" / "1.txt")
    assert index.add_documents(textknn.read(tmp_path), sync=True) == Changes(
        unchanged=2, relabelled=1
    )
    assert index.neighbors("pills")[0].file.endswith("spam/1.txt")


def test_ids_given_later_name_the_documents_that_their_source_gave(index, tmp_path):
    (tmp_path / "a.csv").write_text("key,text,label\n1,x y,a\n2,x y,a\n3,z,b\n")
    index.add_documents(textknn.read(tmp_path / "a.csv"))
    assert index.add_documents(textknn.read(tmp_path / "a.csv", id_column="key")) == Changes(
        unchanged=3
    )
    assert sorted(document.id for document in index.documents()) == ["1", "2", "3"]


def test_append_keeps_both(index, run):
    run("a", "x:ham")
    assert run("b", "x:spam", replace=False) == Changes(added=1)
    assert run("a", "x:ham") == Changes(unchanged=1)
    index.add(["old"], ["a"], ["1"])
    index.add(["new"], ["a"], ["1"], replace=False)
    assert held(index) == "new:a old:a x:ham x:spam"
    assert index.neighbors("new")[0].id == "1"


def test_today_adds_to_yesterday_and_sync_removes_only_what_no_source_holds(index, run):
    run("today", "x:a y:a z:a z:a mine:a")
    run("other", "y:a")
    index.add(["mine"], ["a"])
    assert run("today", "w:a z:a") == Changes(added=1, unchanged=1, gone=4)
    assert run("today", "w:a z:a", sync=True) == Changes(unchanged=2, gone=4, removed=2)
    assert held(index) == "mine:a w:a y:a z:a"


def test_a_dry_run_only_counts(index, run, tmp_path):
    run("a", "x:ham y:ham")
    before = index.path.read_bytes()
    counted = run("a", "x:spam z:ham", sync=True, dry_run=True)
    assert index.forget(label="ham", dry_run=True) == 2
    assert index.path.read_bytes() == before
    assert counted == run("a", "x:spam z:ham", sync=True)
    with Index(tmp_path / "none.db") as missing:
        assert missing.add_documents(textknn.read(tmp_path / "a.jsonl"), dry_run=True).added == 2
    assert not missing.path.exists()


def test_an_id_that_comes_back_replaces_its_document(index):
    index.add(["x", "y", "z"], ["a", "a", "a"], [1, 2, 3])
    changes = index.add(["y", "y", "z", "z"], ["b", "b", "a", "c"], [1, 2, 3, 4])
    assert changes == Changes(added=1, unchanged=1, relabelled=1, replaced=1)
    assert held(index) == "y:b y:b z:a z:c"
    assert index.classify("x").label is None
    assert index.forget(ids=[4, 4, 99]) == 1
    index.check()


@pytest.mark.parametrize("earlier", [[], ["7"]])
@pytest.mark.parametrize("between", [0, 50])
def test_an_id_twice_in_a_run_is_an_error(index, shrink, earlier, between):
    shrink(100)
    index.add(["before"] * len(earlier), ["a"] * len(earlier), earlier)
    ids = ["7", *(f"other{n}" for n in range(between)), "7"]
    with pytest.raises(InputError, match="'7' is given twice"):
        index.add([f"text {name}" for name in ids], ["a"] * len(ids), ids)
    assert len(index) == len(earlier)


@pytest.mark.parametrize("order", [1, -1])
def test_labels_that_differ_in_case_are_one_with_the_commonest_spelling(index, order):
    changes = index.add(list("vwxyz"), ["Spam", " spam", "Spam ", "HAM", "ham"][::order])
    assert index.info().labels == {"Spam": 3, "ham": 2}
    assert changes.spellings == {"Spam": ["spam"], "ham": ["HAM"]}
    assert {document.label for document in index.documents()} == {"Spam", "ham"}
    index.relabel(label="spam", to="SPAM")
    assert index.forget(label="Ham") == 2
    assert index.info().labels == {"SPAM": 3}


def test_an_index_inside_its_source_does_not_read_itself(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "1.txt").write_text("words")
    with Index(tmp_path / "a" / "index.db") as index:
        assert index.add_documents(textknn.read(tmp_path)).added == 1
        assert index.add_documents(textknn.read(tmp_path)).added == 0


@pytest.mark.parametrize("ids", [None, "text"])
def test_a_moved_source_keeps_its_corrections_and_its_hold(index, tmp_path, ids):
    def run(path, **options):
        return index.add_documents(
            textknn.read(path, text_columns="text", id_column=ids), **options
        )

    old = write_jsonl(tmp_path / "old.jsonl", ["x", "y", "z"], ["ham", "ham", "spam"])
    run(old)
    index.relabel(texts=["x"], to="spam")
    new = old.rename(tmp_path / "new.jsonl")
    assert run(new) == Changes(unchanged=3)
    write_jsonl(new, ["x", "y"], ["ham", "spam"])
    assert run(new, sync=True) == Changes(unchanged=1, relabelled=1, gone=1, removed=1)
    assert held(index) == "x:spam y:spam"
    index.compact()
    index.check()
    assert b"old.jsonl" not in index.path.read_bytes()
