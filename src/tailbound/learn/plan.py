"""The batches and hyperparameters that the `[train]` table leads to on a given simulator."""

import math
from typing import Any, NamedTuple

from tailbound.core.arrays import divisor
from tailbound.envs.spec import EnvSpec
from tailbound.learn.settings import TrainSettings
from tailbound.rollout.trajectories import Segmenting

WINDOWS = 50  # in a run; each gives a row of metrics and a candidate policy
CANDIDATES = 3  # policies that are tried on the selection episodes

LONG = 200  # steps; whole episodes as long as this would give too few updates

_WARM_UP = 0.06  # the share of batches in which a given start is held, while the critic learns it
_REPEATS = 4  # of each scenario in a batch, where they are repeated
_START_STD = 0.1  # a given start is refined: wide noise would undo it
_GAE_LAMBDA = 0.92  # on segments
_FEWEST_FULL_BATCHES, _FEWEST_ROWS = 60, 32  # to which a batched simulator may shrink these
_SMALL = 128  # hidden units in all
_LARGEST_SEPARATE_TEAM = 4  # a larger one learns faster with shared weights


class Defaults(NamedTuple):
    """An algorithm's own. `benchmarks/particles.py` and `optima.py` show the effect of a change."""

    steps: int = 3_000_000  # on a small compiled task
    minibatches: int = 1
    batch_factor: float = 1  # times the usual size of a batch
    learning_rate: float = 5e-3
    entropy: float = 0.01
    most_epochs: int = 1
    action_std: float = 0.6  # about the first of continuous actions, in half-widths of the box
    gradient_steps: int = 3_000  # a shorter run reuses its samples to get as many
    minibatch_steps: int = 0  # if set, it decides the number of minibatches
    critic_learning_rate: float = 4e-3
    hidden: tuple[int, ...] | None = None  # in place of the table's default
    selection_share: float = 0.12  # of the steps, for choosing the policy
    segment_rows: int = 128
    segment_batches: int = 450  # in a run
    off_policy: bool = False  # whether it can learn from a batch that an earlier policy played
    boldness: float = 1  # the most that the rate is raised by, for a small network on fresh samples
    early_share: float = 1  # of an open budget that sizes the batch, so an early stop has updates
    narrowest_share: int = 0  # agents side by side on a device, where steps are the costly part


class Hyperparameters(NamedTuple):
    """A compiled program is given these as it runs, so changing one compiles nothing."""

    seed: Any
    learning_rate: float
    entropy: float
    action_std: float
    gae_horizon: float  # 1 / (1 - λ) for the actors' advantages, once the critic is trained
    critic_gae_horizon: float  # and for the critic's targets
    dual_step: float  # in the user's units; 0 for one that needs no units
    integral_gain: float = 0  # of the dual update
    critic_learning_rate: float = 4e-3
    proportional_gain: float = 1.6
    held_batches: float = 0
    tolerance: float = (
        0  # of a risk past its target at first, in standard deviations among episodes
    )
    clip: float = 0.2  # PPO's ε
    aims: tuple[Any, ...] = ()  # one for each form of limit


class Usual(NamedTuple):
    """The budget of a run that was given none, and the most that it may grow to."""

    steps: int
    most: int


