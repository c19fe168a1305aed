import importlib.util
import pkgutil
import sys
import types
from pathlib import Path

import numba
import numpy as np
import pytest

import textknn
from textknn.kernels import cache, jit
from textknn.kernels.jit import inlined, kernel

SOURCE = """
@inlined
def helper(x):
    return x * other.FACTOR + TABLE[0]

@kernel
def outer(x):
    return helper(x)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Defines a kernel afresh, as a new process would. Gives its result and if it was cached."""
    monkeypatch.setattr(cache, "cache_folder", lambda: tmp_path)

    def define_and_call(factor=2, first=0, source=SOURCE):
        other = types.ModuleType("textknn.other")
        other.FACTOR = factor
        names = {"inlined": inlined, "kernel": kernel, "other": other, "TABLE": np.array([first])}
        exec(source, names := names | {"__name__": "textknn.kernels"})
        return names["outer"](10), bool(names["outer"].stats.cache_hits)

    return define_and_call


def test_a_change_anywhere_in_a_kernel_compiles_it_again(run):
    assert [run(), run()] == [(20, False), (20, True)]
    assert run(factor=3) == (30, False)
    assert run(first=1) == (21, False)
    assert run(source=SOURCE.replace("x * other", "x - other")) == (8, False)
    assert run(source="# Only a comment has changed.\n" + SOURCE) == (20, True)


@pytest.mark.parametrize("kept", [0, 5, 500])
def test_a_truncated_cache_file_is_replaced(run, tmp_path, kept):
    run()
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:kept])
    assert [run(), run()] == [(20, False), (20, True)]


def test_a_function_without_a_module_can_still_be_compiled():
    exec("def double(x): return 2 * x", names := {})
    jit._FirstUseNotice().on_start(types.SimpleNamespace(data={"dispatcher": names["double"]}))
    assert numba.njit(names["double"])(4) == 8


def test_no_kernel_calls_another():
    """That would work until the callee came from the cache, which keeps only its machine code."""
    kernels, called = set(), set()
    for module in pkgutil.walk_packages(textknn.__path__, "textknn."):
        if "@kernel\n" in Path(importlib.util.find_spec(module.name).origin).read_text():
            importlib.import_module(module.name)
    for name, module in list(sys.modules.items()):
        for value in vars(module).values() if name.startswith("textknn.") else ():
            if numba.extending.is_jitted(value):
                kernels |= {value} if isinstance(value._cache, cache.KernelCache) else set()
                parts = list(cache._code_parts(value.py_func.__code__, value.py_func))
                parts += [item for part in parts if type(part) is tuple for item in part]
                called.update(filter(numba.extending.is_jitted, parts))
    assert kernels and called and not kernels & called
