"""Judging recorded episodes."""

import numpy as np
import pandas as pd
import pytest
from sequences import logged_days

import tailbound
from tailbound import InputError

KW = {"signal": "kw", "kind": "chance", "above": 1000, "at_most": 0.5}
CLEAN = """episode,step,agent,kw,home
mon,0,north,999.5,True
mon,0,south,1200.25,True
mon,1,north,3,False
mon,1,south,4,True
tue,0,north,5,True
tue,0,south,6,True
tue,1,north,7.5,True
tue,1,south,8,False
"""
SPEC = {
    "limits": [KW, {"signal": "kw", "kind": "mean", "when": "home", "over": "each", "at_most": 9}]
}
ESTIMATES = [0.25, (999.5 + 5 + 7.5) / 3, (1200.25 + 4 + 6) / 3]
HEADER, *ROWS = CLEAN.splitlines()


def judged(tmp_path, text):
    (tmp_path / "log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return tailbound.check(SPEC, log=tmp_path / "log.csv")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n").replace("True", "TRUE").replace("False", "FALSE"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        "Meter export\n\n"
        + CLEAN.replace(",", "\t").replace("episode", "Episode")
        + "\t\t\t\t\n\n",
        CLEAN.replace("1200.25", '"1,200.25"').replace("\n", ",,\n"),
        CLEAN.replace(",", ", ").replace("True", "1").replace("False", "0"),
        CLEAN.replace("south", "su\u0308d", 1).replace("south", "s\u00fcd"),
        "\n".join([HEADER, *ROWS[::-1]]),
        CLEAN.replace(",0,", ",2024-01-01 00:00,").replace(",1,", ",2024-01-01 00:15,"),
        CLEAN.replace(",0,", ",").replace(",1,", ",").replace("step,", ""),
    ],
)
def test_a_file_as_it_is_really_saved_reads_like_the_clean_one(tmp_path, text):
    assert [own.estimate for own in judged(tmp_path, text).limits] == pytest.approx(ESTIMATES)


def test_parquet_a_data_frame_and_arrays_give_the_same(tmp_path):
    judged(tmp_path, CLEAN)
    frame = pd.read_csv(tmp_path / "log.csv")
    frame.to_parquet(tmp_path / "log.parquet")
    stacked = {name: frame[name].to_numpy().reshape(2, 2, 2) for name in ("kw", "home")}
    indexed = frame.astype({"agent": "category"}).set_index(["episode", "step"])
    for log in (tmp_path / "log.parquet", frame, indexed, frame.to_dict("list"), stacked):
        assert [own.estimate for own in tailbound.check(SPEC, log=log).limits] == pytest.approx(
            ESTIMATES
        )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "tue,3,north,1,True\n", "line 10: episode tue of north goes from step 1 to 3"),
        (
            CLEAN + "\nmon,1,south,4,True\n",
            "line 11: episode mon of south repeats step 1, which line 5",
        ),
        (CLEAN + "wed,1,north,1,True\n", "line 10: episode wed of north begins at step 1"),
        (CLEAN.replace("tue,1,south,8,False\n", ""), "line 6: episode tue has 1 steps of 'south'"),
        (CLEAN.replace(",4,", ",,"), "line 5: 'kw' is empty"),
        (CLEAN.replace(",4,", ",nan,"), "line 5: 'kw' is nan"),
        (CLEAN.replace(",4,", ",#N/A,"), "line 5: 'kw' is '#N/A', which is not a number"),
        (CLEAN.replace(",4,", ",4,5,"), "line 5: it has 6 cells, and the header 5"),
        (CLEAN.replace("tue,0,north", ",0,north"), "line 6: 'episode' is empty"),
        (
            CLEAN.replace("999.5", "9").replace("7.5", "7").replace("1200.25", '"1,200"'),
            "line 3: .* 1,200 may have",
        ),
        (CLEAN.replace(",kw", ",kwh"), "no column 'kw'; did you mean 'kwh'"),
        (CLEAN.replace("episode", "epsiode"), "no column 'episode'; did you mean 'epsiode'"),
        (CLEAN.replace("agent", "agnet"), "a column 'agnet' and no 'agent'"),
        (CLEAN.replace("home", "kw"), "no column 'home'"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (HEADER + "\n", "has no rows"),
        ("", "no column 'episode'"),
    ],
)
def test_a_fault_names_its_row_and_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        judged(tmp_path, text)


def test_a_value_outside_the_range_names_its_row():
    spec = {"limits": [{"signal": "kw", "kind": "mean", "at_most": 1, "range": [0, 2]}]}
    with pytest.raises(InputError, match=r"row 2: 'kw' is outside its range \[0, 2\]"):
        tailbound.check(spec, log={"episode": [0, 0, 1, 1], "kw": [0, 1, 3, 1]})


def test_copies_count_once_and_quiet_days_keep_their_share():
    days = np.random.default_rng(0).uniform(0, 1100, (40, 24))
    days[:20] = 0
    spec = {"limits": [KW | {"at_most": 0.06}]}
    once, often = (tailbound.check(spec, log={"kw": np.tile(days, (n, 1))}) for n in (1, 50))
    assert (once.check.episodes, often.check.episodes) == (40, 40)
    assert often.limits[0].estimate == once.limits[0].estimate
    assert often.verdict == "undecided"
    assert "1,960 repeated episodes" in often.check.scope


def test_flags_that_repeat_by_chance_are_all_kept():
    flags = np.random.default_rng(0).random((5000, 10)) < 0.01
    limit = {"signal": "trip", "kind": "mean", "at_most": 0.02}
    report = tailbound.check({"limits": [limit]}, log={"trip": flags})
    assert (report.verdict, report.check.episodes) == ("met", 5000)


def test_days_that_go_alike_are_judged_in_blocks_and_a_season_is_undecided():
    rng, limit = (
        np.random.default_rng(0),
        {"signal": "x", "kind": "chance", "above": 1.28, "at_most": 0.3},
    )
    free, spells = (
        tailbound.check({"limits": [limit]}, log=logged_days(rng, 3000, p)) for p in (0, 0.8)
    )
    assert (free.verdict, free.check.scope, spells.verdict) == ("met", None, "met")
    assert "in a row are one sample" in spells.check.scope
    assert spells.limits[0].upper - spells.limits[0].estimate > 2 * (
        free.limits[0].upper - free.limits[0].estimate
    )
    season = {"x": np.linspace(-2, 0, 365)[:, None] + rng.normal(0, 0.3, (365, 24))}
    report = tailbound.check({"limits": [limit]}, log=season)
    assert (report.verdict, report.check.independent) == ("undecided", False)


def test_why_names_the_agent_the_step_and_the_episode_as_text(tmp_path, command):
    nasty = "<script>$x^$</script>"
    judged(tmp_path, CLEAN.replace("south", nasty).replace("mon", "=1+1"))
    (tmp_path / "spec.toml").write_text(
        '[[limits]]\nsignal="kw"\nkind="chance"\nabove=1000\nat_most=0.1'
    )
    given = (
        "check",
        tmp_path / "spec.toml",
        "--log",
        tmp_path / "log.csv",
        "--out",
        tmp_path / "out",
    )
    assert command(*given)[0] == 3
    why = tailbound.Report.load(tmp_path / "out").limits[0].why
    assert [(own[0].name, own[0].share) for own in (why.components, why.steps)] == [
        (nasty, 1),
        ("step 0", 1),
    ]
    assert (why.worst_episodes[0].seed, why.worst_episodes[0].value) == ("=1+1", 1200.25)
    page = (tmp_path / "out/report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;$x^$" in page
    assert command(*given)[0] == 2
