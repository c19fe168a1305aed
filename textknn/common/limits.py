"""The stated limits. Input past one is refused with a `LimitError`; docs/limits.md lists them."""

DOCUMENT_BYTES = 32 * 2**20
DOCUMENT_TERMS = 1_000_000  # Distinct terms. Prose reaches it only as word pairs, at over 10 MB.
LABEL_CHARACTERS = 1_000
ID_CHARACTERS = 4_096
LABELS = 100_000
VALUE = 1e18
RIDGE_NEIGHBORS = 1_024

# Readers. Compressed data may grow to the larger of the next two; docs/sources.md explains them.
EXPANDED_BYTES = 256 * 2**20
EXPANSION_RATIO = 200
ARCHIVE_DEPTH = 4
# PDF and office files, which worker processes read. The memory budget is a further limit.
EXTRACTED_FILE_BYTES = 2**30
EXTRACTION_SECONDS = 60  # of processor time, as is the next
OCR_SECONDS = 600
ATTACHMENTS = 100  # the parts of one message that are looked at
# The style sheets of one HTML page, beyond which no more are applied.
STYLE_SHEET_CHARACTERS = 2**18
STYLE_RULES = 2_000
TABLE_COLUMNS = 16_384
