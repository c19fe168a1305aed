"""Files through which one stage of a run hands its rows to the next, sorted into sections.

A file is its blocks, then a table of (section, start, size, checksum), then where that starts.
"""

import array
import marshal
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from textknn.cluster.folder import new_file, token
from textknn.errors import StorageError
from textknn.storage.connection import checksum


def write_spill(run: Path, blocks: Iterable[tuple[int, Any]]) -> str:
    """Returns the file's name, which is new each time, since Dask may run a task twice."""
    name, table = f"{token()}.spill", array.array("q")
    with new_file(run / name, durable=False) as file:
        for section, block in blocks:
            data = marshal.dumps(block)
            table.extend((section, file.tell(), len(data), checksum(data)))
            file.write(data)
        end = file.tell()
        file.write(np.array([*table, end], "<i8").tobytes())
    return name


def read_spills(run: Path, names: Iterable[str], section: int) -> Iterator[Any]:
    """One section's blocks, in the order of the files and then of writing."""
    for name in names:
        with open(run / name, "rb") as file:
            file.seek(-8, os.SEEK_END)
            file.seek(int.from_bytes(file.read(8), "little"))
            table = np.frombuffer(file.read(), "<i8")[:-1].reshape(-1, 4)
            for _, start, size, expected in table[table[:, 0] == section].tolist():
                file.seek(start)
                data = file.read(size)
                if checksum(data) != expected:
                    raise StorageError(f"{run / name} fails its checksum: check the disk")
                yield marshal.loads(data)
