"""The on-disk cache of compiled kernels.

numba's own cache checks only the file that defines a kernel, so it goes stale when a constant or a
callee in another file changes. Here, each compiled kernel is one file, named after a hash of all
the code and constants that went into it. It also loads more quickly. It uses numba's private API.
"""

import contextlib
import functools
import os
import pickle
import sys
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import binding
from numba.core import caching, compiler, serialize
from xxhash import xxh3_64_digest, xxh3_128_hexdigest

from textknn.engine.kernels import cpu, processes

_CHECKSUM_BYTES = 8
_PACKAGE = Path(__file__).parent


def _is_writable(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK)


@functools.cache
def cache_folders() -> list[Path]:
    """The folders to load kernels from. They end with the first one that can be written.

    Those before it may have been filled by another user, such as root in a container's image. The
    files are pickles, so none of the folders is a shared temporary one.
    """
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folders = []
    for root in (os.environ.get("NUMBA_CACHE_DIR"), _PACKAGE / "__pycache__", user_cache):
        if root and os.path.isabs(root):
            folders.append(Path(root, "textknn"))
            if _is_writable(folders[-1]):
                break
    return folders


def writable_folder() -> Path | None:
    return next(filter(_is_writable, cache_folders()), None)


def _code_parts(code: types.CodeType, function: Any) -> Iterator[Any]:
    """A function's bytecode and constants, and the globals and module attributes that it names."""
    yield code.co_code, " ".join(code.co_names), code.co_argcount
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _code_parts(constant, function)
        elif constant is not function.__doc__:
            yield constant
    for value in map(function.__globals__.get, code.co_names):
        if isinstance(value, types.ModuleType) and value.__name__.startswith("textknn"):
            yield tuple(map(vars(value).get, code.co_names))
        else:
            yield value


def _describe(value: Any, seen: set[Any]) -> str:
    """A string that changes whenever code compiled from this value would."""
    value = getattr(value, "__dict__", {}).get("__wrapped__", value)  # a kernel or an intrinsic
    is_ours = isinstance(value, types.FunctionType) and value.__module__.startswith("textknn")
    if is_ours and value not in seen:
        seen.add(value)
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        value = *_code_parts(value.__code__, value), closure, value.__defaults__
    if isinstance(value, numba.types.BaseNamedTuple):
        value = value.instance_class, *value
    if isinstance(value, tuple | list):
        return f"({','.join(_describe(part, seen) for part in value if part is not None)})"
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{value.shape}{xxh3_128_hexdigest(value.tobytes())}"
    if isinstance(value, type):
        return f"{value!r}{getattr(value, '_fields', '')}"
    return getattr(value, "__name__", None) or repr(value)


def _without_bitcode(compiled: Any) -> tuple[Any, ...]:
    """What numba would save of a kernel, but with a placeholder for its LLVM bitcode.

    Parsing the bitcode would take half of the time of loading a kernel. numba needs it only to
    learn the entry point's name, and to inline the kernel into others, which never call one.
    """
    (name, kind, (machine_code, _)), *rest = compiled._reduce()
    entry = f'define void @"{compiled.fndesc.llvm_cpython_wrapper_name}"() {{ ret void }}'
    return (name, kind, (machine_code, binding.parse_assembly(entry).as_bitcode())), *rest


class KernelCache(caching.NullCache):
    """Loads and saves one kernel. `options` are those that it is compiled with."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._function, self._options = function, options

    def _file_name(self, signature: Any, target: tuple[str, str, str]) -> str:
        """A target is the platform, the CPU's name and the CPU's features."""
        toolchain = sys.implementation.cache_tag, numba.__version__, target
        key = _describe((self._function, signature, self._options, toolchain), set())
        digest = xxh3_128_hexdigest(key.encode())
        return f"{self._function.__module__}.{self._function.__name__}-{digest}"

    def _load(self, signature: Any, context: Any) -> Any:
        """The kernel for this very CPU or else for its family; or None if neither file is whole."""
        own, family = context.codegen().magic_tuple(), cpu.own_family()
        for target in [own, (own[0], *family)] if family else [own]:
            name = self._file_name(signature, target)
            for folder in cache_folders():
                with contextlib.suppress(OSError):
                    data = (folder / name).read_bytes()
                    payload = data[_CHECKSUM_BYTES:]
                    if data[:_CHECKSUM_BYTES] == xxh3_64_digest(payload):
                        return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def load_overload(self, signature: Any, context: Any) -> Any:
        """The compiled kernel, or None if numba has to compile it.

        numba would refresh the context first, which imports the whole compiler and scipy.
        """
        processes.wait_for(self._function)
        if (loaded := self._load(signature, context)) is None and writable_folder():
            processes.start_slow_kernels()
        return loaded

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """A partly written file fails its checksum, so there is no need to write it atomically."""
        if (folder := writable_folder()) and not compiled.library.has_dynamic_globals:
            payload = serialize.dumps(_without_bitcode(compiled))
            with contextlib.suppress(OSError):  # A full disk only costs the next process some time.
                path = folder / self._file_name(signature, compiled.codegen.magic_tuple())
                path.write_bytes(xxh3_64_digest(payload) + payload)
