"""Batches of one agent each: Gymnasium's `VectorEnv`, EnvPool and Stable-Baselines3's `VecEnv`."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from tailbound.core.arrays import tree_map
from tailbound.core.errors import InputError
from tailbound.envs.adapters.base import layers
from tailbound.envs.batched.base import Batch, BatchStep, Seen, arrays
from tailbound.envs.batched.columns import Columns, Flags, from_rows, from_vector, replaced
from tailbound.envs.foreign import MASK, is_a, member_space, numbers

_AGENT = Batch.agents[0]
_MASK_METHOD = "action_masks"


class _OneAgent(Batch):
    @abstractmethod
    def _copies_have(self, name: str) -> bool: ...

    @abstractmethod
    def _from_copies(self, name: str) -> Any:
        """Each copy's attribute, or what its method returns."""

    def declared(self, name: str) -> Any:
        found = super().declared(name)
        return self._from_copies(name)[0] if found is None and self._copies_have(name) else found

    @cached_property
    def _masks(self) -> Any:
        if self._copies_have(_MASK_METHOD):
            return lambda: self._from_copies(_MASK_METHOD)
        return super().declared(_MASK_METHOD)

    def _seen(self, observations: Any, infos: Columns) -> Seen:
        if self._masks and MASK not in infos:
            infos = infos | from_vector({MASK: self._masks()}, self.size)
        seen = _with_sets_boxed(self.spaces(_AGENT)[0], observations)
        return Seen({_AGENT: arrays(seen)}, {_AGENT: infos})

    def _before_reset(self, shown: Seen, ended: Flags, finals: Any, infos: Columns) -> Seen:
        """With the last observations of the copies that ended."""
        observations = tree_map(np.copy, shown.observations[_AGENT])

        def put(copy: int, whole: Any, own: Any) -> None:
            whole[copy] = own if whole.dtype.hasobject else arrays(own)

        for copy in np.flatnonzero(ended).tolist():
            tree_map(partial(put, copy), observations, finals[copy])
        if MASK in shown.infos[_AGENT]:
            infos = {MASK: shown.infos[_AGENT][MASK]} | infos
        return Seen({_AGENT: observations}, {_AGENT: infos})