class Plan(NamedTuple):
    asked: TrainSettings
    settings: TrainSettings  # with every choice made
    steps: int  # with `minutes`, an estimate
    length: int  # of a usual episode
    batch: int  # in episodes, or in columns of segments
    segments: Segmenting | None  # None for whole episodes
    epochs: int
    minibatches: int
    most_devices: int
    devices: int  # that share a batch
    selection_share: float
    hyper: Hyperparameters
    paired: bool  # whether scenarios are worth playing more than once
    usual: Usual | None = None

    @property
    def batch_steps(self) -> int:
        return self.batch * (self.segments.rows if self.segments else self.length)

    @property
    def batches(self) -> float:
        """In the run."""
        return self.steps / self.batch_steps

    def training_part(self, steps: int) -> int:
        """Of a budget. The rest goes on choosing the policy."""
        return int(steps * (1 - self.selection_share))

    def with_steps(self, steps: int, least: int = 0) -> Plan:
        """The batch stays, so that nothing is compiled again.

        The multipliers are made quick enough to settle in the `least` that the run may take.
        """
        batches = steps / self.batch_steps
        gain = 1.6 / math.sqrt((least or steps) / self.batch_steps)
        if _patient(self.segments):
            gain = max(0.5 / math.sqrt(batches), 10 / batches)
        held = max(2, _WARM_UP * batches)
        hyper = self.hyper._replace(integral_gain=min(0.3, gain), held_batches=held)
        return self._replace(steps=steps, hyper=hyper)

    @property
    def selection_episodes(self) -> int:
        """For each candidate."""
        return max(1, int(self.steps // self.length * self.selection_share / CANDIDATES))

    @property
    def repeats(self) -> int:
        """How often a batch plays each of its scenarios."""
        return math.gcd(self.batch // self.devices, _REPEATS) if self.paired else 1

    def rows(self, env_spec: EnvSpec) -> int:
        """The most steps in one column of a batch."""
        return self.segments.rows if self.segments else env_spec.horizon


def _patient(segments: Segmenting | None) -> bool:
    """A skill that takes long to learn must not be priced before it is there."""
    return segments is not None and segments.horizon >= LONG


def discount_horizon(horizon: int) -> float:
    """`1 / (1 - γ)` for a critic that bootstraps, where no delayed effects are seen."""
    return max(100, 3 * math.sqrt(horizon)) if horizon > 100 else math.inf


def make_plan(
    settings: TrainSettings,
    defaults: Defaults,
    env_spec: EnvSpec,
    most_devices: int,
    steps: int,
    segment_workers: int = 0,
    paired: bool = False,
    usual: Usual | None = None,
) -> Plan:
    """With `segment_workers`, batches are segments of running episodes."""
    length, agents = env_spec.length, len(env_spec.agents)
    episodes, minibatches = max(steps // length, 1), settings.minibatches or defaults.minibatches
    if segment_workers:
        segments = _segmenting(settings, defaults, env_spec, steps, segment_workers)
        batch, devices, batch_steps = segments.columns, 1, segments.rows * segments.columns
        batches = steps / batch_steps
    else:
        sized_for = max(int(episodes * defaults.early_share), 1) if usual else episodes
        batch, devices = _whole_episodes(settings, defaults, env_spec, sized_for, most_devices)
        segments, batch_steps, batches = None, batch * length, episodes / batch
    if defaults.minibatch_steps and not settings.minibatches:
        minibatches = max(1, batch_steps // defaults.minibatch_steps)
    if segments and settings.memory:  # which needs whole columns
        minibatches = divisor(batch, minibatches)
    reuse = min(defaults.most_epochs, math.ceil(defaults.gradient_steps / batches / minibatches))
    epochs = settings.epochs or reuse
    # Agents that meet as a set are interchangeable, and more of them may come.
    small_teams = all(
        len(team.agents) <= (1 if team.sets else _LARGEST_SEPARATE_TEAM) for team in env_spec.teams
    )
    if settings.start_from:
        defaults = defaults._replace(action_std=_START_STD)
    hidden = ("hidden" not in settings.model_fields_set and defaults.hidden) or settings.hidden
    rate = defaults.learning_rate
    if not (settings.start_from or settings.memory or any(team.sets for team in env_spec.teams)):
        rate *= max(1, defaults.boldness / math.sqrt(epochs * max(sum(hidden) / _SMALL, 1)))
    rate = settings.learning_rate or float(f"{rate:.2g}")
    entropy = defaults.entropy if settings.entropy is None else settings.entropy
    chosen = {
        "weights": settings.weights or ("separate" if small_teams else "shared"),
        "batch_episodes": None if segments or settings.batch_steps else batch,
        "batch_steps": settings.batch_steps or (segments and batch_steps),
        "hidden": hidden,
        "epochs": epochs,
        "minibatches": minibatches,
        "learning_rate": rate,
        "entropy": entropy,
    }
    gae_horizon = 1.25 * math.sqrt(length)
    # One critic learns many agents' values less well, so their advantages lean on it less.
    looking_ahead = min(max(agents - _LARGEST_SEPARATE_TEAM, 1) / 8, 1)
    gae_horizons = max(gae_horizon, length * looking_ahead), max(gae_horizon, length / 3)
    if paired:  # With the scenario's luck taken out, long sums are no longer noisy.
        gae_horizons = max(gae_horizons[0], 0.8 * length), max(gae_horizons[1], 0.8 * length)
    if settings.gae_lambda is not None or segments:
        gae_lambda = _GAE_LAMBDA if settings.gae_lambda is None else settings.gae_lambda
        gae_horizons = (1 / max(1 - gae_lambda, 1e-9),) * 2
    hyper = Hyperparameters(
        settings.seed,
        rate,
        entropy,
        defaults.action_std,
        *gae_horizons,
        tolerance=3.0 * (_patient(segments) and not defaults.off_policy),
        proportional_gain=0.5 if segments else 1.6,
        dual_step=settings.dual_step or 0.0,
        critic_learning_rate=defaults.critic_learning_rate,
    )
    return Plan(
        settings,
        settings.model_copy(update=chosen),
        steps,
        length,
        batch,
        segments,
        epochs,
        minibatches,
        most_devices,
        devices,
        defaults.selection_share,
        hyper,
        paired and not segments,
        usual,
    ).with_steps(steps)


def _whole_episodes(
    settings: TrainSettings, defaults: Defaults, env_spec: EnvSpec, episodes: int, devices: int
) -> tuple[int, int]:
    """Episodes in a batch, and devices. A longer run gets more and larger batches."""
    length = env_spec.length
    minibatches = 1 if defaults.minibatch_steps else settings.minibatches or defaults.minibatches
    usual = min(math.sqrt(episodes) / 2, max(32, 6400 / length), 512) * defaults.batch_factor
    if any(team.sets for team in env_spec.teams):  # A deeper network needs more updates.
        usual /= 2
    wanted = settings.batch_episodes or math.ceil((settings.batch_steps or 0) / length)
    if not wanted:
        wanted = 2 ** round(math.log2(max(usual, 1 if defaults.off_policy else 8)))
        wanted = _filling(wanted, episodes // _FEWEST_FULL_BATCHES, env_spec.copies, devices)
    # A device's share must be worth the exchange that follows it.
    least = max(minibatches, min(16, 800 // (length * len(env_spec.agents))))
    least = max(least, math.ceil(defaults.narrowest_share / len(env_spec.agents)))
    devices = min(devices, max(1, wanted // least))
    return math.ceil(wanted / (devices * minibatches)) * devices * minibatches, devices


def _filling(wanted: int, room: int, copies: int, workers: int) -> int:
    """A batched simulator plays all its copies in the time of one, so they are used if they fit."""
    if copies == 1:
        return wanted
    full, room = math.ceil(wanted / (copies * workers)) * copies * workers, max(room, wanted)
    return full if full <= room else room // copies * copies or room


def _segmenting(
    settings: TrainSettings, defaults: Defaults, env_spec: EnvSpec, steps: int, workers: int
) -> Segmenting:
    horizon = env_spec.full_length
    # Each batch reads its episodes' signals from their start, so long ones need long segments.
    rows = max(defaults.segment_rows, horizon // 256)
    usual = 2 ** round(math.log2(min(max(steps / defaults.segment_batches / rows, 4), 64)))
    wanted = settings.batch_steps or rows * workers * math.ceil(usual / workers)
    columns = max(round(wanted / rows), 2)
    if env_spec.copies > 1:
        rows = min(rows, max(_FEWEST_ROWS, horizon // 256))
        room = (settings.batch_steps or steps // _FEWEST_FULL_BATCHES) // rows
        columns = _filling(columns, room, env_spec.copies, workers)
        wanted = settings.batch_steps or max(wanted // columns, rows) * columns
    return Segmenting(wanted // columns, columns, horizon)
