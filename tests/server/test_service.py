import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import CORPORA, ROOT, invoke
from programs import program
from prometheus_client.parser import text_string_to_metric_families
from services import SIGNED, TOKEN, client_for, examples, run_shell, served

from textknn import Index

TEXTS = [file.read_text() for file in sorted((CORPORA / "unlabelled").glob("*/*"))] + ["", "zzz"]


def test_it_answers_as_the_library_does(client, index):
    options = {"k": 5, "vote": "weighted", "min_confidence": 0.8}
    expected = [answer.record(2) for answer in index.classify_many(TEXTS, **options)]
    many = client.post("/classify", json={"texts": TEXTS, "top": 2, **options})
    assert many.json() == {"results": expected}
    near = client.post("/neighbors", json={"text": TEXTS[0], "k": 3}, headers=SIGNED)
    assert near.json() == index.neighbors(TEXTS[0], 3).record()
    assert client.post("/classify", json={"texts": []}).json() == {"results": []}


def test_concurrent_requests_get_their_own_answers(client, index):
    weights = {"label_weights": {next(iter(index.info().labels)): 9}}
    variants = {}, {"k": 1}, {"vote": "?"}, weights
    questions = [{"text": text, **more} for text in TEXTS for more in variants]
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
    changes = client.post("/add", json=corrected, headers=SIGNED).json()
    assert (changes["relabelled"], changes["new_labels"]) == (1, ["pet"])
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


def test_the_stored_threshold_applies_unless_another_is_given(client, index):
    query = {"text": "your parcel"}
    label = client.post("/classify", json=query).json()["label"]
    index.configure(min_confidence=1)
    assert client.post("/classify", json=query).json()["label"] is None
    assert client.post("/classify", json=query | {"min_confidence": 0}).json()["label"] == label
    index.configure()
    assert label is not None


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
        ("/classify", b'{"text": "a", "word_share": 2}', 400, "word_share"),
        ("/classify", b'{"text": "a", "fast": true, "metric": "euclidean"}', 400, "cosine"),
        ("/filter?min_confidence=7", b"", 400, "min_confidence"),
        ("/filter?minimum=1", b"", 400, "minimum"),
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


def test_the_description_covers_the_replies(client):
    description = client.get("/openapi.json").json()
    paths, schemas = description["paths"], description["components"]["schemas"]
    assert set(paths) == set(
        re.findall(r"`(?:GET|POST) (/\w+)`", (ROOT / "docs/http.md").read_text())
    )
    assert paths["/add"]["post"]["security"] == [{"token": []}]
    assert {} in paths["/classify"]["post"]["security"]
    assert "min_messages" in [field["name"] for field in paths["/filter"]["post"]["parameters"]]
    answer = client.post(
        "/classify", json={"text": "prize", "explain": True, "top": 1}, headers=SIGNED
    ).json()
    assert (
        set(schemas["AnswerReply"]["required"])
        <= set(answer)
        <= set(schemas["AnswerReply"]["properties"])
    )
    fields, described = set(answer["neighbors"][0]), schemas["NeighborReply"]
    assert set(described["required"]) <= fields <= set(described["properties"])


def test_a_lost_index_is_a_failure_and_its_path_is_private(tmp_path, caplog):
    with Index(tmp_path / "secret.db") as index:
        index.add([], [])
        with served(index) as server, client_for(server.url) as client:
            assert client.get("/health").json() == {"status": "ok"}
            index.path.unlink()
            health = client.get("/health")
            assert (health.status_code, "secret" in health.text) == (503, False)
            assert "secret.db" in caplog.text
            addition = {"documents": [{"text": "a", "label": "b"}]}
            added = client.post("/add", json=addition, headers=SIGNED)
            assert (added.status_code, "secret.db" in added.text) == (503, True)
    assert not index.path.exists()


def test_an_unexpected_failure_logs_no_text(client, index, caplog, monkeypatch):
    text = "a private matter"
    monkeypatch.setattr(index, "forget", lambda texts, **_: {}[texts[0]])
    assert client.post("/forget", json={"texts": [text]}, headers=SIGNED).status_code == 500
    assert "/forget failed with KeyError" in caplog.text
    assert text not in caplog.text


