"""Labels: how they are checked, written in a document's row, numbered and counted."""

from collections import Counter
from dataclasses import dataclass, field

import orjson

from textknn import limits
from textknn.errors import LimitError
from textknn.model.document import Label
from textknn.model.labels import StoredLabel, label_key, names_in
from textknn.model.stats import LabelSize
from textknn.storage.connection import IN_LIST, Connection, as_list, checksum


@dataclass
class _Entry:
    spellings: Counter[str] = field(default_factory=Counter)  # the documents with each
    texts: int = 0

    @property
    def name(self) -> str:
        """The commonest spelling; of equally common ones, the last in code point order."""
        return max(self.spellings, key=lambda name: (self.spellings[name], name))


class LabelDictionary:
    def __init__(self, connection: Connection, expected_checksum: int) -> None:
        self._rows = connection.run("SELECT * FROM labels ORDER BY number")
        if self.checksum != expected_checksum:
            raise connection.damaged("its labels fail their checksum")
        self.entries = {row[0]: _Entry(Counter(orjson.loads(row[4])), row[3]) for row in self._rows}
        self.numbers = {label_key(row[1]): row[0] for row in self._rows}
        self._lowest_free = 1

    @property
    def checksum(self) -> int:
        return checksum(ascii(self._rows).encode()) if self._rows else 0

    def sizes(self) -> dict[int, LabelSize]:
        return {row[0]: LabelSize(*row[1:4]) for row in self._rows}

    def number(self, name: str) -> int:
        """The label's number, which a new label is given now."""
        key = label_key(name)
        if key not in self.numbers:
            if len(self.numbers) >= limits.LABELS:
                raise LimitError(
                    f"there are over {limits.LABELS:,} labels: check which column holds them, "
                    "or use --regression for numbers"
                )
            while self._lowest_free in self.entries:
                self._lowest_free += 1
            self.numbers[key], self.entries[self._lowest_free] = self._lowest_free, _Entry()
        return self.numbers[key]

    def shown(self, stored: StoredLabel) -> Label:
        """A document's label, as the index spells it."""
        if isinstance(stored, float):
            return stored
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
        rows = [
            (number, entry.name, entry.spellings.total(), entry.texts, spellings.decode())
            for number, entry in sorted(self.entries.items())
            if entry.spellings.total()
            for spellings in [orjson.dumps(dict(+entry.spellings), option=orjson.OPT_SORT_KEYS)]
        ]
        stale = [row[0] for row in set(self._rows) - set(rows)]
        connection.run(f"DELETE FROM labels WHERE number {IN_LIST}", [as_list(stale)])
        connection.insert("labels", list(set(rows) - set(self._rows)))
        self._rows = rows
