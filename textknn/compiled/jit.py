"""How kernels are compiled and where the results are kept."""

import contextlib
import functools
import logging
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import xxhash
from numba.core import caching, event

# Kernels never allocate, so they can do without reference counts on every array and slice.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


_SHARED = Path(__file__).parent


def _cache_root() -> Path | None:
    """The first writable place. Cache files are pickles, so it is never a shared temporary one."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    for root in (os.environ.get("NUMBA_CACHE_DIR"), _SHARED / "__pycache__", user_cache):
        if root and os.path.isabs(root):
            folder = Path(root, "textknn")
            with contextlib.suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                if os.access(folder, os.W_OK):
                    return folder
    return None


@functools.cache
def _fingerprint(package: Path) -> str:
    return xxhash.xxh3_64_hexdigest(b"".join(map(Path.read_bytes, sorted(package.glob("*.py")))))


class _FirstUseNotice(event.Listener):
    def __init__(self) -> None:
        self._due = _CACHE is None or not any((_CACHE / _fingerprint(_SHARED)).rglob("*.nbi"))

    def on_start(self, started: Any) -> None:
        if self._due and started.data["dispatcher"].__module__.startswith("textknn."):
            self._due = False
            again = (
                "once" if _CACHE else "every time, until NUMBA_CACHE_DIR names a writable folder"
            )
            logging.getLogger("textknn").info("compiling for this machine, %s; please wait", again)

    def on_end(self, ended: Any) -> None:
        pass


_CACHE = _cache_root()
event.register("numba:compile", _FirstUseNotice())


class _QuickCache(caching.FunctionCache):
    """Loads a kernel without first importing all that compiling one needs, scipy included."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            return self._load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk only costs the next process some time
            super().save_overload(signature, compiled)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls. It runs without the GIL, on the caller's arrays."""
    compiled = numba.njit(**_OPTIONS)(function)
    if _CACHE:
        package = Path(function.__code__.co_filename).parent
        folder = _CACHE / _fingerprint(_SHARED) / _fingerprint(package)
        theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            compiled._cache = _QuickCache(function)
        finally:
            numba.config.CACHE_DIR = theirs
    return compiled


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
