"""Turns labels into folders that lie inside the target, and finds file names that are free."""

import contextlib
import os
import re
import zlib
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from textknn.common.display import display_path
from textknn.engine.records.labels import label_key
from textknn.readers.layout import is_hidden

_NAME_BYTES = 255
# What some system forbids in a name, and a dot or space at the end, which Windows would drop.
_FORBIDDEN = re.compile(r'[\0-\x1f\x7f<>:"\\|?*]|[. ]\Z')
_DEVICE = re.compile(
    r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\..*)?", re.IGNORECASE
)


def _cut(name: str, size: int) -> str:
    """The start of a name that fits in `size` bytes."""
    encoded = os.fsencode(name)
    return name if len(encoded) <= size else encoded[:size].decode(errors="ignore")


def folder_name(part: str) -> str:
    """One level of a label as a name that every system accepts, and that `index` does not skip."""
    name = _FORBIDDEN.sub("_", part)
    if is_hidden(name) or _DEVICE.fullmatch(name):
        name = "_" + name
    if len(os.fsencode(name)) > _NAME_BYTES:  # The checksum keeps two long labels apart.
        name = f"{_cut(name, _NAME_BYTES - 9)}-{zlib.crc32(part.encode()):08x}"
    return name


class LabelFolders:
    """The folder of each label in a target. It reuses a folder whose name is read as that label."""

    def __init__(self, target: Path) -> None:
        self._target = target
        self._listings: dict[Path, dict[str, str]] = {}

    def of(self, label: str) -> Path:
        """A label such as `Personal/Car` gives nested folders. Nothing is created."""
        folder = self._target
        for part in [part.strip() for part in label.split("/") if part.strip()] or ["_"]:
            listing = self._listing(folder)
            name = folder_name(part)
            folder /= listing.get(label_key(part)) or listing.setdefault(label_key(name), name)
        return folder

    def _listing(self, folder: Path) -> dict[str, str]:
        if folder not in self._listings:
            names = []
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                names = sorted(e.name for e in entries if e.is_dir() and not is_hidden(e.name))
            self._listings[folder] = {label_key(display_path(name)): name for name in names}
        return self._listings[folder]


def numbered_paths(wanted: Path) -> Iterator[Path]:
    """The path itself, and then `scan (2).pdf`, `scan (3).pdf` and so on."""
    yield wanted
    suffixes = wanted.suffixes[-2 if wanted.suffix in (".gz", ".bz2", ".xz") else -1 :]
    suffix = "".join(suffixes) if len("".join(suffixes)) < 20 else ""
    for number in count(2):
        end = f" ({number}){suffix}"
        stem = _cut(wanted.name.removesuffix(suffix), _NAME_BYTES - len(os.fsencode(end)))
        yield wanted.with_name(stem + end)
