import http.client
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from helpers import CORPORA, invoke
from services import examples, run_shell, serving

import textknn

TOKEN = "s3cret-for-tests"
SIGNED = {"Authorization": f"Bearer {TOKEN}"}
TEXTS = [file.read_text() for file in sorted((CORPORA / "unlabelled").glob("*/*"))] + ["", "zzz"]


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with textknn.Index(tmp_path_factory.mktemp("http") / "spam.db") as index:
        index.add_documents(textknn.read(CORPORA / "spam"))
        yield index


@pytest.fixture(scope="module")
def server(index):
    with serving(index.path, "--max-body", "1MB", token=TOKEN) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with httpx.Client(base_url=server.url, trust_env=False, timeout=120) as client:
        yield client


def test_it_answers_as_the_library_does(client, index):
    options = {"k": 5, "vote": "weighted", "min_confidence": 0.8}
    expected = [answer.record(2) for answer in index.classify_many(TEXTS, **options)]
    many = client.post("/classify", json={"texts": TEXTS, "top": 2, **options})
    assert many.json() == {"results": expected}
    near = client.post("/neighbors", json={"text": TEXTS[0], "k": 3})
    assert near.json() == index.neighbors(TEXTS[0], 3).record()
    assert client.post("/neighbors", json={"texts": []}).json() == {"results": []}


def test_concurrent_requests_get_their_own_answers(client, index):
    questions = [{"text": text, **more} for text in TEXTS for more in ({}, {"k": 1}, {"vote": "?"})]
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda body: client.post("/classify", json=body), questions * 3))
    for question, reply in zip(questions * 3, replies, strict=True):
        if "vote" in question:
            assert reply.status_code == 400
        else:
            assert reply.json() == pytest.approx(index.classify(**question).record())


def test_changes_go_both_ways(client, index):
    def label():
        return client.post("/classify", json={"text": "quokka"}).json()["label"]

    assert label() is None
    index.add(["a quokka"], ["animal"], ["q"])
    assert label() == "animal"
    corrected = {"documents": [{"text": "a quokka", "label": "pet", "id": "q"}]}
    assert client.post("/add", json=corrected, headers=SIGNED).json()["relabelled"] == 1
    assert index.classify("quokka").label == "pet"
    assert client.get("/info").json()["labels"]["pet"] == 1
    assert client.post("/forget", json={"ids": ["q"]}, headers=SIGNED).json() == {"forgotten": 1}
    assert label() is None


def test_reading_goes_on_while_writes_wait_for_another_process(client, index):
    with ThreadPoolExecutor(40) as pool:
        waiting = []

        def slow_run():
            for _ in range(40):
                waiting.append(
                    pool.submit(client.post, "/forget", json={"ids": []}, headers=SIGNED)
                )
            assert client.post("/classify", json={"text": "prize"}).json()["label"] == "spam"
            assert not any(write.done() for write in waiting)
            yield from ()

        index.add_documents(slow_run())
    assert {write.result().status_code for write in waiting} == {200}


@pytest.mark.parametrize("given", [None, "Bearer", f"Bearer {TOKEN}x", TOKEN, b"Bearer \xe9"])
def test_writing_needs_the_token(client, index, given):
    headers = {"Authorization": given} if given else {}
    before = index.info()
    addition = {"documents": [{"text": "new", "label": "ham"}]}
    assert client.post("/add", json=addition, headers=headers).status_code == 401
    assert client.post("/forget", json={"label": "ham"}, headers=headers).status_code == 401
    assert index.info() == before


@pytest.mark.parametrize(
    ("header", "value"),
    [
        ("Host", "rebound.example"),
        ("Host", "localhost.example:80"),
        ("Host", "127.0.0.1.example"),
        ("Origin", "https://other.example"),
        ("Origin", "http://127.0.0.1:1"),
        ("Origin", "null"),
    ],
)
def test_other_sites_are_refused(client, header, value):
    headers = {header: value}
    asked = client.post("/neighbors", json={"text": "prize"}, headers=headers)
    for reply in (asked, client.get("/", headers=headers), client.get("/info", headers=headers)):
        assert reply.status_code == 403
        assert header in reply.json()["error"]


