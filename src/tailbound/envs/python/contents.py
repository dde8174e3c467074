"""Walk through what a user's object holds, and what its own code refers to."""

from __future__ import annotations

import dis
import functools
import inspect
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import Enum
from types import CellType, CodeType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from tailbound.envs.sources import is_users, source_of

SCALARS = (bool, int, float, str, bytes, type(None), np.generic)
_CODE = (type, FunctionType, ModuleType)
_STORES = ("STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF")
_MOST = 100_000  # members
_LONG = 64  # entries, past which a list that starts with a number is taken as one piece of data


class Member(NamedTuple):
    value: Any
    key: Any = None
    parent: Member | None = None

    @property
    def path(self) -> str:
        """The same in a copy, so a key that is an object is known only by its type."""
        key = self.key if isinstance(self.key, (*SCALARS, tuple, Enum)) else type(self.key).__name__
        return f"{self.parent.path}.{key!s}".lstrip(".") if self.parent else ""

    @property
    def in_code(self) -> bool:
        """Whether a class or a module holds it, and so all instances share it."""
        owner = self.parent and self.parent.value
        return isinstance(owner, _CODE) and not str(self.key).startswith("(")

    def put(self, value: Any) -> None:
        assert self.parent is not None
        owner = self.parent.value
        if isinstance(owner, dict | list):
            owner[self.key] = value
        elif isinstance(owner, FunctionType):
            owner.__globals__[self.key] = value
        elif not isinstance(owner, tuple):
            setattr(owner, self.key, value)


def members(
    root: Any, code: bool = True, enter: Callable[[Member], bool] | None = None
) -> Iterator[Member]:
    """Nearest first. With `code`, also the attributes of classes and the globals that they use."""
    waiting, entered = deque([Member(root)]), {}
    for _ in range(_MOST):
        if not waiting:
            return
        yield (member := waiting.popleft())
        value = member.value
        if isinstance(value, (*SCALARS, np.ndarray)) or id(value) in entered:
            continue
        if (code or not isinstance(value, _CODE)) and (enter is None or enter(member)):
            entered[id(value)] = value
            with suppress(Exception):  # A proxy may answer a look at it with anything.
                waiting.extend(Member(held, key, member) for key, held in _inside(member, code))


def is_data(value: Any) -> bool:
    long = isinstance(value, list | tuple | deque) and len(value) > _LONG
    return isinstance(value, (*SCALARS, np.ndarray)) or (long and isinstance(value[0], SCALARS))


def _inside(member: Member, code: bool) -> Iterable[tuple[Any, Any]]:
    match value := member.value:
        case dict():
            return list(value.items())
        case list() | tuple() | deque():
            return () if is_data(value) else enumerate(value)
        case MethodType():
            return ("__self__", value.__self__), ("__func__", value.__func__)
        case functools.partial():
            return ("func", value.func), ("args", value.args), ("keywords", value.keywords)
        case CellType():
            return [("cell_contents", held) for held in _filled(value)]
        case GeneratorType():
            return [("(locals)", inspect.getgeneratorlocals(value))]
        case FunctionType():
            return _of_function(value, member)
        case type():
            if not (is_users(source_of(value)) or hasattr(value, "step")):
                return ()
            return [*_public(vars(value)), *((f"({b.__name__})", b) for b in value.__bases__)]
        case ModuleType():
            return _public(vars(value)) if is_users(vars(value).get("__file__")) else ()
        case staticmethod() | classmethod():
            return [("__func__", value.__func__)]
    own = list(getattr(value, "__dict__", {}).items())
    own += [
        (n, getattr(value, n, None)) for n in getattr(type(value), "__slots__", ()) if n[:2] != "__"
    ]
    return [*own, ("(class)", type(value))] if code else own


def _filled(cell: CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


def _public(names: Any) -> list[tuple[str, Any]]:
    return [(k, v) for k, v in names.items() if k[:2] != "__" or isinstance(v, FunctionType)]


def _of_function(function: FunctionType, member: Member) -> list[tuple[str, Any]]:
    """A library's functions are followed only where they are a simulator's methods."""
    held = [("(closure)", function.__closure__), ("(defaults)", function.__defaults__)]
    is_method = member.parent is not None and isinstance(member.parent.value, type)
    if not (is_method or is_users(function.__code__.co_filename)):
        return held
    names = dict.fromkeys(name for code in nested(function.__code__) for name in code.co_names)
    return held + [
        (name, function.__globals__[name]) for name in names if name in function.__globals__
    ]


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def assigned(function: FunctionType) -> set[str]:
    """The attributes and globals that it sets."""
    steps = (step for code in nested(function.__code__) for step in dis.get_instructions(code))
    return {step.argval for step in steps if step.opname in _STORES}
