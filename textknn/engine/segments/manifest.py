"""The manifest: one row of JSON with the settings, the totals and every stored array."""

import dataclasses
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import orjson

from textknn.engine.records.stats import IndexSettings
from textknn.engine.segments.segment import MAX_SEGMENT_DOCS, Segment
from textknn.engine.storage.chunks import ChunkedArray
from textknn.engine.storage.connection import Connection, checksum
from textknn.engine.storage.sstable import SSTable


@dataclass
class Manifest:
    """What one version of an index consists of. Each commit replaces it."""

    settings: IndexSettings = field(default_factory=IndexSettings)
    segments: list[Segment] = field(default_factory=list)
    count_deltas: list[SSTable] = field(default_factory=list)
    labels_checksum: int = 0
    documents: int = 0
    multi_label_documents: int = 0
    provenances: dict[str, int] = field(default_factory=dict)  # how many distinct texts have each
    # Under regression: the sum of the texts' values and of their squares, as exact hex integers.
    value_sums: tuple[str, str] = ("0", "0")
    value_range: tuple[float, float] = (0.0, 0.0)
    next_array_id: int = 1
    next_text_id: int = 1
    commit: str = ""  # random, so that no two versions have the same checksum

    @property
    def texts(self) -> int:
        return sum(segment.num_docs - segment.num_deleted for segment in self.segments)

    @property
    def all_arrays(self) -> list[ChunkedArray]:
        return list(chain(*(segment.all_arrays for segment in self.segments), *self.count_deltas))

    @property
    def all_tables(self) -> list[SSTable]:
        return list(chain(self.count_deltas, *((s.postings, s.forward) for s in self.segments)))

    def array_numbers(self) -> Iterator[int]:
        """Unused numbers for new arrays."""
        while True:
            self.next_array_id += 1
            yield self.next_array_id - 1


def _parse(kind: Any, fields: dict[str, Any]) -> Any:
    """A named tuple from its JSON."""
    if kind is ChunkedArray:
        return ChunkedArray(**fields)
    kinds = kind.__annotations__
    return kind(**{n: v if kinds[n] is int else _parse(kinds[n], v) for n, v in fields.items()})


def _check_sizes(manifest: Manifest) -> None:
    """Kernels do not check bounds, so arrays that belong together must agree in length."""
    for table in manifest.all_tables:
        sizes = table.hashes.size, table.fences.size, table.offsets.size
        if sizes != (8 * table.length, 8 * table.hashes.chunks, 8 * table.length + 8):
            raise ValueError("an SSTable's arrays differ in length")
    model = manifest.settings.embedding_model
    dimensions = model["dimensions"] if model else 0
    for s in manifest.segments:
        per_doc = {s.text_ids.size, s.l1.size, s.l2.size, s.peak.size}
        if not 0 < s.num_docs <= MAX_SEGMENT_DOCS or per_doc != {8 * s.num_docs}:
            raise ValueError("a segment's arrays differ in length")
        if s.embeddings.size != s.num_docs * dimensions:
            raise ValueError("a segment's embeddings do not fit its model")


def stored_checksum(connection: Connection) -> int:
    return connection.value("SELECT checksum FROM manifest")


def read_manifest(connection: Connection, upgrade: Callable[[Any], Any]) -> Manifest:
    """`upgrade` takes the JSON of any format's manifest, and gives that of the current one."""
    rows = connection.run("SELECT checksum, state FROM manifest")
    if len(rows) != 1 or rows[0][0] != checksum(str(rows[0][1]).encode()):
        raise connection.damaged("its settings fail their checksum")
    try:
        state = upgrade(orjson.loads(rows[0][1]))
        if (expected := state["settings"].get("adaptation")) is not None:
            ((data,),) = connection.run("SELECT data FROM adaptation")
            if checksum(data.encode()) != expected:
                raise ValueError("its adaptation fails its checksum")
            state["settings"]["adaptation"] = data
        state["settings"] = IndexSettings(**state["settings"])
        state["segments"] = [_parse(Segment, segment) for segment in state["segments"]]
        state["count_deltas"] = [_parse(SSTable, delta) for delta in state["count_deltas"]]
        _check_sizes(manifest := Manifest(**state))
        return manifest
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise connection.damaged(f"its settings cannot be read: {error}") from error


def _write_adaptation(connection: Connection, data: str | None) -> Any:
    """Store it in a row of its own, which a commit seldom rewrites. Returns its checksum."""
    digest = checksum(data.encode()) if data else None
    connection.run("DELETE FROM adaptation WHERE checksum IS NOT ?", [digest])
    if data and not connection.run("SELECT 1 FROM adaptation"):
        connection.insert("adaptation", [(digest, data)])
    return digest


def write_manifest(connection: Connection, manifest: Manifest) -> None:
    digest = _write_adaptation(connection, manifest.settings.adaptation)
    settings = dataclasses.replace(manifest.settings, adaptation=digest)
    manifest = dataclasses.replace(manifest, settings=settings, commit=os.urandom(8).hex())
    state = orjson.dumps(manifest, default=lambda named_tuple: named_tuple._asdict())
    connection.run("DELETE FROM manifest")
    connection.insert("manifest", [(checksum(state), state.decode())])
