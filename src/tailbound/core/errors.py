"""The ways in which a command fails with a sentence instead of a traceback."""

from __future__ import annotations

import contextlib
import importlib
import os
import traceback
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

_OURS = (f"{Path(__file__).parents[1]}{os.sep}", "<frozen", contextlib.__file__, importlib.__file__)
_EXTRAS = {
    "simulators": ("gymnasium", "pettingzoo"),
    "examples": ("mpe2",),
    "batched": ("envpool", "stable_baselines3", "vmas"),
    "mujoco": ("mujoco", "gymnasium_robotics"),
    "feeder": ("opendssdirect", "pandapower", "pandas", "pvlib"),
    "onnx": ("onnx",),
    "tensorboard": ("tensorboardX",),
    "dask": ("distributed",),
}


class InputError(ValueError):
    """The spec, an option or a path is wrong. The command exits with status 2."""


class RunError(RuntimeError):
    """The simulator or the learner produced something unusable. The command exits with status 1."""


class MissingFile(RunError):
    """The user's code did not find a file."""


class MissingModule(RunError):
    """The user's code imports what is not installed."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a sentence about an unknown `word`: the nearest known one, or all of them."""
    known = list(known)
    if nearest := get_close_matches(word, known, n=1):
        return f"did you mean '{nearest[0]}'?"
    return f"the choices are {', '.join(known)}." if known else "there are none."


def blame(who: str, error: BaseException, place: str = "") -> RunError:
    """An error in the user's code, with the user's part of the traceback as a note."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_OURS)]
    message = str(error).partition("\n")[0].rstrip(".")
    kinds = {FileNotFoundError: MissingFile, ModuleNotFoundError: MissingModule}
    kind = next((own for raised, own in kinds.items() if isinstance(error, raised)), RunError)
    blamed = kind(f"{who} raised {type(error).__name__}{place}: {message}.")
    blamed.__notes__ = ["".join(report.format()).rstrip()]
    return blamed


@contextlib.contextmanager
def users_code(who: str) -> Iterator[None]:
    try:
        yield
    except (InputError, RunError):
        raise
    except (Exception, SystemExit) as error:
        raise blame(who, error) from None


def import_extra(module: str) -> Any:
    """Import a module. If it or one that it imports comes with an extra, say which to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        for extra, modules in _EXTRAS.items():
            if error.name in modules:
                raise InputError(
                    f"this needs {error.name}, which comes with the extra '{extra}': "
                    f'pip install "tailbound[{extra}]", or ".[{extra}]" in a clone.'
                ) from None
        raise
