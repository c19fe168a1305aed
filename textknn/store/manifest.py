"""The one row that says what an index consists of."""

import dataclasses
import os
from dataclasses import dataclass, field
from typing import Any

import orjson

from textknn.facts import Profile
from textknn.store.columns import Column
from textknn.store.connection import Connection, checksum
from textknn.store.segments import MOST_TEXTS, Segment
from textknn.store.tables import Table


@dataclass
class Manifest:
    profile: Profile = field(default_factory=Profile)
    segments: list[Segment] = field(default_factory=list)
    layers: list[Table] = field(default_factory=list)
    labels_checksum: int = 0
    documents: int = 0
    multi_label_documents: int = 0
    # Under regression: the sum of the texts' values and of their squares, as exact hex integers.
    value_sums: tuple[str, str] = ("0", "0")
    value_range: tuple[float, float] = (0.0, 0.0)
    next_column: int = 1
    next_serial: int = 1
    commit: str = ""  # random, so that no two states have the same checksum

    @property
    def texts(self) -> int:
        return sum(segment.texts - segment.forgotten for segment in self.segments)

    @property
    def all_columns(self) -> list[Column]:
        in_segments = [column for segment in self.segments for column in segment.all_columns]
        return in_segments + [column for layer in self.layers for column in layer]


def _table(parts: list[Any]) -> Table:
    table = Table(*(Column(*part) for part in parts))
    if table.fences.size != 8 * table.hashes.chunks or any(c.size % 8 for c in table[:3]):
        raise ValueError("a table has a broken column")
    return table


def _segment(parts: list[Any]) -> Segment:
    columns: list[Any] = [Column(*part) for part in parts[2:-2]]
    segment = Segment(_table(parts[0]), _table(parts[1]), *columns, *parts[-2:])
    per_text = segment.serials, segment.l1, segment.l2, segment.peak
    if not 0 < segment.texts <= MOST_TEXTS or {c.size for c in per_text} != {8 * segment.texts}:
        raise ValueError("a segment's columns differ in length")
    return segment


def stored_checksum(connection: Connection) -> int:
    return connection.value("SELECT checksum FROM manifest")


def read_manifest(connection: Connection) -> Manifest:
    rows = connection.run("SELECT checksum, state FROM manifest")
    if len(rows) != 1 or rows[0][0] != checksum(str(rows[0][1]).encode()):
        raise connection.damaged("its settings fail their checksum")
    try:
        state = orjson.loads(rows[0][1])
        state["profile"] = Profile(**state["profile"])
        state["segments"] = list(map(_segment, state["segments"]))
        state["layers"] = list(map(_table, state["layers"]))
        return Manifest(**state)
    except (ValueError, TypeError, LookupError) as error:
        raise connection.damaged(f"its settings cannot be read: {error}") from error


def write_manifest(connection: Connection, manifest: Manifest) -> None:
    state = orjson.dumps(dataclasses.replace(manifest, commit=os.urandom(8).hex()), tuple)
    connection.run("DELETE FROM manifest")
    connection.insert("manifest", [(checksum(state), state.decode())])
