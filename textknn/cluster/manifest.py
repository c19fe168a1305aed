"""The manifest: which files make up one state of a sharded index, and which text is in which."""

import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import orjson

from textknn.errors import StorageError, damaged
from textknn.model.stats import IndexSettings
from textknn.storage.connection import checksum

FORMAT_VERSION = 1
MOST_SHARDS = 512  # a process that votes has them all open
# Shard files and pins start with the generation that they were written for.
STATE_FILE = re.compile(r"(\d{6,})-[0-9a-f-]+\.(?:db|pin)")


@dataclass(frozen=True)
class Shard:
    file: str  # within the folder
    size: int
    checksum: int  # of the file's own manifest row, which no other state of any file shares


@dataclass(frozen=True)
class ShardManifest:
    """All that a worker needs to read one state."""

    path: Path
    name: str  # the folder as the user wrote it
    generation: int
    pin: str
    settings: IndexSettings
    shards: tuple[Shard, ...]

    def encoded(self) -> bytes:
        state = {
            field: getattr(self, field) for field in ("generation", "pin", "settings", "shards")
        }
        whole = {"textknn_shards": FORMAT_VERSION, "checksum": checksum(orjson.dumps(state))}
        return orjson.dumps(whole | state, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)

    @classmethod
    def decoded(cls, data: bytes, path: Path, name: str) -> "ShardManifest":
        try:
            state = orjson.loads(data)
            if (version := state.pop("textknn_shards")) > FORMAT_VERSION:
                raise StorageError(
                    f"{name} has format version {version}, and this textknn reads up to "
                    f"{FORMAT_VERSION}: upgrade textknn"
                )
            if state.pop("checksum") != checksum(orjson.dumps(state)):
                raise damaged(name, "its manifest fails its checksum")
            shards = tuple(Shard(**shard) for shard in state["shards"])
            if not all(map(STATE_FILE.fullmatch, [state["pin"], *(s.file for s in shards)])):
                raise damaged(name, "its manifest names a file that is no shard")
            settings = IndexSettings.from_json(state.get("settings") or state["profile"])
            return cls(path, name, state["generation"], state["pin"], settings, shards)
        except (ValueError, TypeError, LookupError, AttributeError):
            raise damaged(name, "its manifest cannot be read") from None

    def with_shards(self, shards: list[Shard]) -> "ShardManifest":
        return dataclasses.replace(self, shards=tuple(shards))


def by_shard(hashes: np.ndarray, shards: int) -> dict[int, np.ndarray]:
    """For each shard that some of the hashes belong to, their places, in ascending order."""
    homes = (hashes % np.uint64(shards)).astype(np.uint16)
    order = np.argsort(homes, kind="stable")
    groups = np.split(order, np.cumsum(np.bincount(homes, minlength=shards))[:-1])
    return {shard: positions for shard, positions in enumerate(groups) if len(positions)}
