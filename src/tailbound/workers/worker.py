"""A worker process: it runs the jobs that arrive on standard input, and ends when that closes."""

from __future__ import annotations

import contextlib
import faulthandler
import math
import os
import pickle
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import IO, Any

from tailbound.core.errors import InputError, RunError, blame
from tailbound.workers import portable

HOME = os.getcwd()  # noqa: PTH109 - where this process started
_EVERY = 0.5  # seconds between two signs of life
_LEAST_PATIENCE, _PATIENCE_AT_FIRST, _PATIENCE_FACTOR = 60, 600, 30

guest = False  # whether this is the interpreter of `env.python`
_inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()


def wire(with_guest: bool) -> ModuleType:
    """What turns messages into bytes and back."""
    return portable if with_guest else pickle


def send(stream: IO[bytes], content: bytes) -> None:
    stream.write(len(content).to_bytes(8, "big") + content)
    stream.flush()


def receive(stream: IO[bytes]) -> bytes:
    size = int.from_bytes(stream.read(8), "big")
    if not size or len(content := stream.read(size)) < size:
        raise EOFError
    return content


class Pulse:
    """Tells the parent where the simulator is, and how long it may now stay silent."""

    def __init__(self) -> None:
        self.channel: IO[bytes] | None = None
        self.timeout: float | None = None
        self.place = ""
        self.due, self.latest, self.longest, self.stepped = math.inf, 0.0, 0.0, False

    def send(self, *message: Any) -> None:
        assert self.channel is not None
        send(self.channel, wire(guest).dumps(message))

    def start_job(self) -> None:
        self.latest, self.due = time.monotonic(), 0

    def beat(self, place: str | None, step: int | None = None) -> None:
        """Until the first step, nothing is known of how slow the simulator is."""
        if self.channel is None:
            return
        now = time.monotonic()
        self.longest, self.latest = max(self.longest, now - self.latest), now
        self.stepped |= step is not None
        self.place = place or self.place
        self.due = now + _EVERY * self.stepped
        least = _LEAST_PATIENCE if self.stepped else _PATIENCE_AT_FIRST
        patience = self.timeout or max(least, _PATIENCE_FACTOR * self.longest)
        place = self.place + (f", at or after step {step}" if step else "")
        self.send("alive", place, patience + _EVERY)
        # If the parent is killed while the simulator hangs in C, nothing else could end us.
        faulthandler.dump_traceback_later(2 * patience + 10, exit=True)


pulse = Pulse()


@contextlib.contextmanager
def working_in(folder: str) -> Iterator[None]:
    """`contextlib.chdir`, which Python 3.10 lacks."""
    before = os.getcwd()  # noqa: PTH109
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)


def ask_host(function: Callable[..., Any], *arguments: Any) -> Any:
    """From a guest, call a function in a worker that runs on our own interpreter."""
    pulse.send("ask", function, *arguments)
    outcome, answer = portable.loads(_inbox.get())
    if outcome == "failed":
        raise answer
    return answer


def serve() -> None:
    jobs_in, pulse.channel = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # What a simulator prints must not end up among the results.
    faulthandler.enable()
    search_path, pulse.timeout = wire(guest).loads(receive(jobs_in))
    sys.path[:] = sys.path if guest else search_path

    def listen() -> None:
        try:
            while True:
                _inbox.put(receive(jobs_in))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        job = _inbox.get()
        pulse.start_job()
        try:
            function, arguments = wire(guest).loads(job)
            reply = wire(guest).dumps(("done", function(*arguments)))
        except (InputError, RunError) as error:
            reply = wire(guest).dumps(("failed", error))
        except Exception as error:
            reply = wire(guest).dumps(("failed", blame("a worker", error)))
        faulthandler.cancel_dump_traceback_later()
        sys.stdout.flush()
        send(pulse.channel, reply)


def main(in_guest: bool = False) -> None:
    global guest
    guest = in_guest
    try:
        serve()
    except (BrokenPipeError, EOFError):  # The parent is gone.
        os._exit(0)
