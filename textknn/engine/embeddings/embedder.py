"""The handle through which an index embeds texts."""

import contextlib
import functools
import logging
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from textknn.common.errors import ModelError, UsageError
from textknn.common.threads import ThreadPool
from textknn.common.unicode import without_surrogates
from textknn.engine.embeddings import hub
from textknn.engine.embeddings.folder import POOLING_CONFIG, ModelFolder
from textknn.engine.embeddings.function import FUNCTION_NAME, FunctionModel, import_function
from textknn.engine.embeddings.onnx import OnnxModel
from textknn.engine.embeddings.pytorch import PyTorchModel
from textknn.engine.records.document import normalize_text
from textknn.engine.records.vectors import quantize


class Prompted(NamedTuple):
    """A model's name or folder, with what it wants before each text, such as e5's `"query: "`."""

    model: str | os.PathLike[str]
    prompt: str


# What a user may give as `embeddings=`: True for the default model, a name, a folder or a function.
EmbeddingModel = bool | str | os.PathLike[str] | Prompted | Callable[[list[str]], Any]
_Model = FunctionModel | OnnxModel
_loading = threading.Lock()  # It makes threads that start together share one copy of a model.


class ModelRecord(NamedTuple):
    """What an index stores about its model."""

    kind: str  # "hub", "folder" or "function"
    name: str
    revision: str  # the commit of a model from the hub, and otherwise empty
    fingerprint: str
    dimensions: int
    memory: int  # about how many bytes the loaded model takes
    thread_memory: int  # and how many more each thread takes to run it
    # These two take the place of what the model's files say, unless they are empty.
    prompt: str = ""
    pooling: str = ""  # the modes, with spaces between them

    @classmethod
    def parse(cls, stored: Any) -> "ModelRecord":
        fields = cls._field_defaults | stored if isinstance(stored, dict) else {}
        types = {name: type(value) for name, value in fields.items()}
        sizes = "dimensions", "memory", "thread_memory"
        if types != cls.__annotations__ or any(stored[name] < 0 for name in sizes):
            raise ModelError("the index's record of its embedding model is damaged: rebuild it")
        return cls(**stored)

    def stored(self) -> dict[str, Any]:
        unused = self._field_defaults.items()
        return dict(field for field in self._asdict().items() if field not in unused)


def _is_folder(given: str | os.PathLike[str]) -> bool:
    """Whether a folder is meant, even if there is none. `models/typo` is one if `models` exists."""
    if not isinstance(given, str) or not hub.NAME.fullmatch(given):
        return True
    return given != hub.DEFAULT_MODEL and os.path.isdir(os.path.dirname(given))


def _another_model(given: str, recorded: ModelRecord) -> ModelError:
    return ModelError(
        f"{given} is not the embedding model that the index was built with ({recorded.name!r}), "
        "or it has changed: use the original, or rebuild the index with this one"
    )


@functools.lru_cache(1)
def _loaded(files: ModelFolder) -> _Model:
    return OnnxModel(files) if files.is_onnx else PyTorchModel(files)


def _from_hub(
    name: str,
    revision: str,
    fingerprint: str,
    may_download: bool,
    read: Callable[[Path], ModelFolder],
) -> ModelFolder:
    """A model's files, from the cache if they are the expected ones there."""
    folder = hub.cached(name, revision)
    found = None
    with contextlib.suppress(ModelError):  # The download may have been cut short.
        found = read(folder) if folder else None
    if found and fingerprint == found.fingerprint():
        return found
    if not may_download:
        raise ModelError(
            f"the index needs the embedding model {name!r}, which is missing or damaged on this "
            "machine: give that name as `embeddings=` to download it, or give its folder"
        )
    try:
        # A recorded revision is never fetched, since it could be anyone's pull request.
        found = read(hub.download(name, revision if name == hub.DEFAULT_MODEL else ""))
    except ModelError:
        # A model that is new to the index is looked up on the hub first, because another program
        # may have cached only some of its files. Without a network, the cached ones must do.
        if not found or fingerprint:
            raise
    if found.folder.name == revision and fingerprint != found.fingerprint():
        raise ModelError(
            f"the files of the embedding model {name!r} are not the expected ones: delete "
            f"{str(found.folder.parent.parent)!r}, and run this again to download them"
        )
    return found


