"""A user's own function as the embedding model."""

import base64
import os
import pkgutil
import re
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from textknn.common.errors import ModelError
from textknn.engine.records.vectors import quantize

MAX_DIMENSIONS = 8192
FUNCTION_NAME = re.compile(r"(?!\d)[\w.]+:(?!\d)[\w.]+")  # as in `package.module:function`

# A function cannot be hashed, so its vectors for these texts are its fingerprint. They are part
# of the file format.
_PROBES = [
    "My card was charged twice, and I would like my money back.",
    "The committee met on 12 March to discuss the quarterly results, the new stadium and the "
    "outbreak of measles; it will publish its report next year.",
    "Où est la gare? Wo ist der Bahnhof? Где вокзал? 车站在哪里？",
]
# How far apart two unit vectors of one model may be, which is a cosine of 0.99. Another processor
# or a GPU moves them by less than that, and another model by far more.
_TOLERANCE = 0.14
_BATCH_TEXTS = 64


def _distance(left: np.ndarray, right: np.ndarray) -> float:
    """The largest distance between matching rows of integers, once they have unit length."""
    left, right = (a / np.linalg.norm(a, axis=1, keepdims=True).clip(1) for a in (left, right))
    return float(np.linalg.norm(left - right, axis=1).max())


def import_function(name: str) -> Callable[[list[str]], Any]:
    """The function that a user has named. Its module may also be in the working directory."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # It comes last, so a file there replaces no library.
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:  # Importing runs the user's code, which may raise anything.
        raise ModelError(
            f"the embedding function {name} cannot be imported ({error!r:.200}): check its name, "
            "and that its module is installed or in the working directory"
        ) from error


class FunctionModel:
    """Calls a function from a list of texts to their vectors, and checks what it returns.

    It is called by one thread at a time, since nothing says that it is safe on several.
    """

    memory = thread_memory = 0  # A user's function is not counted in the budget.

    def __init__(self, function: Callable[[list[str]], Any], name: str | None = None) -> None:
        self._function = function
        self._lock = threading.Lock()
        self._is_named = name is not None
        self.name = name or str(getattr(function, "__qualname__", type(function).__qualname__))
        self.dimensions = 0
        alone = np.concatenate([self([probe]) for probe in _PROBES])
        self._probed = quantize(alone)
        self.fingerprint = base64.b64encode(self._probed.tobytes()).decode()
        # Answers must not depend on the order of the documents. So a function whose vectors
        # depend on the rest of their batch, as an 8-bit model's do, gets one text at a time.
        is_steady = np.abs(self(list(_PROBES)) - alone).max() <= 1e-4 * np.abs(alone).max()
        self.batch_size = _BATCH_TEXTS if is_steady else 1

    def __call__(self, texts: list[str]) -> np.ndarray:
        with self._lock:
            try:
                result = self._function(texts)
            except Exception as error:
                if not self._is_named:  # Whoever passed the function itself can catch its errors.
                    raise
                raise ModelError(
                    f"the embedding model {self.name} failed ({error!r:.200}): mend that, and "
                    "run this again"
                ) from error
            try:
                vectors = np.array(result, np.float64)
            except (TypeError, ValueError):
                raise self._fault("returned something other than rows of numbers") from None
        count, width = vectors.shape if vectors.ndim == 2 else (0, 0)
        if count != len(texts) or not width or self.dimensions not in (0, width):
            expected = f"({len(texts)}, {self.dimensions or 'dimensions'})"
            raise self._fault(f"returned the shape {vectors.shape} in place of {expected}")
        if width > MAX_DIMENSIONS:
            raise self._fault(f"returned {width:,} dimensions, and the limit is {MAX_DIMENSIONS:,}")
        if not (finite := np.isfinite(vectors).all(axis=1)).all():
            raise self._fault(f"returned NaN or infinity for {texts[finite.argmin()][:40]!r}")
        self.dimensions = width
        return vectors

    def _fault(self, fault: str) -> ModelError:
        return ModelError(
            f"the embedding function {self.name} {fault}: it must take a list of texts and "
            "return a vector of finite numbers for each, all of one length"
        )

    def matches(self, fingerprint: str) -> bool:
        try:
            theirs = np.frombuffer(base64.b64decode(fingerprint), np.int8)
            return _distance(self._probed, theirs.reshape(self._probed.shape)) <= _TOLERANCE
        except ValueError:  # It has another number of dimensions.
            return False
