"""The real default model, from the hub's cache and from folders. The first run downloads it."""

import csv
import json
import os
import pickle
import re
import shlex
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, invoke, process, write_jsonl
from programs import unavailable

from textknn import Index
from textknn.common.errors import ModelError
from textknn.common.threads import ThreadPool
from textknn.engine.embeddings import Embedder, Prompted, hub
from textknn.engine.embeddings.folder import ModelFolder

TEXTS = ["my card was stolen", "someone took my wallet", "will it rain tomorrow", "a sunny week"]
LABELS = ["theft", "theft", "weather", "weather"]
LONG = " ".join(TEXTS * 100)


@pytest.fixture(scope="module")
def default():
    embedder = Embedder(True, None)
    try:
        embedder.embed(["load it"])
    except ModelError as error:
        if "cannot be downloaded" not in str(error):
            raise
        unavailable(str(error))
    return embedder


@pytest.fixture
def folder(default, tmp_path):
    """Makes a model's folder from links to the default model, with other configuration files."""

    def make(name="model", **files):
        source, target = hub.cached(hub.DEFAULT_MODEL, hub.DEFAULT_REVISION), tmp_path / name
        (target / "1_Pooling").mkdir(parents=True)
        for file in "tokenizer.json", "tokenizer_config.json", "onnx/model_quantized.onnx":
            (target / os.path.basename(file)).symlink_to((source / file).resolve())
        for file, content in files.items():
            path = "1_Pooling/config.json" if file == "pooling" else f"{file}.json"
            (target / path).write_text(json.dumps(content))
        return target

    return make


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    """A machine that has no model yet. The list records each attempt to download one."""
    attempts, source = [], hub.cached(hub.DEFAULT_MODEL, hub.DEFAULT_REVISION)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(hub, "download", lambda *asked: attempts.append(asked) or source)
    monkeypatch.setattr(hub, "original_pooling", lambda name: ())
    return attempts


@pytest.fixture(scope="module")
def token_vectors(default):
    """The model's output for a text, by the plainest use of the two libraries."""
    import onnxruntime
    from tokenizers import Tokenizer

    source = hub.cached(hub.DEFAULT_MODEL, hub.DEFAULT_REVISION)
    settings = json.loads((source / "tokenizer.json").read_bytes())
    tokenizer = Tokenizer.from_str(json.dumps(settings | {"padding": None, "truncation": None}))
    if hasattr(tokenizer, "compile"):  # From tokenizers 1.0 on, only a compiled one encodes.
        tokenizer = tokenizer.compile()
    session = onnxruntime.InferenceSession(source / "onnx/model_quantized.onnx")

    def run(text, length):
        *ids, last = tokenizer.encode(text).ids
        ids = np.array([[*ids[: length - 1], last]])
        feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        return session.run(None, feed)[0][0]

    return run


def assert_same_direction(row, exact):
    assert np.abs(row - exact / np.abs(exact).max() * 127).max() < 0.51


@pytest.mark.parametrize(
    "text", [TEXTS[0], LONG, "a" + " " * 3000 + LONG, "", "東京 👍"], ids=lambda t: ascii(t[:9])
)
def test_the_default_model_averages_the_first_128_tokens(default, token_vectors, text):
    assert_same_direction(default.embed([text])[0], token_vectors(text, 128).mean(axis=0))


def test_a_row_depends_on_neither_its_batch_nor_its_thread(default):
    texts = [f"{text} {'again ' * number}" for number in range(10) for text in TEXTS]
    workers = ThreadPool(3)
    together = default.embed(texts, workers)
    workers.close()
    assert np.array_equal(together, np.concatenate([default.embed([text]) for text in texts]))


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda t: t[0]),
        ({"pooling_mode": "max"}, lambda t: t.max(axis=0)),
        (
            {"pooling_mode_mean_sqrt_len_tokens": True, "pooling_mode_lasttoken": True},
            lambda t: np.r_[t.sum(axis=0) / len(t) ** 0.5, t[-1]],
        ),
    ],
)
def test_a_folder_decides_pooling_length_and_prompt(folder, token_vectors, pooling, pool):
    path = folder(
        pooling=pooling,
        sentence_bert_config={"max_seq_length": 20},
        config_sentence_transformers={"prompts": {"q": "query: "}, "default_prompt_name": "q"},
    )
    row = Embedder(path, None).embed([LONG])[0]
    assert_same_direction(row, pool(token_vectors("query: " + LONG, 20)))