class Embedder:
    """Turns texts into 8-bit embeddings. It is safe on several threads, and can be pickled.

    The model is loaded on first use, and refused unless it is the one that the index records.
    Anyone may have written that record, so it never causes a download, and files that it points to
    are loaded only after they are found to have its fingerprint. A function is imported only when
    the user names it, and never because the record does.
    """

    def __init__(self, requested: EmbeddingModel | None, recorded: dict[str, Any] | None) -> None:
        self._prompt = requested.prompt if isinstance(requested, Prompted) else None
        requested = requested.model if isinstance(requested, Prompted) else requested
        if not (isinstance(requested, bool | str | os.PathLike | None) or callable(requested)):
            raise UsageError(
                "`embeddings=` must be True, a model's name or folder, or a function from texts "
                f"to vectors, not {requested!r:.40}"
            )
        is_named_function = isinstance(requested, str) and FUNCTION_NAME.fullmatch(requested)
        self._is_function = bool(is_named_function) or callable(requested)
        if self._is_function and self._prompt is not None:
            raise UsageError("a function takes no prompt: let it put that before each text itself")
        if (
            isinstance(requested, str | os.PathLike)
            and not is_named_function
            and _is_folder(requested)
        ):
            # Another process that gets this handle may have another working directory.
            requested = Path(os.path.expanduser(requested)).absolute()
        self.requested = requested
        self._recorded = None if recorded is None else ModelRecord.parse(recorded)
        self._loaded: tuple[_Model, ModelRecord] | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        model: Any = self.requested
        requested = model if self._prompt is None else Prompted(model, self._prompt)
        return Embedder, (requested, self._recorded and self._recorded.stored())

    @property
    def record(self) -> dict[str, Any]:
        """What the index should store. This loads the model, so any fault in it shows now."""
        return self._load()[1].stored()

    @property
    def dimensions(self) -> int:
        return (self._recorded or self._load()[1]).dimensions

    def memory(self, threads: int) -> int:
        """About how many bytes the model takes while it runs on that many threads."""
        record = self._recorded or self._load()[1]
        return record.memory + threads * record.thread_memory

    def embed(self, texts: Sequence[str | bytes], workers: ThreadPool | None = None) -> np.ndarray:
        """An int8 row for each text. With `workers`, the texts are shared among its threads."""
        if not len(texts):
            return np.empty((0, self.dimensions), np.int8)
        model = self._load()[0]

        def embed_batch(start: int) -> np.ndarray:
            batch = texts[start : start + model.batch_size]
            decoded = (t.decode() if isinstance(t, bytes) else without_surrogates(t) for t in batch)
            return quantize(model(list(map(normalize_text, decoded))))

        starts = range(0, len(texts), model.batch_size)
        if workers and len(starts) > 1 and isinstance(model, OnnxModel):
            return np.concatenate(list(workers.map(embed_batch, starts, ahead=4 * workers.threads)))
        return np.concatenate(list(map(embed_batch, starts)))

    def _load(self) -> tuple[_Model, ModelRecord]:
        with self._lock:
            if self._loaded is None:
                model, record = self._load_function() if self._is_function else self._load_files()
                if self._recorded and self._recorded.dimensions != model.dimensions:
                    raise _another_model(repr(record.name), self._recorded)
                self._loaded = model, record
            return self._loaded

    def _load_function(self) -> tuple[FunctionModel, ModelRecord]:
        given: Any = self.requested
        is_named = isinstance(given, str)
        model = FunctionModel(import_function(given), given) if is_named else FunctionModel(given)
        recorded = self._recorded
        if recorded and not (recorded.kind == "function" and model.matches(recorded.fingerprint)):
            raise _another_model(f"the function {model.name}", recorded)
        own = ModelRecord("function", model.name, "", model.fingerprint, model.dimensions, 0, 0)
        return model, recorded or own

    def _load_files(self) -> tuple[_Model, ModelRecord]:
        kind, name, files = self._find_files()
        recorded = self._recorded
        if recorded and recorded.fingerprint != files.fingerprint():
            raise _another_model(repr(name), recorded)
        prompt, pooling = (recorded.prompt, recorded.pooling) if recorded else (self._prompt, "")
        is_conversion = kind == "hub" and name != hub.DEFAULT_MODEL and files.is_onnx
        if not recorded and is_conversion and not (files.folder / POOLING_CONFIG).is_file():
            try:
                files = files._replace(pooling=hub.original_pooling(name) or files.pooling)
            except ModelError:  # Without a network, the cached files must do.
                logging.getLogger("textknn").info(
                    "%s does not say how to pool: taking the mean", name
                )
            pooling = " ".join(files.pooling)
        with _loading:
            model = _loaded(files)
        revision = files.folder.name if kind == "hub" else ""
        sizes = model.dimensions, model.memory, model.thread_memory
        identity = kind, name, revision, files.fingerprint()
        return model, ModelRecord(*identity, *sizes, prompt or "", pooling)

    def _read(self, folder: Path) -> ModelFolder:
        """The model in a folder, set to run as the index has run it, if it can be."""
        files, recorded = ModelFolder.read(folder), self._recorded
        prompt = self._prompt or (recorded and recorded.prompt)
        files = files._replace(prompt=prompt or files.prompt)
        if not recorded:
            return files
        files = files._replace(pooling=tuple(recorded.pooling.split()) or files.pooling)
        return next((r for r in files.readings() if r.fingerprint() == recorded.fingerprint), files)

    def _find_files(self) -> tuple[str, str, ModelFolder]:
        """The kind, the name and the files of the model that was asked for, or else recorded."""
        given, recorded = self.requested, self._recorded
        if recorded and recorded.kind == "function":
            raise ModelError(
                f"the index was built with the Python function {recorded.name!r} as its embedding "
                "model: give that function as `embeddings=`, or rebuild the index without it"
            )
        if isinstance(given, str | os.PathLike):
            name = os.fspath(given)
            is_folder = isinstance(given, Path)
            may_download = True
        else:
            name = recorded.name if recorded else hub.DEFAULT_MODEL
            is_folder = recorded is not None and recorded.kind == "folder"
            may_download = recorded is None or (given is True and name == hub.DEFAULT_MODEL)
        if is_folder:
            # Merely looking at a Windows network path would contact the machine that it names.
            is_remote = not may_download and name.replace("\\", "/").startswith("//")
            if is_remote or not os.path.isdir(name):
                raise ModelError(
                    f"the embedding model {name!r} is not a folder on this machine: give its "
                    "folder, or its name on Hugging Face (owner/model), as `embeddings=`"
                )
            return "folder", os.path.normpath(name), self._read(Path(name))
        if name == hub.DEFAULT_MODEL and (self._prompt or (recorded and recorded.prompt)):
            raise UsageError("the default embedding model takes no prompt: leave that out")
        if name == hub.DEFAULT_MODEL:
            expected = hub.DEFAULT_REVISION, hub.DEFAULT_FINGERPRINT
        elif recorded and recorded.name == name:
            expected = recorded.revision, recorded.fingerprint
        else:
            expected = "", ""
        return "hub", name, _from_hub(name, *expected, may_download, self._read)


def embedder_for(
    requested: EmbeddingModel | None, recorded: dict[str, Any] | None
) -> Embedder | None:
    """The embedder for a user's `embeddings=` and an index's record; None if neither has one."""
    wanted = requested is not None and requested is not False
    return Embedder(requested, recorded) if wanted or recorded is not None else None
