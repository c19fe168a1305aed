"""A sentence model's files, laid out as sentence-transformers or Optimum save them."""

import functools
import hashlib
import mmap
import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from textknn.common.errors import ModelError

TOKENIZER = "tokenizer.json"
POOLING_CONFIG = "1_Pooling/config.json"
CONFIGS = (
    POOLING_CONFIG,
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
# In an ONNX graph, these bytes come before the length and the name of a file of weights.
_WEIGHTS_LOCATION = re.compile(rb"\n\x08location\x12([\x01-\x7f])")
# What sentence-transformers reads: files at the top, and in folders such as `2_Dense`.
_PYTORCH_FILE = re.compile(r"(\w*\d_\w+/)?[\w.-]+\.(json|txt|model|safetensors|bin)")
MAX_TOKENS = 512  # Attention takes memory in proportion to the square of the length.

POOLINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mean": lambda tokens: tokens.mean(axis=0),
    "mean_sqrt_len": lambda tokens: tokens.sum(axis=0) / len(tokens) ** 0.5,
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.max(axis=0),
    "lasttoken": lambda tokens: tokens[-1],
    "weightedmean": lambda tokens: np.average(tokens, 0, np.arange(1, len(tokens) + 1)),
}


def broken(folder: Path, cause: object) -> ModelError:
    detail = " ".join(str(cause).split())[:200]
    return ModelError(
        f"the embedding model in {str(folder)!r} cannot be used ({detail}): restore its files, "
        "or choose another with `embeddings=`"
    )


def choose_graph(names: Collection[str]) -> str | None:
    """The ONNX file to run, among a model's files. It is of no use without the tokenizer."""
    return next((name for name in _GRAPHS if name in names and TOKENIZER in names), None)


def weights_beside(graph: Path) -> list[str]:
    """The names of the files in which an ONNX graph keeps its weights, as a large one must."""
    with graph.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        spans = [(at.end(), at.end() + ord(at[1])) for at in _WEIGHTS_LOCATION.finditer(data)]
        names = sorted({data[start:end].decode() for start, end in spans})
    if any(name != os.path.basename(name) for name in names):
        raise ValueError("its weights are not beside its ONNX file")
    return names


def pytorch_files(names: Collection[str]) -> list[str]:
    """Those of a model's files that sentence-transformers needs. None, if they hold no weights."""
    is_safe = any(name.endswith(".safetensors") and "/" not in name for name in names)
    wanted, unwanted = (".safetensors", ".bin") if is_safe else (".bin", ".safetensors")
    chosen = [name for name in names if _PYTORCH_FILE.fullmatch(name)]
    chosen = sorted(name for name in chosen if "/" in name or not name.endswith(unwanted))
    return chosen if any(name.endswith(wanted) for name in chosen) else []


def pooling_modes(config: dict[str, Any]) -> tuple[str, ...]:
    """Newer files name the modes. Older ones have a flag for each, as `pooling_mode_cls_token`."""
    flags = [name for name, value in config.items() if name.startswith("pooling_mode_") and value]
    old = [name.removeprefix("pooling_mode_").split("_token")[0] for name in flags]
    named = config.get("pooling_mode") or old or "mean"
    modes = [named] if isinstance(named, str) else named
    modes = [mode.removesuffix("_tokens") for mode in modes]
    if unknown := set(modes) - POOLINGS.keys():
        raise ValueError(f"its pooling, {min(unknown)!r}, is unknown")
    return tuple(modes)


class ModelFolder(NamedTuple):
    """A model's files, and what its configuration says. Equal values stand for the same model."""

    folder: Path
    is_onnx: bool  # If not, sentence-transformers runs it.
    files: tuple[Path, ...]  # For ONNX: the tokenizer, the graph, and any weights beside it.
    versions: tuple[tuple[int, int], ...]  # each file's size and time, to notice a change
    pooling: tuple[str, ...]
    prompt: str
    max_tokens: int | None  # as sentence-transformers would cut a text, if the folder says
    longest: int  # the most tokens that the model can take
    has_dense: bool  # whether another layer follows the pooling
    lower_case: bool  # whether a text is put in lower case before it is tokenised

    @classmethod
    def read(cls, folder: Path, may_be_onnx: bool = True) -> "ModelFolder":
        """Read the small files. Anything but a regular file counts as absent."""
        try:
            paths = (path for pattern in ("*", "*/*") for path in folder.glob(pattern))
            present = {path.relative_to(folder).as_posix() for path in paths if path.is_file()}
            if graph := may_be_onnx and choose_graph(present):
                weights = map((folder / graph).with_name, weights_beside(folder / graph))
                files = [folder / TOKENIZER, folder / graph, *weights]
            elif not (files := [folder / name for name in pytorch_files(present)]):
                raise ValueError(f"it needs {TOKENIZER} and model.onnx, or else model.safetensors")
            configs: list[Any] = [
                orjson.loads((folder / n).read_bytes()) if n in present else {} for n in CONFIGS
            ]
            pooling, general, modules, sentence, tokenizer = configs
            return cls(
                folder,
                bool(graph),
                tuple(files),
                tuple((stat.st_size, stat.st_mtime_ns) for stat in map(os.stat, files)),
                pooling_modes(pooling),
                str((general.get("prompts") or {}).get(general.get("default_prompt_name"), "")),
                int(sentence.get("max_seq_length") or 0) or None,
                min(int(tokenizer.get("model_max_length") or MAX_TOKENS), MAX_TOKENS),
                any(module["type"].endswith("Dense") for module in modules),
                bool(sentence.get("do_lower_case")),
            )
        except (OSError, ValueError, TypeError, LookupError, AttributeError) as error:
            raise broken(folder, error) from error

    def readings(self) -> Iterator["ModelFolder"]:
        """The ways in which an index may have run these files, the one for a new index first."""
        yield self
        if not self.is_onnx:
            return
        # Version 0.2 did not lower the case, and knew only the weights named after the graph.
        weights = [path for path in self.files[2:] if path.name.startswith(self.files[1].name)]
        yield self._replace(files=(*self.files[:2], *weights), lower_case=False)
        if pytorch_files(os.listdir(self.folder)):  # The ONNX file may have come later.
            yield self.read(self.folder, may_be_onnx=False)._replace(prompt=self.prompt)

    def fingerprint(self) -> str:
        """A hash of all that decides the vectors. It is checked before the model is loaded."""
        settings = [self.pooling, self.prompt, self.max_tokens, self.longest]
        digest = hashlib.sha256(orjson.dumps(settings + ["lower case"] * self.lower_case))
        try:
            digest.update(_file_digests(self.files, self.versions))
        except OSError as error:
            raise broken(self.folder, error) from error
        return digest.hexdigest()


@functools.lru_cache(8)
def _file_digests(files: tuple[Path, ...], versions: object) -> bytes:
    """The files' hashes, joined. `versions` is only part of the cache's key."""
    digests = []
    for path in files:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").digest())
    return b"".join(digests)
