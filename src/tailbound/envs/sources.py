"""Which files are the user's, and which of them a simulator reads."""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

_OURS = str(Path(__file__).parent.parent)
_SYSTEM = (sysconfig.get_path("stdlib"), _OURS, "/dev", "/etc", "/proc", "/sys", "/usr/share")
INSTALLED = ("site-packages", "dist-packages")


@cache
def is_users(file: str | None) -> bool:
    """Whether a file is neither installed, nor Python's, the system's or ours."""
    return bool(file and not _is_installed(file) and not _is_systems(file))


def _is_installed(file: str) -> bool:
    return any(part in INSTALLED for part in Path(file).parts)


def _is_systems(file: str) -> bool:
    inside = any(Path(file).is_relative_to(folder) for folder in _SYSTEM)
    return inside and not _is_installed(file)


def source_of(thing: Any) -> str | None:
    """The file that defines a class, a function or an object's class."""
    name = getattr(thing, "__module__", None) or type(thing).__module__
    # What a notebook or a script defines travels without its module, and is known by its code.
    if name == "__main__" or name not in sys.modules:
        return "<script>"
    return getattr(sys.modules[name], "__file__", None)


_watching: list[dict[str, bool]] = []  # for each file that was opened, whether it was written


@cache
def _watch_opens() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _watching and isinstance(arguments[0], str | bytes | os.PathLike):
            path = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100
            for opened in _watching:
                opened[path] = opened.get(path) or bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))

    sys.addaudithook(hook)


class Opened(NamedTuple):
    read: set[str]  # the modules that were imported among them
    written: set[str]


@contextmanager
def files_opened(since_start: bool = False) -> Iterator[Opened]:
    """The sets are filled at the end. `since_start` counts the modules imported before, too."""
    _watch_opens()
    opened, before = Opened(set(), set()), set(() if since_start else sys.modules)
    _watching.append({})
    try:
        yield opened
    finally:
        for path, written in _watching.pop().items():
            (opened.written if written else opened.read).add(path)
        new = (module for name, module in sys.modules.copy().items() if name not in before)
        opened.read.update(
            file for m in new if (file := getattr(m, "__dict__", {}).get("__file__"))
        )
        # Only this interpreter knows which files are its own.
        opened.read.difference_update([file for file in opened.read if _is_systems(file)])
