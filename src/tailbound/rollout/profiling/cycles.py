"""In a worker: scenarios that a simulator takes in turn, whatever the seed."""

from __future__ import annotations

from collections.abc import Callable

from tailbound.envs.python.episode import Episode
from tailbound.rollout.profiling.survey import FIRST_SEED
from tailbound.rollout.profiling.testbed import LONG, Testbed, rounds
from tailbound.rollout.scenarios.detection import ScenarioKey
from tailbound.rollout.scenarios.probing import Trace, agree, digest, short_digest
from tailbound.rollout.scenarios.sampling import Cycle, Sampling

_GLIMPSE = 48  # steps
_TWO_YEARS = 750  # episodes, in which a cycle of days shows


def find_cycle(testbed: Testbed, patience: float) -> Cycle | None:
    """It looks at starts first, since they are cheap."""
    sampler, prober, name = testbed.sampler, testbed.prober, testbed.factory.config.scenario

    def start() -> int:
        episode = Episode(sampler.simulator, FIRST_SEED)
        if name:
            return sampler.identify(ScenarioKey(name=name), episode)
        return digest(prober.trace(episode, steps=0))

    def glimpse() -> int:
        return digest(prober.trace(Episode(sampler.simulator, FIRST_SEED), steps=_GLIMPSE))

    def whole() -> int:
        return digest(list(prober.rows(Episode(sampler.simulator, FIRST_SEED))))

    # Each look, with whether the simulator may then move on only by being played.
    looks = {start: [False], glimpse: [False], whole: [True]}
    if max(testbed.survey.lengths) <= _GLIMPSE:
        looks = {start: [False], whole: [False, True]}
    for look, ways in looks.items():
        for by_playing in ways:
            sampler.rebuild(0)
            if (keys := _period(look)) is None:
                break
            if look is not start:  # Its digests hold the signals, which other limits would change.
                keys = [short_digest(b"%d" % place) for place in range(len(keys))]
            if _explains_all(testbed, found := Cycle(tuple(keys), by_playing), patience):
                return found
    return None


def _period(look: Callable[[], int]) -> list[int] | None:
    """One round of what `look` gives, once it has come twice and a little more."""
    keys: list[int] = []
    borders: list[int] = []  # the failure function of Knuth, Morris and Pratt
    for done in rounds(_TWO_YEARS, LONG / 5, 2 * LONG):
        keys.append(look())
        border = borders[-1] if done else -1
        while border > 0 and keys[border] != keys[-1]:
            border = borders[border - 1]
        borders.append(border + (border < 0 or keys[border] == keys[-1]))
        period = len(keys) - borders[-1]
        if len(keys) >= 2 * period + (8 if period > 1 else 100):
            return keys[:period] if period > 1 else None
    return None


def _explains_all(testbed: Testbed, cycle: Cycle, patience: float) -> bool:
    """Whether a seed now decides the episode. A week's cycle may hide a season's drift."""

    def play(seed: int = FIRST_SEED) -> Trace:
        rows = list(testbed.prober.rows(testbed.sampler.start(Sampling(cycle=cycle), seed), seed))
        return rows[: len(testbed.survey.traces[0])]

    seeds, scale = [FIRST_SEED + done for done in range(4)], testbed.survey.traces
    first, again = [*map(play, seeds)], [*map(play, seeds[::-1])][::-1]
    if not agree(first, again, scale):
        return False
    later = testbed.wound_on(play, patience, len(cycle.keys))
    return agree(later, first[:1] * len(later), scale)
