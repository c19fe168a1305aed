"""Following a symbolic link that may be pointed elsewhere while it is in use."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

Target = TypeVar("Target")


class Followed(Generic[Target]):
    """What `open` makes of the place that a path leads to now. Work under way keeps the old one."""

    def __init__(self, path: str | os.PathLike[str], open: Callable[[Path], Target]) -> None:
        self._given, self._open = Path(path).absolute(), open
        place = self._given.resolve()
        self._has_link = place != self._given
        self._latest = place, open(place)

    def get(self) -> Target:
        latest = self._latest
        if self._has_link and (place := self._given.resolve()) != latest[0]:
            latest = self._latest = place, self._open(place)
        return latest[1]
