"""What a parser answers."""

ENCRYPTED = "encrypted"
DAMAGED = "damaged"

# A reply has a "text" and perhaps a "note", or a "mail" in MIME form, or an "error".
Reply = dict[str, str]


class RefusedError(Exception):
    """A file gives no text, for the reason in the message."""
