"""Worker processes behind the standard executor interface, with word of any that dies or hangs."""

import contextlib
import math
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import tailbound
from tailbound.core.errors import InputError, MissingModule, RunError
from tailbound.workers.devices import THREADS, cores
from tailbound.workers.guest import activated, guest_command
from tailbound.workers.worker import receive, send, wire

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_SHARED_GPU = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
_HOME = os.path.dirname(tailbound.__path__[0])  # noqa: PTH120
_PROGRAM = (
    f"import sys; sys.path.insert(0, {_HOME!r}); import tailbound.workers.worker as w; w.main()"
)


def _own_cores(place: int, count: int) -> list[int] | None:
    """One of `count` equal shares of our cores, where the system can hold a process to them."""
    if not hasattr(os, "sched_getaffinity"):
        return None
    return sorted(os.sched_getaffinity(0))[place::count]


def _environment(own: list[int] | None) -> dict[str, str]:
    environment = {**_ONE_THREAD, **_SHARED_GPU, **os.environ}
    # Dask sets this for its own workers, and it halves the speed of a compiled program.
    environment.pop("MALLOC_TRIM_THRESHOLD_", None)
    return environment | ({THREADS: str(min(len(own), cores()))} if own else {})


class Worker:
    """A new interpreter, since a process that has started JAX must not fork.

    With `python` it is a guest: another interpreter than ours, which its errors then name.
    """

    def __init__(
        self, timeout: float | None, folder: str | None, python: str | None, own: list[int] | None
    ) -> None:
        self.process = subprocess.Popen(
            guest_command(python) if python else [sys.executable, "-P", "-c", _PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=_environment(own) | (activated(python) if python else {}),
            cwd=folder,
            start_new_session=True,  # Ctrl-C is for the parent, which saves and then stops us.
        )
        if own:
            os.sched_setaffinity(self.process.pid, own)
        self.own, self.deadline, self.hung = own, math.inf, False
        self.place = "as it starts"
        self._folder, self._python, self._wire = folder, python, wire(bool(python))
        self._hosts: list[Worker] = []  # one, once a guest has asked for it
        self._send(self._wire.dumps((sys.path, timeout)))

    def _send(self, content: bytes) -> None:
        assert self.process.stdin is not None
        with contextlib.suppress(OSError, ValueError):  # Its death shows when we wait for it.
            send(self.process.stdin, content)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self._send(self._wire.dumps((function, arguments)))
        try:
            outcome, result = self._reply()
        finally:
            self.deadline = math.inf
        if outcome == "done":
            return result
        if not self._python or outcome == "relayed":
            raise result
        # An environment that lacks a package is as wrong as a spec can be.
        named = (InputError if isinstance(result, MissingModule) else type(result))(
            f"in {self._python}, {result}"
        )
        named.__notes__ = getattr(result, "__notes__", [])
        raise named

    def _reply(self) -> tuple[str, Any]:
        assert self.process.stdout is not None
        place, patience, relayed = "between two jobs", math.inf, None
        while True:
            try:
                content = receive(self.process.stdout)
            except OSError, EOFError, ValueError:
                return "failed", self._failure(place, patience)
            match self._wire.loads(content):
                case ("alive", place, patience):
                    self.place = place
                    self.deadline = time.monotonic() + patience
                case ("ask", function, *arguments):
                    relayed = self._answer(function, arguments)
                case (outcome, result):
                    return ("relayed", relayed) if relayed else (outcome, result)

    def _answer(self, function: Callable[..., Any], arguments: list[Any]) -> Exception | None:
        """The error, if there was one, which is then not the guest's."""
        self._hosts = self._hosts or [Worker(None, self._folder, None, self.own)]
        try:
            self._send(self._wire.dumps(("done", self._hosts[0].call(function, *arguments))))
        except (InputError, RunError) as error:
            self._send(self._wire.dumps(("failed", error)))
            return error
        return None

    def _failure(self, place: str, patience: float) -> RunError:
        if self.hung:
            return RunError(
                f"the simulator hung for {patience:.0f} s {place}, and was stopped; "
                "if it is only slow, raise env.timeout."
            )
        status = self.process.wait()
        cause = f"exit status {status}" if status >= 0 else signal.Signals(-status).name
        return RunError(f"a worker process died ({cause}) {place}.")

    def kill(self) -> None:
        """The programs that the simulator started end too."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if hasattr(os, "killpg"):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.kill()
        self.process.wait()
        for host in self._hosts:
            host.kill()

    def close(self) -> None:
        for host in self._hosts:
            host.kill()
            host.close()
        for pipe in (self.process.stdin, self.process.stdout):
            with contextlib.suppress(OSError):
                assert pipe is not None
                pipe.close()


class Workers(Executor):
    def __init__(
        self,
        count: int,
        timeout: float | None = None,
        folder: str | None = None,
        apart: bool = False,
        python: str | None = None,
    ) -> None:
        """`apart` gives each its own cores. JAX otherwise spreads over all, and loses a quarter."""
        self._start_worker = partial(Worker, timeout, folder, python)
        self._workers = [
            self._start_worker(_own_cores(n, count) if apart else None) for n in range(count)
        ]
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads, self._closed = ThreadPoolExecutor(count), threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    @property
    def place(self) -> str:
        """Where the first worker's simulator was last heard of."""
        return self._workers[0].place

    def _watch(self) -> None:
        while not self._closed.wait(0.5):
            for worker in self._workers:
                if time.monotonic() > worker.deadline:
                    worker.hung = True
                    worker.kill()

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        worker = self._idle.get()
        if worker.process.poll() is not None and not self._closed.is_set():
            worker.close()  # Its death was reported with the job that it had.
            self._workers.remove(worker)
            self._workers.append(worker := self._start_worker(worker.own))
        try:
            return worker.call(function, *arguments)
        finally:
            self._idle.put(worker)

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:  # type: ignore[override]
        return self._threads.submit(self._call, function, *arguments)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Ends the workers at once, whatever they are doing."""
        if self._closed.is_set():
            return
        self._closed.set()
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.kill()
        self._threads.shutdown()
        for worker in self._workers:
            worker.close()
