"""Real models that sentence-transformers runs. Without that extra, only its absence is tested."""

import importlib.util
import json
import sys

import numpy as np
import pytest
from helpers import invoke, write_jsonl

from textknn import MissingExtraError, ModelError
from textknn.engine.embeddings import Embedder, Prompted
from textknn.engine.embeddings.folder import pytorch_files

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
HAS_EXTRA = importlib.util.find_spec("sentence_transformers") is not None
needs_extra = pytest.mark.skipif(not HAS_EXTRA, reason="the transformers extra is not installed")


@pytest.fixture(scope="module")
def original():
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer("intfloat/e5-small-v2")


@pytest.fixture
def folder(original, tmp_path):
    original.save(str(tmp_path / "model"))
    return tmp_path / "model"


@needs_extra
def test_a_multilingual_model_answers_across_languages_with_no_other_option(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = write_jsonl(tmp_path / "t.jsonl", ["my card was stolen", "it is raining"], "ab")
    assert invoke("index", source, "--embedding-model", MULTILINGUAL).exit_code == 0
    answers = invoke("classify", "--text", "我的钱包被偷了", "--text", "내일 비가 올까요")
    assert [line[0] for line in answers.stdout.splitlines()] == ["a", "b"]
    assert "needs --memory" in invoke("classify", "--text", "x", "--memory", "512MB").stderr


@needs_extra
def test_the_vectors_are_the_librarys_own(original, folder):
    texts = ["my card was stolen", "again " * 5000]
    record = Embedder(Prompted(folder, "query: "), None).record
    exact = original.encode(["query: " + text for text in texts])
    scaled = exact / np.abs(exact).max(axis=1, keepdims=True) * 127
    assert np.abs(Embedder(None, record).embed(texts) - scaled).max() < 0.51
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode": "cls"}')
    with pytest.raises(ModelError, match="is not the embedding model"):
        Embedder(None, record).embed(texts)


@needs_extra
def test_code_in_a_models_folder_is_not_run(folder):
    (folder / "custom.py").write_text(f"open({str(folder / 'ran')!r}, 'w')\nclass Layer: ...")
    modules = json.loads((folder / "modules.json").read_text())
    modules[-1]["type"] = "custom.Layer"
    (folder / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(ModelError, match="cannot be used"):
        Embedder(folder, None).embed(["a"])
    assert not (folder / "ran").exists()


def test_without_the_extra_the_error_names_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(MissingExtraError, match=r"\[transformers\]"):
        Embedder(tmp_path, None).embed(["a"])


def test_only_one_copy_of_the_weights_is_downloaded():
    needed = ["1_Pooling/config.json", "2_Dense/pytorch_model.bin", "model.safetensors"]
    others = ["pytorch_model.bin", "openvino/openvino_model.bin", "tf_model.h5", "train.py"]
    assert pytorch_files(needed + others) == needed
    assert pytorch_files(others) == ["pytorch_model.bin"] and not pytorch_files(needed[:1])
