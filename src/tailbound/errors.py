"""The two ways in which a command fails with a sentence instead of a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The spec, an option or a path is wrong. The command exits with status 2."""


class RunError(RuntimeError):
    """The simulator or the learner produced something unusable. The command exits with status 1."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a sentence about an unknown `word`: the nearest known one, or all of them."""
    known = list(known)
    if nearest := get_close_matches(word, known, n=1):
        return f"did you mean '{nearest[0]}'?"
    return f"the choices are {', '.join(known)}." if known else "there are none."
