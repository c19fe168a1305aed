import contextlib
import gc
import select
import socket
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from services import SIGNED, client_for, served

from textknn.server import limits, operations, protocol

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


def test_a_client_that_hangs_up_frees_its_place(client, server):
    for _ in range(70):
        with connection(server, HEAD % MB + padded(100_000)):
            pass
    replies = (client.post("/classify", content=padded(MB)) for _ in range(100))
    assert any(reply.status_code == 200 for reply in replies)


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


@pytest.mark.parametrize(
    "body",
    [b'{"texts": ["prize"]}'.ljust(MB), b'{"texts": ["prize"], "top": 20000}'],
    ids=["body", "reply"],
)
def test_large_requests_take_turns(index, monkeypatch, body):
    classify, one_at_a_time = operations.Service._classify, threading.Lock()

    def alone(service, query):
        assert one_at_a_time.acquire(blocking=False)
        time.sleep(0.1)
        one_at_a_time.release()
        return classify(service, query)

    monkeypatch.setattr(operations.Service, "_classify", alone)
    with (
        served(index, max_body=MB, timeout=0.5) as server,
        client_for(server.url) as client,
        ThreadPoolExecutor(8) as pool,
    ):
        replies = pool.map(lambda _: client.post("/classify", content=body), range(8))
        assert [reply.status_code for reply in replies] == [200] * 8


def test_stalled_uploads_hold_up_nobody_until_they_fill_every_place(index, monkeypatch):
    monkeypatch.setattr(limits, "_MAX_LARGE_REQUESTS", 3)
    start = HEAD % MB + padded(100_000)
    with (
        served(index, timeout=600) as server,
        client_for(server.url) as client,
        contextlib.ExitStack() as stack,
    ):
        lines = [stack.enter_context(connection(server, start)) for _ in range(2)]
        assert client.post("/classify", content=padded(15 * MB)).status_code == 200
        lines += [stack.enter_context(connection(server, start)) for _ in range(2)]
        refused = select.select(lines, [], [], 60)[0][0]
        assert refused.recv(MB).startswith(b"HTTP/1.1 503")
        assert client.post("/classify", content=padded(100)).status_code == 200


def test_a_large_write_that_waits_holds_up_no_label(server, client, index, monkeypatch):
    has_begun, may_end = threading.Event(), threading.Event()

    def wait(**given):
        has_begun.set()
        return int(may_end.wait(60))

    monkeypatch.setattr(index, "forget", wait)
    with ThreadPoolExecutor(1) as pool:
        body = b'{"ids": ["a"]}'.ljust(MB)
        write = pool.submit(client.post, "/forget", content=body, headers=SIGNED)
        assert has_begun.wait(60)
        assert client.post("/classify", content=padded(MB)).is_success and not write.done()
        may_end.set()
        assert write.result().json() == {"forgotten": 1}


def test_too_many_connections_are_told_so(index, monkeypatch):
    monkeypatch.setattr(protocol, "_MAX_CONNECTIONS", 1)
    with served(index) as server, connection(server), client_for(server.url) as client:
        reply = client.get("/health")
        assert (reply.status_code, "connections" in reply.json()["error"]) == (503, True)


@pytest.mark.parametrize(
    ("sent", "reply"),
    [
        (b"", b""),
        (b"POST /classify HTTP/1.1\r\nHost: local", b"HTTP/1.1 408"),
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
    assert set(statuses) == {b"408"}


def test_endless_headers_are_closed(server):
    with connection(server) as line:
        with contextlib.suppress(ConnectionError):
            line.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\nA: %b\r\n\r\n" % (b"a" * MB))
        assert until_closed(line)[:12] in (b"HTTP/1.1 431", b"")  # A reset may overtake the reply.
    with connection(server, b"GET /health HTTP/1.1\r\nA: " + b"a" * 66_000) as line:
        assert until_closed(line).startswith(b"HTTP/1.1 431")


def test_an_unread_reply_holds_up_nobody_and_is_dropped(impatient):
    message = b"Subject: a\n\n".ljust(15 * MB)
    request = HEAD.replace(b"classify", b"filter") % len(message) + message
    with connection(impatient, request) as line, client_for(impatient.url) as client:
        assert line.recv(12) == b"HTTP/1.1 200"
        assert client.post("/filter", content=message).content.endswith(message[-MB:])
        time.sleep(3.5)  # Six timeouts, and a little.
        assert 0 < len(until_closed(line)) < len(message)
