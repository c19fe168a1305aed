import pytest
from sharding import LABELS, TEXTS

from textknn import Index
from textknn.cluster import ShardedIndex


@pytest.fixture
def client():
    """No cluster, which is quickest. test_workers.py replaces this with a real one."""
    return False


@pytest.fixture
def pair(client, tmp_path):
    """Opens a single file and shards with the same settings."""
    opened = []

    def open_both(shards=3, **settings):
        opened.append(Index(tmp_path / "one.db", **settings))
        opened.append(ShardedIndex(tmp_path / "many", shards=shards, client=client, **settings))
        return opened

    yield open_both
    for index in opened:
        index.close()


@pytest.fixture
def filled(pair):
    both = pair()
    for index in both:
        index.add(TEXTS, LABELS)
    return both
