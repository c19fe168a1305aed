"""Sources that are filtered, renamed or deleted: nothing is lost, and nothing is left behind."""

import pickle
import shutil

import pytest
from helpers import invoke, write_jsonl

import textknn
from textknn import Changes, Document, Index, UsageError
from textknn.cluster import ShardedIndex

BODY = "minutes of the garden committee about the water butt and item"


@pytest.fixture(params=["file", "shards"])
def index(request, tmp_path):
    many = ShardedIndex(tmp_path / "many", shards=2, client=False)
    with Index(tmp_path / "index.db") if request.param == "file" else many as made:
        yield made
        made.check()


@pytest.fixture
def archive(tmp_path):
    for number, label in enumerate("aabb"):
        (folder := tmp_path / "archive" / label).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.txt").write_text(f"{BODY} {number}")
    return tmp_path / "archive"


def held(index):
    return {
        document.text.removeprefix(f"{BODY} "): document.label for document in index.documents()
    }


def test_a_filtered_reader_keeps_unreadable_files_and_a_bare_iterable_is_refused(index, archive):
    index.add_documents(textknn.read(archive))
    (archive / "a" / "0.txt").unlink()
    (archive / "a" / "0.txt").symlink_to("unmounted")
    with pytest.raises(UsageError, match="`filter`"):
        index.add_documents((d for d in textknn.read(archive)), sync=True)
    narrowed = textknn.read(archive).filter(lambda d: not d.text.endswith("3"))
    shouted = narrowed.map(lambda d: d._replace(label=d.label.upper()))
    assert index.add_documents(shouted, sync=True) == Changes(
        unchanged=2, skipped=1, gone=1, removed=1
    )
    assert held(index).keys() == {"0", "1", "2"}


def test_a_filter_does_not_sync_an_unmounted_folder_away(index, archive):
    index.add_documents(textknn.read(archive))
    for label in "ab":
        shutil.rmtree(archive / label)
    with pytest.raises(textknn.InputError, match="no documents"):
        index.add_documents(textknn.read(archive).filter(bool), sync=True)
    assert len(index) == 4


def test_a_file_whose_text_was_mapped_is_read_again(index, archive):
    (archive / "a" / "page.html").write_text("<p>quiet page</p>")
    index.add_documents(textknn.read(archive).map(lambda d: d._replace(text=d.text.upper())))
    assert index.add_documents(textknn.read(archive)) == Changes(replaced=5)


@pytest.mark.parametrize("how", ["renamed", "copied", "linked", "made again"])
def test_a_moved_archive_is_synced_as_a_whole(index, archive, tmp_path, how):
    for number in 4, 5:
        (archive / "b" / f"{number}.txt").write_text(f"{BODY} {number}")
    index.add_documents(textknn.read(archive))
    index.relabel(texts=[f"{BODY} 1"], to="corrected")
    new = (shutil.copytree if how == "copied" else shutil.move)(archive, tmp_path / "new")
    shutil.rmtree(archive, ignore_errors=True)
    if how == "linked":
        archive.symlink_to(new)
    elif how == "made again":
        archive.mkdir()
    (new / "a" / "0.txt").unlink()
    (new / "a" / "1.txt").write_text(f"{BODY} 1 edited")
    changes = index.add_documents(textknn.read(new), sync=True)
    assert changes == Changes(unchanged=4, replaced=1, gone=1, removed=1)
    assert held(index) == {"1 edited": "corrected"} | dict.fromkeys("2345", "b")


def test_a_new_batch_does_not_replace_a_deleted_one_whose_inode_it_has(index, archive, tmp_path):
    table = write_jsonl(tmp_path / "jan.jsonl", [f"row {n}" for n in range(9)], "a" * 9)
    index.add_documents(textknn.read(archive, table))
    archive, table = archive.rename(tmp_path / "feb"), table.rename(tmp_path / "feb.jsonl")
    for file in archive.glob("*/*"):
        file.write_text(f"{BODY} february{file.stem}")
    write_jsonl(table, ["row 0", "another"], "aa")
    changes = index.add_documents(textknn.read(archive, table), sync=True)
    assert (changes.added, changes.replaced, changes.removed, len(index)) == (5, 0, 0, 18)


def test_a_corrected_file_that_sync_has_kept_is_still_forgotten_by_its_path(index, archive):
    index.add_documents(textknn.read(archive))
    index.add([f"{BODY} 0"], ["corrected"])
    (archive / "a" / "0.txt").unlink()
    assert index.add_documents(textknn.read(archive), sync=True).removed == 0
    index.add([f"{BODY} 0"], ["corrected again"])
    assert index.forget(paths=archive / "a" / "0.txt") == 1


def test_forget_refuses_an_empty_path_and_a_broken_list_but_not_a_broken_source(index, tmp_path):
    table = write_jsonl(tmp_path / "rows.jsonl", "xyz", "aab")
    index.add_documents(textknn.read(table))
    with pytest.raises(UsageError, match="empty"):
        index.forget(paths="")
    for path in table, tmp_path / "list.jsonl":
        path.write_text('{"text": "x"}\n{broken\n')
    with pytest.raises(textknn.InputError, match="not valid JSON"):
        index.forget(paths=tmp_path / "list.jsonl")
    assert index.forget(paths=table) == 3


