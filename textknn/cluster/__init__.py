"""An index in shards, built and searched on Dask. docs/shards.md is its manual.

The client is the process that holds the `ShardedIndex`. It sends tasks to Dask's worker processes,
and both read the shard files from a shared folder. Dask is imported when the first task is sent.
"""

from textknn.cluster.columns import classify_column
from textknn.cluster.sharded import ShardedIndex

__all__ = ["ShardedIndex", "classify_column"]
