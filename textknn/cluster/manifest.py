"""The list of the files that make up one version of a sharded index."""

import dataclasses
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import orjson

from textknn.errors import damaged
from textknn.model.stats import IndexSettings
from textknn.storage.connection import checksum
from textknn.storage.schema import refuse_later_format

FORMAT_VERSION = 2
MAX_SHARDS = 512  # A process that votes has every shard file open.
# The name of a shard file or a pin file starts with the generation that it was written for.
INDEX_FILE = re.compile(r"(\d{6,})-[0-9a-f-]+\.(?:db|pin)")
_STORED_FIELDS = ("generation", "pin", "settings", "shards")


@dataclass(frozen=True)
class Shard:
    """A shard's file, with what is needed to notice that it was cut short or replaced."""

    file: str  # relative to the folder
    size: int
    checksum: int  # of the manifest row inside the file


@dataclass(frozen=True)
class ShardManifest:
    """All that a process needs to read one version of the index.

    Attributes:
        name: The folder as the user wrote it, for messages.
        generation: The version's number, which every change raises by one.
        pin: The file that readers of this version lock, so that its shards are not deleted.
    """

    path: Path
    name: str
    generation: int = 0
    pin: str = ""
    settings: IndexSettings = dataclasses.field(default_factory=IndexSettings)
    shards: tuple[Shard, ...] = ()

    @property
    def files(self) -> list[str]:
        return [self.pin, *(shard.file for shard in self.shards)]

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
            shards = tuple(Shard(**shard) for shard in fields["shards"])
            if not all(map(INDEX_FILE.fullmatch, [fields["pin"], *(s.file for s in shards)])):
                raise damaged(name, "its manifest names a file that is not a shard")
            settings = IndexSettings.from_json(fields["profile" if version == 1 else "settings"])
            return cls(path, name, fields["generation"], fields["pin"], settings, shards)
        except (ValueError, TypeError, LookupError, AttributeError):
            raise damaged(name, "its manifest cannot be read") from None

    def with_shards(self, shards: Iterable[Shard]) -> "ShardManifest":
        return dataclasses.replace(self, shards=tuple(shards))


def shard_of(hashes: np.ndarray, num_shards: int) -> np.ndarray:
    """The shard that each hash belongs to."""
    return (hashes % np.uint64(num_shards)).astype(np.uint16)


def group_by_shard(shards: np.ndarray) -> dict[int, np.ndarray]:
    """For each shard in the array, the positions at which it occurs, in ascending order."""
    groups = np.split(np.argsort(shards, kind="stable"), np.cumsum(np.bincount(shards))[:-1])
    return {shard: positions for shard, positions in enumerate(groups) if len(positions)}
