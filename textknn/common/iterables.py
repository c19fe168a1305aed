"""Checking and batching the iterables that callers pass in."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, AnyStr

from textknn.common.errors import UsageError


def require_iterable(name: str, values: Any) -> Iterable[Any]:
    """Refuse a string, a mapping or a table, which would be iterated by character or by key."""
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        kind = type(values).__name__
        raise UsageError(f"{name} must be a list or other iterable, not one {kind}")
    if getattr(values, "ndim", 1) > 1 and hasattr(values, "columns"):
        raise UsageError(f"{name} must be one column of a table, not the whole table")
    return values


def batched(texts: Iterable[AnyStr], max_texts: int, max_characters: int) -> Iterator[list[AnyStr]]:
    left = iter(texts)
    while True:
        batch, room = [], max_characters
        for text in islice(left, max_texts):
            batch.append(text)
            room -= (
                len(text) if isinstance(text, (str, bytes)) else 0
            )  # The rest are refused later.
            if room <= 0:
                break
        if not batch:
            return
        yield batch
