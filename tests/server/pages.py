"""Made-up tickets, and servers for the page to label them."""

import contextlib

from services import TOKEN, served

from textknn import Index
from textknn.labelling import Session

TOPICS = {
    "cards": "my card has not arrived by post",
    "fees": "why was this fee charged twice",
    "travel": "can I pay abroad on holiday",
}


def tickets(topic, count, start=0):
    """Each text has its topic's words, less one, and enough others not to be a near-copy."""
    words = TOPICS[topic].split()
    return [
        " ".join([*words[: n % 6], *words[n % 6 + 1 :], f"ref{topic}{n} a{n} b{topic}{n}"])
        for n in range(start, start + count)
    ]


def truth(text):
    return next(topic for topic in TOPICS if f"ref{topic}" in text)


@contextlib.contextmanager
def labelling(pool, known=()):
    """An index of the known texts, and the link to a page for labelling the pool."""
    with Index() as index:
        index.add(known, map(truth, known))
        with Session(index, pool) as session, served(index, session) as server:
            yield index, f"{server.url}/#token={TOKEN}"


def stored(index):
    return {document.text: document.label for document in index.documents()}
