"""An out-of-core k-nearest-neighbour text classifier in one SQLite file.

The public names are listed once, in `__init__.pyi`. Each is imported when it is first used, so that
`textknn --help` does not wait for numba.
"""

import importlib
import os
import re

__version__ = "0.3.0"

with open(os.path.join(os.path.dirname(__file__), "__init__.pyi"), encoding="utf-8") as _stub:
    _IMPORTS = re.findall(r"^from (textknn\.\S+) import (\w+)", _stub.read(), re.MULTILINE)
_HOMES = {name: module for module, name in _IMPORTS}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name == "metrics":
        return importlib.import_module("textknn.metrics")
    if name not in _HOMES:
        raise AttributeError(f"module 'textknn' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__", "metrics"]
