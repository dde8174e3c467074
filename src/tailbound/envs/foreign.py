"""Other libraries' spaces, known by their class names, since each library has its own classes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from tailbound.core.arrays import tree_map
from tailbound.core.errors import InputError
from tailbound.policy.parts import Padded, Part, SetPart, at
from tailbound.policy.spaces import Box, Composite, Discrete, MultiDiscrete, Path, Space

MASK = "action_mask"
_MOST_OPTIONS = 100_000
_ABSURD = 1e9  # an end of a Box this far out stands for "no bound"
_UNSIZED = ("Text", "OneOf")
_MEMBER_SPACES = ("feature_space", "node_space", "child_space")  # of a Sequence, Graph or Repeated


def is_a(thing: Any, *names: str) -> bool:
    return any(kind.__name__ in names for kind in type(thing).__mro__)


def _options(space: Any) -> tuple[Any, Any] | None:
    """For a space of categories, each entry's count and first value."""
    if is_a(space, "Discrete"):
        counts = space.n
    elif is_a(space, "MultiDiscrete"):
        counts = space.nvec if hasattr(space, "nvec") else space.num_categories
    else:
        return None
    return np.asarray(counts), np.broadcast_to(getattr(space, "start", 0), np.shape(counts))


def action_space(
    agent: str, space: Any, bounds: tuple[float, float] | None, path: Path = ()
) -> Space:
    """`bounds` narrow the entries of a Box that have no real ones."""
    whose = f"the actions of {agent}{at(path)}"
    if is_a(space, "Tuple", "Dict"):
        keyed = isinstance(space.spaces, Mapping)
        inner = space.spaces if keyed else dict(enumerate(space.spaces))
        if not inner or not all(isinstance(key, str | int) for key in inner):
            raise InputError(f"{whose} need one part or more, with names or numbers as keys.")
        parts = [action_space(agent, part, bounds, (*path, key)) for key, part in inner.items()]
        return Composite(parts, list(inner) if keyed else None)
    options, dtype = _options(space), getattr(space, "dtype", None)
    typed: dict[str, Any] = {"dtype": dtype.name} if isinstance(dtype, np.dtype) else {}
    if is_a(space, "MultiBinary"):
        options = np.full(space.shape, 2), 0
    elif is_a(space, "Box"):
        low, high = _ends(whose, space, bounds)
        if np.dtype(space.dtype).kind not in "biu":
            return Box(low, high, **typed)
        options = np.floor(high) - np.ceil(low) + 1, np.ceil(low)
    if options is None:
        raise InputError(
            f"{whose} are a {type(space).__name__}; "
            "use Discrete, MultiDiscrete, MultiBinary, Box, or a Tuple or Dict of them."
        )
    counts, start = options
    if counts.sum() > _MOST_OPTIONS:
        raise InputError(f"{whose} have over {_MOST_OPTIONS:,} options.")
    if counts.ndim:
        return MultiDiscrete(counts, start, **typed)
    return Discrete(int(counts), int(start), **typed)


def _ends(whose: str, box: Any, bounds: tuple[float, float] | None) -> tuple[Any, Any]:
    low, high = (np.broadcast_to(end, box.shape).astype(float) for end in (box.low, box.high))
    if not (wide := np.maximum(-low, high) >= _ABSURD).any():
        return low, high
    span = f"from {low[wide].min():.3g} to {high[wide].max():.3g}"
    if bounds is None:
        raise InputError(
            f"{whose} reach {span}, which is too wide to explore; "
            "write the range that matters as env.action_bounds = [low, high]."
        )
    low = np.where(wide, np.maximum(low, bounds[0]), low)
    high = np.where(wide, np.minimum(high, bounds[1]), high)
    if (low > high).any():
        raise InputError(f"env.action_bounds lies outside {whose}, which reach {span}.")
    return low, high


def caster(space: Any) -> Callable[[Any], Any] | None:
    """What gives an action the space's own dtype. None where ours will do.

    No float is ever narrowed, which could move a controller's value across a threshold.
    """
    if is_a(space, "Tuple", "Dict"):
        keyed = isinstance(space.spaces, Mapping)
        casts = {
            k: caster(s) for k, s in (space.spaces.items() if keyed else enumerate(space.spaces))
        }

        def cast_parts(action: Any) -> Any:
            parts = {k: cast(action[k]) if cast else action[k] for k, cast in casts.items()}
            return parts if keyed else tuple(parts.values())

        return cast_parts if any(casts.values()) else None
    dtype = getattr(space, "dtype", None)
    if (
        not isinstance(dtype, np.dtype)
        or not space.shape
        or (dtype.kind == "f" and dtype.itemsize < 8)
    ):
        return None
    return lambda action: np.asarray(action, dtype)


