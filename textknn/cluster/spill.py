"""Temporary files through which the client hands each shard its part of a change.

A spill file is a series of blocks, each addressed to a shard. After them comes a table of (shard,
start, size, checksum), and then the offset of that table.
"""

import array
import marshal
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from textknn.cluster.folder import random_name
from textknn.common.errors import StorageError
from textknn.engine.storage.connection import checksum
from textknn.engine.storage.locks import open_private


def write_spill(run: Path, blocks: Iterable[tuple[int, Any]]) -> tuple[Path, set[int]]:
    """Write blocks of built-in types to a new file. Returns it, and the shards that it names."""
    path, table = run / f"{random_name()}.spill", array.array("q")
    with open(path, "xb", opener=open_private) as file:
        for shard, block in blocks:
            data = marshal.dumps(block)
            table.extend((shard, file.tell(), len(data), checksum(data)))
            file.write(data)
        end = file.tell()
        file.write(np.array([*table, end], "<i8").tobytes())
    return path, set(table[::4])


def read_spill(path: Path, shard: int) -> Iterator[Any]:
    """A shard's blocks, in the order in which they were written."""
    with open(path, "rb") as file:
        file.seek(-8, os.SEEK_END)
        file.seek(int.from_bytes(file.read(8), "little"))
        table = np.frombuffer(file.read(), "<i8")[:-1].reshape(-1, 4)
        for start, size, expected in table[table[:, 0] == shard, 1:].tolist():
            file.seek(start)
            data = file.read(size)
            if checksum(data) != expected:
                raise StorageError(f"{path} fails its checksum: check the disk")
            yield marshal.loads(data)
