"""The texts themselves, in compressed blocks of consecutive serial numbers.

A block is zstd of: its number of texts and each one's length in bytes, as uint32, then the texts.
A forgotten text is left as an empty one.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np

from textknn.compiled.sparse import spans
from textknn.limits import DOCUMENT_BYTES
from textknn.store.connection import Connection, checksum

_BLOCK_BYTES = 60_000
_LEVEL = 1

Block = tuple[int, int, bytes]  # a row of the `texts` table


def _compress(blocks: Sequence[tuple[int, Sequence[bytes]]]) -> list[Block]:
    import zstandard

    compressor, rows = zstandard.ZstdCompressor(_LEVEL), []
    for first, texts in blocks:
        header = struct.pack(f"<{len(texts) + 1}I", len(texts), *map(len, texts))
        data = compressor.compress(b"".join([header, *texts]))
        rows.append((first, checksum(data, first), data))
    return rows


def pack(first_serial: int, texts: Sequence[bytes]) -> list[Block]:
    sizes = np.fromiter(map(len, texts), np.int64, len(texts))
    bounds = spans(sizes + 4, _BLOCK_BYTES)
    return _compress([(first_serial + start, texts[start:end]) for start, end in bounds])


def _unpack(connection: Connection, serial: int) -> tuple[int, list[bytes]]:
    """The block that holds a text: its first serial number, and its texts."""
    import zstandard

    rows = connection.run(
        "SELECT * FROM texts WHERE number <= ? ORDER BY number DESC LIMIT 1", [serial]
    )
    first, stored, packed = rows[0] if rows else (0, None, None)
    if not isinstance(packed, bytes) or not first or checksum(packed, abs(first)) != stored:
        raise connection.damaged(f"text {serial} fails its checksum")
    try:
        data = zstandard.ZstdDecompressor().stream_reader(packed).read(DOCUMENT_BYTES + 8)
        (count,) = struct.unpack_from("<I", data)
        ends = list(accumulate(struct.unpack_from(f"<{count}I", data, 4), initial=4 + 4 * count))
    except (zstandard.ZstdError, struct.error) as error:
        raise connection.damaged(f"text {serial} cannot be unpacked") from error
    if not first <= serial < first + count:
        raise connection.damaged(f"text {serial} is missing")
    return first, [data[start:end] for start, end in pairwise(ends)]


def _by_block(
    connection: Connection, serials: Iterable[int]
) -> Iterator[tuple[int, list[bytes], list[int]]]:
    """Each block that holds some of the texts, with those texts' places in it."""
    waiting = sorted(set(serials), reverse=True)
    while waiting:
        first, texts = _unpack(connection, waiting[-1])
        places = []
        while waiting and waiting[-1] < first + len(texts):
            places.append(waiting.pop() - first)
        yield first, texts, places


def read_texts(connection: Connection, serials: Iterable[int]) -> Iterator[tuple[int, str]]:
    """(serial, text), in ascending order."""
    for first, texts, places in _by_block(connection, serials):
        for place in places:
            yield first + place, texts[place].decode(errors="replace")


def erase_texts(connection: Connection, serials: Iterable[int]) -> None:
    for first, texts, places in _by_block(connection, serials):
        for place in places:
            texts[place] = b""
        connection.run("DELETE FROM texts WHERE number = ?", [first])
        if any(texts):
            connection.insert("texts", _compress([(first, texts)]))
