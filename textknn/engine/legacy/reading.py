"""Reading an index of an earlier format as if it were of the current one, without changing it."""

from typing import Any

from textknn.engine.segments.manifest import read_manifest
from textknn.engine.segments.snapshot import State
from textknn.engine.storage.connection import Connection
from textknn.engine.storage.label_dictionary import LabelDictionary
from textknn.engine.storage.schema import format_version

_DOCUMENTS = """(
    SELECT *, text AS text_id, key AS text_hash, {} AS provenance, NULL AS checked FROM documents
)"""
_DOCUMENTS_OF_FORMAT = {1: _DOCUMENTS.format("NULL"), 2: _DOCUMENTS.format("picked")}
_NEW_NAMES = {
    "profile": "settings",
    "layers": "count_deltas",
    "next_column": "next_array_id",
    "next_serial": "next_text_id",
    "choices": "query_options",
    "picked": "provenances",
}
# Format 1 wrote these as lists of their fields.
_ARRAY = "number", "size", "seed"
_SSTABLE = "hashes", "fences", "offsets", "payload"
_SEGMENT_ARRAYS = "ranked_terms", "text_ids", "l1", "l2", "peak", "tombstones"


def _renamed(fields: dict[str, Any]) -> dict[str, Any]:
    return {_NEW_NAMES.get(name, name): value for name, value in fields.items()}


def _arrays(names: tuple[str, ...], arrays: list[list[int]]) -> dict[str, Any]:
    return {n: dict(zip(_ARRAY, a, strict=True)) for n, a in zip(names, arrays, strict=True)}


def _segment(fields: list[Any]) -> dict[str, Any]:
    postings, forward, *arrays, entries, num_deleted = fields
    tables = {"postings": _arrays(_SSTABLE, postings), "forward": _arrays(_SSTABLE, forward)}
    return (
        tables | _arrays(_SEGMENT_ARRAYS, arrays) | {"entries": entries, "num_deleted": num_deleted}
    )


def _with_current_fits(settings: dict[str, Any]) -> dict[str, Any]:
    """Before format 3, a fit was a list for confidence alone, and a threshold had no record."""
    fits = settings.get("calibration", {})
    if not any(isinstance(fit, list) for fit in fits.values()):
        return settings
    fits = {vote: {"confidence": fit, "floors": None} for vote, fit in fits.items()}
    has_threshold = settings["query_options"].get("min_confidence")
    promise = {"precision": None, "sample": None, "state": "old"} if has_threshold else None
    return settings | {"calibration": fits, "promise": promise}


def _with_current_names(stored: dict[str, Any]) -> dict[str, Any]:
    fields = _renamed(stored)
    if "profile" in stored:  # Format 1's terms follow the analyser's first rules.
        fields["settings"] = _renamed(fields["settings"]) | {"analyzer_version": 1}
    return fields | {"settings": _with_current_fits(fields["settings"])}


def _manifest_fields(stored: dict[str, Any]) -> dict[str, Any]:
    fields = _with_current_names(stored)
    if "profile" in stored:
        fields["segments"] = list(map(_segment, fields["segments"]))
        fields["count_deltas"] = [_arrays(_SSTABLE, delta) for delta in fields["count_deltas"]]
    return fields


def folder_fields(stored: dict[str, Any]) -> dict[str, Any]:
    """The fields of a shard folder's manifest. Before format 3, shards listed their documents."""
    return {"catalogue": None} | _with_current_names(stored)


def read_state(connection: Connection) -> State:
    """The manifest and labels of a file of any format."""
    manifest = read_manifest(connection, _manifest_fields)
    return State.of(manifest, LabelDictionary(connection, manifest.labels_checksum))


def read_in_place(connection: Connection) -> None:
    """Make the documents of a file of any format readable, until the file is next changed."""
    connection.documents = _DOCUMENTS_OF_FORMAT.get(format_version(connection), "documents")
