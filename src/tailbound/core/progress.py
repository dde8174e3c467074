"""The progress bar, on standard error."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

_FIRST_LINE, _LATER_LINES = 5, 20  # seconds


class Bar:
    """One stage at a time. It shows only on a terminal, and leaves nothing behind."""

    def __init__(self, shown: bool) -> None:
        self.shown, console = shown, Console(stderr=True)
        self._progress = Progress(
            TextColumn("{task.description:<9}", markup=False),
            BarColumn(bar_width=20),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.fields[status]}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=4,
            disable=not (shown and (console.is_terminal or console.is_jupyter)),
        )
        self._task = self._progress.add_task("Starting", total=None, status="")

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if not self._progress.disable:
            self._progress.stop()

    def stage(self, name: str, total: int | None = None, done: int = 0) -> None:
        self._progress.remove_task(self._task)
        self._task = self._progress.add_task(name, total=total, completed=done, status="")

    def reach(self, done: int, total: int | None = None) -> None:
        self._progress.update(self._task, completed=done, total=total)

    def tell(self, sentence: str) -> None:
        """This stays, and shows with no terminal too."""
        print(f"tailbound: {sentence}", file=sys.stderr)

    def announce(self, sentence: str) -> None:
        """Likewise, but only where progress was asked for."""
        if self.shown:
            self.tell(sentence)

    @contextmanager
    def waiting(self, status: Callable[[], str]) -> Iterator[None]:
        """Keep saying how things stand: on the bar, or with no terminal in a line now and then."""
        over, started = threading.Event(), time.monotonic()

        def report() -> None:
            due = _FIRST_LINE
            while not over.wait(0.25):
                self.say(status())
                if self._progress.disable and (spent := time.monotonic() - started) > due:
                    self.announce(f"after {spent:.0f} s, {status()}.")
                    due += _LATER_LINES

        (reporter := threading.Thread(target=report, daemon=True)).start()
        try:
            yield
        finally:
            over.set()
            reporter.join()

    def say(self, status: str) -> None:
        self._progress.update(self._task, status=status)
