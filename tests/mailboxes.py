"""Two messages, and an index that is old enough to judge them."""

from textknn import Index, mail

SPAM = b"From: a@example.com\nSubject: cheap pills\n\nwinner casino prize\n"
HAM = b"From: a@example.com\nSubject: lunch meeting\n\nagenda minutes caf\xe9\n"


def learn(index, label, numbers):
    words = {"spam": "cheap pills winner casino prize", "ham": "lunch meeting agenda minutes"}
    index.add([f"{words[label]} {label}{n}" for n in numbers], [label] * len(numbers))


def grown_index(path):
    with Index(path) as index:
        for label in ("spam", "ham"):
            learn(index, label, range(mail.MIN_MESSAGES))
    return path
