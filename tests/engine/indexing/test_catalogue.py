"""Any life of some sources leaves the documents that docs/changing.md says it does.

`Model` is that page as plain lists. `World` changes files and tables at random, and has one file,
shards and the model each follow.
"""

import itertools
import json
import random
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pytest
from helpers import outcome

import textknn
from textknn import Document, Index
from textknn.cluster import ShardedIndex

PIPE, CALLER = "-", None


class Given(NamedTuple):
    """A row or a file, as its source gives it."""

    text: str
    label: str
    id: str | None = None
    file: str | None = None


@dataclass(eq=False)
class Stored:
    text: str
    label: str
    id: str | None
    said: dict = field(default_factory=dict)  # what each source last gave for it
    was_at: Path = Path()  # the path that `--sync` took it from, if a caller's word kept it


def resembles(one, other):
    one, other = set(one.split()), set(other.split())
    return len(one & other) >= 0.7 * min(len(one), len(other))


def gave_before(row, said):
    """Whether a source's row is what it gave before, in ways from sure to less sure."""
    same_text, same_file = row.text == said.text, row.file == said.file
    return [
        row.id is None and same_text and same_file and row.label == said.label,
        row.id is None and same_text,
        row.id is not None and said.id is None and same_text and row.label == said.label,
        row.file is not None and same_file and resembles(row.text, said.text),
    ]


class Model:
    def __init__(self):
        self.documents = []

    def contents(self):
        return sorted((d.text, d.label, d.id or "") for d in self.documents)

    def pair(self, pairs, rows, fits):
        for number, row in enumerate(rows):
            free = (d for d in self.documents if d not in pairs.values() and fits(row, d))
            if number not in pairs and (found := next(free, None)):
                pairs[number] = found

    def own_pairs(self, source, rows):
        pairs = {}
        self.pair(pairs, rows, lambda row, d: row.id is not None and row.id == d.id)
        for way in range(4) if source is not CALLER else ():
            self.pair(
                pairs,
                rows,
                lambda row, d, way=way: (
                    source in d.said
                    and (row.id is None or d.id is None)
                    and gave_before(row, d.said[source]._replace(text=d.text))[way]
                ),
            )
        return pairs

    def move(self, old, new, rows):
        """Returns whether enough has come back for a renamed source to count as moved."""
        held = [d for d in self.documents if old in d.said]
        pairs = self.own_pairs(old, rows).items()
        unchanged = [d for number, d in pairs if d in held and d.text == rows[number].text]
        if not unchanged or 4 * len(unchanged) < len(held):
            return False
        for document in held:
            document.said[new] = document.said.pop(old)
        return True

    def withdraw(self, document, source):
        file = document.said.pop(source).file
        if CALLER in document.said:
            document.was_at = Path(source, file or "")

    def index(self, source, rows, sync=False, unreadable=()):
        earlier, pairs = list(self.documents), self.own_pairs(source, rows)
        further = {
            number: twin
            for number, row in enumerate(rows)
            for twin in reversed(earlier)
            if number not in pairs and row.id is None and source is not CALLER
            if source in twin.said and (twin.text, twin.said[source].label) == row[:2]
        }
        by_text = [r if n not in further and r.id is None else None for n, r in enumerate(rows)]
        self.pair(pairs, by_text, lambda row, d: row and row[:2] == (d.text, d.label))
        self.pair(pairs, by_text, lambda row, d: row and row.text == d.text)
        news = set()
        for number, row in enumerate(rows):
            document = pairs.get(number)
            if not document:
                label = further[number].label if number in further else row.label
                self.documents.append(Stored(row.text, label, row.id, {source: row}))
                continue
            said = document.said.get(source) if source is not CALLER else None
            others = document.said.keys() - {source, CALLER}
            if row.text != document.text and row.id is None and others:
                self.withdraw(document, source)
                self.documents.append(document := Stored(row.text, document.label, None))
            if not said or said.text != row.text or said.id is None:
                document.text = row.text
            if not said or said.label != row.label:
                document.label = row.label
                news |= {row.text} if row.id is None else set()
            document.id, document.said[source] = document.id or row.id, row
        for document in [d for d in earlier if d not in pairs.values()]:
            labels = {row.label for row in rows if row.text == document.text and row.id is None}
            if document.text in news and len(labels) == 1:
                (document.label,) = labels
                if source in document.said:
                    document.said[source] = document.said[source]._replace(label=document.label)
            if sync and source in document.said and document.said[source].file not in unreadable:
                self.withdraw(document, source)
        self.documents = [d for d in self.documents if d.said]

    def forget(self, is_named):
        named = list(filter(is_named, self.documents))
        self.documents = [d for d in self.documents if d not in named]
        return len(named)

    def relabel(self, is_named, to):
        named = list(filter(is_named, self.documents))
        for document in named:
            document.label = to
        return len(named)


