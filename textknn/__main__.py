"""Starts the `textknn` command, with process-wide settings that a library must not change."""

import gc
import os
import sys


def run() -> None:
    # Starting OpenBLAS's thread pool takes longer than a query.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Almost no garbage has reference cycles, so frequent collections would find nothing.
    gc.set_threshold(200_000)
    # A thread that returns from a kernel needs the GIL only briefly, so it should not wait long.
    sys.setswitchinterval(0.0005)
    try:
        from textknn.cli import main

        main(prog_name="textknn")
    except KeyboardInterrupt:  # Ctrl-C during the imports. After them, `main` handles it.
        sys.exit(130)
    finally:
        gc.freeze()  # Otherwise the exit would run a slow collection over all of numba's objects.


if __name__ == "__main__":
    run()
