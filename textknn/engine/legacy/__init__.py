"""All that is known of the formats that earlier releases wrote.

Such an index is read in place, and is migrated inside the transaction of its first change.
"""

from textknn.engine.legacy.migration import MAY_BE_ITS_FILE, migrate, store_corrections
from textknn.engine.legacy.reading import folder_fields, read_in_place, read_state
from textknn.engine.legacy.shards import move_documents

__all__ = [
    "MAY_BE_ITS_FILE",
    "folder_fields",
    "migrate",
    "move_documents",
    "read_in_place",
    "read_state",
    "store_corrections",
]
