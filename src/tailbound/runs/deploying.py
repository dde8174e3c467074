"""A run's policy for use outside the simulator."""

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tailbound.core.errors import InputError
from tailbound.envs.loading import BUILT_IN
from tailbound.policy.export import policy_model, write_models
from tailbound.policy.stored import load_policy
from tailbound.runs.folder import SPEC
from tailbound.runs.spec import load_spec

if TYPE_CHECKING:
    from tailbound.envs.feeder.deployment import Controller


def export(
    run: str | os.PathLike[str], onnx: str | os.PathLike[str], *, setpoints: bool = False
) -> dict[str, Path]:
    """Write one ONNX file for each agent into the folder `onnx`, and return their paths.

    With `setpoints`, a feeder's files take meter readings and give kW and kvar.
    """
    policy = load_policy(run)
    model = load_controller(run).model if setpoints else partial(policy_model, policy)
    return write_models(policy, {agent: model(agent) for agent in policy.agents}, Path(onnx))


def load_controller(run: str | os.PathLike[str]) -> Controller:
    """A feeder run's policy, as it was checked, from meter readings to kW and kvar."""
    policy, spec = load_policy(run), load_spec(Path(run) / SPEC)
    if spec.env.name not in ("feeder", BUILT_IN["feeder"]):
        raise InputError(f'only a run with env.name = "feeder" has setpoints, and {run} is none.')
    from tailbound.envs.feeder.deployment import Controller

    return Controller(policy, **(spec.env.options | spec.check.options))
