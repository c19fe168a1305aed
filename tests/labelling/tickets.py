"""Made-up support tickets, whose topics a few words give away, and a stand-in for a model."""

import random
import zlib

import numpy as np

TOPICS = {
    "billing": "invoice refund charged payment receipt overcharged",
    "login": "password locked username reset login authenticator",
    "delivery": "parcel courier tracking delayed shipment doorstep",
    "crash": "crash freezes error update screen restart",
    "parking": "parking garage barrier permit bay towed",
}
FILLER = "hello please help my the again today thanks still since urgent why is it we our".split()  # noqa: SIM905


def tickets(seed, count, topics=tuple(TOPICS)):
    """Distinct texts, each with its topic."""
    rng, made = random.Random(seed), {}
    while len(made) < count:
        topic = rng.choice(topics)
        words = rng.sample(TOPICS[topic].split(), rng.randint(2, 3)) + rng.sample(FILLER, 4)
        rng.shuffle(words)
        made[" ".join(words)] = topic
    return made


def embed(texts):
    """The sum of a fixed random vector for each word."""
    return [
        sum(
            (np.random.default_rng(zlib.crc32(w.encode())).normal(size=32) for w in text.split()),
            np.zeros(32),
        )
        for text in texts
    ]


def learn(index, picks, truth):
    index.add_documents([p.document._replace(label=truth[p.document.text]) for p in picks])
