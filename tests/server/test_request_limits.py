import contextlib
import gc
import select
import socket
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from services import client_for, served

from textknn.server import limits, operations

MB = 2**20
HEAD = b"POST /classify HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"


def padded(size):
    return b'{"text": "prize"}'.ljust(size)


@contextlib.contextmanager
def connection(server, data=b""):
    port = int(server.url.rpartition(":")[2])
    with socket.create_connection(("127.0.0.1", port), timeout=60) as line:
        line.sendall(data)
        yield line


def until_closed(line):
    received = b""
    with contextlib.suppress(ConnectionError):
        while chunk := line.recv(MB):
            received += chunk
    return received


@pytest.fixture(scope="module")
def impatient(index):
    with served(index, timeout=0.5) as server:
        yield server


def test_bodies_have_a_limit_whether_or_not_they_declare_their_size(client, server):
    assert client.post("/classify", content=iter([padded(MB)])).status_code == 200
    assert client.post("/classify", content=iter([padded(MB), b" "])).status_code == 413
    with connection(server, HEAD % 2**40) as line:
        assert line.recv(MB).startswith(b"HTTP/1.1 413")


def test_json_values_are_limited_and_commas_in_a_text_are_not(client):
    crowded = client.post("/classify", content=b'{"a": [%b[]]}' % (b"[]," * 300_000))
    assert (crowded.status_code, "JSON values" in crowded.text) == (413, True)
    assert client.post("/classify", json={"text": '",[{' * 100_000}).status_code == 200


def test_a_client_that_hangs_up_frees_its_reservation(client, server):
    for _ in range(3):
        with connection(server, HEAD % MB + padded(100_000)):
            pass
    assert client.post("/classify", content=padded(MB)).status_code == 200


def test_failed_requests_leave_no_body_behind(client, server):
    """The command rarely runs the cycle collector, so nothing large may wait for it."""
    bad_option = b'{"vote": "?", "text": "%b"}' % (b"a" * (MB // 2))
    gc.disable()
    tracemalloc.start()
    try:
        for data in [HEAD % len(bad_option) + bad_option, HEAD % MB + padded(MB // 2)] * 10:
            with connection(server, data) as line:
                if data.endswith(b"}"):
                    assert line.recv(999).startswith(b"HTTP/1.1 400")
        assert client.post("/classify", content=padded(MB)).is_success  # This waits for them.
        assert tracemalloc.get_traced_memory()[0] < 5 * MB
    finally:
        tracemalloc.stop()
        gc.enable()


def test_large_bodies_take_turns_and_wait_while_their_queue_moves(index, monkeypatch):
    classify, one_at_a_time = operations.Service._classify, threading.Lock()

    def alone(service, query):
        assert one_at_a_time.acquire(blocking=False)
        time.sleep(0.5)  # The last of eight waits for longer than six timeouts.
        one_at_a_time.release()
        return classify(service, query)

    monkeypatch.setattr(operations.Service, "_classify", alone)
    body = b'{"texts": ["prize"]}'.ljust(MB)
    with (
        served(index, max_body=MB, timeout=0.5) as server,
        client_for(server.url) as client,
        ThreadPoolExecutor(8) as pool,
    ):
        replies = pool.map(lambda _: client.post("/classify", content=body), range(8))
        assert [reply.status_code for reply in replies] == [200] * 8


def test_stalled_uploads_hold_up_no_small_request_and_their_queue_is_short(
    client, server, monkeypatch
):
    monkeypatch.setattr(limits, "_MAX_WAITING", 2)
    with contextlib.ExitStack() as stack:
        start = HEAD % MB + padded(100_000)
        lines = [stack.enter_context(connection(server, start)) for _ in range(4)]
        (refused,) = select.select(lines, [], [], 60)[0]  # One has the budget, and two wait.
        assert refused.recv(MB).startswith(b"HTTP/1.1 503")
        assert client.post("/classify", content=padded(100)).status_code == 200


@pytest.mark.parametrize(
    ("sent", "reply"),
    [
        (b"", b""),
        (b"POST /classify HTTP/1.1\r\nHost: local", b""),
        (b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\nGET /hea", b"HTTP/1.1 200"),
        (HEAD % 99 + b"{", b"HTTP/1.1 408"),
        (HEAD % MB + padded(100_000), b"HTTP/1.1 408"),
    ],
    ids=["nothing", "headers", "second-headers", "small-body", "large-body"],
)
def test_a_stalled_request_is_closed(impatient, sent, reply):
    with connection(impatient, sent) as line:
        assert until_closed(line)[:12] == reply


@pytest.mark.parametrize("start", [b"GET /health HTTP/1.1\r\nA: ", HEAD % MB])
def test_a_trickle_is_closed(impatient, start):
    with connection(impatient, start) as line, pytest.raises(ConnectionError):
        for _ in range(600):
            line.sendall(b" ")
            time.sleep(0.05)


def test_many_stalled_uploads_are_not_waited_for_one_by_one(impatient):
    with contextlib.ExitStack() as stack:
        start = HEAD % (15 * MB) + padded(100_000)
        lines = [stack.enter_context(connection(impatient, start)) for _ in range(30)]
        statuses = [line.recv(MB).split()[1] for line in lines]
    assert set(statuses) == {b"408", b"503"}
    assert statuses.count(b"408") < 15


def test_endless_headers_are_closed(server):
    with connection(server) as line:
        with contextlib.suppress(ConnectionError):
            line.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\nA: %b\r\n\r\n" % (b"a" * MB))
        assert until_closed(line) == b""


def test_an_unread_reply_is_dropped_and_frees_its_reservation(impatient):
    message = b"Subject: a\n\n".ljust(15 * MB)
    with (
        connection(
            impatient, HEAD.replace(b"classify", b"filter") % len(message) + message
        ) as line,
        client_for(impatient.url) as client,
    ):
        replies = (client.post("/filter", content=message) for _ in range(5))
        assert any(reply.status_code == 200 for reply in replies)
        assert 0 < len(until_closed(line)) < len(message)
