"""A quicker way to compile the functions that are only ever inlined into kernels.

numba would optimise each of them and turn it into machine code, and then do both again inside each
caller. Here they stay as LLVM's intermediate code, which is optimised once, as part of the kernel.
This uses numba's private API.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numba
from numba.core import codegen, compiler, types


class _IntermediateCode(codegen.JITCodeLibrary):
    """A function's code, which can be linked into another's but cannot be run."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _Compiler(compiler.Compiler):
    """numba's usual compiler, but one that stops at the intermediate code."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = _IntermediateCode(self.state.targetctx.codegen(), "inlined")


def njit(function: Callable[..., Any], **options: Any) -> Any:
    """`numba.njit` for such a function."""
    compiled = numba.njit(function, pipeline_class=_Compiler, **options)
    compile_for = compiled.get_call_template

    def without_literals(arguments: Any, keywords: Any) -> Any:
        # numba would compile it again for each constant that it is called with.
        return compile_for(tuple(map(types.unliteral, arguments)), keywords)

    compiled.get_call_template = without_literals
    return compiled
