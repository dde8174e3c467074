"""Dask behind the executor interface. Each of its threads gets a worker process of ours.

That keeps a simulator's globals apart, and its crashes away from Dask, which would retry them.
"""

import contextlib
import hashlib
import math
import pickle
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future, InvalidStateError
from functools import partial
from pathlib import Path
from typing import Any

from tailbound.core import interrupts
from tailbound.core.errors import InputError, RunError, import_extra
from tailbound.workers.guest import Guest
from tailbound.workers.pool import Workers

_ANSWER_SECONDS = 10
_PATIENCE_SECONDS = 600  # for lost workers to be replaced
_LOOK_SECONDS = 0.5

_workers: dict[tuple[str, int], tuple[Workers, tempfile.TemporaryDirectory[str]]] = {}


class Cluster(Executor):
    """Its worker processes are its own: no other `Cluster` has used them, or will."""

    def __init__(self, client: Any, address: str, start: Callable[..., Workers]) -> None:
        self._client, self._address, self._start = client, address, start
        self._name, self._closed = uuid.uuid4().hex, threading.Event()
        self._jobs: dict[Future[Any], Any] = {}  # with Dask's futures, which it cancels if unheld
        self._loss: str | None = None
        self._deadline = math.inf  # of the wait for a cluster that is in trouble
        self._files: Any = None
        self.slots = 0

    @classmethod
    def connect(
        cls,
        address: str,
        files: Mapping[str, bytes],
        timeout: float | None,
        python: str | None = None,
    ) -> Cluster:
        """Wait for the first worker, and send it the files."""
        distributed = import_extra("distributed")
        try:
            client = distributed.Client(address, timeout=_ANSWER_SECONDS, set_as_default=False)
        except OSError, ValueError:
            raise InputError(f"no Dask scheduler answers at {address}.") from None
        cluster = cls(client, address, partial(_start_worker, timeout, python))
        try:
            cluster.slots = cluster._first_threads()
        except BaseException:
            cluster.shutdown()
            raise
        # A task, unlike scattered data, is computed again if its worker dies.
        digest = hashlib.sha256(sent := pickle.dumps(files)).hexdigest()
        cluster._files = client.submit(pickle.loads, sent, key=f"files-{digest}")
        threading.Thread(target=cluster._watch, daemon=True).start()
        return cluster

    def _threads(self) -> int | None:
        """Of all workers, or None if the scheduler does not answer."""
        try:
            return sum(self._client.nthreads(callback_timeout=_ANSWER_SECONDS).values())
        except Exception:  # Dask has many ways to say that a connection is gone.
            return None

    def _first_threads(self) -> int:
        """With no time limit, since a batch queue may take hours to start a worker."""
        if (threads := self._threads()) == 0:
            _say(f"waiting for the first worker of the Dask cluster at {self._address}.")
        while threads == 0:
            time.sleep(_LOOK_SECONDS)
            interrupts.poll()
            threads = self._threads()
        if threads is None:
            raise RunError(f"{self._trouble(threads)}.")
        return threads

    def _trouble(self, threads: int | None) -> str:
        problem = "does not answer" if threads is None else "has lost all its workers"
        return f"the Dask scheduler at {self._address} {problem}"

    def _watch(self) -> None:
        """Dask itself would wait for ever."""
        while not self._closed.wait(_LOOK_SECONDS):
            # Dask's callbacks share one thread, so a lost job's may never come.
            if self._loss or self._files.cancelled():
                self._give_up(self._dropped)
            elif not self._jobs or (threads := self._threads()):
                self._end_wait()
            elif time.monotonic() > self._deadline:
                self._give_up(f"{self._trouble(threads)}, even after {_PATIENCE_SECONDS:g} s")
            elif self._deadline == math.inf and not (self._loss or self._closed.is_set()):
                self._deadline = time.monotonic() + _PATIENCE_SECONDS
                _say(f"{self._trouble(threads)}; waiting up to {_PATIENCE_SECONDS:g} s.")

    def _end_wait(self) -> None:
        deadline, self._deadline = self._deadline, math.inf
        if deadline < math.inf and not self._loss:
            _say("the Dask cluster is back at work.")

    def _give_up(self, cause: str) -> None:
        """Fail every job, and all that follow."""
        self._loss = self._loss or cause
        for local in list(self._jobs):
            self._fail(local, RunError(f"{self._loss}; saved work is kept, and can be resumed."))

    def _fail(self, local: Future[Any], error: Exception) -> None:
        self._jobs.pop(local, None)
        with contextlib.suppress(InvalidStateError):
            local.set_exception(error)

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:  # type: ignore[override]
        job = pickle.dumps((function, arguments))
        local: Future[Any] = Future()
        self._jobs[local] = None
        if self._loss or self._files.cancelled():
            self._give_up(self._dropped)
            return local
        given = self._name, self._start, self._files, job
        self._jobs[local] = remote = self._client.submit(_relay, *given, pure=False)
        remote.add_done_callback(partial(self._deliver, local))
        return local

    @property
    def _dropped(self) -> str:
        """A scheduler that starts again knows nothing of its jobs, so waiting would not help."""
        return f"the Dask scheduler at {self._address} has stopped, or dropped our jobs"

    def _deliver(self, local: Future[Any], remote: Any) -> None:
        try:
            result = remote.result()
        except (InputError, RunError) as error:
            self._fail(local, error)
        except Exception as error:
            if remote.cancelled():
                self._give_up(self._dropped)
            self._fail(local, RunError(f"the cluster lost a job: {error}"))
        else:
            self._end_wait()  # A worker may come and go between two looks.
            self._jobs.pop(local, None)
            with contextlib.suppress(InvalidStateError):
                local.set_result(result)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._closed.set()
        # A scheduler or worker that has frozen would never let us go.
        leaving = threading.Thread(target=self._leave, daemon=True)
        leaving.start()
        leaving.join(_ANSWER_SECONDS)

    def _leave(self) -> None:
        with contextlib.suppress(Exception):
            if self._client.status == "running":
                self._client.cancel([remote for remote in list(self._jobs.values()) if remote])
                self._client.run(_dismiss, self._name, on_error="ignore")
        with contextlib.suppress(Exception):
            self._client.close()


def _say(news: str) -> None:
    print(f"tailbound: {news}", file=sys.stderr, flush=True)


_only_one = threading.Lock()


def _start_worker(timeout: float | None, python: str | None, folder: str) -> Workers:
    return Workers(1, timeout, folder, python=python and Guest.find(python, folder).python)


def _relay(name: str, start: Callable[..., Workers], files: Mapping[str, bytes], job: bytes) -> Any:
    key = name, threading.get_ident()
    with _only_one:
        if key not in _workers:
            folder = tempfile.TemporaryDirectory(prefix="tailbound-")
            for relative, content in files.items():
                path = Path(folder.name, relative)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            _workers[key] = start(folder.name), folder
    function, arguments = pickle.loads(job)
    return _workers[key][0].submit(function, *arguments).result()


def _dismiss(name: str) -> None:
    for key in [key for key in _workers if key[0] == name]:
        workers, folder = _workers.pop(key)
        workers.shutdown()
        folder.cleanup()