def metrics(client, **options):
    families = text_string_to_metric_families(client.get("/metrics", **options).text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_metrics_count_requests_and_answers():
    labels = ['a "quoted"\nname', *(f"label{number}" for number in range(204))]
    texts = [f"word{number}" for number in range(205)]
    with Index() as index:
        index.add(texts, labels)
        with served(index) as server, client_for(server.url) as client:
            client.post("/classify", json={"texts": [*texts, "unknown"]})
            client.post("/classify", json={"text": texts[0]})
            client.post("/filter", content=b"Subject: young\n\n")
            client.post("/neighbors", json={"text": "a"})
            client.get("/made-up-path")
            general, full = metrics(client), metrics(client, headers=SIGNED)
    assert general["textknn_answers_total",] == 208
    assert general["textknn_unsure_answers_total",] == 2
    assert general["textknn_request_seconds_count", "/classify"] == 2
    requests = {key[1:]: n for key, n in general.items() if key[0] == "textknn_requests_total"}
    assert requests == {("/classify", "200"): 2, ("/filter", "200"): 1, ("/neighbors", "401"): 1}
    assert not any("label" in str(key) for key in general)
    by_label = {key[1]: n for key, n in full.items() if key[0] == "textknn_label_answers_total"}
    assert (len(by_label), by_label[labels[0]], by_label[""]) == (201, 2, 5)


def test_embeddings_label_a_text_that_shares_no_word():
    def embed(texts):
        return [[len(re.findall(topic, t)) for topic in ("cat|kitten", "car|lorry")] for t in texts]

    with Index(embeddings=embed) as index:
        index.add(["my cat", "a car"], ["pet", "vehicle"])
        with served(index) as server, client_for(server.url, headers=SIGNED) as client:
            answer = client.post("/classify", json={"text": "kitten", "explain": True}).json()
            assert (answer["label"], answer["neighbors"][0]["by_embedding"]) == ("pet", True)
            by_words = client.post("/classify", json={"text": "kitten", "word_share": 1}).json()
            assert by_words["label"] is None
            path = "/filter?min_messages=1&min_confidence=0"
            assert client.post(path, content=b"\nlorry").text.startswith("X-TextKNN: vehicle;")


def test_an_estimate_is_not_counted_as_unsure():
    with Index(regression=True) as index:
        index.add(["good", "bad"], [5, 1])
        with served(index) as server, client_for(server.url) as client:
            client.post("/classify", json={"texts": ["good", "bad", "unknown"]})
            assert metrics(client)["textknn_unsure_answers_total",] == 1


def test_it_says_why_it_cannot_start(server, tmp_path, monkeypatch):
    monkeypatch.delenv("TEXTKNN_TOKEN", raising=False)
    port = server.url.rpartition(":")[2]
    for options, status, cause in [
        (["--host", "0.0.0.0", "--port", port], 2, "TEXTKNN_TOKEN"),
        (["--token", "two words"], 2, "without spaces"),
        (["--socket-group", "mail"], 2, "give --socket too"),
        (["--port", port], 1, "choose another --port"),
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
    script = f"import sys; sys.modules[{absent!r}] = None; from textknn.{module} import *"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert f'pip install ".[{extra}]"' in done.stderr.splitlines()[-1]


def test_the_examples_in_the_docs(server, tmp_path):
    program("curl")
    script = examples("http.md", "sh").replace("localhost:8000", server.url)
    assert not re.search("curl.*TOKEN", script)  # It would show in the process list.
    shown = run_shell(script, tmp_path, TEXTKNN_TOKEN=TOKEN, no_proxy="*")
    assert shown.startswith('{"label":"spam"')
    assert shown.endswith('{"forgotten":1}')


def test_neighbours_can_have_their_whole_texts(client, index, monkeypatch):
    asked = {"text": "claim your prize", "k": 3, "full_text": True}
    found = client.post("/neighbors", json=asked, headers=SIGNED).json()["neighbors"]
    assert len(found) == 3 and {n["text"] for n in found} <= {d.text for d in index.documents()}
    monkeypatch.setattr("textknn.server.operations._MAX_REPLY_CHARACTERS", 10)
    assert client.post("/neighbors", json=asked, headers=SIGNED).status_code == 413
