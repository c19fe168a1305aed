"""Allocating arrays. A large one gets its own memory map, so freeing it frees nearly all of it.

malloc would keep tens of megabytes of freed memory for each thread, and so break the memory budget.
"""

import contextlib
import mmap
import sys
import weakref
from collections import deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from textknn.engine.kernels.jit import inlined

_HUGE_PAGE = 2 * 2**20
_LARGE = 2 * _HUGE_PAGE
# Many large arrays are sized for the worst case, and use only their start. The system clears each
# new page, which would take longer than their work, so a few of those first pages are used again.
_spare: deque[mmap.mmap] = deque(maxlen=5)  # One run of the tokeniser needs this many arrays.
_PRIVATE = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}
# glibc keeps freed memory only up to twice the largest block that has been freed so far. Without
# this block, a batch's small arrays would go back to the system, and be faulted in for the next.
np.empty(_LARGE, np.uint8)


def address_space(size: int) -> mmap.mmap:
    """Zeroed bytes that take real memory only where they are touched."""
    return mmap.mmap(-1, size, **_PRIVATE)


def use_large_pages(memory: mmap.mmap) -> None:
    """Ask for huge pages, which are quicker to fill and to read, but come 2 MB at a time."""
    with contextlib.suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)


def _recycle(memory: mmap.mmap) -> None:
    """Free all but the first huge page of an array that is no longer used, and offer it again."""
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_DONTNEED, _HUGE_PAGE)
        _spare.append(memory)


def _large_memory(size: int) -> mmap.mmap:
    with contextlib.suppress(IndexError):
        if len(memory := _spare.pop()) >= size:
            return memory
    memory = address_space(size + -size % _HUGE_PAGE)
    use_large_pages(memory)
    return memory


def empty(length: int, dtype: DTypeLike) -> np.ndarray:
    size = int(length) * np.dtype(dtype).itemsize
    if size < _LARGE:
        return np.empty(length, dtype)
    array = np.frombuffer(memory := _large_memory(size), dtype, length)
    if sys.platform == "linux":  # Other systems cannot be made to free part of a map.
        weakref.finalize(array, _recycle, memory).atexit = False
    return array


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate(parts, out=empty(sum(map(len, parts)), parts[0].dtype))


def grown(array: np.ndarray, length: int) -> np.ndarray:
    """A longer array that starts with this one's items."""
    result = empty(length, array.dtype)
    result[: len(array)] = array
    return result


def first(array: np.ndarray, length: int) -> np.ndarray:
    """The first items of an oversized array, without keeping the rest in memory."""
    if array.nbytes >= _LARGE and length * array.itemsize >= _LARGE:
        return array[:length]  # The rest was never touched, so it takes no memory.
    return array[:length].copy()


def aligned_zeros(length: int, dtype: DTypeLike) -> np.ndarray:
    """Zeros that start at a cache line, because a SIMD load across two lines is twice as slow."""
    spare = np.zeros(length + 64, dtype)
    return spare[-spare.__array_interface__["data"][0] % 64 // spare.itemsize :][:length]


@inlined
def fill(array: np.ndarray, start: int, end: int, value: float) -> None:
    for at in range(np.uint64(start), np.uint64(end)):
        array[at] = value
