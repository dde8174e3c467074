"""The episodes of a long check that are too many to keep, for one row of a limit."""

from dataclasses import replace

import numpy as np

from tailbound.risk.bounds import Sums
from tailbound.risk.constraints import Constraint, Later
from tailbound.risk.samples import Samples


class Overflow:
    """The kept episodes settle each cost that a bound needs, and the others add to its sums."""

    def __init__(self, constraint: Constraint, kept: Samples) -> None:
        self._constraint, self._costs = constraint, constraint.costs(kept)
        self._later = Later(dict.fromkeys(self._costs, Sums()))

    def add(self, samples: Samples) -> None:
        constraint, (sums, episodes, violating, highest) = self._constraint, self._later
        averages = {name: constraint.average(samples, cost) for name, cost in self._costs.items()}
        seen = np.max(samples.values, (1, 2, 3), where=samples.known, initial=-np.inf)
        self._later = Later(
            {name: sums[name].plus(own.totals, own.weights) for name, own in averages.items()},
            episodes + samples.values.shape[-1],
            violating + int(constraint.violations(samples).any(0).sum()),
            np.maximum(highest, seen),
        )

    def added_to(self, constraint: Constraint) -> Constraint:
        return replace(constraint, later=self._later)