@pytest.mark.parametrize("host", ["localhost:8000", "[::1]:8000", "127.0.0.1"])
def test_its_own_names_are_accepted(client, host):
    assert client.get("/info", headers={"Host": host, "Origin": f"http://{host}"}).is_success


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/classify", b"", 400, "JSON"),
        ("/classify", b'{"text": "\xff"}', 400, "JSON"),
        ("/classify", b"[" * 9999, 400, "JSON"),
        ("/classify", b"[]", 400, "object"),
        ("/classify", b"{}", 400, "one of text, texts"),
        ("/classify", b'{"texts": ["a", 1]}', 400, "texts.1"),
        ("/classify", b'{"text": "a", "K": 1}', 400, "K:"),
        ("/classify", b'{"text": "a", "k": true}', 400, "k:"),
        ("/classify", b'{"text": "a", "min_confidence": NaN}', 400, "min_confidence"),
        ("/classify", b'{"text": "a", "vote": "ridge", "metric": "manhattan"}', 400, "cosine"),
        ("/classify", b'{"texts": [%b""]}' % (b'"",' * 10_000), 400, "10000"),
        ("/neighbors", b'{"k": 999, "texts": [%b""]}' % (b'"",' * 999), 413, "lower k"),
        ("/add", b'{"documents": [{"text": "a"}]}', 400, "documents.0.label"),
        ("/add", b'{"documents": [{"text": "a", "label": " "}]}', 400, "no label"),
        ("/forget", b"{}", 400, "one of texts, ids, label"),
        ("/nowhere", b"{}", 404, "no such path"),
        ("/info", b"{}", 405, "method"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_told_why(client, path, body, status, cause):
    reply = client.post(path, content=body, headers=SIGNED)
    assert reply.status_code == status
    assert cause in reply.json()["error"]


def test_bodies_have_a_limit_whether_or_not_they_declare_their_size(client, server):
    assert client.post("/classify", content=iter([b" " * 2**16] * 17)).status_code == 413
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    connection.request("POST", "/classify", headers={"Content-Length": str(2**40)})
    assert b"max-body" in connection.getresponse().read()
    connection.close()


def test_a_client_that_hangs_up_does_no_harm(client, server):
    with socket.create_connection(("127.0.0.1", server.port)) as line:
        line.sendall(b"POST /classify HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{")
    assert client.get("/health").json() == {"status": "ok"}


def test_the_description_covers_the_replies(client):
    description = client.get("/openapi.json").json()
    paths, schemas = description["paths"], description["components"]["schemas"]
    assert set(paths) == {"/classify", "/neighbors", "/add", "/forget", "/info", "/health"}
    assert paths["/add"]["post"]["security"]
    assert not paths["/classify"]["post"]["security"]
    answer = client.post("/classify", json={"text": "prize", "explain": True, "top": 1}).json()
    assert set(schemas["Answer"]["required"]) <= set(answer) <= set(schemas["Answer"]["properties"])
    assert set(answer["neighbors"][0]) - {"marks"} <= set(schemas["Neighbor"]["properties"])


def test_a_private_server_on_a_new_index(tmp_path):
    with (
        serving(tmp_path / "new.db", "--create", "--private", token=TOKEN) as server,
        httpx.Client(base_url=server.url, trust_env=False) as client,
    ):
        assert TOKEN not in server.link
        assert client.get("/info").status_code == 401
        assert client.post("/neighbors", json={"text": "a"}).status_code == 401
        assert client.post("/classify", json={"text": "a"}, headers=SIGNED).json()["label"] is None
        assert client.get("/health").status_code == 200
        server.db.unlink()
        assert client.get("/health").status_code == 503
        added = client.post(
            "/add", json={"documents": [{"text": "a", "label": "b"}]}, headers=SIGNED
        )
        assert (added.status_code, server.db.exists()) == (503, False)


def test_it_says_why_it_cannot_start(server, tmp_path, monkeypatch):
    monkeypatch.delenv("TEXTKNN_TOKEN", raising=False)
    for options, status, cause in [
        (["--host", "0.0.0.0", "--port", server.port], 2, "TEXTKNN_TOKEN"),
        (["--token", "two words"], 2, "without spaces"),
        (["--port", server.port], 1, "choose another --port"),
        (["--port", 0], 1, "there is no index"),
    ]:
        result = invoke("serve", "--db", tmp_path / "none.db", *options)
        assert result.exit_code == status
        assert cause in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("absent", "module", "extra"), [("uvicorn", "server", "serve"), ("sklearn",) * 3]
)
def test_a_missing_extra_names_its_cure(absent, module, extra):
    script = f"import sys; sys.modules[{absent!r}] = None; import textknn.{module}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert f'pip install ".[{extra}]"' in done.stderr.splitlines()[-1]


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_examples_in_the_docs(server, tmp_path):
    script = examples("http.md", "sh").replace(":8000", f":{server.port}")
    shown = run_shell(script, tmp_path, TEXTKNN_TOKEN=TOKEN, no_proxy="localhost")
    assert shown.startswith('{"label":"spam"')
    assert shown.endswith('{"forgotten":1}')