def test_a_prompt_is_part_of_the_model(folder, token_vectors):
    path, query = folder(), "someone took it"
    record = Embedder(Prompted(path, "query: "), None).record
    for requested in None, path, Prompted(path, "query: "):
        row = pickle.loads(pickle.dumps(Embedder(requested, record))).embed([query])[0]
        assert_same_direction(row, token_vectors("query: " + query, 128).mean(axis=0))
    with pytest.raises(ModelError, match="is not the embedding model"):
        Embedder(Prompted(path, "passage: "), record).embed([query])


def test_a_rebuild_keeps_the_prompt_unless_it_is_given_another(folder, tmp_path):
    source = write_jsonl(tmp_path / "t.jsonl", TEXTS, LABELS)
    named = "--embedding-model", folder(), "--db", tmp_path / "i.db"
    invoke("index", source, "--embedding-prompt", "query: ", *named)
    for given, expected in ((), "query: "), (("--embedding-prompt", ""), None):
        assert invoke("rebuild", *given, *named).exit_code == 0
        with Index(tmp_path / "i.db") as index:
            assert index._runtime.stats.settings.embedding_model.get("prompt") == expected


def test_a_model_that_asks_for_lower_case_gets_it_unless_the_index_is_older(folder):
    path = folder()
    tokenizer = json.loads((path / "tokenizer.json").read_text())
    tokenizer["normalizer"]["lowercase"] = False
    (path / "tokenizer.json").unlink()
    (path / "tokenizer.json").write_text(json.dumps(tokenizer))
    older = Embedder(path, None).record  # Version 0.2 gave this with the setting too.
    (path / "sentence_bert_config.json").write_text('{"do_lower_case": true}')
    assert np.array_equal(*Embedder(path, None).embed(["Stolen Card", "stolen card"]))
    assert not np.array_equal(*Embedder(None, older).embed(["Stolen Card", "stolen card"]))


def test_weights_beside_the_graph_are_in_the_fingerprint_whatever_their_name(tmp_path):
    (tmp_path / "tokenizer.json").write_text("{}")
    (tmp_path / "model.onnx").write_bytes(b"j\x17\n\x08location\x12\x0bweights.bin")
    fingerprints = set()
    for weights in b"one", b"other":
        (tmp_path / "weights.bin").write_bytes(weights)
        fingerprints.add(ModelFolder.read(tmp_path).fingerprint())
    assert len(fingerprints) == 2


def test_a_conversion_is_pooled_as_its_original(default, empty_cache, token_vectors, monkeypatch):
    monkeypatch.setattr(hub, "original_pooling", lambda name: ("cls",))
    record = Embedder("some/model", None).record
    monkeypatch.setattr(hub, "original_pooling", pytest.fail)
    row = Embedder("some/model", record).embed(TEXTS)[0]
    assert_same_direction(row, token_vectors(TEXTS[0], 128)[0])


def test_the_pooling_of_an_original_is_found_through_the_models_card(default):
    assert hub.original_pooling(hub.DEFAULT_MODEL) == ("mean",)


def test_the_same_files_are_the_same_model_wherever_they_are(default, folder, monkeypatch):
    path = folder()
    monkeypatch.chdir(path.parent)
    pickled = pickle.dumps(Embedder("model", default.record))
    monkeypatch.chdir(path)
    assert np.array_equal(pickle.loads(pickled).embed(TEXTS), default.embed(TEXTS))


