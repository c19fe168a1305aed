"""A sentence model in a folder, laid out as sentence-transformers or Optimum export it to ONNX."""

import functools
import hashlib
import os
import threading
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from textknn.errors import MissingExtraError, ModelError

TOKENIZER = "tokenizer.json"
CONFIGS = (
    "1_Pooling/config.json",
    "config_sentence_transformers.json",
    "modules.json",
    "sentence_bert_config.json",
    "tokenizer_config.json",
)
# The 8-bit versions come first, because they are four times as fast and as small.
_GRAPHS = [
    f"{folder}{name}.onnx"
    for name in ("model_quantized", "model_quint8_avx2", "model")
    for folder in ("onnx/", "")
]
MAX_TOKENS = 512  # Attention takes memory in proportion to the square of the length.

_POOLINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mean": lambda tokens: tokens.mean(axis=0),
    "mean_sqrt_len": lambda tokens: tokens.sum(axis=0) / len(tokens) ** 0.5,
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.max(axis=0),
    "lasttoken": lambda tokens: tokens[-1],
    "weightedmean": lambda tokens: np.average(tokens, 0, np.arange(1, len(tokens) + 1)),
}
_POOLED_OUTPUT = "sentence_embedding"
# Only the start of a long text is tokenised, since the model reads no further. The first number of
# characters for each token nearly always gives enough tokens. If not, the second is tried.
_CHARACTERS_PER_TOKEN = (8, 128)

_loading = threading.Lock()


def choose_graph(files: Container[str]) -> str | None:
    return next((name for name in _GRAPHS if name in files), None)


def _broken(folder: Path, cause: object) -> ModelError:
    detail = " ".join(str(cause).split())[:200]
    return ModelError(
        f"the embedding model in {str(folder)!r} cannot be used ({detail}): restore its files, "
        "or choose another with `embeddings=`"
    )


class ModelFolder(NamedTuple):
    """A model's files, and what its configuration says. Equal values stand for the same model."""

    folder: Path
    files: tuple[Path, ...]  # the tokenizer, the graph, and any weights stored beside the graph
    versions: tuple[tuple[int, int], ...]  # each file's size and time, to notice a change
    pooling: tuple[str, ...]
    prompt: str
    max_tokens: int | None  # as sentence-transformers would cut a text, if the folder says
    longest: int  # the most tokens that the model can take
    has_dense: bool  # whether another layer follows the pooling

    @classmethod
    def read(cls, folder: Path) -> "ModelFolder":
        """Read the small files. Anything but a regular file counts as absent."""
        try:
            present = [n for n in (*_GRAPHS, TOKENIZER, *CONFIGS) if (folder / n).is_file()]
            if (graph := choose_graph(present)) is None or TOKENIZER not in present:
                raise ValueError(f"it needs {TOKENIZER}, and model.onnx or onnx/model.onnx")
            weights = sorted(filter(Path.is_file, folder.glob(f"{graph}[._]data*")))
            files = folder / TOKENIZER, folder / graph, *weights
            configs: list[Any] = [
                orjson.loads((folder / n).read_bytes()) if n in present else {} for n in CONFIGS
            ]
            pooling, general, modules, sentence, tokenizer = configs
            return cls(
                folder,
                files,
                tuple((stat.st_size, stat.st_mtime_ns) for stat in map(os.stat, files)),
                _pooling_modes(pooling),
                str((general.get("prompts") or {}).get(general.get("default_prompt_name"), "")),
                int(sentence.get("max_seq_length") or 0) or None,
                min(int(tokenizer.get("model_max_length") or MAX_TOKENS), MAX_TOKENS),
                any(module["type"].endswith("Dense") for module in modules),
            )
        except (OSError, ValueError, TypeError, LookupError, AttributeError) as error:
            raise _broken(folder, error) from error

    @functools.lru_cache(8)  # noqa: B019 (It keeps only a few small tuples alive.)
    def fingerprint(self) -> str:
        """A hash of all that decides the vectors. It is checked before the model is loaded."""
        settings = [self.pooling, self.prompt, self.max_tokens, self.longest]
        digest = hashlib.sha256(orjson.dumps(settings))
        try:
            for path in self.files:
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise _broken(self.folder, error) from error
        return digest.hexdigest()

    def load(self) -> "OnnxModel":
        with _loading:  # so that threads which start together share one copy
            return _load(self)


