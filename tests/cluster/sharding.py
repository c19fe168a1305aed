"""Comparing a sharded index with a single file."""

from helpers import made_up

TEXTS, LABELS = made_up(0, 600, words=40, longest=5)  # short, so full of ties and copies
QUERIES = [*made_up(1, 80, words=45)[0], *TEXTS[:5], "", "unheard"]


def contents(index):
    return sorted(map(repr, index.documents())), index.info().labels, index._runtime.stats.texts


def same(both, act):
    one, many = map(act, both)
    assert one == many, f"one file gave {one!r:.2000}, and shards gave {many!r:.2000}"
    return one


def shard_files(index):
    return sorted(index.path.glob("*.db"))


def by_spelling(texts):
    """An embedding model that counts characters."""
    return [[text.count(character) for character in "w0123456789"] for text in texts]
