"""Reading a source again: what it has replaced, what has left it, and what is not read at all."""

import re
import shlex
import tracemalloc
from email.message import EmailMessage

import pytest
from helpers import CORPORA, ROOT, invoke, write_jsonl

import textknn
from textknn import Changes, Document, Index, InputError

LONG = "minutes of the garden committee about the broken water butt and the brambles"


@pytest.fixture
def index(tmp_path):
    with Index(tmp_path / "index.db") as made:
        yield made
        made.check()


@pytest.fixture
def folder(tmp_path):
    for label, text in ("ham", LONG), ("spam", "cheap pills"):
        (tmp_path / "corpus" / label).mkdir(parents=True)
        (tmp_path / "corpus" / label / "1.txt").write_text(text)
    return tmp_path / "corpus"


def held(index):
    return {document.text: document.label for document in index.documents()}


def message(body, attached):
    made = EmailMessage()
    made["Subject"] = "note"
    made.set_content(body)
    if attached:
        rtf = rb"{\rtf1 %b}" % attached.encode()
        made.add_attachment(rtf, "application", "rtf", filename="notes.rtf")
    made.set_boundary("boundary")
    return made.as_bytes()


def mbox(*messages):
    return b"".join(b"From a@example.org Mon Jan  1 00:00:00 2024\n" + m + b"\n" for m in messages)


def test_an_old_table_does_not_restore_the_text_that_a_newer_one_replaced(index, tmp_path):
    def run(name, text=None, **options):
        if text:
            (tmp_path / name).write_text(f"id,text,label\n1,{text},a\n{name},own {name},b\n")
        return index.add_documents(textknn.read(tmp_path / name, id_column="id"), **options)

    run("jan.csv", "january")
    assert run("feb.csv", "february") == Changes(added=1, replaced=1)
    before = index.path.read_bytes()
    assert run("jan.csv", sync=True) == run("feb.csv") == Changes(unchanged=2)
    assert index.path.read_bytes() == before
    (tmp_path / "jan.csv").rename(tmp_path / "moved.csv")
    assert run("moved.csv") == Changes(unchanged=2)
    assert "february" in held(index)
    assert run("moved.csv", "mended").replaced == 1
    assert run("feb.csv") == Changes(unchanged=2)
    assert held(index).keys() & {"january", "february", "mended"} == {"mended"}


def test_a_text_that_a_caller_replaced_stays_replaced(index):
    rows = [Document("old", "a", "1", "/source")]
    index.add_documents(rows)
    index.add(["new"], ["a"], ["1"])
    assert index.add_documents(rows) == Changes(unchanged=1)
    with pytest.raises(InputError, match="given twice"):
        index.add_documents(rows * 2)
    assert held(index) == {"new": "a"}


@pytest.mark.parametrize("name", ["ham", "ham/1.txt", "ham/rows.jsonl"])
def test_sync_keeps_what_cannot_be_read_for_now(index, folder, tmp_path, name):
    write_jsonl(folder / "ham" / "rows.jsonl", ["first row", "second row"], ["ham"] * 2)
    (folder / "spam" / "2.txt").write_text("really gone")
    (folder / name).rename(tmp_path / "mounted")
    (folder / name).symlink_to(tmp_path / "mounted")
    index.add_documents(textknn.read(folder))
    index.relabel(label="ham", to="corrected")
    expected = held(index)
    del expected["really gone"]
    (folder / "spam" / "2.txt").unlink()
    (tmp_path / "mounted").rename(tmp_path / "unmounted")
    changes = index.add_documents(textknn.read(folder), sync=True)
    assert (changes.gone, changes.removed, held(index)) == (1, 1, expected)
    (tmp_path / "unmounted").rename(tmp_path / "mounted")
    assert index.add_documents(textknn.read(folder), sync=True) == Changes(unchanged=4)
    assert held(index) == expected


def test_a_pipe_cannot_be_synced_and_undoes_no_correction(index):
    def pipe(text, *flags):
        return invoke("index", "-", "--db", index.path, *flags, input=f"text,label\n{text},ham\n")

    pipe("first")
    index.relabel(texts=["first"], to="spam")
    refused = pipe("second", "--sync")
    assert refused.exit_code and "--sync" in refused.stderr
    assert "gone" not in pipe("second").stderr + pipe("first").stderr
    assert held(index) == {"first": "spam", "second": "ham"}


