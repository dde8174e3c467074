"""Send a user's object to a worker as it is."""

from __future__ import annotations

import io
import pickle
from typing import Any

import cloudpickle

from tailbound.envs.foreign import is_a
from tailbound.envs.python.snapshots import is_display


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """mpe2, MuJoCo and others pickle only their constructor's arguments. We add the rest."""
        if not (is_a(value, "EzPickle") and "_ezpickle_args" in vars(value)):
            return super().reducer_override(value)
        state = {name: held for name, held in vars(value).items() if not is_display(held)}
        made = type(value), value._ezpickle_args, value._ezpickle_kwargs
        return _construct, made, state, None, None, _overlay


def _construct(kind: type, arguments: Any, keywords: Any) -> Any:
    return kind(*arguments, **keywords)


def _overlay(value: Any, state: dict[str, Any]) -> None:
    vars(value).update(state)


def dumps(value: Any) -> bytes:
    content = io.BytesIO()
    _Pickler(content).dump(value)
    return content.getvalue()


def copied(value: Any) -> Any:
    return pickle.loads(dumps(value))
