"""A sentence model that is run from its ONNX file, which needs no PyTorch."""

import os
from typing import Any

import numpy as np

from textknn.common.errors import MissingExtraError
from textknn.engine.embeddings.folder import POOLINGS, ModelFolder, broken

_POOLED_OUTPUT = "sentence_embedding"
# Only the start of a long text is tokenised, since the model reads no further. The first number of
# characters for each token nearly always gives enough tokens. If not, the second is tried.
_CHARACTERS_PER_TOKEN = (8, 128)


def _prepared(tokenizer: Any, model: ModelFolder) -> tuple[Any, int]:
    """The tokenizer, set to cut texts and not to pad them, and the most tokens that it gives.

    The library's interface changed in version 1, but transformers still needs the one before.
    """
    import tokenizers

    is_new, cut = hasattr(tokenizer, "compile"), tokenizer.truncation
    usual = cut and (cut.max_length if is_new else cut["max_length"])
    max_tokens = min(model.max_tokens or usual or model.longest, model.longest)
    if is_new:
        tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(max_tokens)
        return tokenizer.compile(), max_tokens
    tokenizer.no_padding()
    tokenizer.enable_truncation(max_tokens)
    return tokenizer, max_tokens


class OnnxModel:
    """A loaded model. Each call runs on the calling thread, without the GIL."""

    batch_size = 16  # Texts are still run one by one. This is only how threads share them.

    def __init__(self, model: ModelFolder) -> None:
        # onnxruntime reports its use to Microsoft unless this is set before it is imported.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        try:
            import onnxruntime
            from tokenizers import Tokenizer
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
            self._tokenizer, self.max_tokens = _prepared(tokenizer, model)
            self._session = onnxruntime.InferenceSession(
                model.files[1], options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # Neither library has a base class for its errors.
            raise broken(model.folder, error) from error
        self._inputs = [each.name for each in self._session.get_inputs()]
        outputs = [each.name for each in self._session.get_outputs()]
        self._output = [_POOLED_OUTPUT if _POOLED_OUTPUT in outputs else outputs[0]]
        if model.has_dense and _POOLED_OUTPUT not in outputs:
            raise broken(model.folder, "its ONNX file lacks the dense layer after the pooling")
        self.dimensions = self(["hello"]).shape[1]
        # Measured: the runtime itself, the weights as read and as packed, and the vocabulary.
        weights = sum(size for size, _ in model.versions[1:])
        token_bytes = 1500 if type(tokenizer.model).__name__ == "Unigram" else 400
        self.memory = 20 * 2**20 + 2 * weights + token_bytes * self._tokenizer.get_vocab_size()
        self.thread_memory = self.max_tokens * (96 * self.dimensions + 160 * self.max_tokens)

    def _embed(self, text: str) -> np.ndarray:
        for characters in _CHARACTERS_PER_TOKEN:
            end = characters * self.max_tokens
            start = self._model.prompt + text[:end]
            tokens = self._tokenizer.encode(start.lower() if self._model.lower_case else start).ids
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
        return np.concatenate([POOLINGS[mode](output) for mode in self._model.pooling])

    def __call__(self, texts: list[str]) -> np.ndarray:
        """One text at a time: in a batch, an 8-bit model's vectors depend on the other texts."""
        try:
            vectors = np.stack([self._embed(text) for text in texts])
        except Exception as error:
            raise broken(self._model.folder, repr(error)) from error
        if vectors.ndim != 2 or not np.isfinite(vectors).all():
            raise broken(self._model.folder, "it does not give a vector of finite numbers")
        return vectors