def test_the_columns_are_remembered(index, tmp_path):
    for name, queue in ("first.csv", "billing"), ("second.csv", "login"):
        (tmp_path / name).write_text(f"subject,body,queue,label\n{name},its body,{queue},wrong\n")
    columns = {"text_columns": ["subject", "body"], "label_column": "queue"}
    index.add_documents(textknn.read(tmp_path / "first.csv", **columns))
    index.add_documents(textknn.read(write_jsonl(tmp_path / "other.jsonl", ["other"], ["x"])))
    with Index(index.path) as reopened:
        reopened.add_documents(textknn.read(tmp_path / "second.csv"))
    assert {label: text.split() for text, label in held(index).items()} == {
        "billing": ["first.csv", "its", "body"],
        "login": ["second.csv", "its", "body"],
        "x": ["other"],
    }


def test_forget_reads_a_source_as_the_index_did(index, tmp_path):
    (table := tmp_path / "a.csv").write_text("subject,text,label\nfirst,some body,a\n")
    index.add_documents(textknn.read(table, text_columns=["subject", "text"]))
    invoke("forget", table, "--db", index.path)
    assert len(index) == 0


def test_files_with_one_text_each_stay_themselves_when_read_better(index, folder):
    for number in range(4):
        attached = f"invoice{number}" if number % 2 else None
        (folder / "ham" / f"{number}.eml").write_bytes(message("Please see attached", attached))
    index.add_documents(textknn.read(folder))
    index.relabel(texts=[t for t in held(index) if "attached" in t], to="corrected")
    (folder / "ham" / "3.eml").rename(folder / "ham" / "renamed.eml")
    changes = index.add_documents(textknn.read(folder, attachments=True))
    assert changes == Changes(unchanged=4, replaced=2)
    for word, name in ("invoice1", "1.eml"), ("invoice3", "renamed.eml"):
        (found,) = index.neighbors(word)
        assert (found.label, found.file) == ("corrected", str(folder / "ham" / name))


def test_an_edited_file_keeps_its_correction_and_a_reused_name_takes_nothing_over(index, folder):
    index.add_documents(textknn.read(folder))
    index.add([LONG], ["corrected"])
    (folder / "ham" / "1.txt").write_text(f"{LONG} by the gate")
    assert index.add_documents(textknn.read(folder)) == Changes(unchanged=1, replaced=1)
    (folder / "ham" / "1.txt").write_text("the train leaves at noon")
    assert index.add_documents(textknn.read(folder)) == Changes(added=1, unchanged=1, gone=1)
    assert held(index) == {
        f"{LONG} by the gate": "corrected",
        "the train leaves at noon": "ham",
        "cheap pills": "spam",
    }


def test_an_edited_file_that_comes_with_a_new_label_takes_it(index, folder):
    index.add_documents(textknn.read(path := folder / "ham" / "1.txt", label="ham"))
    path.write_text(f"{LONG} again")
    assert index.add_documents(textknn.read(path, label="garden")) == Changes(replaced=1)
    assert held(index) == {f"{LONG} again": "garden"}


def test_editing_a_file_leaves_its_copy_in_another_source(index, folder, tmp_path):
    (tmp_path / "copy.txt").write_text(LONG)
    index.add_documents(textknn.read(folder))
    index.add_documents(textknn.read(tmp_path / "copy.txt", label="ham"))
    (folder / "ham" / "1.txt").write_text(f"{LONG} again")
    index.add_documents(textknn.read(folder), sync=True)
    assert held(index).keys() == {LONG, f"{LONG} again", "cheap pills"}


def test_messages_are_known_by_their_bytes_when_a_mailbox_shifts(index, tmp_path):
    messages = [message(f"body{number}", f"attached{number}") for number in range(3)]
    (path := tmp_path / "box.mbox").write_bytes(mbox(*messages))
    index.add_documents(textknn.read(path, label="spam"))
    index.relabel(ids=[index.neighbors("body1")[0].id], to="ham")
    path.write_bytes(mbox(*messages[1:], message("body3", "attached3")))
    changes = index.add_documents(textknn.read(path, label="spam", attachments=True))
    assert changes == Changes(added=1, replaced=2, gone=1)
    found = [index.neighbors(f"attached{number}")[0] for number in (1, 2, 3)]
    assert [(one.label, one.row) for one in found] == [("ham", 1), ("spam", 2), ("spam", 3)]