def test_a_missing_source_that_shares_a_little_keeps_the_rest_and_is_named(
    index, archive, tmp_path
):
    index.add_documents(textknn.read(archive))
    archive.rename(tmp_path / "unmounted")
    table = write_jsonl(tmp_path / "rows.jsonl", [f"{BODY} 0"], ["a"])
    changes = index.add_documents(textknn.read(table), sync=True)
    assert changes == Changes(unchanged=1, left_behind={str(archive): 3})
    assert index.forget(paths=archive) == 3
    assert held(index) == {"0": "a"}


def test_a_similar_file_is_not_taken_for_a_deleted_one_of_another_name(index, tmp_path):
    for number in range(2):
        (path := tmp_path / f"{number}.txt").write_text(f"{BODY} {number}")
        assert index.add_documents(textknn.read(path, label="a"), sync=True) == Changes(added=1)
        path.unlink()


@pytest.mark.parametrize("change", ["edited", "deleted", "damaged"])
def test_forget_goes_by_the_path_too(index, archive, change, monkeypatch):
    (archive / "a" / "0.txt.bak").write_text("its name only starts alike")
    index.add_documents(textknn.read(archive))
    (archive / "a" / "0.txt").unlink()
    if change != "deleted":
        (archive / "a" / "0.txt").write_bytes(b"other words" if change == "edited" else b"%PDF-1.4")
    monkeypatch.chdir(archive / "b")
    assert index.forget(paths="../a/0.txt") == 1
    shutil.rmtree(archive / "a")
    assert index.forget(paths="../a/") == 2
    assert held(index).keys() == {"2", "3"}
    assert index.forget(paths=archive.parent / "archive") == 2


def test_forget_reaches_tables_links_and_databases(index, archive, tmp_path):
    import sqlite3

    write_jsonl(archive / "a" / "rows.jsonl", ["first row", "second row"], "aa")
    (archive / "b").rename(tmp_path / "elsewhere")
    (archive / "b").symlink_to(tmp_path / "elsewhere")
    with sqlite3.connect(database := tmp_path / "data.sqlite") as db:
        db.executescript("CREATE TABLE t (text, label); INSERT INTO t VALUES ('a cell', 'c')")
    db.close()
    index.add_documents(textknn.read(archive))
    index.add_documents(textknn.read(database, table="t"))
    assert index.add_documents([Document("a cell", "c", source="/")]).left_behind == {}
    for path, count in (
        (archive / "a" / "rows.jsonl", 2),
        (archive / "b" / "2.txt", 1),
        (database, 1),
    ):
        path.unlink()
        assert index.forget(paths=[path]) == count


def test_forget_fails_when_nothing_matches(archive, tmp_path):
    db = ["--db", tmp_path / "index.db"]
    invoke("index", archive, *db)
    for which in [tmp_path / "never.txt"], ["--id", "7"], ["--label", "z"], ["--text", "no"]:
        result = invoke("forget", *which, *db)
        assert result.exit_code == 1 and "nothing in" in result.stderr


def test_an_edited_row_keeps_its_correction_and_its_merged_label(index, tmp_path):
    def run(ending):
        rows = f"id,text,label\n1,first {ending},old\n2,second {ending},merged\n"
        (tmp_path / "rows.csv").write_text(rows)
        return index.add_documents(textknn.read(tmp_path / "rows.csv", id_column="id"))

    run("draft")
    index.relabel(ids=["1"], to="corrected")
    index.relabel(label="merged", to="corrected")
    assert run("draft again") == Changes(replaced=2)
    assert [(d.label, d.checked) for d in sorted(index.documents())] == [
        ("corrected", 1),
        ("corrected", None),
    ]


def test_an_answer_is_learned_only_once_it_is_confirmed(index, archive):
    def filed(document):
        return document._replace(provenance="answer") if document.label == "b" else document

    reader = textknn.read(archive).map(filed)
    index.add_documents(textknn.read(archive))  # Nothing says yet that they are answers.
    for replace in True, True, False:
        assert index.add_documents(reader, replace=replace).unconfirmed == 2
        assert index.info().labels.keys() == {"a"}
    assert index.add_documents(reader, confirm=True).added == 2
    assert index.add_documents(reader, sync=True).unconfirmed == 0
    assert {d.provenance for d in index.documents() if d.label == "b"} == {"confirmation"}


def test_a_temporary_index_is_pickled_whole():
    with Index(analyzer="pairs") as index:
        index.add(["cheap pills", "lunch at noon"], ["spam", "ham"])
        pickled = pickle.dumps(index)
    with pickle.loads(pickled) as again:
        again.add(["dinner at six"], ["ham"])
        assert (again.classify("pills").label, len(again)) == ("spam", 3)
    assert not again.path.exists()


def test_a_long_run_finds_the_copies_of_its_own_earlier_texts(index, shrink, monkeypatch):
    shrink(400)
    monkeypatch.setattr("textknn.cluster.texts._NEWEST_IN_MEMORY", 10)
    index.add([f"text {number % 70}" for number in range(200)], ["a"] * 200)
    assert (index.info().documents, index.info().texts) == (200, 70)
