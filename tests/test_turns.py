"""Games in which the agents take turns."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import AECEnv

import tailbound


class Pump(AECEnv):
    """Two farms take four turns each. Pumping uses a litre, and pays the other farm its price."""

    metadata, possible_agents = {}, ["east", "west"]
    ranges = {"litres": (0, 1)}

    def observation_space(self, agent):
        return Box(0, 1, (1,))

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.rng, self.agents, self.turn = np.random.default_rng(seed), ["east", "west"], 0
        self.terminations, self.truncations = ({"east": False, "west": False} for _ in range(2))
        self.infos, self.agent_selection = {"east": {}, "west": {}}, "east"
        self.price = self.rng.random()

    def observe(self, agent):
        return np.float32([self.price])

    def step(self, action):
        mover, self.turn = self.agent_selection, self.turn + 1
        self.agent_selection = self.agents[self.turn % 2]
        self.infos[mover]["litres"] = float(action)  # It stays there during the other's turn.
        self.rewards = dict.fromkeys(self.agents, action * self.price)
        self.terminations, self.price = (
            dict.fromkeys(self.agents, self.turn == 8),
            self.rng.random(),
        )


class RllibPump:
    """The same game, in which only the agent whose turn it is gets an observation."""

    possible_agents, ranges = Pump.possible_agents, Pump.ranges
    action_space = Dict(dict.fromkeys(possible_agents, Discrete(2)))

    def reset(self, seed=None):
        self.game = Pump()
        self.game.reset(seed)
        return {"east": self.game.observe("east")}, {}

    def step(self, actions):
        game, ((mover, action),) = self.game, actions.items()
        game.step(action)
        seen = {game.agent_selection: game.observe(game.agent_selection)}
        return seen, game.rewards, {"__all__": game.turn == 8}, {}, {mover: game.infos[mover]}


LITRES = {"signal": "litres", "kind": "mean", "over": "sum", "per": "episode_sum", "at_most": 4}


def pump(observations):
    ((agent, _),) = observations.items()
    return {agent: 1}


@pytest.mark.parametrize("game", [Pump, RllibPump])
def test_only_the_mover_is_asked_and_each_turn_counts_once(game):
    report = tailbound.check({"limits": [LITRES]}, controller=pump, env=game, episodes=300)
    assert report.limits[0].estimate == 8
    assert report.returns["east"] == pytest.approx(4, abs=0.15)


def test_training_reaches_the_optimum(tmp_path):
    report = tailbound.train({"limits": [LITRES], "train": {"steps": 6e4}}, tmp_path, env=Pump)
    assert report.verdict == "met"
    assert report.returns["west"] > 0.9 * 8 * 0.375


def test_tic_tac_toe_at_random_gives_the_first_player_its_known_edge():
    """The first wins 58.5% of random games, and the second 28.8%. An illegal move would lose."""

    def legal(observations, rng):
        return {
            a: rng.choice(np.flatnonzero(own["action_mask"])) for a, own in observations.items()
        }

    spec = {"env": {"name": "pettingzoo.classic.tictactoe.tictactoe:env"}}
    report = tailbound.check(spec, controller=legal, episodes=1500)
    assert report.returns["player_1"] == pytest.approx(0.297, abs=0.06)
    assert report.returns["player_2"] == -report.returns["player_1"]