def observation_parts(
    agent: str, seen: Any, space: Any, path: Path = ()
) -> Iterator[Part | SetPart]:
    """The shapes come from an observation. The space says what is a category, and what a set."""
    if (member := member_space(space)) is not None:  # The first set may well be empty.
        stacked = getattr(space, "stack", is_a(space, "Graph"))
        yield _set_part(agent, member.sample(), member, path, stacked)
        return
    if isinstance(seen, Padded):
        first = tree_map(lambda own: np.zeros(np.shape(own)[1:]), seen.members)
        yield _set_part(agent, first, None, path, stacked=True)
        return
    if sign := _sign_of_varying_size(seen, space):
        raise InputError(
            f"the observation of {agent}{at(path)} {sign}, so its size can vary; "
            "pad it to a fixed size, or declare it as a Sequence."
        )
    inner = getattr(space, "spaces", None)
    if isinstance(seen, Mapping):
        for key in sorted(seen, key=str):
            if path or key != MASK:
                own = inner.get(key) if isinstance(inner, Mapping) else None
                yield from observation_parts(agent, seen[key], own, (*path, key))
    elif is_a(space, "Tuple") or (space is None and isinstance(seen, tuple)):
        for index, part in enumerate(seen):
            yield from observation_parts(agent, part, inner and inner[index], (*path, index))
    elif (values := numbers(seen)) is None:
        raise InputError(f"{agent} observes a {type(seen).__name__} that is no array of numbers.")
    elif (options := _options(space)) and options[0].size == values.size:
        entries = zip(options[0].ravel().tolist(), options[1].ravel().tolist(), strict=True)
        yield Part(path, values.shape, tuple(range(start, start + n) for n, start in entries))
    elif values.size:
        yield Part(path, values.shape)


def member_space(space: Any) -> Any:
    """That of the members of a set, or None for any other space."""
    if not is_a(space, "Sequence", "Graph", "Repeated"):
        return None
    return next((getattr(space, name) for name in _MEMBER_SPACES if hasattr(space, name)), None)


def _set_part(agent: str, member: Any, space: Any, path: Path, stacked: bool) -> SetPart:
    parts = list(observation_parts(agent, member, space, (*path, "member")))
    plain = [p._replace(path=p.path[len(path) + 1 :]) for p in parts if isinstance(p, Part)]
    if not plain or len(plain) < len(parts):
        raise InputError(
            f"the members of the set that {agent} observes{at(path)} must be of a fixed size, "
            "with no sets inside them."
        )
    return SetPart(path, tuple(plain), stacked)


def _sign_of_varying_size(seen: Any, space: Any) -> str | None:
    """A network's inputs are fixed by the first observation, and would miss what comes later."""
    if is_a(space, *_UNSIZED):
        return f"is a {type(space).__name__}"
    inner = getattr(space, "spaces", None)
    if isinstance(seen, Mapping) and isinstance(inner, Mapping):
        lacking = [repr(key) for key in inner if key not in seen]
        return f"lacks {', '.join(lacking)}, which its space declares" if lacking else None
    if is_a(space, "Tuple") and isinstance(seen, list | tuple):
        differs = len(seen) != len(space.spaces)
        return f"has length {len(seen)} in a Tuple of {len(space.spaces)}" if differs else None
    shape = (len(seen),) if isinstance(seen, Mapping) else getattr(numbers(seen), "shape", ())
    return "is empty" if 0 in shape and 0 not in (getattr(space, "shape", None) or ()) else None


def numbers(value: Any) -> Any:
    """The value as an array, or None if it is anything but numbers."""
    if hasattr(value, "detach"):  # PyTorch's tensor, which may be on a GPU or hold a gradient
        value = value.detach().cpu().numpy()
    try:
        array = value if hasattr(value, "dtype") else np.asarray(value)
    except ValueError:
        return None
    return array if getattr(array.dtype, "kind", "O") in "biuf" else None
