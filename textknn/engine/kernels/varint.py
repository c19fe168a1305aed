"""Variable-length integers (LEB128): seven bits to a byte, lowest first."""

import numpy as np
from numba import int64

from textknn.engine.kernels.jit import inlined


@inlined
def put_varint(data: np.ndarray, at: int, number: int) -> int:
    rest = np.uint64(number)
    while rest >= 128:
        data[np.uint64(at)] = rest | np.uint64(128)
        rest >>= np.uint64(7)
        at += 1
    data[np.uint64(at)] = rest
    return at + 1


@inlined
def get_varint(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """The number at `at`, and the offset after it. It never reads at or past `end`."""
    if at + 1 < end:  # Most take one byte or two, which are decoded without a branch.
        low, high = int64(data[np.uint64(at)]), int64(data[np.uint64(at + 1)])
        if low & high < 128:
            return low & 127 | high << 7 & -(low >> 7), at + 1 + (low >> 7)
    number = shift = 0
    while at < end:
        byte = int64(data[np.uint64(at)])
        at += 1
        number |= (byte & 127) << (shift & 63)
        if byte < 128:
            break
        shift += 7
    return number, at
