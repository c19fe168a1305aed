"""The Dask cluster: reaching or starting one, what its processes may use, and its failures."""

import concurrent.futures
import contextlib
import functools
import logging
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from textknn.errors import MissingExtraError, StorageError, TextKNNError, UsageError
from textknn.settings import Budget

if TYPE_CHECKING:
    from distributed import Client, Future

Result = TypeVar("Result")

_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 10
_DASK_BYTES = 112 * 2**20  # in each process: Dask's own modules, and the batches on their way
# One long text makes a large task, and there is nothing for a user to do about that.
_NO_SIZE_WARNING = {"distributed.admin.large-graph-warning-threshold": "1TB"}
_NO_HTTP_ROUTES = {f"distributed.{node}.http.routes": [] for node in ("scheduler", "worker")}

_sending = threading.Lock()  # Dask's configuration is shared by all threads
_log = logging.getLogger("textknn")


def import_distributed() -> Any:
    try:
        import distributed
    except ImportError:
        raise MissingExtraError("a sharded index", "dask") from None
    return distributed


async def dask_setup(node: Any) -> None:
    """Close the HTTP port that Dask always opens, and that has no authentication.

    Dask calls a function of this name in a preloaded module, on the scheduler and on each worker.
    """
    node.http_server.stop()
    await node.http_server.close_all_connections()


def beside_dask(budget: Budget) -> Budget:
    """What is left of a process's budget once Dask is loaded."""
    return Budget(budget.memory - min(_DASK_BYTES, budget.spare // 2), budget.threads)


def _on_worker(work: Callable[..., Result], *inputs: Any) -> Result:
    try:
        return work(*inputs)
    except OSError as error:
        raise StorageError(
            f"a worker cannot use {error.filename or 'a file'}: {error.strerror}; every worker "
            "needs the index's folder at the same path, as the same user, and free disk space"
        ) from error


class Pool:
    """A given client, a scheduler's address, or else a local cluster, started on first use."""

    def __init__(self, client: "Client | str | None", local_workers: int) -> None:
        if not (client is None or isinstance(client, str) or hasattr(client, "submit")):
            raise UsageError(f"client must be a distributed.Client or an address, not {client!r}")
        self._given, self._local_workers = client, local_workers
        self._client = None if isinstance(client, str) else client
        self._owned = contextlib.ExitStack()
        self._starting = threading.Lock()

    @property
    def is_dormant(self) -> bool:
        """Whether a task would first have to wait for a local cluster to start."""
        return self._given is None and self._client is None

    @property
    def address(self) -> str | None:
        """The scheduler's, unless the cluster is this object's own."""
        given = self._given
        return given if given is None or isinstance(given, str) else given.scheduler.address

    def _start(self) -> Any:
        """Start a cluster that only this process, which holds its TLS key, can connect to."""
        distributed = import_distributed()
        import dask

        with _sending, dask.config.set(_NO_HTTP_ROUTES):
            cluster = distributed.LocalCluster(
                n_workers=self._local_workers,
                threads_per_worker=1,
                host=_LOOPBACK,
                security=True,
                dashboard_address=None,
                preload=[__name__],
                scheduler_kwargs={"preload": [__name__], "dashboard_address": f"{_LOOPBACK}:0"},
                memory_limit=0,  # The budget limits memory, and a paused worker would never resume.
                silence_logs=logging.CRITICAL,
            )
        return self._owned.enter_context(cluster)

    @property
    def client(self) -> "Client":
        with self._starting:
            if self._client is None:
                connect = import_distributed().Client
                try:
                    target = self._given or self._start()
                    client = connect(target, timeout=_CONNECT_SECONDS, set_as_default=False)
                except ImportError:  # Dask needs the cryptography package to make a TLS key.
                    raise MissingExtraError("a sharded index", "dask") from None
                except (OSError, ValueError, RuntimeError) as error:
                    raise TextKNNError(
                        f"no Dask scheduler answers at {self._given}: check --scheduler"
                        if self._given
                        else f"a local Dask cluster did not start ({error!r:.100}): in a script, "
                        'use the index under `if __name__ == "__main__":`'
                    ) from error
                self._owned.callback(client.close)
                self._client = client
                if not self.threads():
                    _log.info("waiting for a worker to join %s", client.scheduler.address)
            return self._client

    @contextlib.contextmanager
    def _failures_named(self) -> Iterator[None]:
        distributed = import_distributed()
        lost = distributed.client.ClosedClientError, concurrent.futures.CancelledError, OSError
        try:
            yield
        except distributed.KilledWorker as error:
            raise TextKNNError(
                "workers keep dying at the same task: see their logs, and keep --memory under "
                "their memory limit"
            ) from error
        except lost as error:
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

    def threads(self) -> dict[str, int]:
        """Each worker's number of threads, by address."""
        client = self._client or self.client
        with self._failures_named():
            if client.scheduler is None:
                raise ConnectionError
            return dict(sorted(client.nthreads().items()))

    def submit(
        self, work: "functools.partial[Any]", *inputs: "Future", near: Sequence[str] = ()
    ) -> "Future":
        """`work(*inputs)`, by one of the workers `near` if they live. Dask sees only the inputs."""
        client = self.client
        import dask  # known to be there, now that there is a client

        task = functools.partial(_on_worker, work)
        position: Any = {"workers": list(near), "allow_other_workers": True} if near else {}
        with self._failures_named(), _sending, dask.config.set(_NO_SIZE_WARNING):
            key = f"{work.func.__name__}-{uuid.uuid4().hex}"
            return client.submit(task, *inputs, key=key, **position)

    def result(self, future: "Future") -> Any:
        with self._failures_named():
            return future.result()

    def map(self, tasks: Iterable["functools.partial[Result]"]) -> Iterator[Result]:
        """All are sent at once, and their results come in order. An error drops those left."""
        futures = list(map(self.submit, tasks))[::-1]
        try:
            while futures:
                yield self.result(futures.pop())
        finally:
            for future in futures:
                future.release()

    def close(self) -> None:
        with self._starting:
            self._owned.close()
            self._client = None if isinstance(self._given, str) else self._given
