"""Play chosen episodes of a run's check again, and write every step."""

import io
import os
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from PIL import Image

from tailbound.core.errors import InputError
from tailbound.core.files import write
from tailbound.core.spreadsheet import as_csv
from tailbound.core.terminal import listed
from tailbound.policy.stored import load_policy
from tailbound.runs import folder as run_folder
from tailbound.runs.prepared import PreparedCheck
from tailbound.runs.provenance import changes_since, stored_spec
from tailbound.runs.report.record import Report
from tailbound.runs.spec import load_spec
from tailbound.runs.task import TaskFactory

STEPS = "steps.csv"
_FRAME_MILLISECONDS = 50


def replay(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    worst: int | None = None,
    episodes: Sequence[int] = (),
    env: Any = None,
    progress: bool = False,
) -> list[Path]:
    """Write `steps.csv` into the new folder `out`, and a GIF of each episode that renders.

    `episodes` are seeds, as a report names them. `worst` adds so many of each limit's worst, and
    is 1 if no seed is given. Returns the paths.
    """
    report, policy, folder = Report.load(run), load_policy(run), Path(run).absolute()
    if (worst is not None and worst < 1) or any(seed < 0 for seed in episodes):
        raise InputError("worst must be at least 1, and a seed at least 0.")
    run_folder.require_unused(Path(out))
    spec = load_spec(stored_spec(folder), {"check.episodes": report.check.episodes})
    with TaskFactory.opened(progress, env) as factory:
        prepared = PreparedCheck.of_policy(factory, spec, policy, folder)
        if changed := changes_since(report, spec, prepared.task):
            factory.bar.tell(f"the simulator may differ from the report's: {listed(changed)}.")
        check, evaluator = (
            prepared.planned(factory.bar, report.check.number),
            prepared.task.evaluator,
        )
        wanted = worst or int(not episodes)
        if wanted and not report.limits:
            raise InputError("the run has no limits, and so no worst episodes; give a seed.")
        ranked = [limit.why.worst_episodes if limit.why else [] for limit in report.limits]
        if wanted and min(map(len, ranked)) < wanted:  # The report names only the first few.
            again = evaluator.check(check._replace(named=wanted), report.check.number)
            ranked = [limit.why.worst_episodes for limit in again.limits if limit.why]
        chosen = [own for rank in zip_longest(*(r[:wanted] for r in ranked)) for own in rank if own]
        seeds = list(dict.fromkeys([*episodes, *(int(own.seed) for own in chosen)]))
        factory.bar.stage("Replaying", len(seeds))
        folder, steps, paths = Path(out).absolute(), [], [Path(out, STEPS)]
        with run_folder.locked(folder):
            for done, (seed, own, frames) in enumerate(evaluator.transcribe(check, seeds), 1):
                steps += own
                if frames:
                    write(folder / f"{seed}.gif", _gif(frames))
                    paths.append(Path(out, f"{seed}.gif"))
                factory.bar.reach(done)
            write(folder / STEPS, as_csv(steps))
    return paths


def _gif(frames: Sequence[Any]) -> bytes:
    content, (first, *others) = io.BytesIO(), map(Image.fromarray, frames)
    first.save(content, "GIF", append_images=others, duration=_FRAME_MILLISECONDS, loop=0)
    return content.getvalue()
