"""A least-recently-used cache of what has been read from index files, limited in bytes."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

_ENTRY_BYTES = 1024  # Python's overhead for an entry, however small its value is.


class Cache:
    """A thread-safe LRU cache. Evicting an array is safe: its users hold their own reference."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._size = 0
        self._locks: dict[int, threading.Lock] = {}  # by process, as a fork may copy a held lock

    def _lock(self) -> threading.Lock:
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def get(self, key: Hashable) -> Any:
        try:
            self._entries.move_to_end(key)
            return self._entries[key][0]
        except KeyError:
            return None

    def room_for(self, keys: Iterable[Hashable]) -> int:
        """How many bytes the entries with these keys can have without evicting any other."""
        return self.limit - self._size + sum(self._entries.get(key, (None, 0))[1] for key in keys)

    def put(self, key: Hashable, value: Any, size: int) -> None:
        with self._lock():
            self._size += size + _ENTRY_BYTES - self._entries.pop(key, (None, 0))[1]
            self._entries[key] = value, size + _ENTRY_BYTES
            self._shrink(self.limit)

    def retain(self, is_wanted: Callable[[Any], bool]) -> None:
        """Evict every entry whose key is not wanted."""
        with self._lock():
            for key in [key for key in list(self._entries) if not is_wanted(key)]:
                self._size -= self._entries.pop(key)[1]

    def resize(self, limit: int) -> None:
        with self._lock():
            self.limit = limit
            self._shrink(self.limit)

    def trim(self, size: int) -> None:
        """Evict entries until the rest take at most that many bytes. The limit stays as it is."""
        with self._lock():
            self._shrink(size)

    def clear(self) -> None:
        with self._lock():
            self._entries.clear()
            self._size = 0

    def _shrink(self, size: int) -> None:
        while self._size > size:
            self._size -= self._entries.popitem(last=False)[1][1]