def test_unchanged_files_are_not_read_again(index, folder):
    for name in "a.eml", "b.eml":
        (folder / "ham" / name).write_bytes(message("the same body", name))
    (folder / "ham" / "box.mbox").write_bytes(mbox(*[message("twice", "x")] * 2))
    index.add_documents(reader := textknn.read(folder))
    assert index.add_documents(reader, sync=True) == Changes(unchanged=6)
    assert reader.report.unchanged == 4
    assert len(list(reader)) == 6
    (folder / "ham" / "a.eml").write_bytes(message("the same body", "other bytes"))
    assert index.add_documents(reader, sync=True) == Changes(unchanged=6)
    assert reader.report.unchanged == 3
    assert index.forget(ids=[index.neighbors("twice")[0].id]) == 2
    assert index.add_documents(reader) == Changes(added=2, unchanged=4)
    assert index.add_documents(reader, replace=False) == Changes(added=6)


def test_a_source_of_which_nothing_is_read_again_is_not_empty(index, tmp_path):
    (path := tmp_path / "a.eml").write_bytes(message("body", "x"))
    runs = [index.add_documents(textknn.read(path, label=label)) for label in "aab"]
    assert runs == [Changes(added=1), Changes(unchanged=1), Changes(relabelled=1)]


def test_picks_are_counted_kept_and_exported(index, tmp_path):
    picks = {"x": "random", "y": "hard", "z": "hard", "w": None}
    changes = index.add_documents(Document(t, "a", provenance=kind) for t, kind in picks.items())
    assert changes.new_labels == ["a"]
    assert index.add(["y", "v"], ["b", "A"]).new_labels == ["b"]
    index.relabel(texts=["x"], to="b")
    index.forget(["z", "v"])
    assert index._runtime.stats.provenances == {"random": 1, "hard": 1}
    with index._runtime.snapshot() as searcher:
        assert [f"{h:016x}" for h in searcher.hashes_with("hard")] == [index.neighbors("y")[0].id]
    (tmp_path / "all.jsonl").write_text(invoke("export", "--db", index.path).stdout)
    with Index() as copy:
        copy.add_documents(textknn.read(tmp_path / "all.jsonl"))
        assert {d.text: d.picked for d in copy.documents()} == {
            "x": "random",
            "y": "hard",
            "w": None,
        }
    with pytest.raises(InputError, match="provenance"):
        index.add_documents([Document("x", "a", provenance="easy")])


def test_many_copies_of_a_text_are_matched_a_batch_at_a_time(index, monkeypatch):
    for module in "storage.documents", "storage.origins":
        monkeypatch.setattr(f"textknn.engine.{module}.ROWS_PER_BATCH", 100)
    monkeypatch.setattr("textknn.engine.indexing.batcher.BATCH_DOCS", 100)

    def copies(source, labels):
        yield Document("other", "a", source=source)
        yield from (Document("thanks", labels[n % 10 == 0], source=source) for n in range(5000))

    index.add_documents(copies("/first", "ab"))
    index.add_documents(copies("/first", "db"))  # This loads what relabelling needs, untraced.
    tracemalloc.start()
    assert index.add_documents(copies("/first", "cb")) == Changes(unchanged=501, relabelled=4500)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000 * 200  # Holding every row at once takes over 1,000 bytes for each.
    assert index.add_documents(copies("/second", "cb")) == Changes(unchanged=5001)
    assert index.forget(["thanks"]) == 5000


def test_the_commands_of_the_manual(tmp_path, monkeypatch):
    (tmp_path / "corpora").symlink_to(CORPORA)
    monkeypatch.chdir(tmp_path)
    (block,) = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/changing.md").read_text(), re.DOTALL)
    for line in block.splitlines():
        command, _, piped = line.partition("#")[0].partition("<")
        given = (tmp_path / piped.strip()).read_bytes() if piped else None
        result = invoke(*shlex.split(command)[1:], input=given)
        assert result.exit_code == 0 and not result.stderr.startswith("0 "), line
    with Index("textknn.db") as index:
        assert (index.info().labels, index.info().analyzer) == ({"ham": 80, "junk": 70}, "pairs")
