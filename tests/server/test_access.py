import pytest
from services import SIGNED, TOKEN, client_for, served

QUERY = {"text": "claim your prize"}
LABELS = [("POST", "classify", QUERY), ("POST", "filter", {}), ("GET", "info", None)]
LABELS += [("GET", "metrics", None)]
DOCUMENTS = [
    ("POST", "neighbors", QUERY),
    ("POST", "classify", QUERY | {"explain": True}),
    ("POST", "classify", {"texts": ["prize"], "explain": True}),
    ("POST", "add", {"documents": []}),
    ("POST", "forget", {"ids": []}),
    ("GET", "labelling/views", None),
    ("GET", "labelling/progress", None),
    ("POST", "labelling/next", {"kind": "suspect"}),
    ("POST", "labelling/undo", {"kind": "text", "step": ""}),
]
PUBLIC = [("GET", path, None) for path in ("", "page.js", "health", "openapi.json")]


def statuses(client, requests, headers=None):
    return {
        client.request(method, path, json=body, headers=headers).status_code
        for method, path, body in requests
    }


def test_on_loopback_only_labels_are_open(client):
    assert statuses(client, PUBLIC + LABELS) == {200}
    assert statuses(client, DOCUMENTS) == {401}
    assert statuses(client, DOCUMENTS, SIGNED) == {200}


@pytest.mark.parametrize("given", [None, "Bearer", f"Bearer {TOKEN}x", TOKEN, b"Bearer \xe9"])
def test_writing_needs_the_token(client, index, given):
    headers = {"Authorization": given} if given else {}
    before = index.info()
    addition = {"documents": [{"text": "new", "label": "ham"}]}
    assert client.post("/add", json=addition, headers=headers).status_code == 401
    assert client.post("/forget", json={"label": "ham"}, headers=headers).status_code == 401
    assert index.info() == before


def test_a_wrong_token_is_called_wrong(client):
    assert "token is wrong" in client.get("/info", headers={"Authorization": "Bearer x"}).text


@pytest.mark.parametrize(
    ("header", "value", "status"),
    [
        ("Host", "rebound.example", 403),
        ("Host", "localhost.example:80", 403),
        ("Host", "127.0.0.1.example", 403),
        ("Origin", "https://other.example", 403),
        ("Origin", "http://127.0.0.1:1", 403),
        ("Origin", "null", 403),
        ("Forwarded", "for=192.0.2.1", 401),
        ("X-Forwarded-Proto", "https", 401),
        ("X-Real-IP", "192.0.2.1", 401),
        ("Via", "1.1 proxy", 401),
    ],
)
def test_other_sites_and_proxies_need_the_token(client, header, value, status):
    assert statuses(client, LABELS + DOCUMENTS, {header: value}) == {status}
    assert statuses(client, LABELS + DOCUMENTS, {header: value} | SIGNED) == {200}


@pytest.mark.parametrize("host", ["localhost:8000", "[::1]:8000", "127.0.0.1"])
def test_its_own_names_are_accepted(client, host):
    assert client.get("/info", headers={"Host": host, "Origin": f"http://{host}"}).is_success


def test_a_private_server_needs_the_token_on_port_and_socket(index, tmp_path):
    with served(index, private=True, port=0, socket=tmp_path / "s") as server:
        for client in client_for(server.url), client_for(path=tmp_path / "s"):
            with client:
                assert statuses(client, PUBLIC) == {200}
                assert statuses(client, LABELS + DOCUMENTS) == {401}
                assert statuses(client, LABELS + DOCUMENTS, SIGNED) == {200}
    assert TOKEN not in server.link


def test_another_address_needs_the_token_but_its_socket_gives_labels(index, tmp_path, monkeypatch):
    # Tests listen on loopback only, so this one has that address count as a public one.
    monkeypatch.setattr("textknn.server.listener.is_loopback", lambda host: False)
    with served(index, port=0, socket=tmp_path / "s") as server:
        with client_for(server.url) as client:
            assert statuses(client, LABELS) == {401}
        with client_for("http://any-name", tmp_path / "s") as client:
            assert statuses(client, LABELS) == {200}
            assert statuses(client, DOCUMENTS) == {401}


@pytest.mark.parametrize("prefix", ["textknn", "bare", "keeps-host", "socket"])
def test_behind_nginx_everything_works_and_needs_the_token(behind_nginx, prefix):
    site = {"Host": "tickets.example", "Origin": "https://tickets.example"}
    for headers in {}, site:
        with client_for(f"{behind_nginx}/{prefix}/", headers=headers) as client:
            assert statuses(client, PUBLIC) == {200}
            assert statuses(client, LABELS + DOCUMENTS) == {401}
            assert statuses(client, LABELS + DOCUMENTS, SIGNED) == {200}


def test_a_proxy_that_leaves_no_sign_still_gets_no_stored_text(behind_nginx):
    with client_for(f"{behind_nginx}/invisible/") as client:
        assert statuses(client, DOCUMENTS) == {401}
