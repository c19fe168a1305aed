"""Compiling the kernels ahead of their first use, as when a container's image is built."""

import functools
import importlib
import random
from collections.abc import Sequence
from typing import Any

from textknn.common.errors import StorageError
from textknn.common.settings import METRICS, VOTES
from textknn.engine.kernels import cpu, jit, processes
from textknn.index.single import Index

_TEXTS = 9_000  # Some kernels serve only an index that has several batches and chunks.


def _embed(texts: list[str]) -> list[list[int]]:
    return [[len(text), 1] for text in texts]


def _use_the_kernels() -> None:
    """Run each kind of job on made-up texts, since numba compiles a kernel when it is called."""
    rng, labels = random.Random(0), [number % 3 for number in range(_TEXTS)]
    words = [f"w{number}" for number in range(20_000)]
    texts = [f"label{label} café {' '.join(rng.sample(words, 9))}" for label in labels]
    queries = [f"{text} again" for text in texts[:20]] + ["café", "p\u0430ypal"]
    kinds: list[dict[str, Any]] = [{}, {"regression": True}, {"embeddings": _embed}]
    for settings in kinds:
        with Index(threads=1, **settings) as index:
            index.add(texts, labels)
            index.forget(texts[:2])
            index.relabel(texts=texts[2:3], to=0)
            list(index.classify_many(queries, explain=True))
            list(index.classify_many(queries + texts[:500], fast=True))
            for vote in VOTES:
                index.classify("café", vote=vote)
            for metric in METRICS:
                index.neighbors("café", metric=metric)
            list(index.postings("café"))
            index.compact()


def _compile(kernels: Sequence[tuple[str, str, Any]]) -> None:
    """Compile kernels without calling them, since they may be for another CPU than this one."""
    for module, name, signature in kernels:
        getattr(importlib.import_module(module), name).compile(signature)


def compile_kernels() -> list[str]:
    """Fill the kernel cache for this CPU and for the common families of CPUs.

    Returns:
        The names of those families. There are none under a version of numba that textknn's own
        cache was not tested with.
    """
    if jit.IS_TESTED_NUMBA and not jit.cache.writable_folder():
        raise StorageError("there is no folder to keep kernels in: set NUMBA_CACHE_DIR to one")
    _use_the_kernels()
    if not jit.IS_TESTED_NUMBA:
        return []
    used = [(k.__module__, k.__name__, types) for k in jit.KERNELS for types in k.signatures]
    started, side_by_side = {}, processes.has_room_for(len(cpu.FAMILIES) + 1)
    for name, features in cpu.FAMILIES.items():
        variables = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
        started[name] = processes.start(functools.partial(_compile, used), variables)
        if not side_by_side:
            started[name].wait()
    if failed := [name for name, process in started.items() if process.wait()]:
        raise StorageError(f"could not compile for {failed[0]}: is there enough memory?")
    return list(started)
