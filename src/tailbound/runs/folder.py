"""The run folder. No result in it is ever lost, or seen half written."""

import itertools
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from tailbound.errors import InputError
from tailbound.files import write
from tailbound.policy.stored import FILE_NAME as POLICY

SPEC, VERSIONS, METRICS = "spec.toml", "versions.json", "metrics.csv"
REPORT, PAGE, CHECKS = "report.json", "report.html", "checks"
WITHOUT_LIMITS, EARLIER = "without_limits", "earlier"
_LOCK, TURNS = ".lock", ".compiling"


def unused_folder(stem: str) -> Path:
    numbered = (Path("runs") / f"{stem}-{number}" for number in itertools.count(1))
    return next(path for path in numbered if not path.exists())


def is_unused(folder: Path) -> bool:
    """A run that was killed before it wrote anything whole may have left scraps."""
    if not folder.is_dir():
        return not folder.exists()
    return all(
        path.name in (_LOCK, TURNS) or path.suffix == ".partial" for path in folder.iterdir()
    )


def require_unused(folder: Path) -> None:
    if not is_unused(folder):
        advice = ", or go on with --resume" * (folder / SPEC).exists()
        raise InputError(f"{folder} is already in use; choose another folder with --out{advice}.")


@contextmanager
def locked(folder: Path, wait: bool = False) -> Iterator[None]:
    """The system frees the lock when its process ends, however that happens."""
    lock = FileLock(folder / _LOCK, timeout=-1 if wait else 0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"{folder} is in use by another process.") from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


def claim_check(folder: Path, plan: str | None = None) -> tuple[int, Path]:
    """The next check's number and file. It is taken before the first episode, and for good.

    Only a check with the same `plan`, cut off before the run reported it, is taken up again.
    """
    checks = folder / CHECKS
    with locked(checks, wait=True):
        used = [int(path.stem) for path in checks.glob("*.json") if path.stem.isdecimal()]
        number = max(used, default=int((folder / REPORT).exists()))
        claim = (
            json.dumps({"format": 1, "verdict": "undecided", "unfinished": plan}) + "\n"
        ).encode()
        if not (plan and used and (checks / f"{number}.json").read_bytes() == claim):
            number += 1
            write(checks / f"{number}.json", claim)
        return number, checks / f"{number}.json"


def retire(folder: Path, check_number: int) -> None:
    """Keep a finished run's result before an extension replaces it."""
    earlier = folder / EARLIER / str(check_number)
    earlier.mkdir(parents=True, exist_ok=True)
    for name in (SPEC, POLICY, PAGE, REPORT):
        if (folder / name).exists():
            write(earlier / name, (folder / name).read_bytes())
    (folder / REPORT).unlink()
    (folder / PAGE).unlink(missing_ok=True)
