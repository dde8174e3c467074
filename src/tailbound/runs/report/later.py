"""The list of a run's later checks, at the top of its page."""

import re
from contextlib import suppress
from pathlib import Path

from tailbound.core.errors import InputError
from tailbound.core.files import write
from tailbound.runs import folder as run_folder
from tailbound.runs.report import summary
from tailbound.runs.report.record import Report
from tailbound.runs.report.templates import template

_MARK = "<!-- later checks -->"  # on both sides


def later_checks(run: Path, after: int) -> list[Report]:
    found = []
    for number in range(after + 1, run_folder.latest_check(run) + 1):
        path = run_folder.check_path(run, number)
        settled = run_folder.settled_path(path)
        with suppress(InputError, FileNotFoundError):  # It was cut off, or is still running.
            found.append(Report.read(settled if settled.exists() else path))
    return found


def list_later_checks(run: Path) -> None:
    """The rest of the page stays as it is, whichever version wrote it."""
    page = run / run_folder.PAGE
    if not (page.exists() and (run / run_folder.REPORT).exists()):
        return
    with run_folder.locked(run / run_folder.CHECKS, wait=True):
        report = Report.load(run)
        checks = later_checks(run, report.check.number)
        listing = template("later.html").render(checks=checks, words=summary) if checks else ""
        text = re.sub(f"{_MARK}.*{_MARK}", "", page.read_text("utf-8"), flags=re.DOTALL)
        write(page, text.replace("<h1", f"{_MARK}{listing}{_MARK}<h1", 1).encode())
