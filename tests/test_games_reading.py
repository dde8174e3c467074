"""The two ways to write a game, and what is said about bad ones."""

import json
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

from tailbound import InputError
from tailbound.games import load_game, solve

CASES = Path(__file__).parent / "games"
SHORT = Path(__file__).parent.parent / "examples" / "jammer.toml"
GONE = object()


def changed(tables, path, value):
    *steps, last = (int(step) if step.isdecimal() else step for step in path.split("."))
    place = tables
    for step in steps:
        place = place[step]
    if value is GONE:
        del place[last]
    else:
        place[last] = value
    return tables


def all_tables(game):
    own = [table for player in game.players for table in (*player.utility, *player.transitions)]
    return [*own, *game.reward, game.budget]


def test_the_short_form_of_jammer_is_the_reference_case():
    short, long = load_game(SHORT), load_game(CASES / "jammer.json")
    for ours, theirs in zip(all_tables(short), all_tables(long), strict=True):
        np.testing.assert_allclose(ours, theirs, strict=True)
    assert solve(short).names["max_player"]["states"][:2] == (
        ("coarse",),
        ("lost", "coarse", "firm"),
    )


def test_the_short_form_takes_arrays_and_a_single_controller():
    """Paying 1 reaches the state in which the max player wins 1 less, so half a unit buys 0.5."""
    result = solve(
        {
            "layers": 2,
            "budget": 0.5,
            "min_player": {
                "states": 2,
                "actions": 2,
                "start": 0,
                "transitions": np.array([np.eye(2), np.eye(2)]),
                "utility": np.array([[0, 1], [0, 1]]),
            },
            "max_player": {"actions": ["rest", "press"]},
            "reward": {"0": {"*": {"rest": 0, "press": 1}}, "1": 0},
        }
    )
    assert (result.value, *result.multiplier) == pytest.approx((1.5, 1))


def test_a_cycle_gives_the_average_reward():
    tables = json.loads((CASES / "switching_reward.json").read_text())
    assert solve(changed(tables, "reward", GONE)).value == pytest.approx(
        tables["expected"]["value"]
    )


@pytest.mark.parametrize(
    ("name", "path", "value", "message"),
    [
        ("jammer", "min_player.transitions.1.2.0", [0.5, 0.4, 0], "ions[1][2][0] sums to 0.9,"),
        ("jammer", "max_player.transitions.0.0.1", [1.5, -0.5, 0], "ions[0][0][1][1] is -0.5"),
        (
            "jammer",
            "min_player.transitions.1.2.0",
            [0.5, 0.5],
            "[1][2][0] has length 2, but needs 3",
        ),
        ("jammer", "min_player.transitions.2", GONE, "each layer but the last"),
        ("jammer", "min_player.utility.2.1", [0, 1], "min_player.utility[2][1] has length 2"),
        ("jammer", "min_player.utility.1", [], "min_player.utility[1] is empty"),
        ("jammer", "min_player.utility.0", [[0], [0]], "layer 0 of min_player has 2 states"),
        ("jammer", "max_player.utility.3", GONE, "4 layers, but max_player has 3"),
        ("jammer", "reward.1.0.2.1.2", float("nan"), "reward[1][0][2][1][2] must be a finite"),
        ("jammer", "reward.1.0.2.1.2", 10**400, "reward[1][0][2][1][2] must be a finite"),
        ("jammer", "reward.1.0.2.1.2", "0.5", "reward[1][0][2][1][2] must be a number, not '0.5'"),
        ("jammer", "reward.1.0.2.1.2", True, "must be a number, not True"),
        (
            "jammer",
            "reward.1",
            np.full((3, 3, 3, 3), np.inf),
            "reward[1][0][0][0][0] must be a fin",
        ),
        ("jammer", "reward.1", np.zeros((3, 3, 2, 3)), "one entry for each state of max_player"),
        ("jammer", "reward", GONE, "lacks the key 'reward'"),
        ("jammer", "budget", [1, 2, 3], "budget has length 3"),
        ("jammer", "budget", None, "budget must be a number, not null"),
        ("jammer", "budgets", 1, "did you mean 'budget'?"),
        ("single_controller", "max_player.utility.1.0.0", 0.5, "max_player.utility must be 0"),
        ("single_controller", "budget", [1, 1], "the budget must be one number"),
        ("switching_reward", "reward_cycle.1.episodes", 0, "reward_cycle[1].episodes must be"),
        ("switching_reward", "reward.0.0.0.0.0", 9, "reward[0][0][0][0][0] is 9, but reward_cycle"),
        ("short", "min_player.transitions.bad.low.bad", 0.7, "transitions.bad.low sums to 0.9,"),
        ("short", "min_player.transitions.bad.low.god", 0, "did you mean 'good'?"),
        ("short", "reward.fair.high", GONE, "reward.fair lacks the key 'high'"),
        ("short", "max_player.start", "corse", "did you mean 'coarse'?"),
        ("short", "max_player.transitions", GONE, "max_player lacks the key 'transitions'"),
        ("short", "min_player.actions", ["low", "low"], "actions[1] is 'low', a name that is"),
        ("short", "layers", GONE, "needs the key 'layers'"),
        ("short", "layers", 10**9, "layers must be a whole number from 1 to 1,000"),
        ("short", "min_player.actions", 10**9, "from 1 to 10,000"),
    ],
)
def test_bad_input_names_the_entry(name, path, value, message):
    if name == "short":
        tables = tomllib.loads(SHORT.read_text())
    else:
        tables = json.loads((CASES / f"{name}.json").read_text())
    with pytest.raises(InputError, match=re.escape(message)):
        load_game(changed(tables, path, value))


def test_a_huge_game_is_refused_before_its_tables_are_made():
    player = {"states": 10_000, "actions": 10_000, "start": 0, "transitions": 0, "utility": 0}
    with pytest.raises(InputError, match="over the limit of 5,000,000"):
        load_game(
            {"layers": 1, "budget": 1, "reward": 0, "min_player": player, "max_player": player}
        )


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"{", "not valid JSON"), (b"[]", "must be a table"), ("{}".encode("utf-16"), "not UTF-8")],
)
def test_a_bad_file_is_named(tmp_path, content, message):
    (tmp_path / "game.json").write_bytes(content)
    with pytest.raises(InputError, match=rf"game\.json.*{message}"):
        load_game(tmp_path / "game.json")


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    path = tmp_path / "JAMMER.TOML"
    path.write_text(SHORT.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert solve(path) == solve(SHORT)
