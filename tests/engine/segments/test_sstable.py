"""Chunked arrays and SSTables, against numpy arrays and a dict."""

import contextlib
import itertools

import numpy as np
import pytest

from textknn.common.errors import DamagedIndexError
from textknn.engine.kernels.csr import offsets_of
from textknn.engine.storage import sstable
from textknn.engine.storage.cache import Cache
from textknn.engine.storage.chunks import CHUNK_BYTES, ChunkedArray, ChunkedArrayWriter, ChunkStore
from textknn.engine.storage.connection import Connection
from textknn.engine.storage.sstable import MemTable

PER_CHUNK = CHUNK_BYTES // 8


@pytest.fixture(params=[(0, False), (2**24, False), (0, True)], ids=["none", "cache", "stream"])
def chunks(request, tmp_path):
    (tmp_path / "chunks.db").touch()
    with contextlib.closing(Connection(tmp_path / "chunks.db", "chunks.db")) as connection:
        connection.run("CREATE TABLE chunks (number INTEGER PRIMARY KEY, checksum, data)")
        connection.run("BEGIN")
        yield ChunkStore(connection, Cache(request.param[0]), streams=request.param[1])


@pytest.mark.parametrize("length", [0, 1, PER_CHUNK, PER_CHUNK + 1, 70 * PER_CHUNK + 5])
def test_an_array_written_in_parts_reads_back(chunks, length):
    rng = np.random.default_rng(length)
    items, writer = rng.integers(2**62, size=length), ChunkedArrayWriter(chunks, 1)
    for part in np.split(items, np.sort(rng.integers(length + 1, size=5))):
        writer.append(part)
    stored = writer.finish()
    positions = rng.integers(max(length, 1), size=min(length, 9))
    assert np.array_equal(chunks.take(stored, np.int64, positions), items[positions])
    start, end = np.sort(rng.integers(length + 1, size=2)).tolist()
    assert np.array_equal(chunks.read(stored, np.int64, start, end), items[start:end])
    assert np.array_equal(chunks.load(stored, np.int64), items)
    chunks.delete(stored)
    assert chunks.connection.value("SELECT count(*) FROM chunks") == 0


def test_a_stream_reuses_its_memory_and_leaves_the_cache_alone(chunks):
    stream, loaded = chunks.for_pass([ChunkedArray(0, 2**40, 0)], 2**30), []
    for number in 1, 2:
        stored = chunks.write(number, np.full(9 * PER_CHUNK, number))
        loaded.append(stream.gather(stored, np.int64, np.array([5]), np.array([3 * PER_CHUNK]))[0])
        assert (loaded[-1] == number).all() and chunks.cache.get(stored) is None
    assert np.shares_memory(*loaded)


def test_ranges_are_gathered_in_any_order_and_across_chunks(chunks):
    rng, items = np.random.default_rng(0), np.arange(80 * PER_CHUNK + 7)
    stored = chunks.write(1, items)
    for count in 0, 1, 9, 200:
        starts = rng.integers(len(items) + 1, size=count)
        ends = np.minimum(starts + rng.choice([0, 1, 3 * PER_CHUNK], count), len(items))
        found, moved = chunks.gather(stored, np.int64, starts, ends)
        for start, end, at in zip(starts, ends, moved, strict=True):
            assert np.array_equal(found[at : at + end - start], items[start:end])


@pytest.mark.parametrize(
    ("chunks_of_room", "cached"), [(99, [True, True]), (20, [False, True]), (5, [False, False])]
)
def test_a_large_pass_is_cached_only_when_it_repeats_and_fits(chunks, chunks_of_room, cached):
    store = ChunkStore(chunks.connection, Cache(chunks_of_room * CHUNK_BYTES))
    stored = store.write(1, np.arange(10 * PER_CHUNK))
    for is_cached in cached:
        store.for_pass([stored], lookups=10).load(stored, np.int64)
        assert (store.cache.get(stored) is not None) == is_cached


