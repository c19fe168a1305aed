"""The `textknn` process: settings that a library must leave alone, then the command line."""

import gc
import os
import sys


def _import_sqlite_utils_alone() -> None:
    """It would bring in pandas, if installed, which takes 0.25 s and 70 MB of the budget."""
    if "pandas" not in sys.modules:
        sys.modules["pandas"] = None  # type: ignore[assignment]
        try:
            import sqlite_utils  # noqa: F401
        finally:
            del sys.modules["pandas"]


def run() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # starting its pool costs more than a query
    gc.set_threshold(200_000)  # nearly all that is allocated either stays or has no cycle
    sys.setswitchinterval(0.0005)  # a thread back from a kernel needs the GIL only briefly
    try:
        if sys.argv[1:2] in (["index"], ["evaluate"]) and "--help" not in sys.argv:
            _import_sqlite_utils_alone()  # these create index files
        from textknn.cli import main

        main(prog_name="textknn")
    except KeyboardInterrupt:  # during the imports; after them, `main` deals with it
        sys.exit(130)
    finally:
        gc.freeze()  # or the interpreter's exit would sweep all of numba


if __name__ == "__main__":
    run()