class World:
    """An archive, a table without ids and two tables that share theirs."""

    def __init__(self, folder, indexes, seed):
        self.folder, self.indexes, self.model = folder, indexes, Model()
        self.chance, self.counter = random.Random(seed), itertools.count()
        self.shared = [self.fresh_text() for _ in range(4)]  # These turn up anywhere, and often.
        self.paths = {"archive": folder / "archive"}
        self.paths |= {name: folder / f"{name}.jsonl" for name in ("plain", "jan", "feb")}
        self.tables = {"plain": [], "jan": [], "feb": []}
        for _ in range(4):
            self.write_file()
            for table in self.tables:
                self.add_row(table)
        self.seen = set()

    def fresh_text(self):
        number = next(self.counter)
        return " ".join(f"{letter}{number}" for letter in "pqrst")

    def some_text(self):
        return self.chance.choice([self.fresh_text(), self.chance.choice(self.shared)])

    def edited(self, text):
        return f"{text} more{next(self.counter)}"

    def label(self):
        return self.chance.choice("abc")

    def files(self):
        return sorted(self.paths["archive"].glob("*/*.txt"))

    def some_place(self):
        path = self.paths["archive"] / self.label() / f"{self.chance.randrange(4)}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def rows(self, name):
        if name in self.tables:
            return self.tables[name]
        readable = filter(Path.exists, self.files())
        return [Given(f.read_text(), f.parent.name, None, self.inside(f)) for f in readable]

    def inside(self, file):
        return file.relative_to(self.paths["archive"]).as_posix()

    def on_all(self, act):
        one, many = map(act, self.indexes)
        assert one == many
        return one

    # What people do to their files.

    def write_file(self):
        self.some_place().write_text(self.some_text())

    def change_file(self):
        file, action = self.chance.choice(self.files()), self.chance.randrange(3)
        if action == 0:
            file.write_text(self.edited(file.read_text()))
        elif action == 1:
            file.replace(self.some_place())
        elif len(self.files()) > 2:
            file.unlink()

    def save(self, table):
        keys = ["text", "label"] + ["id"] * (table != "plain")
        rows = (json.dumps(dict(zip(keys, row, strict=False))) for row in self.tables[table])
        self.paths[table].write_text("\n".join(rows))

    def add_row(self, table=None):
        table = table or self.chance.choice([*self.tables])
        rows, name = self.tables[table], None
        if table != "plain":
            name = str(self.chance.randrange(7))
            rows[:] = [row for row in rows if row.id != name]
        rows.insert(self.chance.randint(0, len(rows)), Given(self.some_text(), self.label(), name))
        self.save(table)

    def change_row(self):
        table = self.chance.choice([*self.tables])
        rows, action = self.tables[table], self.chance.randrange(3)
        at = self.chance.randrange(len(rows))
        if action == 0:
            rows[at] = rows[at]._replace(text=self.edited(rows[at].text))
        elif action == 1:
            rows[at] = rows[at]._replace(label=self.label())
        elif len(rows) > 1:
            del rows[at]
        self.save(table)

    # What they ask of textknn.

    def index(self, name=None, unreadable=()):
        name, sync = name or self.chance.choice([*self.paths]), self.chance.random() < 0.6
        path, options = self.paths[name], {"id_column": "id" if name in ("jan", "feb") else ""}
        if name == "archive":
            options = {}
        changes = self.on_all(lambda i: i.add_documents(textknn.read(path, **options), sync=sync))
        self.model.index(str(path), self.rows(name), sync, unreadable)
        self.seen |= {what for what, count in changes.counts().items() if count}

    def index_with_a_file_unreadable(self):
        file = self.chance.choice(self.files())
        if len(self.files()) > 1:
            away = file.rename(self.folder / "unmounted")
            file.symlink_to(self.folder / "nowhere")
            self.index("archive", [self.inside(file)])
            away.replace(file)

    def rename_and_index(self):
        name = self.chance.choice([*self.paths])
        old = self.paths[name]
        new = old.with_stem(f"{name}{next(self.counter)}")
        if self.model.move(str(old), str(new), self.rows(name)):
            self.paths[name] = old.rename(new)
            self.seen.add("moved")
            self.index(name)

    def stored(self):
        return self.chance.choice(self.model.documents or [Stored("nothing", "a", None)])

    def pipe_or_add(self):
        row = Given(self.chance.choice([self.some_text(), self.stored().text]), self.label())
        source = self.chance.choice([PIPE, CALLER])
        self.on_all(lambda index: index.add_documents([Document(*row[:2], source=source)]))
        self.model.index(source, [row])

    def correct(self):
        named, to = self.stored(), self.label()
        which, is_named = self.chance.choice(
            [
                ({"texts": [named.text]}, lambda d: d.text == named.text),
                ({"ids": [named.id or "none"]}, lambda d: d.id == (named.id or "none")),
                ({"label": (label := named.label)}, lambda d: d.label == label),
            ]
        )
        count = self.on_all(lambda index: index.relabel(to=to, **which))
        assert count == self.model.relabel(is_named, to)

    def forget_a_path(self):
        archive, path = str(self.paths["archive"]), self.some_place()
        path = self.chance.choice([path, path, path.parent])
        texts = {f.read_text() for f in self.files() if path in (f, f.parent)}

        def is_named(document):
            file = Path(archive, document.said[archive].file if archive in document.said else "")
            return document.text in texts or path in (
                file,
                file.parent,
                document.was_at,
                document.was_at.parent,
            )

        assert self.on_all(lambda index: index.forget(paths=path)) == self.model.forget(is_named)

    def step(self):
        edits = [self.write_file, self.add_row, *[self.change_file, self.change_row] * 3]
        for edit in self.chance.choices(edits, k=self.chance.randrange(4)):
            edit()
        rare = [self.index_with_a_file_unreadable, self.forget_a_path, self.pipe_or_add]
        self.chance.choice([*rare, *[self.rename_and_index, self.correct] * 2, *[self.index] * 6])()
        held = self.on_all(lambda index: sorted(index.documents(), key=repr))
        assert sorted((d.text, d.label, d.id or "") for d in held) == self.model.contents()


@pytest.mark.parametrize("seed", range(2))
def test_one_file_and_shards_do_what_the_manual_says(tmp_path, trials, seed):
    for series in range(seed, trials(2, 60), 2):
        (folder := tmp_path / str(series)).mkdir()
        many = ShardedIndex(folder / "many", shards=3, client=False)
        with Index(folder / "one.db") as one, many:
            world = World(folder, [one, many], series)
            world.index("archive")
            for _ in range(150):
                world.step()
            assert world.seen >= {"added", "relabelled", "replaced", "removed", "moved"}
            world.on_all(lambda index, world=world: outcome(index, world.shared))
            world.on_all(lambda index: index.check())
