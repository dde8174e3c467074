"""VMAS's `navigation`, with a signal for whether an agent is touching another."""

import vmas


def make(num_envs=256, n_agents=4):
    # Collisions cost nothing here, so only the limit keeps the agents apart.
    return vmas.make_env(
        "navigation", num_envs, n_agents=n_agents, max_steps=100, agent_collision_penalty=0
    )


def contacts(env, observations, actions, infos):
    def touching(agent):
        gaps = [env.world.get_distance(agent, other) for other in env.agents if other is not agent]
        return sum(gap <= env.scenario.min_collision_distance for gap in gaps) > 0

    return {"contact": {agent.name: touching(agent) for agent in env.agents}}
