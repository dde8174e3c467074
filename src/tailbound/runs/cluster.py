"""Dask behind the executor interface. Each of its threads gets a worker process of ours.

That keeps a simulator's globals apart, and its crashes away from Dask, which would retry them.
"""

import contextlib
import hashlib
import pickle
import tempfile
import threading
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future, InvalidStateError
from pathlib import Path
from typing import Any

from tailbound.errors import InputError, RunError, import_extra
from tailbound.runs.spec import Spec
from tailbound.simulators.pool import Workers

_LARGEST_BUNDLE = 500_000_000  # bytes
_CONNECT_SECONDS = 10

_hired: dict[tuple[str, int], tuple[Workers, tempfile.TemporaryDirectory[str]]] = {}


def bundle(*specs: Spec) -> dict[str, bytes]:
    """What travels: the modules and packages beside the spec, and the files that it names."""
    files: dict[str, Path] = {}
    for spec in specs:
        if spec.env.folder is None:
            continue
        folder = Path(spec.env.folder)
        named = (
            name.split(":")[0].split(".")[0] for name in (spec.env.name, spec.env.signals) if name
        )
        packages = {path.parent.name for path in folder.glob("*/__init__.py")} | set(named)
        patterns = ["*.py", *(f"{package}/**/*.py" for package in packages), *spec.env.files]
        found = [path for pattern in patterns for path in folder.glob(pattern)] + spec.named_files()
        for path in filter(Path.is_file, found):
            if not path.is_relative_to(folder) or ".." in path.relative_to(folder).parts:
                raise InputError(f"{path} must lie in {folder} to be sent to the cluster.")
            files[path.relative_to(folder).as_posix()] = path
    if sum(path.stat().st_size for path in files.values()) > _LARGEST_BUNDLE:
        raise InputError(f"the files for the cluster are over {_LARGEST_BUNDLE:,} bytes.")
    return {name: path.read_bytes() for name, path in files.items()}


class Cluster(Executor):
    def __init__(
        self, address: str, files: Mapping[str, bytes], timeout: float | None, pinned: bool = False
    ) -> None:
        """When `pinned`, all jobs go to one process."""
        distributed = import_extra("distributed")
        try:
            self._client = distributed.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError):
            raise InputError(f"no Dask scheduler answers at {address}.") from None
        self._client.wait_for_workers(1)
        threads = self._client.nthreads()
        self.slots: int = sum(threads.values())
        self._pin = next(iter(threads)) if pinned else None
        # A task, unlike scattered data, is computed again if its worker dies.
        digest = hashlib.sha256(pickle.dumps(files)).hexdigest()
        self._files = self._client.submit(pickle.loads, pickle.dumps(files), key=f"files-{digest}")
        self._name, self._timeout = uuid.uuid4().hex, timeout
        self._running: set[Any] = set()

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:  # type: ignore[override]
        job = pickle.dumps((function, arguments))
        where = self._name, bool(self._pin), self._timeout
        remote = self._client.submit(
            _relay, *where, self._files, job, pure=False, workers=self._pin
        )
        local: Future[Any] = Future()

        def deliver(done: Any) -> None:
            with contextlib.suppress(InvalidStateError):
                try:
                    local.set_result(done.result())
                except (InputError, RunError) as error:
                    local.set_exception(error)
                except Exception as error:
                    local.set_exception(RunError(f"the cluster lost a job: {error}"))
            self._running.discard(done)

        self._running.add(remote)  # Dask cancels what nobody holds.
        remote.add_done_callback(deliver)
        return local

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with contextlib.suppress(OSError, RuntimeError):
            self._client.cancel(list(self._running))
            self._client.run(_dismiss, self._name, on_error="ignore")
        self._client.close()


_only_one = threading.Lock()


def _relay(
    name: str, pinned: bool, timeout: float | None, files: Mapping[str, bytes], job: bytes
) -> Any:
    key = name, 0 if pinned else threading.get_ident()
    with _only_one:
        if key not in _hired:
            folder = tempfile.TemporaryDirectory(prefix="tailbound-")
            for relative, content in files.items():
                path = Path(folder.name, relative)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            _hired[key] = Workers(1, timeout, folder=folder.name), folder
    function, arguments = pickle.loads(job)
    return _hired[key][0].submit(function, *arguments).result()


def _dismiss(name: str) -> None:
    for key in [key for key in _hired if key[0] == name]:
        workers, folder = _hired.pop(key)
        workers.shutdown()
        folder.cleanup()
