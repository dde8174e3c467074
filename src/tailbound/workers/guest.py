"""The interpreter that `env.python` names. Workers run our own files there, on its NumPy."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from tailbound.core.errors import InputError

_OLDEST = {"Python": [3, 10], "NumPy": [1, 23]}
_QUESTION = """
import sys
sys.path = [entry for entry in sys.path if entry]
import json, numpy
versions = sys.version_info[:2], [int(part) for part in numpy.__version__.split(".")[:2]]
print(json.dumps([versions, sys.path]))
"""
_PATIENCE = 120  # seconds


class Guest(NamedTuple):
    python: str  # with its links left alone, or it would lose its virtual environment
    search_path: list[str]  # where its packages are

    @classmethod
    def find(cls, name: str, folder: str | None) -> Guest:
        """An interpreter or its environment, counted from `folder`, or a command on the PATH."""
        place = Path(folder or "", Path(name).expanduser()).absolute()
        choices = place, place / "bin/python", place / "Scripts/python", place / "python"
        python = next(filter(None, map(shutil.which, choices)), None)
        if not (python := python or (Path(name).name == name and shutil.which(name)) or None):
            raise InputError(f"env.python: there is no interpreter at {place}.")
        try:
            asked = subprocess.run(
                [python, "-c", _QUESTION],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_PATIENCE,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise InputError(f"env.python: {python} does not run ({error}).") from None
        try:
            versions, search_path = json.loads(asked.stdout.strip().rpartition("\n")[2])
        except ValueError, TypeError:
            refusal = InputError(f"env.python: {python} is no Python that can import NumPy.")
            refusal.add_note(asked.stderr.rstrip())
            raise refusal from None
        for (what, oldest), found in zip(_OLDEST.items(), versions, strict=True):
            if found < oldest:
                has, needed = (".".join(map(str, version)) for version in (found, oldest))
                raise InputError(f"env.python: {python} has {what} {has}, and needs {needed}.")
        return cls(python, search_path)


def guest_command(python: str) -> list[str]:
    return [python, str(Path(__file__).with_name("launch.py"))]


def activated(python: str) -> dict[str, str]:
    """So that a simulator finds the programs of its own environment."""
    return {"PATH": os.pathsep.join([str(Path(python).parent), os.environ.get("PATH", "")])}
