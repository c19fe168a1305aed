"""How kernels are compiled and where the results are kept."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import xxhash
from numba.core import event

# Kernels never allocate, so they can do without reference counts on every array and slice.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def _cache_folder() -> str | None:
    """The first writable place. Cache files are pickles, so it is never a shared temporary one."""
    here = Path(__file__).parent
    fingerprint = xxhash.xxh3_64_hexdigest(
        b"".join(map(Path.read_bytes, sorted(here.glob("*.py"))))
    )
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    for root in (os.environ.get("NUMBA_CACHE_DIR"), here / "__pycache__", user_cache):
        if not root or not os.path.isabs(root):
            continue
        folder = os.path.join(root, "textknn", fingerprint)
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError:
            continue
        if os.access(folder, os.W_OK):
            return folder
    return None


class _FirstUseNotice(event.Listener):
    def __init__(self) -> None:
        self._due = _CACHE is None or not any(Path(_CACHE).rglob("*.nbi"))

    def on_start(self, started: Any) -> None:
        if self._due and started.data["dispatcher"].__module__.startswith("textknn."):
            self._due = False
            again = (
                "once" if _CACHE else "every time, until NUMBA_CACHE_DIR names a writable folder"
            )
            logging.getLogger("textknn").info("compiling for this machine, %s; please wait", again)

    def on_end(self, ended: Any) -> None:
        pass


_CACHE = _cache_folder()
event.register("numba:compile", _FirstUseNotice())


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls. It runs without the GIL, on the caller's arrays."""
    config: Any = numba.config
    theirs, config.CACHE_DIR = config.CACHE_DIR, _CACHE
    try:
        return numba.njit(cache=_CACHE is not None, **_OPTIONS)(function)
    finally:
        config.CACHE_DIR = theirs


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