def test_a_large_batch_takes_memory_from_a_full_cache(chunks):
    store = ChunkStore(chunks.connection, Cache(11 * CHUNK_BYTES))
    stored = [store.write(number, np.arange(PER_CHUNK)) for number in range(1, 11)]
    for array in stored:
        store.load(array, np.int64)

    def kept_after(lookups):
        store.for_pass(stored[-1:], lookups)
        return sum(store.cache.get(array) is not None for array in stored)

    assert kept_after(100) == len(stored)
    assert 0 < kept_after(100_000) < len(stored)


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE chunks SET data = zeroblob(length(data))",
        "DELETE FROM chunks WHERE number = (1 << 24) + 1",
        "REPLACE INTO chunks SELECT 1 << 24, checksum, data FROM chunks WHERE number = 2 << 24",
    ],
)
def test_a_changed_lost_or_misplaced_chunk_is_noticed(chunks, damage):
    stored, _ = (chunks.write(number, np.arange(2 * PER_CHUNK)) for number in (1, 2))
    chunks.connection.run(damage)
    with pytest.raises(DamagedIndexError):
        chunks.load(stored, np.int64)


def write(chunks, values, parts=3):
    tables = []
    for hashes in np.array_split(np.array(sorted(values), np.uint64), parts):
        own = [values[each] for each in hashes.tolist()]
        offsets = offsets_of(np.array(list(map(len, own)), np.int64))
        tables.append(MemTable(hashes, offsets, np.frombuffer(b"".join(own), np.uint8)))
    return sstable.write(chunks, itertools.count(1), tables)


def as_bytes(ranges):
    return [ranges.payload[s:e].tobytes() for s, e in zip(*ranges[1:], strict=True)]


@pytest.mark.parametrize("count", [0, 1, PER_CHUNK, PER_CHUNK + 1, 5 * PER_CHUNK])
@pytest.mark.parametrize("bits", [64, 20], ids=["spread", "clustered"])
def test_an_sstable_is_a_map(chunks, count, bits):
    rng = np.random.default_rng(count)
    drawn = [2**64 - 1, 0, *rng.integers(2**bits, size=2 * count, dtype=np.uint64).tolist()]
    drawn = list(dict.fromkeys(drawn))
    values = {each: rng.bytes(each % 23) for each in drawn[:count]}
    table, wanted = write(chunks, values), rng.permutation(np.array(drawn, np.uint64))[:2000]
    assert table.length == count and sstable.is_ordered(chunks, table)

    positions = sstable.find(chunks, table, wanted)
    assert (positions >= 0).tolist() == [each in values for each in wanted.tolist()]
    found = as_bytes(sstable.values_at(chunks, table, positions))
    assert found == [values.get(each, b"") for each in wanted.tolist()]

    ordered = sorted(values)
    for some in sorted(drawn), sorted(drawn)[count // 3 : count], sorted(drawn)[::9]:
        at, positions = sstable.intersect(chunks, table, np.array(some, np.uint64), ascending=True)
        both = [each for each in some if each in values]
        assert [some[i] for i in at] == [ordered[i] for i in positions] == both

    scanned = []
    for low, high in sstable.hash_ranges(7):
        hashes, ranges = sstable.read_range(chunks, table, low, high)
        scanned += zip(hashes.tolist(), as_bytes(ranges), strict=True)
    assert scanned == sorted(values.items())


def test_wrong_arrays_with_good_checksums_are_noticed(chunks):
    table = write(chunks, {number << 50: b"ab" for number in range(3 * PER_CHUNK)})
    fences, hashes = chunks.read(table.fences, np.uint64), chunks.read(table.hashes, np.uint64)
    hashes[[5, 6]] = hashes[[6, 5]]
    assert not sstable.is_ordered(chunks, table._replace(hashes=chunks.write(7, hashes)))
    assert not sstable.is_ordered(chunks, table._replace(fences=chunks.write(8, fences + 1)))
    offsets = chunks.write(9, np.full(table.length + 1, 10**9))
    with pytest.raises(DamagedIndexError, match="offset"):
        sstable.values_at(chunks, table._replace(offsets=offsets), np.array([3]))
