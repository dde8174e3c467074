"""The compiled path: rollout and update as one program, on every device."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tailbound.arrays import Array
from tailbound.envs.base import Environment
from tailbound.envs.layout import Layout
from tailbound.learn.episodes import NONE, Episodes, Faults, Outcomes, find_faults, raise_faults
from tailbound.learn.learner import Learner, State, Tally
from tailbound.learn.parts import AXIS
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
        self.env, self.layout, self.signals = env, layout, signals
        self.mesh = Mesh(np.array(devices), (AXIS,))

    def play(
        self, actors: Sequence[Network], seed: Array, purpose: Array, batch: Array, count: int
    ) -> Episodes:
        """This device's share of a batch. Different counters give independent episodes."""
        stream = jnp.uint32(purpose) * _MOST_DEVICES + jnp.uint32(jax.lax.axis_index(AXIS))
        key = jax.random.wrap_key_data(jnp.stack([jnp.uint32(seed), stream]), impl="threefry2x32")
        key = jax.random.fold_in(key, batch)
        return rollout(self.env, self.layout, self.signals, actors, key, count // self.mesh.size)

    def compile(self, function: Callable[..., Any], out_specs: Any, *example: Any) -> Any:
        """Trace here, and return a function that compiles. That part may run in another thread."""
        sharded = jax.shard_map(
            function, mesh=self.mesh, in_specs=PartitionSpec(), out_specs=out_specs, check_vma=False
        )
        # A GPU would otherwise round its products, and judge a policy that NumPy does not ship.
        with jax.default_matmul_precision("highest"):
            everywhere = NamedSharding(self.mesh, PartitionSpec())
            return jax.jit(sharded, in_shardings=everywhere).lower(*example).compile

    def evaluator(self, actors: Sequence[Network], episodes: int) -> Callable[[], "Evaluator"]:
        """For about `episodes` at a time, in chunks that fit in memory."""
        each = self.layout.horizon * len(self.layout.agents)
        most = max(1, min(_CHUNK_EPISODES, _CHUNK_AGENT_STEPS // each))
        chunk = math.ceil(min(episodes / self.mesh.size, most)) * self.mesh.size

        def evaluate(actors: Sequence[Network], counters: Array) -> tuple[Outcomes, Faults]:
            episodes = self.play(actors, *counters, count=chunk)
            return episodes.outcomes, _earliest(find_faults(episodes, self.signals))

        out_specs = PartitionSpec(None, None, AXIS), PartitionSpec()
        build = self.compile(evaluate, out_specs, tuple(actors), np.zeros(3, np.uint32))
        return lambda: Evaluator(self, build(), chunk)

    def trainer(self, learner: Learner, state: State) -> Any:
        gains = jax.tree.map(np.float32, learner.plan.gains)
        example = state, gains, np.uint32(0), np.zeros(2, np.float32), np.int32(0)
        return self.compile(lambda *given: self.advance(learner, *given), PartitionSpec(), *example)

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
            state, tally = learner.step(state, episodes, gains, left)
            lasted = episodes.outcomes.acting.sum(0, dtype=jnp.int32)
            faults, shortest, longest = _earliest(
                (find_faults(episodes, self.signals), lasted.min(), -lasted.max())
            )
            return state, Stretch(
                so_far.batches + 1,
                so_far.steps + jax.lax.psum(lasted.max(0).sum(dtype=jnp.int32), AXIS),
                jax.tree.map(jnp.add, so_far.sums, tally),
                jnp.minimum(so_far.shortest, shortest),
                jnp.maximum(so_far.longest, -longest),
                faults,
                jnp.isfinite(sum(leaf.sum() for leaf in jax.tree.leaves(state.actors))),
            )

        def unfinished(carry: tuple[State, Stretch]) -> Array:
            sound = jnp.stack(jax.tree.leaves(carry[1].faults)).min() == NONE
            return sound & carry[1].healthy & (carry[1].steps < steps)

        none, zero = np.int32(NONE), np.int32(0)
        places = dict.fromkeys(self.signals, none)
        sums = Tally(jnp.zeros_like(state.returns.mean), *[jnp.zeros_like(state.risk_variance)] * 5)
        start = Stretch(zero, zero, sums, none, zero, Faults(none, none, none, places, places), True)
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
        actors = jax.device_put(tuple(actors), NamedSharding(simulator.mesh, PartitionSpec()))
        for batch, start in enumerate(range(0, episodes, self.chunk)):
            counters = np.array([seed, purpose, batch], np.uint32)
            outcomes, faults = jax.device_get(self.program(actors, counters))
            raise_faults(faults, simulator.layout.agents, simulator.signals, during)
            yield jax.tree.map(lambda array, keep=episodes - start: array[..., :keep], outcomes)


def _earliest(places: Any) -> Any:
    """The least of each whole number over all devices, in one exchange."""
    leaves, structure = jax.tree.flatten(places)
    return structure.unflatten(jax.lax.pmin(jnp.stack(leaves).astype(jnp.int32), AXIS))