def test_another_model_is_refused_before_it_is_loaded(default, folder, monkeypatch):
    record = Embedder(folder(), None).record
    shutil.rmtree(record["name"])
    other = folder(pooling={"pooling_mode": "cls"})
    monkeypatch.setattr("textknn.engine.embeddings.embedder._loaded", pytest.fail)
    for embedder in Embedder(None, record), Embedder(other, default.record):
        with pytest.raises(ModelError, match="is not the embedding model that the index was built"):
            embedder.embed(TEXTS)


@pytest.mark.parametrize(
    ("file", "content", "fault"),
    [
        ("model_quantized.onnx", None, "it needs tokenizer.json"),
        ("model_quantized.onnx", "version https://git-lfs", "cannot be used"),
        ("tokenizer.json", "{}", "cannot be used"),
        ("modules.json", '[{"type": "sentence_transformers.models.Dense"}]', "dense layer"),
        ("1_Pooling/config.json", '{"pooling_mode": "median"}', "'median', is unknown"),
        ("1_Pooling/config.json", "[", "cannot be used"),
    ],
)
def test_a_broken_model_is_one_line_and_leaves_the_index_alone(
    folder, tmp_path, capfd, file, content, fault
):
    path, database = folder(), tmp_path / "i.db"
    (path / file).unlink(missing_ok=True)
    if content:
        (path / file).write_text(content)
    invoke("index", write_jsonl(tmp_path / "t.jsonl", TEXTS, LABELS), "--db", database)
    before = database.read_bytes()
    result = invoke("rebuild", "--embedding-model", path, "--db", database)
    (line,) = result.stderr.splitlines()
    assert result.exit_code and fault in line and "--embedding-model" in line
    assert database.read_bytes() == before and not capfd.readouterr().err


def test_only_the_users_own_option_starts_a_download(default, empty_cache):
    strangers = default.record | {"name": "a-stranger/model"}
    for requested, record in (None, default.record), (None, strangers), (True, strangers):
        with pytest.raises(ModelError, match="missing or damaged on this machine"):
            Embedder(requested, record).embed(TEXTS)
    assert not empty_cache
    for requested, record in (True, None), (True, default.record), (strangers["name"], strangers):
        Embedder(requested, record).embed(TEXTS)
    pinned = hub.DEFAULT_MODEL, hub.DEFAULT_REVISION
    assert empty_cache == [pinned, pinned, (strangers["name"], "")]


def test_a_record_cannot_choose_the_revision_that_is_downloaded(default, empty_cache):
    forged = default.record | {"revision": "b" * 40, "fingerprint": "0" * 64}
    for name in hub.DEFAULT_MODEL, "some/model":
        with pytest.raises(ModelError, match="is not the embedding model"):
            Embedder(name, forged | {"name": name}).embed(TEXTS)
    assert empty_cache == [(hub.DEFAULT_MODEL, hub.DEFAULT_REVISION), ("some/model", "")]


def test_a_mistyped_folder_is_not_looked_up_on_the_hub(default, empty_cache, tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ModelError, match="is not a folder"):
        Embedder("models/minlim", None).embed(TEXTS)
    assert not empty_cache


