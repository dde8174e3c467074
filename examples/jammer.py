"""Drive the game learner from your own system, against rewards that adapt to past play.

The learner is told the sizes and the budget. It meets the transitions only in the paths played.
"""

import sys
from pathlib import Path

import numpy as np

from tailbound.games import Learner, Ledger, load_game, score

EPISODES = int(sys.argv[1]) if len(sys.argv) > 1 else 5_000

game = load_game(Path(__file__).with_suffix(".toml"))  # stands in for the real system
transmitter, jammer = game.players
rng = np.random.default_rng(0)


def play(player, policy):
    """One episode, as the state and the action of each step."""
    state, path = 0, []
    for step, choices in enumerate(policy):
        action = rng.choice(3, p=choices[state])
        path.append((state, action))
        if step < len(player.transitions):
            state = rng.choice(3, p=player.transitions[step][state, action])
    return path


learner = Learner(transmitter.shape, jammer.shape, budget=2.5, episodes=EPISODES)
ledger = Ledger(game)
reward = game.reward
for _ in range(EPISODES):
    min_policy, max_policy = learner.policies()
    min_path, max_path = play(transmitter, min_policy), play(jammer, max_policy)
    learner.observe(
        min_path=min_path,
        max_path=max_path,
        reward=reward,
        min_utility=transmitter.utility,
        max_utility=jammer.utility,
    )
    ledger.record(min_policy, max_policy, reward)
    # An opponent who watches: traffic moves to the steps in which the transmitter just listened.
    busy = [1.0 if action == 0 else 0.8 for _, action in min_path]
    reward = [weight * table for weight, table in zip(busy, game.reward, strict=True)]

average = learner.average()
print(f"worst-case regret: {ledger.curves().worst_case_regret[-1] / EPISODES:.3f} an episode")
print(f"energy: {score(game, average.min_policy, average.max_policy).use[0]:.3f} of 2.5")
