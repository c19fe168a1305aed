"""The decorators that compile kernels with numba."""

import contextlib
import logging
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event

# textknn's own cache and its quicker compiling use numba's private API, so they are used only with
# the version that they were tested on. Any other version compiles and caches in numba's usual way.
IS_TESTED_NUMBA = numba.__version__.startswith("0.68.")
if IS_TESTED_NUMBA:
    from textknn.engine.kernels import cache, inlining

KERNELS: list[Any] = []  # Those of all the modules that have been imported.

# Kernels never allocate, so they can do without numba's reference counts on every array and slice.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


class _FirstUseNotice(event.Listener):
    """Logs one line when the first kernel of a process is not cached, as the rest will not be."""

    def __init__(self) -> None:
        self._is_first = True

    def on_start(self, started: Any) -> None:
        if self._is_first and started.data["dispatcher"] in KERNELS:
            self._is_first = False
            if not any(kernel.signatures for kernel in KERNELS):
                how_often = "every time, until NUMBA_CACHE_DIR names a writable folder"
                is_kept = not IS_TESTED_NUMBA or cache.writable_folder()
                logging.getLogger("textknn").info(
                    "compiling for this machine, %s; please wait", "once" if is_kept else how_often
                )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _FirstUseNotice())


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only Python calls. It runs without the GIL, on the caller's arrays.

    The cache keeps too little of a kernel for another to call it, so shared code is `inlined`.
    """
    compiled = numba.njit(**_OPTIONS)(function)
    if IS_TESTED_NUMBA:
        compiled._cache = cache.KernelCache(function, _OPTIONS)
    else:
        with contextlib.suppress(RuntimeError):  # numba has found no folder that it can write.
            compiled.enable_caching()
    KERNELS.append(compiled)
    return compiled


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call."""
    compile_with = inlining.njit if IS_TESTED_NUMBA else numba.njit
    return compile_with(function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)
