"""Connecting to a Dask cluster or starting one, sending it tasks, and explaining its failures."""

import concurrent.futures
import contextlib
import logging
import threading
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

from textknn.common.errors import MissingExtraError, StorageError, TextKNNError, UsageError

if TYPE_CHECKING:
    from distributed import Client, Future

Result = TypeVar("Result")
ClientArgument: TypeAlias = "Client | str | Literal[False] | None"

_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 10
# One long text makes a large task, and a user can do nothing about Dask's warning.
_NO_SIZE_WARNING = {"distributed.admin.large-graph-warning-threshold": "1TB"}
_NO_DASHBOARD = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}

_config_lock = threading.Lock()  # Dask's configuration is shared by all threads.
_log = logging.getLogger("textknn")


async def dask_setup(node: Any) -> None:
    """Close the HTTP port that Dask always opens, and that has no authentication.

    Dask calls a function of this name in a preloaded module, on the scheduler and on each worker.
    """
    node.http_server.stop()
    await node.http_server.close_all_connections()


def _local_cluster(num_workers: int) -> Any:
    """Start a cluster that only this process, which holds its TLS key, can connect to."""
    import dask
    import distributed

    with _config_lock, dask.config.set(_NO_DASHBOARD):
        return distributed.LocalCluster(
            n_workers=num_workers,
            threads_per_worker=1,
            host=_LOOPBACK,
            security=True,
            dashboard_address=None,
            preload=[__name__],
            scheduler_kwargs={"preload": [__name__], "dashboard_address": f"{_LOOPBACK}:0"},
            memory_limit=0,  # The budget limits memory, and a paused worker would never resume.
            silence_logs=logging.CRITICAL,
        )


def _run_task(task: Callable[[], Result]) -> Result:
    try:
        return task()
    except OSError as error:
        raise StorageError(
            f"a worker cannot use {error.filename or 'a file'}: {error.strerror}; every worker "
            "needs the index's folder at the same path, as the same user, and free disk space"
        ) from error


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    from distributed import KilledWorker
    from distributed.client import ClosedClientError

    try:
        yield
    except KilledWorker as error:
        raise TextKNNError(
            "workers keep dying at the same task: see their logs, and keep `memory=` under "
            "their memory limit"
        ) from error
    except (ClosedClientError, concurrent.futures.CancelledError, OSError) as error:
        raise TextKNNError(
            "the connection to the Dask scheduler was lost: check that it runs, and try again"
        ) from error
    except (RuntimeError, ModuleNotFoundError) as error:
        if isinstance(error, RuntimeError) and "deserialization" not in str(error):
            raise
        raise TextKNNError(
            "the cluster cannot load this task: install the same textknn for the scheduler "
            "and the workers, and restart them"
        ) from error


class Pool:
    """The workers that run tasks. `client` is as in `ShardedIndex`; it connects on first use."""

    def __init__(self, client: ClientArgument, local_workers: int = 1) -> None:
        if not (client in (None, False) or isinstance(client, str) or hasattr(client, "submit")):
            raise UsageError(f"`client=` must be a Dask client or an address, not {client!r}")
        self._given, self._local_workers = client, local_workers
        self._client: Any = None
        self._owned = contextlib.ExitStack()
        self._connect_lock = threading.Lock()

    def is_worth_using(self, is_large: bool) -> bool:
        """Whether a job goes to the workers. Only a large one is worth starting a local cluster."""
        if self._given is None:
            return self._client is not None or is_large
        return self._given is not False

    @property
    def address(self) -> ClientArgument:
        """The `client` argument with which another process reaches the same cluster."""
        given = self._given
        return given if not given or isinstance(given, str) else given.scheduler.address

    def _connect(self) -> "Client":
        try:
            from distributed import Client

            target = self._given or self._owned.enter_context(_local_cluster(self._local_workers))
            if isinstance(target, Client):
                return target
            client = Client(target, timeout=_CONNECT_SECONDS, set_as_default=False)
        except ImportError:
            raise MissingExtraError("a sharded index", "dask") from None
        except (OSError, ValueError, RuntimeError) as error:
            raise TextKNNError(
                f"no Dask scheduler answers at {self._given}: check `client=`"
                if self._given
                else f"a local Dask cluster did not start ({error!r:.100}): in a script, "
                'use the index under `if __name__ == "__main__":`'
            ) from error
        self._owned.callback(client.close)
        if not client.nthreads():
            _log.info("waiting for a worker to join %s", client.scheduler.address)
        return client

    @property
    def client(self) -> "Client":
        with self._connect_lock:
            self._client = self._client or self._connect()
            return self._client

    def threads(self) -> dict[str, int]:
        """Each worker's number of threads, by address."""
        if self._given is False:
            return {"": 1}
        client = self.client
        with _translate_errors():
            if client.scheduler is None:
                raise ConnectionError
            return dict(sorted(client.nthreads().items()))

    def submit(self, task: "partial[Any]", prefer: Sequence[str] = ()) -> "Future":
        """Start a task, on one of the preferred workers if any of them is alive."""
        client = self.client
        import dask

        where: Any = {"workers": list(prefer), "allow_other_workers": True} if prefer else {}
        with _translate_errors(), _config_lock, dask.config.set(_NO_SIZE_WARNING):
            key = f"{task.func.__name__}-{uuid.uuid4().hex}"
            # As a partial, the task's arguments are not searched for Dask's own objects.
            return client.submit(partial(_run_task, task), key=key, **where)

    def result(self, future: "Future") -> Any:
        with _translate_errors():
            return future.result()

    def map(self, tasks: Iterable["partial[Result]"]) -> Iterator[Result]:
        """Start all the tasks, and yield their results in order. An error cancels the rest."""
        tasks = list(tasks)
        if not self.is_worth_using(len(tasks) > 1):
            yield from map(_run_task, tasks)
            return
        futures = list(map(self.submit, tasks))[::-1]
        try:
            while futures:
                yield self.result(futures.pop())
        finally:
            for future in futures:
                future.release()

    def for_shards(
        self, shards: Collection[int], task: Callable[..., Result], plan: Any, *arguments: Any
    ) -> dict[int, Result]:
        """The result of `task(plan, shard, *arguments)` for each of these shards."""
        results = self.map(partial(task, plan, shard, *arguments) for shard in shards)
        return dict(zip(shards, results, strict=True))

    def close(self) -> None:
        with self._connect_lock:
            self._owned.close()
            self._client = None
