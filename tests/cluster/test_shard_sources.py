"""Indexing the same sources again does to shards what it does to one file."""

# ruff: noqa: B023 (`same` calls its lambda at once)

from itertools import chain

from helpers import write_jsonl
from sharding import contents, same, shard_files

import textknn
from textknn import Document

BODY = "the quarterly report on sales in the northern region, number"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def index_again(both, *sources, **options):
    changes = same(both, lambda index: index.add_documents(textknn.read(*sources), **options))
    same(both, contents)
    return changes


def test_a_source_that_repeats_itself_changes_nothing(pair):
    both = pair(8)
    january = [Document(f"old {n}", "a", str(n), "/january") for n in range(12)]
    february = [Document(f"new {n}", "b", str(n), "/february") for n in range(12)]
    outcomes = [same(both, lambda i: i.add_documents(run)) for run in (january, february, january)]
    assert (outcomes[1].replaced, outcomes[2].unchanged) == (12, 12)
    assert same(both, contents)[1] == {"b": 12}
    both[1].check()


def test_files_that_cannot_be_read_have_not_gone(pair, tmp_path):
    both, folder = pair(), tmp_path / "docs"
    for number in range(6):
        write(folder / "a" / f"{number}.txt", f"here {number}")
        write(tmp_path / "elsewhere" / f"{number}.txt", f"there {number}")
    (folder / "b").symlink_to(tmp_path / "elsewhere")
    assert index_again(both, folder).added == 12
    (tmp_path / "elsewhere").rename(tmp_path / "unmounted")
    (folder / "a" / "0.txt").unlink()
    assert index_again(both, folder, sync=True).removed == 1
    assert both[1].info().labels == {"b": 6, "a": 5}


def test_an_edited_file_keeps_its_correction_in_its_new_shard(pair, tmp_path):
    both, folder = pair(8), tmp_path / "docs"
    for edition in ("", "revised"):
        for number in range(10):
            write(folder / "a" / f"{number}.txt", f"{BODY} {number} {edition}")
        changes = index_again(both, folder)
        same(both, lambda index: index.relabel(label="a", to="corrected"))
    assert (changes.replaced, changes.added, changes.gone) == (10, 0, 0)
    index_again(both, folder)
    assert both[1].info().labels == {"corrected": 10}
    both[1].check()


def test_unchanged_files_are_not_read_and_rewrite_no_shard(pair, tmp_path):
    both, folder = pair(), tmp_path / "docs"
    for number in range(6):
        write(folder / "a" / f"{number}.html", f"<html><p>page {number}</p></html>")
    message = "From a@example.org Mon Jan  1 00:00:00 2024\nSubject: twice\n\nthe same\n\n"
    write(folder / "b" / "box.mbox", message * 2)
    index_again(both, folder)
    before, reader = shard_files(both[1]), textknn.read(folder)
    assert both[1].add_documents(reader, sync=True).unchanged == reader.report.unchanged == 8
    assert shard_files(both[1]) == before
    write(folder / "b" / "box.mbox", message * 3)
    assert index_again(both, folder, sync=True).added == 1


def test_a_file_that_two_old_documents_resemble_replaces_only_one(pair, tmp_path):
    both, folder = pair(8), tmp_path / "docs"
    paths = [(folder / "a" / f"{n}.txt", folder / "a" / f"{n} draft.txt") for n in range(6)]
    for path in chain(*paths):
        write(path, f"{BODY} {path.stem}")
    index_again(both, folder)
    for final, draft in paths:
        draft.replace(final)
    assert index_again(both, folder).gone == 6  # They stay, and were last seen at the same paths.
    for final, _ in paths:
        write(final, f"{BODY} {final.stem} edited")
    changes = index_again(both, folder)
    assert (changes.replaced, changes.gone, len(both[1])) == (6, 6, 12)


def test_columns_are_remembered(pair, tmp_path):
    both = pair()
    write(tmp_path / "first.csv", "text,queue\nred apple,fruit\nblue car,cars\n")
    write(tmp_path / "next.csv", "text,queue,label\ngreen pear,fruit,wrong\n")
    same(
        both, lambda i: i.add_documents(textknn.read(tmp_path / "first.csv", label_column="queue"))
    )
    assert index_again(both, tmp_path / "next.csv").new_labels == []
    assert both[1].info().labels == {"fruit": 2, "cars": 1}
    assert index_again(
        both, write_jsonl(tmp_path / "new.jsonl", "xy", ["Cars", "new"])
    ).new_labels == ["new"]