def _pooling_modes(config: dict[str, Any]) -> tuple[str, ...]:
    """Newer files name the modes. Older ones have a flag for each, as `pooling_mode_cls_token`."""
    flags = [name for name, value in config.items() if name.startswith("pooling_mode_") and value]
    old = [name.removeprefix("pooling_mode_").split("_token")[0] for name in flags]
    named = config.get("pooling_mode") or old or "mean"
    modes = [named] if isinstance(named, str) else named
    modes = [mode.removesuffix("_tokens") for mode in modes]
    if unknown := set(modes) - _POOLINGS.keys():
        raise ValueError(f"its pooling, {min(unknown)!r}, is unknown")
    return tuple(modes)


class OnnxModel:
    """A loaded model. Each call runs on the calling thread, without the GIL."""

    batch_size = 16  # Texts are still run one by one. This is only how threads share them.

    def __init__(self, model: ModelFolder) -> None:
        # onnxruntime reports its use to Microsoft unless this is set before it is imported.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        try:
            import onnxruntime
            from tokenizers import Tokenizer, Truncation
        except ImportError as error:
            raise MissingExtraError("an embedding model", "embeddings") from error
        onnxruntime.disable_telemetry_events()
        self._model = model
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_mem_pattern = False  # It would keep a plan for every length of text.
        options.log_severity_level = 4  # Errors are raised, so they need not be printed too.
        try:
            tokenizer = Tokenizer.from_file(str(model.files[0]))
            usual = tokenizer.truncation.max_length if tokenizer.truncation else model.longest
            self.max_tokens = min(model.max_tokens or usual, model.longest)
            tokenizer.padding, tokenizer.truncation = None, Truncation(self.max_tokens)
            self._tokenizer = tokenizer.compile()
            self._session = onnxruntime.InferenceSession(
                model.files[1], options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # Neither library has a base class for its errors.
            raise _broken(model.folder, error) from error
        self._inputs = [each.name for each in self._session.get_inputs()]
        outputs = [each.name for each in self._session.get_outputs()]
        self._output = [_POOLED_OUTPUT if _POOLED_OUTPUT in outputs else outputs[0]]
        if model.has_dense and _POOLED_OUTPUT not in outputs:
            raise _broken(model.folder, "its ONNX file lacks the dense layer after the pooling")
        self.dimensions = self(["hello"]).shape[1]
        # Measured: the runtime itself, the weights as read and as packed, and the vocabulary.
        weights = sum(size for size, _ in model.versions[1:])
        token_bytes = 1500 if type(tokenizer.model).__name__ == "Unigram" else 400
        self.memory = 20 * 2**20 + 2 * weights + token_bytes * self._tokenizer.get_vocab_size()
        self.thread_memory = self.max_tokens * (96 * self.dimensions + 160 * self.max_tokens)

    def _embed(self, text: str) -> np.ndarray:
        for characters in _CHARACTERS_PER_TOKEN:
            end = characters * self.max_tokens
            tokens = self._tokenizer.encode(self._model.prompt + text[:end]).ids
            if len(tokens) == self.max_tokens or len(text) <= end:
                break
        ids = np.array([tokens or [0]], np.int64)
        known = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": np.arange(ids.size, dtype=np.int64)[None],
        }
        output = self._session.run(self._output, {name: known[name] for name in self._inputs})[0][0]
        if output.ndim == 1:
            return output
        return np.concatenate([_POOLINGS[mode](output) for mode in self._model.pooling])

    def __call__(self, texts: list[str]) -> np.ndarray:
        """One text at a time: in a batch, an 8-bit model's vectors depend on the other texts."""
        try:
            vectors = np.stack([self._embed(text) for text in texts])
        except Exception as error:
            raise _broken(self._model.folder, repr(error)) from error
        if vectors.ndim != 2 or not np.isfinite(vectors).all():
            raise _broken(self._model.folder, "it does not give a vector of finite numbers")
        return vectors


_load = functools.lru_cache(1)(OnnxModel)
