"""Messages between two interpreters: JSON, and after it the bytes of its arrays.

A pickle would not do, since NumPy 1 cannot read those of NumPy 2. Both sides run the same files of
ours, so our classes and functions go by name.
"""

from __future__ import annotations

import json
import os
import pkgutil
from collections.abc import Mapping
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np

from tailbound.core.errors import InputError

_ON_BOTH_SIDES = ("tailbound", "builtins", "copyreg", "datetime")
_named = cache(pkgutil.resolve_name)


def dumps(message: Any) -> bytes:
    content = bytearray()

    def attached(data: bytes) -> list[int]:
        content.extend(data)
        return [len(content) - len(data), len(content)]

    def encode(value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if kind in (list, tuple):
            return [kind.__name__, *map(encode, value)]
        if kind is bytes:
            return ["bytes", *attached(value)]
        if isinstance(value, type | FunctionType) and _is_shared(value):
            return ["name", f"{value.__module__}:{value.__qualname__}"]
        if isinstance(value, Mapping):
            return ["dict", *map(encode, value.items())]
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if hasattr(kind, "__array__") and not (array := np.asarray(value)).dtype.hasobject:
            form = "scalar" if isinstance(value, np.generic) else "array"
            return [form, array.dtype.str, array.shape, *attached(array.tobytes())]
        if _is_shared(kind) and not callable(value):
            make, arguments, state = (*value.__reduce_ex__(2), None)[:3]
            return ["object", encode(make), encode(arguments), encode(state)]
        raise InputError(
            f"{value!r:.60} cannot pass between tailbound and env.python; use numbers, text, "
            "arrays, lists and dictionaries."
        )

    return json.dumps(encode(message)).encode() + b"\n" + content


def _is_shared(code: Any) -> bool:
    return code.__module__.partition(".")[0] in _ON_BOTH_SIDES


def loads(message: bytes) -> Any:
    header, _, content = message.partition(b"\n")

    def decode(item: Any) -> Any:
        match item:
            case ["list", *parts]:
                return list(map(decode, parts))
            case ["tuple", *parts]:
                return tuple(map(decode, parts))
            case ["dict", *parts]:
                return dict(map(decode, parts))
            case ["bytes", start, stop]:
                return content[start:stop]
            case ["name", name]:
                return _named(name)
            case ["array" | "scalar" as form, dtype, shape, start, stop]:
                array = np.frombuffer(bytearray(content[start:stop]), dtype).reshape(shape)
                return array if form == "array" else array[()]
            case ["object", make, arguments, state]:
                made = decode(make)(*decode(arguments))
                if state:
                    vars(made).update(decode(state))
                return made
        return item

    return decode(json.loads(header))
