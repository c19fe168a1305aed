"""The decorators that compile kernels with numba."""

import logging
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event

from textknn.kernels.cache import KernelCache, cache_folder

# Kernels never allocate, so they can do without numba's reference counts on every array and slice.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


class _FirstUseNotice(event.Listener):
    """Logs one line when the cache is empty, because the first run then takes much longer."""

    def __init__(self) -> None:
        self._is_first = True

    def on_start(self, started: Any) -> None:
        # Every numba function in the process comes here. One that `exec` made has no module.
        if self._is_first and str(started.data["dispatcher"].__module__).startswith("textknn."):
            self._is_first, folder = False, cache_folder()
            if folder is None or not any(folder.glob("textknn.*")):
                how_often = "every time, until NUMBA_CACHE_DIR names a writable folder"
                logging.getLogger("textknn").info(
                    "compiling for this machine, %s; please wait", "once" if folder else how_often
                )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _FirstUseNotice())


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only Python calls. It runs without the GIL, on the caller's arrays.

    The cache keeps too little of a kernel for another to call it, so shared code is `inlined`.
    """
    compiled = numba.njit(**_OPTIONS)(function)
    compiled._cache = KernelCache(function, _OPTIONS)
    return compiled


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
