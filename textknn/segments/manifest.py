"""The one row that says what an index consists of."""

import dataclasses
import os
from dataclasses import dataclass, field
from typing import Any

import orjson

from textknn.model.stats import IndexSettings
from textknn.segments.segment import MAX_SEGMENT_DOCS, Segment
from textknn.storage.chunks import ChunkedArray
from textknn.storage.connection import Connection, checksum
from textknn.storage.sstable import SSTable

_FORMAT_1_NAMES = {
    "profile": "settings",
    "layers": "count_deltas",
    "next_column": "next_array_id",
    "next_serial": "next_text_id",
}


@dataclass
class Manifest:
    settings: IndexSettings = field(default_factory=IndexSettings)
    segments: list[Segment] = field(default_factory=list)
    count_deltas: list[SSTable] = field(default_factory=list)
    labels_checksum: int = 0
    documents: int = 0
    multi_label_documents: int = 0
    # Under regression: the sum of the texts' values and of their squares, as exact hex integers.
    value_sums: tuple[str, str] = ("0", "0")
    value_range: tuple[float, float] = (0.0, 0.0)
    next_array_id: int = 1
    next_text_id: int = 1
    commit: str = ""  # random, so that no two states have the same checksum

    @property
    def texts(self) -> int:
        return sum(segment.num_docs - segment.num_deleted for segment in self.segments)

    @property
    def all_arrays(self) -> list[ChunkedArray]:
        in_segments = [column for segment in self.segments for column in segment.all_arrays]
        return in_segments + [column for delta in self.count_deltas for column in delta]


def _table(parts: list[Any]) -> SSTable:
    table = SSTable(*(ChunkedArray(*part) for part in parts))
    if table.fences.size != 8 * table.hashes.chunks or any(c.size % 8 for c in table[:3]):
        raise ValueError("a table has a broken column")
    return table


def _segment(parts: list[Any]) -> Segment:
    columns: list[Any] = [ChunkedArray(*part) for part in parts[2:-2]]
    segment = Segment(_table(parts[0]), _table(parts[1]), *columns, *parts[-2:])
    per_text = segment.text_ids, segment.l1, segment.l2, segment.peak
    if not 0 < segment.num_docs <= MAX_SEGMENT_DOCS or {c.size for c in per_text} != {
        8 * segment.num_docs
    }:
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
        if "profile" in state:
            state = {_FORMAT_1_NAMES.get(name, name): value for name, value in state.items()}
        state["settings"] = IndexSettings.from_json(state["settings"])
        state["segments"] = list(map(_segment, state["segments"]))
        state["count_deltas"] = list(map(_table, state["count_deltas"]))
        return Manifest(**state)
    except (ValueError, TypeError, LookupError) as error:
        raise connection.damaged(f"its settings cannot be read: {error}") from error


def write_manifest(connection: Connection, manifest: Manifest) -> None:
    state = orjson.dumps(dataclasses.replace(manifest, commit=os.urandom(8).hex()), tuple)
    connection.run("DELETE FROM manifest")
    connection.insert("manifest", [(checksum(state), state.decode())])
