"""How well the game learner does on random games.

python benchmarks/games_learning.py defaults   # 20 random games, 100,000 episodes each
python benchmarks/games_learning.py theory     # the theory's constants, as runs grow longer
python benchmarks/games_learning.py adaptive   # the same against an opponent who watches
"""

import argparse

import numpy as np

from tailbound.games import Learner, Ledger, learn, random_game
from tailbound.games.equilibrium import equilibrium

LENGTHS = (1_000, 10_000, 100_000)
THEORY = {"constants": "theory", "margin": 0}


def defaults():
    seeds = range(2_000, 2_020)
    results = [learn(random_game(seed), LENGTHS[-1], seed=seed) for seed in seeds]
    gaps = [result.exploitability for result in results]
    spare = [result.budget[0] - result.use[0] for result in results]
    print(f"Within budget: {sum(result.verdict == 'met' for result in results)} of {len(results)}")
    print(f"Budget left: least {min(spare):.4f}, median {np.median(spare):.4f}")
    print(f"Exploitability: median {np.median(gaps):.4f}, worst {max(gaps):.4f}")


def against_adaptive_opponent(game, episodes, seed=0):
    """Each reward is the table of zeros and ones on which the last policies lose most to z*."""
    learner, ledger = Learner.for_game(game, episodes, **THEORY, reward_range=(0, 1)), Ledger(game)
    rng, (best, _) = np.random.default_rng(seed), equilibrium(game)
    reward = game.reward
    for _ in range(episodes):
        policies = learner.policies()
        told = {}
        for side, player, policy in zip(("min", "max"), game.players, policies, strict=True):
            told[f"{side}_path"] = walk(player, policy, rng)
            told[f"{side}_utility"] = [1.0 * (rng.random(u.shape) < u) for u in player.utility]
        learner.observe(reward=reward, **told)
        visits = game.occupancies(policies)
        ledger.add(1, visits, reward)
        reward = [
            1.0 * (np.multiply.outer(ours, their_best) > np.multiply.outer(our_best, theirs))
            for ours, theirs, our_best, their_best in zip(*visits, *best, strict=True)
        ]
    return ledger.curves()


def walk(player, policy, rng):
    def draw(chances):
        return (chances / rng.standard_exponential(len(chances))).argmax()

    path = [(0, draw(policy[0][0]))]
    for moves, choice in zip(player.transitions, policy[1:], strict=True):
        state = draw(moves[path[-1]])
        path.append((state, draw(choice[state])))
    return np.array(path)


def against_fixed_reward(game, episodes):
    return learn(game, episodes, **THEORY).curves


def table(play, games):
    print("| Game | Worst-case regret for each episode | Overspending for each episode |")
    print("|---|---|---|")
    for seed in range(1_000, 1_000 + games):
        game = random_game(seed)
        runs = {episodes: play(game, episodes) for episodes in LENGTHS}
        regret = (curves.worst_case_regret[-1] / count for count, curves in runs.items())
        over = (max(0, curves.violation[-1][0]) / count for count, curves in runs.items())
        cells = (" / ".join(f"{value:.3f}" for value in row) for row in (regret, over))
        print(f"| {seed} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["defaults", "theory", "adaptive"])
    match parser.parse_args().study:
        case "defaults":
            defaults()
        case "theory":
            table(against_fixed_reward, 5)
        case "adaptive":
            table(against_adaptive_opponent, 1)
