"""An index in shards, built and searched on Dask. docs/shards.md is its manual.

Dask itself is imported when the first task is sent.
"""

from textknn.cluster.frames import classify_column
from textknn.cluster.sharded import ShardedIndex

__all__ = ["ShardedIndex", "classify_column"]
