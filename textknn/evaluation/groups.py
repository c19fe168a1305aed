"""Groups of near-duplicates: the connected components of the graph that links similar texts."""

import sqlite3

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from textknn.common.errors import StorageError
from textknn.engine.kernels.csr import Csr
from textknn.engine.storage.connection import IN_LIST, as_list

_SCHEMA = """
CREATE TABLE texts (hash INTEGER PRIMARY KEY, root INTEGER NOT NULL, documents INTEGER NOT NULL);
CREATE INDEX texts_by_root ON texts (root, hash);
"""


def _component_minimums(edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct nodes of some edges (two rows), and the lowest node in each one's component."""
    nodes, ends = np.unique(edges, return_inverse=True)
    graph = coo_array((np.ones(edges.shape[1]), tuple(ends)), (len(nodes), len(nodes)))
    components = connected_components(graph, directed=False)[1]
    return nodes, nodes[np.unique(components, return_index=True)[1]][components]


class DuplicateGroups:
    """A union-find structure over text hashes.

    Every text of an index may have a duplicate, so it lives in a temporary SQLite database, which
    spills to disk. Each text points straight at its group's root, the lowest hash in the group.
    Hashes are random, so a group of n texts changes its root only about log n times.
    """

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.executescript(_SCHEMA)

    def close(self) -> None:
        self._database.close()

    def add(self, hashes: np.ndarray, documents: np.ndarray, links: Csr) -> None:
        """Add texts, each with its number of documents and a row of the hashes that it is near.

        A text's row includes the text itself.
        """
        repeated = np.flatnonzero((links.lengths > 1) | (documents > 1))
        if not len(repeated):
            return
        hashes, links = hashes[repeated].view(np.int64), links.take(repeated)
        edges = np.stack((hashes[links.entry_rows], links.columns.view(np.int64)))
        counts = dict(zip(hashes.tolist(), documents[repeated].tolist(), strict=True))
        try:
            self._merge(edges, counts)
        except sqlite3.OperationalError as error:
            raise StorageError(
                f"cannot write a temporary file ({error}): set TMPDIR to a folder with room"
            ) from error

    def _merge(self, edges: np.ndarray, documents: dict[int, int]) -> None:
        known = self._database.execute(
            f"SELECT hash, root FROM texts WHERE hash {IN_LIST}",
            [as_list(np.unique(edges).tolist())],
        ).fetchall()
        nodes, roots = _component_minimums(np.c_[edges, np.array(known, np.int64).reshape(-1, 2).T])
        root_of = dict(zip(nodes.tolist(), roots.tolist(), strict=True))
        self._database.executemany(
            "UPDATE texts SET root = ? WHERE root = ?",
            {(root_of[old], old) for _, old in known if root_of[old] != old},
        )
        self._database.executemany(
            "INSERT INTO texts VALUES (?, ?, ?) ON CONFLICT (hash) "
            "DO UPDATE SET documents = max(documents, excluded.documents)",
            ((node, root, documents.get(node, 1)) for node, root in root_of.items()),
        )

    def largest(self, count: int, max_texts: int) -> list[tuple[int, list[int]]]:
        """The groups with the most documents: each one's size, and some of its texts' hashes.

        At most `max_texts` hashes are returned in all, beyond two for each group.
        """
        sizes = self._database.execute(
            "SELECT root, sum(documents) FROM texts GROUP BY root ORDER BY 2 DESC, 1 LIMIT ?",
            [min(count, 2**62)],
        ).fetchall()
        groups = []
        for root, size in reversed(sizes):  # Small groups first, so that only huge ones are cut.
            members = self._database.execute(
                "SELECT hash FROM texts WHERE root = ? ORDER BY hash LIMIT ?",
                [root, max(max_texts, 2)],
            ).fetchall()
            max_texts -= len(members)
            groups.append((size, sorted(signed % 2**64 for (signed,) in members)))
        return groups[::-1]
