"""Models from the Hugging Face Hub, which are downloaded once into its usual cache."""

import contextlib
import importlib.util
import logging
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from types import ModuleType

import orjson

from textknn.common.errors import MissingExtraError, ModelError, TextKNNError
from textknn.engine.embeddings import folder as layout

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
DEFAULT_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
DEFAULT_FINGERPRINT = "a87f6b867baf94ee5d8e8df29bfad1c93be7654617906c355f819117b0322408"

NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_COMMIT = re.compile(r"[0-9a-f]{40}")


def _constants() -> ModuleType:
    try:
        from huggingface_hub import constants
    except ImportError as error:
        raise MissingExtraError("an embedding model", "embeddings") from error
    return constants


def cached(name: str, revision: str) -> Path | None:
    """The folder of a model that was downloaded before; with no revision, the latest such one.

    This follows the cache's documented layout, because the hub's client is slow to import.
    """
    if not NAME.fullmatch(name):
        return None
    root = Path(_constants().HF_HUB_CACHE, "models--" + name.replace("/", "--"))
    if not revision:
        return max(root.glob("snapshots/*"), key=lambda path: path.stat().st_mtime, default=None)
    folder = root / "snapshots" / revision
    return folder if _COMMIT.fullmatch(revision) and folder.is_dir() else None


@contextlib.contextmanager
def _private_and_quiet() -> Iterator[None]:
    """Switch off the client's telemetry, and its log of retries, for one download."""
    constants, logger = _constants(), logging.getLogger("huggingface_hub")
    before = constants.HF_HUB_DISABLE_TELEMETRY, logger.level
    vars(constants)["HF_HUB_DISABLE_TELEMETRY"] = True
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        vars(constants)["HF_HUB_DISABLE_TELEMETRY"] = before[0]
        logger.setLevel(before[1])


@contextlib.contextmanager
def _reporting(name: str) -> Iterator[None]:
    """Any failure of the client inside this becomes one line about the model."""
    try:
        with _private_and_quiet():
            yield
    except TextKNNError:
        raise
    except Exception as error:  # The client passes on the errors of its HTTP library too.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:120]
        raise ModelError(
            f"the embedding model {name!r} cannot be downloaded ({cause}): check its name and "
            "the network, or give a model's folder as `embeddings=`"
        ) from error


def download(name: str, revision: str) -> Path:
    """Fetch the few files that are needed to run a model. The folder's name is the commit."""
    with _reporting(name):
        from huggingface_hub import hf_hub_download, model_info

        info = model_info(name, revision=revision or None, timeout=15)
        names = {each.rfilename for each in info.siblings or ()}
        if graph := layout.choose_graph(names):
            needed = [*names.intersection(layout.CONFIGS), layout.TOKENIZER, graph]
        elif not (needed := layout.pytorch_files(names)):
            raise ModelError(f"{name!r} has no weights for ONNX or PyTorch: choose another model")
        elif not importlib.util.find_spec("sentence_transformers"):
            raise MissingExtraError(f"{name!r}, which has no ONNX file,", "transformers")
        folder = cached(name, str(info.sha))
        if not (folder and all((folder / file).is_file() for file in needed)):
            logging.getLogger("textknn").info("downloading the embedding model %s, once", name)
        for file in needed:
            path = Path(hf_hub_download(name, file, revision=info.sha))
        for file in layout.weights_beside(path) if graph else ():
            hf_hub_download(name, str(PurePosixPath(needed[-1]).with_name(file)), revision=info.sha)
    return path.parents[needed[-1].count("/")]


def original_pooling(name: str) -> tuple[str, ...]:
    """The pooling of the model that this one was converted from, if its card names one that has it.

    Conversions to ONNX often leave out the file that says how to pool.
    """
    with _reporting(name):
        from huggingface_hub import errors, hf_hub_download, model_info

        original = getattr(model_info(name, timeout=15).card_data, "base_model", None)
        for each in [original] if isinstance(original, str) else original or ():
            with contextlib.suppress(errors.RemoteEntryNotFoundError):
                config = Path(hf_hub_download(each, layout.POOLING_CONFIG)).read_bytes()
                return layout.pooling_modes(orjson.loads(config))
    return ()
