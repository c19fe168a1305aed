"""The list of the files that make up one version of a sharded index."""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import orjson

from textknn.common.errors import damaged
from textknn.engine import legacy
from textknn.engine.records.stats import IndexSettings
from textknn.engine.storage.connection import checksum
from textknn.engine.storage.schema import FORMAT_VERSION, refuse_later_format

CATALOGUE = -1  # Where a file of the folder is named by a shard's number, this names the catalogue.
MAX_SHARDS = 512  # A process that votes has every shard file open.
# The name of each file of a version starts with the generation that it was written for.
INDEX_FILE = re.compile(r"(\d{6,})-[0-9a-f-]+\.(?:db|catalogue|pin)")
_STORED_FIELDS = ("generation", "pin", "settings", "catalogue", "shards")


@dataclass(frozen=True)
class Part:
    """A shard or the catalogue, with what is needed to notice that it was cut short or replaced."""

    file: str  # relative to the folder
    size: int
    checksum: int  # of the manifest row inside the file


@dataclass(frozen=True)
class ShardManifest:
    """All that a process needs to read one version of the index.

    Attributes:
        name: The folder as the user wrote it, for messages.
        generation: The version's number, which every change raises by one.
        pin: The file that readers of this version lock, so that its files are not deleted.
        catalogue: The file that lists the documents. A new folder has none yet.
        shards: The files that hold the texts.
    """

    path: Path
    name: str
    generation: int = 0
    pin: str = ""
    settings: IndexSettings = dataclasses.field(default_factory=IndexSettings)
    catalogue: Part | None = None
    shards: tuple[Part, ...] = ()

    @property
    def parts(self) -> dict[int, Part]:
        return dict(enumerate(self.shards)) | (
            {CATALOGUE: self.catalogue} if self.catalogue else {}
        )

    @property
    def files(self) -> list[str]:
        return [self.pin, *(part.file for part in self.parts.values())]

    def name_of(self, number: int) -> str:
        return f"{'the catalogue' if number == CATALOGUE else f'shard {number}'} of {self.name}"

    def to_json(self) -> bytes:
        fields = {name: getattr(self, name) for name in _STORED_FIELDS}
        head = {"textknn_shards": FORMAT_VERSION, "checksum": checksum(orjson.dumps(fields))}
        return orjson.dumps(head | fields, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)

    @classmethod
    def from_json(cls, data: bytes, path: Path, name: str) -> "ShardManifest":
        try:
            fields = orjson.loads(data)
            version = fields.pop("textknn_shards")
            refuse_later_format(name, version, FORMAT_VERSION)
            if fields.pop("checksum") != checksum(orjson.dumps(fields)):
                raise damaged(name, "its manifest fails its checksum")
            fields = legacy.folder_fields(fields)
            fields["settings"] = IndexSettings(**fields["settings"])
            fields["catalogue"] = fields["catalogue"] and Part(**fields["catalogue"])
            fields["shards"] = tuple(Part(**shard) for shard in fields["shards"])
            manifest = cls(path, name, **fields)
            if not all(map(INDEX_FILE.fullmatch, manifest.files)):
                raise damaged(name, "its manifest names a file that is not a shard")
            return manifest
        except (ValueError, TypeError, LookupError, AttributeError):
            raise damaged(name, "its manifest cannot be read") from None

    def with_parts(self, new: Mapping[int, Part]) -> "ShardManifest":
        parts = self.parts | dict(new)
        catalogue = parts.pop(CATALOGUE, None)
        shards = tuple(part for _, part in sorted(parts.items()))
        return dataclasses.replace(self, catalogue=catalogue, shards=shards)


def shard_of(hashes: np.ndarray, num_shards: int) -> np.ndarray:
    """The shard that each hash belongs to."""
    return (hashes % np.uint64(num_shards)).astype(np.uint16)


def group_by_shard(shards: np.ndarray) -> dict[int, np.ndarray]:
    """For each shard in the array, the positions at which it occurs, in ascending order."""
    groups = np.split(np.argsort(shards, kind="stable"), np.cumsum(np.bincount(shards))[:-1])
    return {shard: positions for shard, positions in enumerate(groups) if len(positions)}
