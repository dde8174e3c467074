"""What an object holds, to find out whether a copy or another build differs from it."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from tailbound.core.errors import InputError
from tailbound.envs.foreign import is_a
from tailbound.envs.python.contents import SCALARS, Member, assigned, is_data, members, nested
from tailbound.envs.sources import is_users, source_of


def is_display(value: Any) -> bool:
    """Screens and fonts cannot be pickled, and decide nothing."""
    return type(value).__module__.partition(".")[0] in ("pygame", "_freetype")


class Snapshot(NamedTuple):
    """A digest of each plain value, by its path."""

    held: dict[str, bytes]  # by the object
    constants: dict[str, bytes]  # of its classes and modules, which its own code never sets
    code: bytes

    @property
    def digest(self) -> str:
        parts = sorted(self.held.items()), sorted(self.constants.items()), self.code
        return hashlib.sha256(repr(parts).encode()).hexdigest()


def snapshot(root: Any) -> Snapshot:
    held, constants, variables, code = {}, {}, set(), hashlib.sha256()
    for member in members(root, enter=_may_lose_something):
        value = member.value
        if isinstance(value, FunctionType) and is_users(value.__code__.co_filename):
            for part in nested(value.__code__):
                code.update(part.co_code)
                code.update(repr([c for c in part.co_consts if isinstance(c, SCALARS)]).encode())
            variables |= assigned(value)
        elif member.in_code and isinstance(value, SCALARS):
            constants[member.path] = member.key, _digest(value)
        elif (is_data(value) or is_a(value, "ArrayImpl")) and not member.in_code:
            held[member.path] = _digest(value)
    kept = {path: digest for path, (name, digest) in constants.items() if name not in variables}
    return Snapshot(held, kept, code.digest())


def _may_lose_something(member: Member) -> bool:
    """A library's own pickling is trusted, unless it is a simulator's."""
    value, kind = member.value, type(member.value)
    if isinstance(value, type | FunctionType | ModuleType):
        file = getattr(value, "__file__", None) if kind is ModuleType else source_of(value)
        return is_users(file)
    if member.in_code or is_display(value) or is_a(value, "ArrayImpl"):
        return False
    hooks = "__getstate__", "__reduce__"  # `object` has the first only from Python 3.11.
    plain = all(getattr(kind, name, None) is getattr(object, name, None) for name in hooks)
    return plain or hasattr(kind, "step") or is_users(source_of(kind))


def _digest(value: Any) -> bytes:
    if getattr(getattr(value, "dtype", None), "kind", "O") != "O":
        return hashlib.sha256(np.asarray(value).tobytes()).digest()
    entries = value if isinstance(value, Sequence) and not isinstance(value, SCALARS) else [value]
    return hashlib.sha256(repr([e for e in entries if isinstance(e, SCALARS)]).encode()).digest()


def require_unchanged(sent: Snapshot, received: Any) -> None:
    found = snapshot(received)
    lost = [path for path, digest in sent.held.items() if found.held.get(path) != digest]
    # A method with two names is entered by the first, and pickling a class may reorder them.
    lost = [p for p in lost if p in found.held or not p.endswith(("(closure)", "(defaults)"))]
    lost += [p for p, digest in sent.constants.items() if found.constants.get(p, digest) != digest]
    if lost:
        name = ".".join(part for part in lost[0].split(".") if not part.startswith("("))
        raise InputError(
            f"the simulator would reach the worker processes with another '{name}' than it has "
            "here; pass a function that makes it and sets it up, as env=."
        )