class GymnasiumBatch(_OneAgent):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        base = self._base = list(layers(env))[-1]
        self._of_envs = is_a(base, "SyncVectorEnv", "AsyncVectorEnv")
        # Vectors of one class share their metadata, so the attribute is the surer source.
        mode = getattr(base, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = getattr(mode, "value", mode) or ("SameStep" if self._of_envs else None)
        self.resets_in_step = self._mode in ("SameStep", None)
        self.can_restart = self._mode == "Disabled" or (self._of_envs and mode is not None)
        if self._of_envs:
            _keep_fractions(base)

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        return getattr(self.env, "single_observation_space", None), self.env.single_action_space

    def _copies_have(self, name: str) -> bool:
        # Asking a copy in another process for what it lacks would end that process.
        asks = self._of_envs and hasattr(self._base, "autoreset_mode")
        return asks and all(self._base.call("has_wrapper_attr", name))

    def _from_copies(self, name: str) -> Any:
        return self._base.call(name)

    def reset(self, seed: int) -> Seen:
        observations, info = self.env.reset(seed=seed)
        return self._seen(observations, self._columns(info))

    def _columns(self, info: Any) -> Columns:
        return from_vector(info, self.size) if isinstance(info, Mapping) else from_rows(info)

    def step(self, actions: dict[Any, Any]) -> BatchStep:
        observations, rewards, terminated, truncated, info = self.env.step(actions[_AGENT])
        terminated, truncated = (arrays(own).astype(bool) for own in (terminated, truncated))
        infos, ended = self._columns(info), terminated | truncated
        seen, moved_on = self._seen(observations, infos), None
        finals = infos.get("final_obs") or infos.get("final_observation")
        if ended.any() and (finals or "final_info" in infos):
            if not self.resets_in_step:
                raise InputError(
                    "the batch gives final_info, and its autoreset_mode is not SAME_STEP."
                )
            moved_on, last = seen, replaced(infos, ended, infos.get("final_info", {}))
            seen = Seen(seen.observations, {_AGENT: last})
            if finals:
                given = _by_copy(finals, self.size)
                seen = self._before_reset(moved_on, ended, given, last)
            observations, info = seen.observations[_AGENT], _plain(last)
        raw = observations, actions[_AGENT], info
        return BatchStep(seen, {_AGENT: arrays(rewards)}, terminated, truncated, raw, moved_on)

    def restart(self, now: Seen, copies: Flags, seed: int) -> Seen:
        observations, info = self.env.reset(seed=seed, options={"reset_mask": copies.copy()})
        return now.replaced(copies, self._seen(observations, self._columns(info)))

    def carry_on(self, last: BatchStep) -> Seen:
        if self._mode == "Disabled" and last.ended.any():
            observations, info = self.env.reset(options={"reset_mask": last.ended})
            return last.seen.replaced(last.ended, self._seen(observations, self._columns(info)))
        return super().carry_on(last)


def _with_sets_boxed(space: Any, seen: Any) -> Any:
    """A vector gives sets as a tuple over its copies, which would pass for a tuple of parts."""
    if member_space(space) is not None:
        return np.fromiter(seen, object, len(seen))
    if is_a(space, "Dict") and isinstance(seen, Mapping):
        return {key: _with_sets_boxed(space.spaces.get(key), own) for key, own in seen.items()}
    if is_a(space, "Tuple") and isinstance(seen, tuple):
        return tuple(map(_with_sets_boxed, space.spaces, seen))
    return seen


def _by_copy(columns: Any, size: int) -> Any:
    if not isinstance(columns, dict):
        return columns.values
    parts = {key: _by_copy(own, size) for key, own in columns.items()}
    return [{key: own[copy] for key, own in parts.items()} for copy in range(size)]


def _plain(columns: Columns) -> dict[Any, Any]:
    return {k: _plain(own) if isinstance(own, dict) else own.values for k, own in columns.items()}


def _keep_fractions(vector: Any) -> None:
    """Gymnasium gives an info the type of its first copy's, so beside a 0 a 0.9 would become 0."""
    add_info = type(vector)._add_info

    def widening(infos: dict[Any, Any], own: Mapping[Any, Any], copy: int) -> Any:
        for key, value in own.items():
            column = infos.get(key)
            if isinstance(column, np.ndarray) and column.dtype != float:
                new = numbers(value)
                if new is not None and not np.can_cast(new.dtype, column.dtype):
                    infos[key] = column.astype(np.promote_types(column.dtype, new.dtype))
        return add_info(vector, infos, own, copy)

    vector._add_info = widening


class EnvPoolBatch(GymnasiumBatch):
    """A pool takes its seed only when it is made, so each reset makes a new one."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._pool = next(layer for layer in layers(env) if is_a(layer, "EnvPoolMixin"))
        self.can_restart, self.resets_in_step = env is self._pool, False
        if self._pool.is_async or self._pool.config["max_num_players"] > 1:
            raise InputError(
                "an EnvPool must step all its copies together, with one player in each; "
                "leave out batch_size and max_num_players."
            )

    @property
    def horizon(self) -> Any:
        return self._pool.config["max_episode_steps"]

    def reset(self, seed: int) -> Seen:
        old, spec = self._pool, self._pool.spec
        seeds = {"seed": seed % (2**31 - self.size)}
        seeds |= {"env_seed": []} if "env_seed" in old.config else {}  # type: ignore[dict-item]
        self._pool = type(old)(type(spec)(spec.config._replace(**seeds)))
        for layer in list(layers(self.env)):
            if vars(layer).get("env") is old:
                layer.env = self._pool
        self.env = self._pool if self.env is old else self.env
        old.close()
        observations, info = self.env.reset()
        return self._seen(observations, self._columns(info))

    def restart(self, now: Seen, copies: Flags, seed: int) -> Seen:
        observations, _ = self.env.reset(np.flatnonzero(copies))
        rows = np.maximum(copies.cumsum() - 1, 0)  # It returns those copies alone.
        new = self._seen(tree_map(lambda own: own[rows], arrays(observations)), {})
        return now.replaced(copies, new)


class StableBaselinesBatch(_OneAgent):
    resets_in_step = True

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        return self.env.observation_space, self.env.action_space

    def _copies_have(self, name: str) -> bool:
        return hasattr(self.env, "has_attr") and self.env.has_attr(name)

    def _from_copies(self, name: str) -> Any:
        return (self.env.env_method if name == _MASK_METHOD else self.env.get_attr)(name)

    def _reset_infos(self) -> list[Any]:
        """A wrapper has such a list too, and leaves it empty."""
        vectors = [layer for layer in layers(self.env) if is_a(layer, "VecEnv")]
        return list(getattr(vectors[-1], "reset_infos", [{}] * self.size))

    def reset(self, seed: int) -> Seen:
        self.env.seed(seed)
        return self._seen(self.env.reset(), from_rows(self._reset_infos()))

    def step(self, actions: dict[Any, Any]) -> BatchStep:
        observations, rewards, ended, rows = self.env.step(actions[_AGENT])
        ended, infos = np.asarray(ended, bool), from_rows(rows)
        cut = ended & [bool(row.get("TimeLimit.truncated")) for row in rows]
        finals, moved_on = infos.pop("terminal_observation", None), None
        if ended.any():
            starts = replaced(infos, ended, from_rows(self._reset_infos()))
            moved_on = self._seen(observations, starts)
        if moved_on and finals:
            seen = self._before_reset(moved_on, ended, _by_copy(finals, self.size), infos)
        else:
            seen = self._seen(observations, infos)
        raw = seen.observations[_AGENT], actions[_AGENT], rows
        return BatchStep(seen, {_AGENT: arrays(rewards)}, ended & ~cut, cut, raw, moved_on)
