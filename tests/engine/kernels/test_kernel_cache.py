import importlib.util
import os
import pkgutil
import subprocess
import sys
import types
from pathlib import Path

import numba
import numpy as np
import pytest

import textknn
from textknn.engine.kernels import cache, cpu, jit, processes
from textknn.engine.kernels.jit import inlined, kernel
from textknn.engine.search.algorithms import accumulate
from textknn.engine.vote import ridge

pytestmark = pytest.mark.skipif(not jit.IS_TESTED_NUMBA, reason="numba keeps its own cache")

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
    monkeypatch.setattr(cache, "cache_folders", lambda: [tmp_path])
    monkeypatch.setattr(processes, "_trial_calls", {})

    def define_and_call(factor=2, first=0, source=SOURCE):
        other = types.ModuleType("textknn.other")
        other.FACTOR = factor
        names = {"inlined": inlined, "kernel": kernel, "other": other, "TABLE": np.array([first])}
        exec(source, names := names | {"__name__": "textknn.engine.kernels"})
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


def test_a_folder_that_another_user_filled_is_read(run, tmp_path, monkeypatch):
    run()
    (own := tmp_path / "own").mkdir()
    monkeypatch.setattr(cache, "cache_folders", lambda: [tmp_path, own])
    monkeypatch.setattr(cache, "writable_folder", lambda: own)
    assert run() == (20, True) and not any(own.iterdir())


def test_the_trial_calls_have_the_types_of_the_real_ones():
    """Otherwise another process would compile a kernel that this one cannot use."""
    with textknn.Index() as index:
        index.add(["a b", "b c"], ["x", "y"])
        index.classify("b")
    accumulate._score_no_query()
    ridge._vote_for_no_query()
    assert len(accumulate.score_segment.signatures) == len(ridge._ridge.signatures) == 1


def loaded_from_cache(folder, before="", **variables):
    """Whether a new process finds a small kernel in the cache."""
    program = f"""{before}
import numpy
from textknn.engine.kernels import tf
assert tf.sublinear_tfs(numpy.ones(1, numpy.uint32)) == 1
print(bool(tf._sublinear_tfs.stats.cache_hits))"""
    variables = os.environ | variables | {"NUMBA_CACHE_DIR": str(folder)}
    return subprocess.check_output([sys.executable, "-c", program], env=variables) == b"True\n"


def test_a_kernel_for_a_family_of_cpus_serves_its_members_and_no_other(tmp_path):
    name, features = list(cpu.FAMILIES.items())[-1]
    assert not loaded_from_cache(tmp_path, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features)
    if features:
        assert loaded_from_cache(tmp_path, NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES=features)
        assert not loaded_from_cache(tmp_path, NUMBA_CPU_NAME="nehalem", NUMBA_CPU_FEATURES="")
    else:
        assert loaded_from_cache(tmp_path)


def test_another_version_of_numba_uses_its_own_cache(tmp_path):
    other = "import numba; numba.__version__ = '0.99.0'"
    assert [loaded_from_cache(tmp_path, other) for _ in range(2)] == [False, True]
    assert list(tmp_path.rglob("*.nbi"))
