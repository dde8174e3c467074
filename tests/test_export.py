"""The deployed policy is the judged one."""

import numpy as np
import onnxruntime
import pytest

import tailbound
from tailbound.arrays import Moments
from tailbound.envs import Box, Discrete, MultiDiscrete
from tailbound.policy.network import new_network
from tailbound.policy.observations import Part, TeamLayout

PARTS = (Part(("observation", "mode"), (), (range(1, 4),)), Part(("observation", "x"), (2, 3)))


@pytest.mark.parametrize("space", [Discrete(4, -1), MultiDiscrete([3, 2]), Box([-3, 0], [1, 11])])
def test_onnx_runtime_agrees(tmp_path, space):
    rng, masked = np.random.default_rng(0), not isinstance(space, Box)
    team = TeamLayout(("a/b", "c"), PARTS, space, ("action_mask",) if masked else None)
    network = new_network(rng, [team.inputs, 16, 16, space.outputs], 2)
    *hidden, last = network.layers
    network = network._replace(
        inputs=Moments(network.inputs.mean + 1, 4 * network.inputs.variance),
        layers=(*hidden, last._replace(weight=100 * last.weight)),
    )
    (tmp_path / "policy.safetensors").write_bytes(tailbound.Policy([team], [network]).to_bytes())

    seen = {"mode": rng.integers(1, 4, 500), "x": 3 * rng.standard_normal((500, 2, 3))}
    mask = (rng.random((500, space.outputs)) < 0.7) | (np.arange(space.outputs) % 3 == 0)
    noise = (rng.random if masked else rng.standard_normal)((500, space.draws), np.float32)
    inputs = {f"observation.{key}": np.float32(value) for key, value in seen.items()}
    inputs |= {"noise": noise} | ({"action_mask": mask} if masked else {})
    for agent, path in tailbound.export(tmp_path, tmp_path / "onnx").items():
        (deployed,) = onnxruntime.InferenceSession(path).run(None, inputs)
        observations = {agent: {"observation": seen, "action_mask": mask}}
        judged = tailbound.load_policy(tmp_path).act(observations, noise={agent: noise})[agent]
        assert path.parent == tmp_path / "onnx"
        assert len(np.unique(judged)) > 1
        np.testing.assert_allclose(deployed, judged, rtol=0, atol=1e-5)
