"""The stated limits. Input past one is refused with a `LimitError`; docs/limits.md lists them."""

DOCUMENT_BYTES = 32 * 2**20
LABEL_CHARACTERS = 1_000
ID_CHARACTERS = 4_096
LABELS = 100_000
RIDGE_NEIGHBORS = 1_024
