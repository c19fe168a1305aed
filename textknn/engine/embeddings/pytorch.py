"""A sentence model that has no ONNX file, run by the sentence-transformers library."""

import math
import os
from typing import Any

from textknn.common.errors import MissingExtraError
from textknn.engine.embeddings.folder import MAX_TOKENS, ModelFolder, broken
from textknn.engine.embeddings.function import FunctionModel

# Only the start of a long text is tokenised, since the model reads no further.
_CHARACTERS = 32 * MAX_TOKENS
_TEXTS_AT_A_TIME = 16
_LIBRARY_BYTES = 900 * 2**20  # Measured: PyTorch, transformers, a large vocabulary and one batch.


class PyTorchModel(FunctionModel):
    """A loaded model. The library runs it on a GPU if it finds one, and otherwise on all cores."""

    def __init__(self, model: ModelFolder) -> None:
        try:
            from sentence_transformers import SentenceTransformer
            from transformers.utils import logging
        except ImportError as error:
            raise MissingExtraError("a model that has no ONNX file", "transformers") from error
        logging.disable_progress_bar()
        try:
            # With these arguments, the library imports no code that the folder names.
            encoder = SentenceTransformer(
                os.fspath(model.folder), trust_remote_code=False, local_files_only=True
            )
            # A model without attention has no limit, and needs none.
            if MAX_TOKENS < (encoder.max_seq_length or 0) < math.inf:
                encoder.max_seq_length = MAX_TOKENS
        except Exception as error:  # The libraries have no base class for their errors.
            raise broken(model.folder, error) from error

        def encode(texts: list[str]) -> Any:
            starts = [text[:_CHARACTERS] for text in texts]
            return encoder.encode(
                starts, prompt=model.prompt, batch_size=_TEXTS_AT_A_TIME, show_progress_bar=False
            )

        super().__init__(encode, repr(os.fspath(model.folder)))
        self.memory = _LIBRARY_BYTES + sum(size for size, _ in model.versions)
