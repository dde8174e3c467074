"""The compiled path: rollout and update as one program, on every device."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.sharding import PartitionSpec

from tailbound.arrays import Array
from tailbound.envs.base import Environment
from tailbound.envs.layout import Layout
from tailbound.learn.episodes import NONE, Episodes, Faults, Outcomes, find_faults, raise_faults
from tailbound.learn.learner import Learner, State, Tally
from tailbound.learn.parts import AXIS, compile_on, everywhere
from tailbound.learn.rollout import rollout
from tailbound.learn.settings import Gains
from tailbound.policy.network import Network
from tailbound.risk.constraints import SignalInfo

_MOST_DEVICES = 4096
_CHUNK_EPISODES = 512  # on one device
_CHUNK_AGENT_STEPS = 4_000_000


class Purpose(IntEnum):
    """Each has its own stream of episodes. Check number k uses `CHECK + k`."""

    TRAIN = 0
    SELECT = 1
    CHECK = 2


class Stretch(NamedTuple):
    """What a run of batches measured."""

    batches: Array
    steps: Array
    sums: Tally
    actors: tuple[Network, ...]  # the sum of those that played
    shortest: Array  # the fewest steps for which any agent acted
    longest: Array
    faults: Faults
    healthy: Array  # whether the learner's numbers are all finite


class Simulator:
    """Plays episodes of a JAX environment."""

    def __init__(
        self,
        env: Environment,
        layout: Layout,
        signals: Mapping[str, SignalInfo],
        devices: Sequence[Any],
    ) -> None:
        self.env, self.layout, self.signals, self.devices = env, layout, signals, devices

    def play(
        self, actors: Sequence[Network], seed: Array, purpose: Array, batch: Array, count: int
    ) -> Episodes:
        """This device's share of a batch. Different counters give independent episodes."""
        stream = jnp.uint32(purpose) * _MOST_DEVICES + jnp.uint32(jax.lax.axis_index(AXIS))
        key = jax.random.wrap_key_data(jnp.stack([jnp.uint32(seed), stream]), impl="threefry2x32")
        key = jax.random.fold_in(key, batch)
        return rollout(
            self.env, self.layout, self.signals, actors, key, count // jax.lax.axis_size(AXIS)
        )

    def evaluator(self, actors: Sequence[Network], episodes: int) -> Callable[[], "Evaluator"]:
        """For about `episodes` at a time, in chunks that fit in memory."""
        each = self.layout.horizon * len(self.layout.agents)
        most = max(1, min(_CHUNK_EPISODES, _CHUNK_AGENT_STEPS // each))
        chunk = math.ceil(min(episodes / len(self.devices), most)) * len(self.devices)

        def evaluate(actors: Sequence[Network], counters: Array) -> tuple[Outcomes, Faults]:
            episodes = self.play(actors, counters[0], counters[1], counters[2], chunk)
            return episodes.outcomes, _earliest(find_faults(episodes, self.signals))

        out_specs = PartitionSpec(None, None, AXIS), PartitionSpec()
        build = compile_on(self.devices, evaluate, out_specs, tuple(actors), np.zeros(3, np.uint32))
        return lambda: Evaluator(self, build(), chunk)

    def trainer(self, learner: Learner, state: State) -> Any:
        gains = jax.tree.map(np.float32, learner.plan.gains)
        example = state, gains, np.uint32(0), np.zeros(2, np.float32), np.int32(0)
        return compile_on(
            self.devices[: learner.plan.devices],
            partial(self.advance, learner),
            PartitionSpec(),
            *example,
        )

    def advance(
        self, learner: Learner, state: State, gains: Gains, seed: Array, pace: Array, steps: Array
    ) -> tuple[State, Stretch]:
        """Train until `steps` are taken or a fault appears.

        `pace` holds the share of training still to come, and the share that one step takes.
        """

        def one_batch(carry: tuple[State, Stretch]) -> tuple[State, Stretch]:
            state, so_far = carry
            batch = learner.plan.batch
            episodes = self.play(state.actors, seed, Purpose.TRAIN, state.batches, batch)
            left = jnp.maximum(pace[0] - pace[1] * so_far.steps, 0)
            played = jax.tree.map(jnp.add, so_far.actors, state.actors)
            state, tally = learner.step(state, episodes, gains, left)
            lasted = episodes.outcomes.acting.sum(0, dtype=jnp.int32)
            faults, shortest, longest = _earliest(
                (find_faults(episodes, self.signals), lasted.min(), -lasted.max())
            )
            return state, Stretch(
                so_far.batches + 1,
                so_far.steps + jax.lax.psum(lasted.max(0).sum(dtype=jnp.int32), AXIS),
                jax.tree.map(jnp.add, so_far.sums, tally),
                played,
                jnp.minimum(so_far.shortest, shortest),
                jnp.maximum(so_far.longest, -longest),
                faults,
                jnp.isfinite(ravel_pytree((state.actors, state.optimiser.nu))[0]).all(),
            )

        def unfinished(carry: tuple[State, Stretch]) -> Array:
            sound = jnp.stack(jax.tree.leaves(carry[1].faults)).min() == NONE
            return sound & carry[1].healthy & (carry[1].steps < steps)

        none, zero = np.int32(NONE), np.int32(0)
        places = dict.fromkeys(self.signals, none)
        played = jax.tree.map(jnp.zeros_like, state.actors)
        faults = Faults(none, none, none, places, places)
        start = Stretch(zero, zero, learner.empty_tally(), played, none, zero, faults, True)
        return jax.lax.while_loop(unfinished, one_batch, (state, start))


class Evaluator(NamedTuple):
    simulator: Simulator
    program: Any
    chunk: int

    def outcomes(
        self, actors: Sequence[Network], seed: int, purpose: int, episodes: int, during: str
    ) -> Iterator[Outcomes]:
        """Exactly `episodes` finished episodes, a chunk at a time, on NumPy."""
        simulator = self.simulator
        actors = jax.device_put(tuple(actors), everywhere(simulator.devices))
        for batch, start in enumerate(range(0, episodes, self.chunk)):
            counters = np.array([seed, purpose, batch], np.uint32)
            outcomes, faults = jax.device_get(self.program(actors, counters))
            raise_faults(faults, simulator.layout.agents, simulator.signals, during)
            yield jax.tree.map(lambda array, keep=episodes - start: array[..., :keep], outcomes)


def _earliest(places: Any) -> Any:
    """The least of each whole number over all devices, in one exchange."""
    leaves, structure = jax.tree.flatten(places)
    return jax.tree.unflatten(structure, jax.lax.pmin(jnp.stack(leaves).astype(jnp.int32), AXIS))
