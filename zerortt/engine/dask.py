"""Workers on a Dask cluster.

Jobs go to them by direct calls and not as tasks, since the scheduler would repeat a lost task and so present its
credentials again.
"""

import logging
import pickle
import secrets
import threading
import time
from collections import Counter
from typing import Any

from zerortt.engine.worker import Reply, Request, Worker, WorkerConfig, WorkerLost
from zerortt.errors import InputError, RunError
from zerortt.net.loop import run_blocking
from zerortt.options.base import StudyOptions
from zerortt.version import __version__

_log = logging.getLogger(__name__)
_CONNECT_S, _PATIENCE_S = 10, 60
_workers_here: dict[str, Worker] = {}  # on a worker


class Cluster:
    """A connection to a Dask scheduler. `size` is how many workers it had at first."""

    def __init__(self, options: StudyOptions) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError(
                "--cluster needs the cluster extra: pip install '.[cluster]' in zerortt's folder"
            ) from None
        address, files = options.cluster or "", (options.cluster_ca, options.cluster_cert, options.cluster_key)
        security = None
        if any(files) or address.startswith("tls://"):
            if not address.startswith("tls://") or not all(file and file.is_file() for file in files[:2]):
                raise InputError(
                    "TLS takes --cluster tls://HOST:PORT, and the files of --cluster-ca and --cluster-cert"
                )
            ca, certificate, key = (str(file) if file else None for file in files)
            security = distributed.Security(
                tls_ca_file=ca, tls_client_cert=certificate, tls_client_key=key, require_encryption=True
            )
        else:
            _log.warning("credentials cross the cluster unencrypted: on a shared network, use tls:// with --cluster-ca")
        logging.getLogger("distributed").setLevel(logging.CRITICAL)

        async def connect() -> None:
            """Try the scheduler first: a `Client` that cannot connect hangs when collected, with a traceback."""
            settings = security.get_connection_args("client") if security else {}
            await (await distributed.comm.connect(address, _CONNECT_S, **settings)).close()

        try:
            run_blocking(connect)
            self._client: Any = distributed.Client(address, security=security, timeout=_CONNECT_S, set_as_default=False)
        except Exception as error:
            cause = str(error.__cause__ or error).rpartition(">: ")[2]
            raise InputError(f"cannot reach the Dask scheduler at {address}: {cause[-200:]}") from None
        self._partitions: dict[int, str] = {}
        self._lost: set[str] = set()
        self._choosing = threading.Lock()
        self.size = len(self._workers())

    def close(self) -> None:
        self._client.close(timeout=2)

    def start_worker(self, partition: int, config: WorkerConfig) -> "_DaskWorker":
        """Give the partition to the Dask worker that has the fewest. After a loss, a survivor takes a second one."""
        with self._choosing:
            workers, _ = self._workers(), self._partitions.pop(partition, None)
            taken = Counter(self._partitions.values())
            self._partitions[partition] = address = min(
                workers, key=lambda each: (taken[each], str(workers[each]["name"]))
            )
        return _DaskWorker(self._client, address, config, self._lost)

    def _workers(self) -> dict[str, Any]:
        give_up = time.monotonic() + _PATIENCE_S
        while time.monotonic() < give_up:
            try:
                known = self._client.sync(self._client.scheduler.identity, n_workers=-1)["workers"]
            except Exception as error:
                raise RunError(f"the Dask scheduler is gone ({error!r})") from None
            if found := {address: about for address, about in known.items() if address not in self._lost}:
                return found
            time.sleep(0.5)
        raise RunError("the cluster has no worker: start some")


class _DaskWorker:
    def __init__(self, client: Any, address: str, config: WorkerConfig, lost: set[str]) -> None:
        self._client = client
        self._address = address
        self._lost = lost
        self._key = secrets.token_hex(8)
        self._config: WorkerConfig | None = config

    def exchange(self, request: Request) -> Reply:
        pickled, self._config = pickle.dumps((self._config, request)), None
        try:
            answer = self._client.run(exchange, self._key, __version__, pickled, workers=[self._address])[self._address]
        except Exception as error:
            if isinstance(error, InputError):
                raise
            if isinstance(error, ImportError | AttributeError | RunError):
                raise RunError(
                    f"the worker at {self._address} needs zerortt {__version__} installed: {error}"
                ) from None
            self._lost.add(self._address)
            raise WorkerLost(self._address) from None
        if answer is None:
            raise WorkerLost(f"{self._address} had given up on us")
        reply: Reply = pickle.loads(answer)
        return reply

    def close(self) -> None:
        """Do nothing: a `Worker` that gets no more requests ends by itself."""


def exchange(key: str, version: str, pickled: bytes, dask_worker: Any = None) -> bytes | None:
    """Pass a request to the `Worker` of that key, starting it at the first one. This runs on the Dask worker."""
    if version != __version__:
        raise RunError(f"it has {__version__}")
    for ended in [known for known, worker in _workers_here.items() if not worker.is_alive]:
        del _workers_here[ended]
    config, request = pickle.loads(pickled)
    if config:
        _workers_here[key] = Worker(config, str(dask_worker.name))
    return pickle.dumps(_workers_here[key].exchange(request)) if key in _workers_here else None
