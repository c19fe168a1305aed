"""Models from the Hugging Face Hub, which are downloaded once into its usual cache."""

import contextlib
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from textknn.embeddings.onnx import CONFIGS, TOKENIZER, choose_graph
from textknn.errors import MissingExtraError, ModelError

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


def download(name: str, revision: str) -> Path:
    """Fetch the few files that are needed to run a model. The folder's name is the commit."""
    _constants()
    from huggingface_hub import hf_hub_download, model_info

    try:
        with _private_and_quiet():
            info = model_info(name, revision=revision or None, timeout=15)
            files = {each.rfilename for each in info.siblings or ()}
            if (graph := choose_graph(files)) is None or TOKENIZER not in files:
                raise ModelError(
                    f"{name!r} has no ONNX version with a {TOKENIZER}: choose a model that has, "
                    "or export this one to a folder"
                )
            if not ((folder := cached(name, str(info.sha))) and (folder / graph).is_file()):
                logging.getLogger("textknn").info("downloading the embedding model %s, once", name)
            weights = [file for file in files if file.startswith(graph) and file != graph]
            # The graph comes last, so a folder that has it is complete.
            for file in *files.intersection(CONFIGS), TOKENIZER, *weights, graph:
                path = Path(hf_hub_download(name, file, revision=info.sha))
    except ModelError:
        raise
    except Exception as error:  # The client passes on the errors of its HTTP library too.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:120]
        raise ModelError(
            f"the embedding model {name!r} cannot be downloaded ({cause}): check its name and "
            "the network, or give a model's folder as `embeddings=`"
        ) from error
    return path.parents[graph.count("/")]
