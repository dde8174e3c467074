"""Signals and a rule for the other libraries' simulators that `features.py` times."""


def last_reading(env, observations, actions, infos):
    """A velocity, in each of Gymnasium's classic control tasks."""
    return {"reading": observations[..., -1]}


def centre_column(env, observations, actions, infos):
    return {"reading": float(3 in actions.values())}


def first_speed(env, observations, actions, infos):
    return {"reading": observations["agent_0"][0]}


def pump(observations):
    """Acrobot's torque, along with the motion of its second joint."""
    return {"agent_0": 2 * int(observations["agent_0"][5] > 0)}
