"""The `tailbound` command. Heavy imports wait until a command needs them."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, CycloptsError, Parameter

import tailbound
from tailbound.errors import InputError, RunError

if TYPE_CHECKING:
    from tailbound.runs.report import Report

app = App(
    name="tailbound",
    help="Train agents under shared safety limits, and get an honest verdict on each limit.",
    default_parameter=Parameter(negative=()),
    result_action="return_int_as_exit_code_else_zero",
)


@app.command
def train(
    spec: Path,
    /,
    *,
    out: Path | None = None,
    seed: int | None = None,
    overrides: Annotated[tuple[str, ...], Parameter(name="--set")] = (),
) -> int:
    """Train a policy for each agent, check every limit, and write a run folder.

    Args:
        spec: A TOML file with the simulator and the limits.
        out: A new or empty folder. By default, the next free one below runs/.
        seed: Replaces train.seed.
        overrides: Replaces one key of the spec, as in train.steps=1e6. May be repeated.
    """
    from tailbound.runs.spec import load_spec, parse_override

    changes = dict(map(parse_override, overrides))
    load_spec(spec, changes)  # A slip in the spec should not wait for JAX to load.
    return _conclude(tailbound.train(spec, out, seed=seed, overrides=changes, progress=True))


@app.command
def check(run: Path, /, *, episodes: float | None = None, spec: Path | None = None) -> int:
    """Judge a saved policy on fresh episodes.

    Args:
        run: A run folder.
        episodes: Replaces check.episodes.
        spec: Another spec, whose simulator and limits replace the run's own.
    """
    return _conclude(tailbound.check(run, episodes=episodes, spec=spec, progress=True))


def _conclude(report: "Report") -> int:
    from rich.console import Console

    from tailbound.runs.summary import summary

    Console().print(summary(report))
    return 0 if report.verdict == "met" else 3


def main(arguments: list[str] | None = None) -> int:
    """The exit status: 0 all met, 3 not met or undecided, 2 bad input, 1 any other failure."""
    try:
        return app(arguments, exit_on_error=False, print_error=False)
    except (InputError, CycloptsError) as error:
        return _fail(str(error), 2)
    except (RunError, OSError) as error:
        return _fail(str(error), 1)
    except KeyboardInterrupt:
        return _fail("stopped before a verdict.", 130)


def _fail(sentence: str, status: int) -> int:
    print(f"tailbound: {sentence}", file=sys.stderr)
    return status
