"""Compiling in other processes. Within one process, numba compiles one function at a time.

A process hands over its result through the cache. If it fails, the kernel is simply missing there,
and is compiled when it is needed.
"""

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Mapping
from typing import Any

from textknn.common.cores import usable_cores, usable_memory

_START = """
import gc, pickle, sys
sys.path[:] = sys.argv[1:]
gc.set_threshold(200_000)
pickle.load(sys.stdin.buffer)()
"""
_IS_HELPER = "TEXTKNN_COMPILING"  # A process that has this variable starts no others.
_BYTES_PER_PROCESS = 448 * 2**20  # This is about what compiling the largest kernel takes.

_trial_calls: dict[Any, Callable[[], None]] = {}  # These and the next are by a kernel's function.
_running: dict[Any, subprocess.Popen[bytes]] = {}


def start(work: Callable[[], None], variables: Mapping[str, str]) -> subprocess.Popen[bytes]:
    """Call a function in a new process that has some more environment variables."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-c", _START, *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={**os.environ, **variables, "OPENBLAS_NUM_THREADS": "1", _IS_HELPER: "1"},
    )
    atexit.register(_stop, process)
    assert process.stdin
    with process.stdin:
        pickle.dump(work, process.stdin)
    return process


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()


def has_room_for(processes: int) -> bool:
    """Whether that many processes fit in memory side by side."""
    return usable_memory() >= processes * _BYTES_PER_PROCESS


def trial_call_of(kernel: Any) -> Callable[[Callable[[], None]], Callable[[], None]]:
    """Mark a function that calls a slowly compiling kernel with empty arrays of the usual types.

    That call lets another process compile the kernel before this one has the real arguments.
    """

    def register(call: Callable[[], None]) -> Callable[[], None]:
        _trial_calls[kernel.py_func] = call
        return call

    return register


def start_slow_kernels(is_waiting: bool = False) -> None:
    """Give each idle core a slow kernel that this process has not asked for yet."""
    while _trial_calls and _IS_HELPER not in os.environ:
        others = sum(process.poll() is None for process in _running.values())
        if others + (not is_waiting) >= usable_cores() or not has_room_for(others + 2):
            return
        function = next(iter(_trial_calls))  # The search is imported first, and is the slowest.
        with contextlib.suppress(OSError):
            _running[function] = start(_trial_calls.pop(function), {})


def wait_for(function: Any) -> None:
    """This process needs the kernel now. Wait for any process that is compiling it."""
    _trial_calls.pop(function, None)
    if (process := _running.get(function)) and process.poll() is None:
        start_slow_kernels(is_waiting=True)
        process.wait()
