"""The `textknn` process: settings that a library must leave alone, then the command line."""

import gc
import os
import sys


def run() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # starting its pool costs more than a query
    gc.set_threshold(200_000)  # nearly all that is allocated either stays or has no cycle
    sys.setswitchinterval(0.0005)  # a thread back from a kernel needs the GIL only briefly
    from textknn.cli import main

    try:
        main(prog_name="textknn")
    finally:
        gc.freeze()  # or the interpreter's exit would sweep all of numba


if __name__ == "__main__":
    run()
