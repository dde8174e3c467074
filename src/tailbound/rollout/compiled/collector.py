"""Episodes of a JAX environment, compiled and split over the devices."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, pairwise
from operator import attrgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from tailbound.core.arrays import Array, Int, NDArray
from tailbound.core.errors import InputError, users_code
from tailbound.core.signals import SignalInfo
from tailbound.envs.base import Environment, Rule
from tailbound.envs.python.signals import Seen, Tally
from tailbound.envs.spec import EnvSpec
from tailbound.rollout.actors import Actor, PolicyActor, RandomActor
from tailbound.rollout.collector import (
    Description,
    Episodes,
    Player,
    Split,
    Stream,
    TraceableCollector,
)
from tailbound.rollout.compiled.host_actor import HostActor
from tailbound.rollout.compiled.scan import Beginning, begin, rollout
from tailbound.rollout.compiled.sharding import (
    AXIS,
    BY_DEVICE,
    TRACING,
    WHOLE,
    Program,
    pmin,
    replicated,
    stream_key,
    trace_on,
)
from tailbound.rollout.faults import Faults, find_faults, raise_faults
from tailbound.rollout.history import History
from tailbound.rollout.trajectories import Outcomes, Pullback, Trajectories

# Limits on one device's chunk of episodes: larger ones fall out of a CPU's cache.
_CHUNK_EPISODES, _CHUNK_AGENTS = 512, 1024
_CHUNK_AGENT_STEPS = 500_000
_CHUNK_INPUTS = 4_000_000  # at one step
_GPU_FACTOR = 32
_HOST_AGENT_STEPS = 500_000  # that a controller written in Python plays by default

_outcomes = attrgetter("outcomes")


def _counters(which: Episodes, start: int) -> Array:
    return np.array([which.seed, which.stream, which.first + start], np.uint32)


@dataclass
class JaxCollector(TraceableCollector):
    env: Environment
    env_spec: EnvSpec
    signals: Mapping[str, SignalInfo]
    devices: Sequence[Any]
    programs: dict[Any, Any] = field(default_factory=dict, init=False)
    _ruled: dict[Rule, JaxCollector] = field(default_factory=dict, init=False)

    def _begin(self, key: Array, first: Array | int, size: int) -> Beginning:
        """This device's share of `size` episodes."""
        share = size // jax.lax.axis_size(AXIS)
        numbers = first + share * jax.lax.axis_index(AXIS) + jnp.arange(share)
        with users_code("the simulator"):
            return begin(self.env, key, numbers)

    def _rollout(self, actor: Actor, beginning: Beginning, **how: Any) -> Trajectories:
        with users_code("the simulator"):
            return rollout(self.env, self.env_spec, self.signals, actor, beginning, **how)

    def sample(
        self, actor: Actor, seed: Array, batch: Array, size: int, horizon: int, with_gradient: bool
    ) -> tuple[Trajectories, Pullback | None]:
        key = jax.random.fold_in(stream_key(seed, Stream.TRAIN), batch)
        padded = replace(self, env_spec=self.env_spec._replace(horizon=horizon))
        beginning = self._begin(key, 0, size)
        if not with_gradient:
            return padded._rollout(actor, beginning), None

        def results(perturbations: list[Array]) -> tuple[Any, Trajectories]:
            played = padded._rollout(actor, beginning, perturbations=perturbations)
            signals = {name: own.values for name, own in played.outcomes.signals.items()}
            return (played.outcomes.rewards, signals), played

        share = size // jax.lax.axis_size(AXIS)
        zeros = [
            jnp.zeros((horizon, len(team.agents), team.actions.draws, share), jnp.float32)
            for team in self.env_spec.teams
        ]
        _, pullback, played = jax.vjp(results, zeros, has_aux=True)
        return played, pullback

    def player(self, like: Actor, episodes: int) -> Player:
        chunk = self._chunk(episodes)
        if isinstance(like.code, Rule):  # It acts inside the simulator, which ignores the actions.
            if like.code not in self._ruled:
                self._ruled[like.code] = replace(self, env=like.code(self.env))
            ruled = self._ruled[like.code].player(RandomActor(), episodes)
            return lambda actor, which: ruled(RandomActor(), which)
        if like.code is not None:
            return self._on_host(like, chunk, _outcomes)
        if (key := (chunk, str(jax.tree.map(np.shape, like)))) not in self.programs:
            self.programs[key] = self._trace(chunk, like, _outcomes)
        return partial(self._play, self.programs[key], chunk)

    def _chunk(self, episodes: int) -> int:
        agents = len(self.env_spec.agents)
        most = min(_CHUNK_EPISODES, max(_CHUNK_AGENTS // agents // 16 * 16, 32))
        most = max(8, min(most, _CHUNK_AGENT_STEPS // (self.env_spec.horizon * agents)))
        inputs = sum(len(team.agents) * team.inputs for team in self.env_spec.teams)
        most = max(1, min(most, _CHUNK_INPUTS // inputs))
        most *= 1 if self.devices[0].platform == "cpu" else _GPU_FACTOR
        return math.ceil(min(episodes / len(self.devices), most)) * len(self.devices)

    def _on_host(self, actor: Actor, chunk: int, keep: Callable[[Trajectories], Any]) -> Any:
        alone, host = replace(self, devices=self.devices[:1]), HostActor(self.env_spec.teams, actor)
        program = partial(host.run, alone._trace(chunk, None, keep, host))
        return lambda actor, which: alone._play(program, chunk, None, which)

    def demonstrate(self, actor: Actor, episodes: Episodes) -> Sequence[Trajectories]:
        if isinstance(actor.code, Rule):
            raise InputError(
                "train.start_from: a Rule acts inside the simulator, with no actions to imitate."
            )
        player = self._on_host(actor, self._chunk(episodes.size), lambda played: played)
        return list(player(actor, episodes))

    def recorder(self, like: PolicyActor) -> Any:
        """A player of single episodes, with their decisions and all signals."""
        signals = {**self.env_spec.signals, **self.signals}
        alone = replace(self, signals=signals, devices=self.devices[:1])
        return partial(alone._play, alone._trace(1, like, lambda played: played, whole=True), 1)

    def _beginner(self, chunk: int) -> Program:
        """From a seed, a stream and a first number to a chunk's beginning, and its scenarios.

        Apart from it, the program that plays is the same for every set of scenarios, so JAX's
        cache compiles that only once.
        """

        def begun(counters: Array) -> tuple[Beginning, Array | None]:
            found = self._begin(stream_key(counters[0], counters[1]), counters[2], chunk)
            scenarios = jax.vmap(self.env.scenario, -1, axis_size=len(found.keys))(found.state)
            return jax.tree.map(lambda array: array[None], found), scenarios

        if chunk not in self.programs:
            counters = np.zeros(3, np.uint32)
            self.programs[chunk] = trace_on(self.devices, begun, counters, out_specs=BY_DEVICE)
        return self.programs[chunk]

    def _trace(
        self,
        chunk: int,
        like: Any,
        keep: Callable[[Trajectories], Any],
        host: HostActor | None = None,
        whole: bool = False,
    ) -> Callable[[Any, Array], tuple[Any, Faults]]:
        def play(actor: Actor, shares: Beginning) -> tuple[Any, Faults]:
            own = jax.tree.map(lambda array: array[0], shares)
            played = self._rollout(host or actor, own, replayable=True)
            return keep(played), pmin(find_faults(played, self.signals))

        out_specs = WHOLE if host or whole else (PartitionSpec(None, None, AXIS), WHOLE)
        specs = {"in_specs": (WHOLE, BY_DEVICE), "out_specs": out_specs}
        with TRACING:  # both at once, so that they compile while another thread traces
            beginner = self._beginner(chunk)
            program = trace_on(self.devices, play, like, beginner.lowered.out_info[0], **specs)
        begin_chunk, play_chunk = beginner.compiled, program.compiled
        return lambda actor, counters: play_chunk(actor, begin_chunk(counters)[0])

    def _play(self, program: Any, chunk: int, actor: Any, which: Episodes) -> Iterator[Outcomes]:
        actor = jax.device_put(actor, replicated(self.devices))
        starts = range(0, which.size, chunk)
        # The devices play the next chunk while the caller reads this one.
        started = chain((program(actor, _counters(which, start)) for start in starts), [None])
        for start, (results, _) in zip(starts, pairwise(started), strict=True):
            outcomes, faults = jax.device_get(results)
            raise_faults(faults, self.env_spec.agents, self.signals, which.during)
            yield jax.tree.map(lambda array, keep=which.size - start: array[..., :keep], outcomes)

    def affordable(self, actor: Actor, episodes: int) -> int:
        if actor.code is None or isinstance(actor.code, Rule):
            return episodes
        each = self.env_spec.horizon * len(self.env_spec.agents)
        return min(episodes, max(_HOST_AGENT_STEPS // each, 100))

    def at_random(self, which: Episodes, tally: Tally) -> Iterator[Outcomes]:
        widened = replace(self, signals={**self.env_spec.signals, **self.signals})
        for outcomes in widened.player(RandomActor(), which.size)(RandomActor(), which):
            for name, (values, reported, _) in outcomes.signals.items():
                if (seen := values[np.broadcast_to(reported, values.shape)]).size:
                    tally.add(name, Seen(values.shape[1], float(seen.min()), float(seen.max())))
            yield outcomes

    def begin(self, history: History, holdout: float) -> History:
        return history.model_copy(update={"names": list(self.env.scenario_names)})

    def scenarios(self, which: Episodes) -> Int[NDArray[Any], " episode"] | None:
        """The scenario of each episode, if the environment tells."""

        beginner = self._beginner(chunk := self._chunk(which.size))
        if beginner.lowered.out_info[1] is None:
            return None
        counters = (_counters(which, start) for start in range(0, which.size, chunk))
        return np.hstack([beginner.compiled(own)[1] for own in counters])[: which.size]

    @cached_property
    def _halves(self) -> list[JaxCollector]:
        return [replace(self, env=env) for env in self.env.split() or ()]

    @cached_property
    def _perturbed(self) -> JaxCollector | None:
        return replace(self, env=env) if (env := self.env.perturbed()) else None

    def split(self, judged: EnvSpec | None) -> Split | None:
        kept, held_out = (judged and self.signals and self._halves) or (self, None)
        if not (held_out or kept._perturbed):
            return None
        sets = self.env, held_out and held_out.env, judged
        ours, held, theirs = ((own and own.scenarios) or math.inf for own in sets)
        return Split(
            kept._perturbed or kept,
            held_out,
            held / ours if held_out else 0,
            math.sqrt(1 / ours + 1 / theirs) if judged else 0,
            self if kept._perturbed and self.signals else None,
        )

    def describe(self) -> Description:
        return Description(self.env_spec.scope or "a seed decides the episode", self.env.readings)
