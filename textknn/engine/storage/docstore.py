"""The docstore: the texts themselves, in compressed blocks of consecutive text ids.

A block is zstd of: its number of texts and each one's length in bytes, as uint32, then the texts.
A forgotten text is left as an empty one.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, pairwise

import numpy as np

from textknn.common.limits import DOCUMENT_BYTES
from textknn.common.threads import ThreadPool
from textknn.engine.kernels.csr import spans
from textknn.engine.storage import documents
from textknn.engine.storage.connection import IN_LIST, Connection, as_list, checksum

_BLOCK_BYTES = 60_000
_BLOCKS_PER_TASK = 8

Block = tuple[int, int, bytes]  # A row of the `texts` table: first text id, checksum, data.
_Wanted = tuple[Block, list[int]]  # A block, and the positions of some texts in it.


def _compress(blocks: Sequence[tuple[int, Sequence[bytes]]]) -> list[Block]:
    import zstandard

    # On prose, these settings are a tenth quicker than the level's own, and compress as well.
    parameters = zstandard.ZstdCompressionParameters.from_level(1, hash_log=14, min_match=7)
    compressor, rows = zstandard.ZstdCompressor(compression_params=parameters), []
    for first, texts in blocks:
        header = struct.pack(f"<{len(texts) + 1}I", len(texts), *map(len, texts))
        data = compressor.compress(b"".join([header, *texts]))
        rows.append((first, checksum(data, first), data))
    return rows


def pack(text_ids: np.ndarray, texts: Sequence[bytes]) -> list[Block]:
    """Blocks of these texts. A block ends when it is full, or where the text ids jump."""
    sizes = np.fromiter(map(len, texts), np.int64, len(texts))
    jumps = np.flatnonzero(np.diff(text_ids) != 1) + 1
    cuts = sorted({*jumps.tolist(), *chain(*spans(sizes + 4, _BLOCK_BYTES))})
    return _compress([(int(text_ids[start]), texts[start:end]) for start, end in pairwise(cuts)])


def fetch_block(connection: Connection, text_id: int) -> tuple[Block, int]:
    """The block that should hold a text, and the text id at which the next block starts."""
    query = (
        "SELECT *, (SELECT min(number) FROM texts WHERE number > ?1) FROM texts "
        "WHERE number <= ?1 ORDER BY number DESC LIMIT 1"
    )
    first, stored, packed, end = next(iter(connection.run(query, [text_id])), (0, 0, None, 0))
    if not isinstance(packed, bytes) or checksum(packed, abs(first)) != stored:
        raise connection.damaged(f"text {text_id} fails its checksum")
    return (first, stored, packed), end or 2**63


def _by_block(connection: Connection, text_ids: Iterable[int]) -> Iterator[_Wanted]:
    waiting = sorted(set(text_ids), reverse=True)
    while waiting:
        block, end = fetch_block(connection, waiting[-1])
        positions = [waiting.pop() - block[0]]
        while waiting and waiting[-1] < end:
            positions.append(waiting.pop() - block[0])
        yield block, positions


def _unpack(connection: Connection, wanted: _Wanted) -> tuple[bytes, list[int]]:
    """A block's bytes, and where in them each text starts and the last ends."""
    import zstandard

    (first, _, packed), positions = wanted
    try:
        if zstandard.frame_content_size(packed) > DOCUMENT_BYTES + 8:
            raise zstandard.ZstdError
        data = zstandard.decompress(packed)
        (count,) = struct.unpack_from("<I", data)
        bounds = list(accumulate(struct.unpack_from(f"<{count}I", data, 4), initial=4 + 4 * count))
    except (zstandard.ZstdError, struct.error) as error:
        raise connection.damaged(f"text {first} cannot be unpacked") from error
    if not 0 <= positions[0] <= positions[-1] < count:
        raise connection.damaged(f"text {first + positions[-1]} is missing")
    return data, bounds


def read_texts(connection: Connection, text_ids: Iterable[int]) -> Iterator[tuple[int, str]]:
    """Each text id with its text, in ascending order of id."""
    for wanted in _by_block(connection, text_ids):
        (data, bounds), ((first, _, _), positions) = _unpack(connection, wanted), wanted
        for position in positions:
            text = data[bounds[position] : bounds[position + 1]]
            yield first + position, text.decode(errors="replace")


def erase_texts(connection: Connection, text_ids: Iterable[int], workers: ThreadPool) -> None:
    def without(some: list[_Wanted]) -> tuple[list[int], list[Block]]:
        kept = []
        for wanted in some:
            (data, bounds), ((first, _, _), positions) = _unpack(connection, wanted), wanted
            texts = [data[start:end] for start, end in pairwise(bounds)]
            for position in positions:
                texts[position] = b""
            if any(texts):
                kept.append((first, texts))
        return [block[0] for block, _ in some], _compress(kept)

    groups = documents.in_batches(_by_block(connection, text_ids), _BLOCKS_PER_TASK)
    for firsts, blocks in workers.map(without, groups, is_small=lambda some: len(some) == 1):
        connection.run(f"DELETE FROM texts WHERE number {IN_LIST}", [as_list(firsts)])
        connection.insert("texts", blocks)
