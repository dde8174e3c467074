"""The run folder. Nothing in it is ever overwritten, or seen half written."""

import csv
import itertools
import os
from collections.abc import Mapping
from pathlib import Path

from tailbound.errors import InputError

SPEC, VERSIONS, METRICS, REPORT = "spec.toml", "versions.json", "metrics.csv", "report.json"
CHECKS = "checks"


def unused_folder(stem: str) -> Path:
    numbered = (Path("runs") / f"{stem}-{number}" for number in itertools.count(1))
    return next(path for path in numbered if not path.exists())


def require_unused(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise _in_use(folder)


def claim(folder: Path, spec: str) -> None:
    """Of two runs that start together, only one can create the spec."""
    require_unused(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / SPEC).open("x", encoding="utf-8") as file:
            file.write(spec)
    except FileExistsError:
        raise _in_use(folder) from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}.") from None


def claim_check(folder: Path) -> tuple[int, Path]:
    """The next check's number and file. It is taken before the first episode, and for good."""
    checks = folder / CHECKS
    try:
        checks.mkdir(exist_ok=True)
        while True:
            used = [int(path.stem) for path in checks.glob("*.json") if path.stem.isdecimal()]
            number = max(used, default=int((folder / REPORT).exists())) + 1
            path = checks / f"{number}.json"
            try:
                with path.open("x") as file:
                    file.write('{"format": 1, "verdict": "undecided", "finished": false}\n')
            except FileExistsError:
                continue
            return number, path
    except OSError as error:
        raise InputError(f"cannot record a check in {folder}: {error.strerror}.") from None


def write(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def append_metrics(folder: Path, row: Mapping[str, float]) -> None:
    with (folder / METRICS).open("a", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        if not file.tell():
            writer.writerow(row)
        writer.writerow(f"{value:.10g}" for value in row.values())


def _in_use(folder: Path) -> InputError:
    return InputError(f"{folder} is already in use; choose another folder with --out.")
