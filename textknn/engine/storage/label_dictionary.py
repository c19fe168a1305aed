"""The `labels` table: each label's number, spellings and size."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import orjson

from textknn.common import limits
from textknn.common.errors import LimitError
from textknn.engine.records.document import Label
from textknn.engine.records.labels import EMPTY_SET, StoredLabel, label_key, names_in
from textknn.engine.records.stats import LabelSize
from textknn.engine.storage.connection import IN_LIST, Connection, as_list, checksum


@dataclass(slots=True)
class LabelEntry:
    """One label: how many documents use each spelling, and how many distinct texts have it."""

    spellings: Counter[str] = field(default_factory=Counter)
    texts: int = 0

    @property
    def name(self) -> str:
        """The commonest spelling; of equally common ones, the last in code point order."""
        return max(self.spellings, key=lambda name: (self.spellings[name], name))


class LabelDictionary:
    """Numbers labels from 1, and counts them. It is read from a file, or else starts empty."""

    def __init__(self, connection: Connection | None = None, expected_checksum: int = 0) -> None:
        self._rows = connection.run("SELECT * FROM labels ORDER BY number") if connection else []
        if connection and self.checksum != expected_checksum:
            raise connection.damaged("its labels fail their checksum")
        self.entries = {
            number: LabelEntry(Counter({name: 0, **orjson.loads(spellings)}), texts)
            for number, name, _, texts, spellings in self._rows
        }
        self.numbers = {label_key(name): number for number, name, *_ in self._rows}
        self._lowest_free = 1

    @classmethod
    def merged(cls, dictionaries: Iterable["LabelDictionary"]) -> Self:
        """The labels of a catalogue and its shards, under one numbering."""
        merged = cls()
        for dictionary in dictionaries:
            for entry in dictionary._in_use().values():
                total = merged.entry(entry.name)
                total.spellings.update(entry.spellings)
                total.texts += entry.texts
        return merged

    @property
    def checksum(self) -> int:
        return checksum(ascii(self._rows).encode()) if self._rows else 0

    def _in_use(self) -> dict[int, LabelEntry]:
        """A shard's labels have texts but no documents, and its catalogue's the reverse."""
        return {n: e for n, e in sorted(self.entries.items()) if e.spellings.total() or e.texts}

    def sizes(self) -> dict[int, LabelSize]:
        return {
            n: LabelSize(e.name, e.spellings.total(), e.texts) for n, e in self._in_use().items()
        }

    def assign(self, name: str, number: int) -> None:
        """Give a new label this number."""
        self.numbers[label_key(name)], self.entries[number] = number, LabelEntry(Counter({name: 0}))

    def number(self, name: str) -> int:
        """The label's number. A new label gets the lowest free one."""
        key = label_key(name)
        if key not in self.numbers:
            if len(self.numbers) >= limits.LABELS:
                raise LimitError(
                    f"there are over {limits.LABELS:,} labels: check which column holds them, "
                    "or use `regression=True` for numbers"
                )
            while self._lowest_free in self.entries:
                self._lowest_free += 1
            self.assign(name, self._lowest_free)
        return self.numbers[key]

    def entry(self, name: str) -> LabelEntry:
        return self.entries[self.number(name)]

    def shown(self, stored: StoredLabel) -> Label:
        """A document's label, as the index spells it."""
        if isinstance(stored, float):
            return stored
        if stored == EMPTY_SET:
            return ()
        names = [self.entries[self.numbers[label_key(name)]].name for name in names_in(stored)]
        return names[0] if len(names) == 1 else tuple(sorted(names))

    def variants(self) -> dict[str, list[str]]:
        """The labels that are spelled in several ways, each with its other spellings."""
        return {
            entry.name: sorted(set(+entry.spellings) - {entry.name})
            for entry in self.entries.values()
            if len(+entry.spellings) > 1
        }

    def save(self, connection: Connection) -> None:
        """Write the rows that have changed."""
        rows = [
            (number, entry.name, entry.spellings.total(), entry.texts, spellings.decode())
            for number, entry in self._in_use().items()
            for spellings in [orjson.dumps(dict(+entry.spellings), option=orjson.OPT_SORT_KEYS)]
        ]
        stale = [row[0] for row in set(self._rows) - set(rows)]
        connection.run(f"DELETE FROM labels WHERE number {IN_LIST}", [as_list(stale)])
        connection.insert("labels", list(set(rows) - set(self._rows)))
        self._rows = rows