def test_a_named_model_works_offline_and_is_verified(default, folder, tmp_path, monkeypatch):
    def offline(*asked):
        raise ModelError("cannot be downloaded")

    snapshot = folder("cache/models--some--model/snapshots/" + "a" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(hub, "download", offline)
    monkeypatch.setattr(hub, "original_pooling", offline)
    record = Embedder("some/model", None).record
    assert record == default.record | {
        "name": "some/model",
        "revision": "a" * 40,
        "pooling": "mean",
    }
    assert np.array_equal(Embedder(None, record).embed(TEXTS), default.embed(TEXTS))

    (snapshot / "model_quantized.onnx").unlink()
    (snapshot / "model_quantized.onnx").write_bytes(b"cut short")
    monkeypatch.setattr(hub, "download", lambda name, revision: snapshot)
    with pytest.raises(ModelError, match=r"not the expected ones: delete .*models--some--model'"):
        Embedder("some/model", record).embed(TEXTS)


@pytest.mark.parametrize(
    "change",
    [
        {"name": "some/model", "revision": "../../.."},
        {"name": "../../x"},
        {"kind": "folder", "name": "/no/such\x1b[2J\nfolder\0"},
        {"kind": "folder", "name": "Xenova/all-MiniLM-L6-v2"},
    ],
)
def test_a_record_cannot_point_just_anywhere(default, monkeypatch, change):
    monkeypatch.setattr(hub, "download", pytest.fail)
    with pytest.raises(ModelError) as caught:
        Embedder(None, default.record | change).embed(TEXTS)
    assert str(caught.value).isprintable()


def test_downloading_once_then_offline(default, tmp_path):
    source, database = write_jsonl(tmp_path / "t.jsonl", TEXTS, LABELS), tmp_path / "i.db"
    online = os.environ | {"HF_HUB_CACHE": str(tmp_path / "cache")}
    with socket.socket() as closed:  # It never listens, so connections to it are refused.
        closed.bind(("127.0.0.1", 0))
        offline = online | {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        offline["no_proxy"] = "127.0.0.1"
        failed = process("index", source, "--embeddings", "--db", database, env=offline)
        assert failed.returncode and "cannot be downloaded" in failed.stderr.splitlines()[-1]
        assert "Traceback" not in failed.stderr and not database.exists()
        first = process("index", source, "--embeddings", "--db", database, env=online)
        assert first.returncode == 0 and "downloading the embedding model" in first.stderr
        answer = process("classify", "--text", "thunderstorms", "--db", database, env=offline)
    assert answer.stdout.startswith("weather") and not answer.stderr


def test_the_model_is_loaded_only_when_needed_and_sends_no_telemetry(default, tmp_path):
    with Index(tmp_path / "i.db", embeddings=True) as index:
        index.add(TEXTS, LABELS)
    script = (
        "import os, sys, textknn\n"
        "index = textknn.Index(sys.argv[1])\n"
        "for text in 'my card was stolen today', 'thunderstorms':\n"
        "    print(index.classify(text).label, 'onnxruntime' in sys.modules)\n"
        "print(os.environ['ORT_DISABLE_TELEMETRY'], 'huggingface_hub.hf_api' in sys.modules)"
    )
    env = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    command = [sys.executable, "-c", script, tmp_path / "i.db"]
    output = subprocess.run(command, capture_output=True, text=True, env=env, check=True).stdout
    assert output.splitlines() == ["theft False", "weather True", "1 False"]


def test_the_manual(default, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = map(",".join, zip(["text", *TEXTS[::2]], ["label", *LABELS[::2]], strict=True))
    (tmp_path / "tickets.csv").write_text("\n".join(rows))
    page = (ROOT / "docs" / "embeddings.md").read_text()
    commands = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    (tmp_path / "labels.txt").write_text("theft\nweather\n")
    new = [f"{text} on day {day}" for day in range(30) for text in TEXTS]
    (tmp_path / "new.csv").write_text("\n".join(["text", *new]))
    lines = re.findall("^textknn (.*)", commands, re.M)
    results = [invoke(*shlex.split(line, comments=True)) for line in lines]
    assert [result.exit_code for result in results] == [0] * 7
    assert json.loads(results[2].stdout)["neighbors"][0]["text"] == TEXTS[0]
    with open("labelled.csv", encoding="utf-8-sig") as file:
        assert [row["label"] for row in csv.DictReader(file)] == LABELS * 30
    assert results[1].stdout.startswith("theft")
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], {})
    assert capsys.readouterr().out == "z\n"
    with Index("letters.db") as index:
        assert index.classify("pizza llama", word_share=1).label
