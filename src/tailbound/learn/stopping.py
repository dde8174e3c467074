"""How long a run with no budget trains: for as long as doubling its steps pays.

Halfway to each budget that it could end with, the run looks at its last doubling. The second half
is always left for the schedules to run out. Only the windows decide, so a resumed run agrees.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tailbound.learn.learner import Learner
from tailbound.learn.plan import WINDOWS, Plan
from tailbound.learn.settings import Ending
from tailbound.learn.windows import Window, merge
from tailbound.risk.constraints import by_row

_HALVINGS = 3  # of the usual budget, at the most
_FEWEST_BATCHES = 200  # in a shortened run, so that its multipliers can settle
_FEWEST_AT_A_CEILING = 50  # where there are no multipliers
_FEWEST_WINDOWS = 8  # that a trend is fitted to
_LAG = 0.25  # of a risk behind its target, as a share of its deviation or of the limit's room
_SURE = 2  # standard errors
# What one doubling gains, as a share of `Trend.scale`. Falling noise alone gains some of it.
_LITTLE, _MUCH = 0.06, 0.1
_NOTHING = 0.002
_ROUNDING = 1e-6  # of a value, so that one that has never changed is at no ceiling


def most_windows(plan: Plan) -> float:
    """The least budget has `WINDOWS`, and each doubling adds a quarter as many."""
    doublings = _HALVINGS + math.log2(plan.usual.most / plan.usual.steps) if plan.usual else 0
    return min(WINDOWS * (1 + doublings / 4), plan.batches)


class Budget(NamedTuple):
    steps: int  # for training and choosing
    least: int  # that it may yet become
    ending: Ending | None = None  # None where the user gave it
    # From this step and this progress of the schedules, they run evenly to their end.
    turn: tuple[int, float] = (0, 0.0)

    def pace(self, steps: int, goal: int) -> tuple[float, float]:
        """The schedules' progress after `steps`, and that of one more step."""
        start, progress = self.turn
        rate = (1 - progress) / max(goal - start, 1)
        return progress + (steps - start) * rate, rate


class Trend(NamedTuple):
    """Of the Lagrangian at today's multipliers, so that trading risk for return gains nothing."""

    gain: float  # for each doubling of the steps
    error: float
    scale: float  # all that training has changed, or the return's size if that is less
    within: bool  # whether the risks lie near their targets or under
    headroom: float = np.inf  # from the usual value when this doubling began, up to the best ever

    @classmethod
    def of(cls, learner: Learner, windows: Sequence[Window]) -> Trend:
        recent = [own for own in windows if 2 * own.steps > windows[-1].steps]
        if len(recent) < _FEWEST_WINDOWS:
            return cls(0, np.inf, 0, False)
        now, rows = merge(recent[len(recent) // 2 :]), by_row(learner.constraints)
        length, total = now.info["episode length"], now.returns.sum()
        prices = now.multipliers * [length if row.limit.per_step else 1 for row in rows]
        whole = [w.returns.sum() - prices @ w.risks for w in windows]
        first, values = whole[0], whole[-len(recent) :]
        (gain, level), covariance = np.polyfit(
            np.log2([own.steps / now.steps for own in recent]), values, 1, cov=True
        )
        room = np.array([row.ceiling - row.span[0] for row in rows])
        return cls(
            gain,
            _SURE * covariance[0, 0] ** 0.5,
            min(max(level - first, abs(total - windows[0].returns.sum())), abs(total)),
            bool(np.all(now.risks <= now.targets + _LAG * np.minimum(now.stds, room))),
            max(whole) - np.median(values[: len(values) // 2]) + _ROUNDING * abs(level),
        )

    @property
    def settled(self) -> bool:
        """A run that has learned nothing yet, or is too noisy to tell, is not."""
        return self.within and abs(self.gain) + self.error < _LITTLE * self.scale

    @property
    def at_a_ceiling(self) -> bool:
        """As where a pole no longer falls. A rare dip would hide that from a fitted trend."""
        return self.within and self.headroom < _NOTHING * self.scale

    @property
    def improving(self) -> bool:
        return self.gain - self.error > _MUCH * self.scale > 0


def budget_after(learner: Learner, windows: Sequence[Window]) -> Budget:
    plan = learner.plan
    if plan.usual is None:
        return Budget(plan.steps, plan.steps)
    usual, most = plan.usual
    # The falling noise of continuous actions keeps moving the risks, which takes longer to follow.
    continuous = any(own.actions.options < own.actions.outputs for own in learner.env_spec.teams)
    fewest = _FEWEST_BATCHES * (1 + continuous) * plan.batch_steps
    least = fewest if learner.constraints else _FEWEST_AT_A_CEILING * plan.batch_steps
    rungs = [usual >> n for n in range(_HALVINGS, 0, -1) if usual >> n >= least]
    rungs += [usual << n for n in range((most // usual).bit_length())]
    budget = Budget(usual, rungs[0], "usual")
    for rung in rungs:
        halfway = plan.training_part(rung) // 2
        count = next((n for n, own in enumerate(windows, 1) if own.steps >= halfway), 0)
        if not count:
            return budget._replace(least=rung)
        trend, steps = Trend.of(learner, windows[:count]), windows[count - 1].steps
        turn = steps, budget.pace(steps, plan.training_part(budget.steps))[0]
        if rung < usual:
            if trend.at_a_ceiling or (trend.settled and rung >= fewest):
                return Budget(rung, rung, "early", turn)
        elif not trend.improving:
            break
        elif rung < most:
            budget = Budget(2 * rung, 2 * rung, "late", turn)
        else:
            budget = budget._replace(ending="improving")
    return budget._replace(least=budget.steps)
